"""The score past which each unit is flagged, from the scores of held-out rows."""

import math
from typing import NamedTuple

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
# From this many units on, a pass for each row is quicker than a sort for each unit.
_MANY_UNITS = 2048


def flag_limits(folds: list[Array], units: int) -> Array:
    """Limits that about `FLAG_RATE` of new rows will pass in some unit, from each fold's scores.

    The limits are the units' levels times one factor. The factor comes from judging each fold by
    the levels of the others, as new rows will be judged by levels that they had no part in.
    """
    if len(folds) < 2 or sum(map(len, folds)) < _FEWEST_ROWS or not units:
        return np.full(units, _BLIND_LIMIT, np.float32)
    summaries = [_Summary.of(scores, _peaks(sum(map(len, folds)))) for scores in folds]
    ratios = []
    for i, scores in enumerate(folds):
        others = summaries[:i] + summaries[i + 1 :]
        ratios.append((scores / _levels(others)).max(axis=1))
    factor = _rarely_passed(np.concatenate(ratios))
    return np.maximum(factor * _levels(summaries), LOWEST_LIMIT).astype(np.float32)


class _Summary(NamedTuple):
    """What the levels need of a fold's scores."""

    row_peaks: Array  # each row's highest score
    unit_peaks: Array  # (peaks, units): each unit's highest scores

    @classmethod
    def of(cls, scores: Array, peaks: int) -> "_Summary":
        return cls(scores.max(axis=1), _highest(scores, peaks))


def _peaks(rows: int) -> int:
    """How many of a unit's scores in so many rows reach its level."""
    return min(max(math.ceil(FLAG_RATE * rows), _FEWEST_PEAKS), rows)


def _highest(scores: Array, count: int) -> Array:
    """Each column's `count` highest scores, from the top down. No score is below 0."""
    if scores.shape[1] < _MANY_UNITS:
        return np.sort(scores, axis=0)[::-1][:count]
    highest = np.zeros((count, scores.shape[1]), scores.dtype)
    for row in scores:
        # A row's score takes its place in the list, and pushes the lower ones down.
        np.maximum(highest[1:], np.minimum(highest[:-1], row), out=highest[1:])
        np.maximum(highest[0], row, out=highest[0])
    return highest


def _levels(folds: list[_Summary]) -> Array:
    """The score that each unit reaches in `FLAG_RATE` of rows, or a typical row's highest if more.

    With a level of its own, one erratic unit does not blunt the flags of the others.
    """
    row_peaks = np.concatenate([fold.row_peaks for fold in folds])
    typical = max(float(np.median(row_peaks)), 1.0)
    unit_peaks = np.concatenate([fold.unit_peaks for fold in folds])
    return np.maximum(_highest(unit_peaks, _peaks(len(row_peaks)))[-1], typical)


def _rarely_passed(values: Array) -> float:
    """The value that a new one passes with the chance `FLAG_RATE`."""
    chance_of_record = 1 / (len(values) + 1)
    if chance_of_record <= FLAG_RATE:
        return float(np.quantile(values, 1 - FLAG_RATE, method="weibull"))
    # Too few to have seen it, so the tail is taken to be exponential.
    tail = np.sort(values)[-_TAIL_VALUES:]
    decay = (tail[1:] - tail[0]).mean()
    return float(tail[-1] + decay * math.log(chance_of_record / FLAG_RATE))
