"""Numeric targets: checking them, telling them from class labels, and reining in wild ones."""

from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.data import cells

# Squares of targets, and their sums over any table, are then finite.
LARGEST_TARGET = 1e100
# More distinct numbers than this are many.
_FEW_VALUES = 20
# Fractions are a quantity too if there is a distinct value for every few rows.
_ROWS_A_FRACTION = 5
# Numbered classes are taken to be of like sizes: none has this many times the rows of another.
_UNEVEN_CLASSES = 10
# A value is wild if it lies outside the middle four fifths, by this many times their spread.
_MIDDLE = (0.1, 0.9)
_WILD_SPREADS = 3.0


def checked_targets(y: Any, rows: int) -> Array:
    """One finite target for each row, as float64."""
    from sklearn.utils import column_or_1d  # A process that only answers must not load it.

    given = column_or_1d(np.asarray(cells.unmasked(y)), warn=True)
    if len(given) != rows:
        raise ValueError(f"X has {rows} rows and y has {len(given)} targets. Give one a row.")
    if given.dtype.kind in "biuf":
        targets = given.astype(np.float64)
    else:
        targets = np.array([_number(value) for value in given.tolist()])
    if len(bad := np.flatnonzero(~np.isfinite(targets))):
        raise ValueError(
            f"Input y contains NaN or infinity, first at index {bad[0]}. A target cannot be "
            "missing or infinite: drop those rows."
        )
    if len(huge := np.flatnonzero(np.abs(targets) > LARGEST_TARGET)):
        raise ValueError(
            f"y is {targets[huge[0]]:g} at index {huge[0]}, and a target's size can be at most "
            f"{LARGEST_TARGET:g}. Drop that row, or rescale y."
        )
    return targets


def _number(value: Any) -> float:
    number = cells.number(value)
    if np.isnan(number) and cells.meaning(value) is not None:
        raise ValueError(f"y has {value!r}, which is no number. For labels, use a classifier.")
    return number


def is_quantity(numbers: Array) -> bool:
    """Whether some finite numbers look like measurements, and not like the names of classes.

    They do if they have many values, unless those count up from 0 or 1 with like numbers of rows.

    Examples
    --------
    >>> is_quantity(np.arange(100) ** 2), is_quantity(np.arange(260) % 26)
    (True, False)
    """
    values, counts = np.unique(numbers, return_counts=True)
    if (values % 1).any():
        return len(values) > max(min(_FEW_VALUES, len(numbers) // _ROWS_A_FRACTION), 2)
    if len(values) <= _FEW_VALUES:
        return False
    numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    return not (numbered and counts.max() < _UNEVEN_CLASSES * counts.min())


def quantiles(values: Array, shares: Any, weight: Array | None = None) -> Array:
    """The values at these shares of the weight. A weight counts as that many copies would."""
    order = np.argsort(values)
    reached = np.arange(1, len(values) + 1) if weight is None else np.cumsum(weight[order])
    return values[order[np.searchsorted(reached, np.multiply(shares, reached[-1]))]]


def fences(values: Array, weight: Array | None = None) -> tuple[float, float]:
    """The range of some finite values, without the wild ones."""
    low, high = quantiles(values, _MIDDLE, weight)
    if low == high:  # Most rows have one value, such as 0, so the others have to set the scale.
        others = values != low
        if others.any():
            middle = quantiles(values[others], _MIDDLE, None if weight is None else weight[others])
            low = min(low, middle[0])
            high = max(high, middle[1])
    with np.errstate(over="ignore"):
        allowance = _WILD_SPREADS * (high - low)
        tame = values[(values >= low - allowance) & (values <= high + allowance)]
    return float(tame.min()), float(tame.max())


def strata(values: Array, count: int, weight: Array | None = None) -> Array:
    """Each value's class among up to `count` of about equal weight, numbered without gaps."""
    cuts = quantiles(values, np.arange(1, count) / count, weight)
    # A value on a cut has a class of its own if it is frequent enough to be on two.
    frequent = cuts[1:][cuts[1:] == cuts[:-1]]
    places = np.searchsorted(cuts, values) + np.searchsorted(frequent, values, side="right")
    return np.unique(places, return_inverse=True)[1]
