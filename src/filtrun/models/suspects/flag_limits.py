"""The score past which each unit is flagged, from the scores of held-out rows."""

import math

import numpy as np

from filtrun.arrays import Array

# The share of clean rows that should get a flag.
FLAG_RATE = 0.01
# One normal column is further out than this in 1% of rows, so no limit needs to be lower.
LOWEST_LIMIT = 2.5
# With too few held-out rows to measure anything, only a gross departure is flagged.
_FEWEST_ROWS = 4
_BLIND_LIMIT = 10.0
# A unit's level rests on at least this many of its highest scores.
_FEWEST_PEAKS = 3
# A tail is extended from this many of its highest values.
_TAIL_VALUES = 10


def flag_limits(folds: list[Array], units: int) -> Array:
    """Limits that about `FLAG_RATE` of new rows will pass in some unit, from each fold's scores.

    The limits are the units' levels times one factor. The factor comes from judging each fold by
    the levels of the others, as new rows will be judged by levels that they had no part in.
    """
    if len(folds) < 2 or sum(map(len, folds)) < _FEWEST_ROWS or not units:
        return np.full(units, _BLIND_LIMIT, np.float32)
    ratios = []
    for i, scores in enumerate(folds):
        others = folds[:i] + folds[i + 1 :]
        ratios.append((scores / _levels(others)).max(axis=1))
    factor = _rarely_passed(np.concatenate(ratios))
    return np.maximum(factor * _levels(folds), LOWEST_LIMIT).astype(np.float32)


def _levels(folds: list[Array]) -> Array:
    """The score that each unit reaches in `FLAG_RATE` of rows, or a typical row's highest if more.

    With a level of its own, one erratic unit does not blunt the flags of the others.
    """
    scores = np.concatenate(folds)
    typical = max(float(np.median(scores.max(axis=1))), 1.0)
    peaks = min(max(math.ceil(FLAG_RATE * len(scores)), _FEWEST_PEAKS), len(scores))
    scores.sort(axis=0)
    return np.maximum(scores[-peaks], typical)


def _rarely_passed(values: Array) -> float:
    """The value that a new one passes with the chance `FLAG_RATE`."""
    chance_of_record = 1 / (len(values) + 1)
    if chance_of_record <= FLAG_RATE:
        return float(np.quantile(values, 1 - FLAG_RATE, method="weibull"))
    # Too few to have seen it, so the tail is taken to be exponential.
    tail = np.sort(values)[-_TAIL_VALUES:]
    decay = (tail[1:] - tail[0]).mean()
    return float(tail[-1] + decay * math.log(chance_of_record / FLAG_RATE))
