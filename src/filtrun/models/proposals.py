"""A classifier's attack on itself, with values that are no wilder than they have to be."""

import math

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.models.classifier_rule import ClassifierRule
from filtrun.threat.enforcement import Changes

# An attack tries the training range first, and goes further only for rows that need it.
_REACHES = (0.0, 1e3, math.inf)


def mildest_proposal(rule: ClassifierRule, X: Array, budget: int, exposed: Array) -> Changes:
    """For each row, the mildest proposal that moves its label, or else the mildest of all.

    `exposed` is the mask of the classes whose rows are attacked.
    """
    label, radius, _ = rule.verdicts(X)
    mildest = rule.propose(X, budget, _REACHES[0])
    unmoved = exposed[label]
    successes = []
    for reach in _REACHES:
        open_to_attack = unmoved & (radius < budget)
        rows = np.flatnonzero(open_to_attack)
        if not len(rows):
            break
        trial = X[rows].astype(np.float64, copy=False)
        if reach:
            changes = rule.propose(frozen(trial), budget, reach)
        else:
            changes = mildest.where(open_to_attack[mildest.rows])
            changes = changes._replace(rows=np.searchsorted(rows, changes.rows))
        trial[changes.rows, changes.columns] = changes.values
        moved = rule.labels(frozen(trial)) != label[rows]
        changes = changes.where(moved[changes.rows])
        successes.append(changes._replace(rows=rows[changes.rows]))
        unmoved[rows[moved]] = False
    return Changes.join([*successes, mildest.where(unmoved[mildest.rows])])
