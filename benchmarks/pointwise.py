"""Foolbox's PointwiseAttack (Schott et al., 2019) under a query limit, on any table of numbers.

It gets the benefit of the doubt: it starts again until its queries are gone, and every query that
moved a label counts, not only its last.
"""

from contextlib import suppress
from itertools import count

import numpy as np
from foolbox import Misclassification, NumPyModel
from foolbox.attacks import PointwiseAttack, SaltAndPepperNoiseAttack

# The share of the queries that one search for a noisy starting point may take.
NOISE_SHARE = 0.1


class _OutOfQueries(Exception):
    pass


def fewest_changes(predict, X, domain, queries, enough=0, units=None, seed=0):
    """For each row, the fewest changed units with which the attack moved its label, or inf.

    Values lie in the range of `domain`. A row is left alone once `enough` changes have moved it.
    """
    np.random.seed(seed)  # noqa: NPY002 (Foolbox draws from the global generator.)
    low = np.nanmin(domain, axis=0)
    high = np.nanmax(domain, axis=0)
    span = np.where(high > low, high - low, 1)

    def unit_scaled(values):
        """Values from 0 to 1, as Foolbox takes them. A gap goes to the middle."""
        return np.nan_to_num((values - low) / span, nan=0.5).clip(0, 1)

    clean = unit_scaled(X)
    donors = unit_scaled(domain)
    label = predict(X)
    donor_label = predict(domain)
    fewest = np.full(len(X), np.inf)
    left = queries - 1

    def logits(scaled):
        """Foolbox sees two classes: the row's own label, and any other."""
        nonlocal left
        left -= 1
        if left < 0:
            raise _OutOfQueries
        changed = scaled != clean[rows]
        moved = predict(np.where(changed, low + scaled * (high - low), X[rows])) != label[rows]
        size = np.count_nonzero(changed if units is None else units.total(changed), axis=1)
        fewest[rows] = np.minimum(fewest[rows], np.where(moved, size, np.inf))
        return np.column_stack([~moved, moved]).astype(float)

    model = NumPyModel(logits, bounds=(0, 1))
    with suppress(_OutOfQueries):
        for attempt in count():
            rows = np.flatnonzero(fewest > enough)
            if not len(rows):
                break
            # It needs a moved label to start from: its default, noise, or else another class's row.
            other = np.random.random((len(rows), len(donors)))  # noqa: NPY002
            start = donors[np.argmax(other + (label[rows, None] != donor_label), axis=1)]
            if attempt % 2 == 0:
                noise = SaltAndPepperNoiseAttack(steps=int(NOISE_SHARE * queries))
                noisy = noise.run(model, clean[rows], Misclassification(np.zeros(len(rows), int)))
                start = np.where((noisy != clean[rows]).any(axis=1)[:, None], noisy, start)
            usable = logits(start)[:, 1] > 0
            rows = rows[usable]
            start = start[usable]
            if len(rows):
                goal = Misclassification(np.zeros(len(rows), int))
                attack = PointwiseAttack(l2_binary_search=False)
                attack.run(model, clean[rows], goal, starting_points=start)
    return fewest
