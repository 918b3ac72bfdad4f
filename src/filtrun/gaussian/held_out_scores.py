"""The temperature of a Gaussian classifier, from scores of rows that its estimates did not see."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from filtrun.arrays import frozen
from filtrun.data.batching import kernel_type
from filtrun.gaussian.class_pairs import ClassPairs
from filtrun.gaussian.moments import FOLDS
from filtrun.gaussian.pair_model import Pair
from filtrun.models.calibration import fit_temperature
from filtrun.models.rule import ScoreRule

# A temperature from n rows adds about 1 / 2n to the log loss, so more than these gain little.
_ROWS = 1000
# A very wide table lends fewer, which fit in 8 MB, but no fewer than the least.
_CELLS = 2**20
_LEAST_ROWS = 100
# So does a table with very many classes, since a row has a term for each column in each duel.
_TERMS = 2**28
# A rare class lends at least this part of an equal share of the rows, at a lower weight each.
_RARE_SHARE = 1 / 4
# If the Gaussian model is true and nothing is cut, a margin is half the log-odds.
_LOG_ODDS_TEMPERATURE = 0.5


def held_out_temperature(
    pairs: ClassPairs, rule_of: Callable[[Iterable[Pair]], ScoreRule]
) -> float:
    """Score each fold with the rule that `rule_of` makes from the other folds, and calibrate.

    It stops once every class has lent half of its quota of rows, so a large table pays for one
    fold.
    """
    training = pairs.training
    cells = min(_CELLS, _TERMS // math.comb(len(pairs.prior), 2))
    rows_wanted = min(_ROWS, max(cells // training.schema.width, _LEAST_ROWS))
    shares = np.maximum(pairs.prior / pairs.prior.sum(), _RARE_SHARE / len(pairs.prior))
    quota = np.ceil(rows_wanted * shares).astype(int)
    room = quota.copy()
    scores = []
    labels = []
    for fold in range(FOLDS):
        if (2 * room <= quota).all():
            break
        samples = {}
        for label, members in enumerate(training.members):
            inside = members[pairs.moments.fold[members] == fold]
            # A class that is all in one fold has to stay, or nothing would be known of it.
            if room[label] and 0 < len(inside) < len(members):
                samples[label] = training.spread_out(inside, room[label])
                room[label] -= len(samples[label])
        if samples:
            rule = rule_of(pairs.without(fold, np.array(list(samples))))
            rows = np.concatenate(list(samples.values()))
            X = training.schema.encode(training.table.take(rows))
            scores.append(rule.scores(frozen(X, kernel_type(X.dtype))))
            labels.append(training.y[rows])
    if not scores:
        return _LOG_ODDS_TEMPERATURE
    y = np.concatenate(labels)
    weight = pairs.prior[y] / np.bincount(y)[y]
    return fit_temperature(np.concatenate(scores), y, weight / weight.mean())
