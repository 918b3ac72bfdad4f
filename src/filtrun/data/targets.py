"""What goes with the rows: class labels, numeric targets and weights, each checked once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.data import cells, limits
from filtrun.data.limits import LARGEST_TARGET
from filtrun.data.tables import factorize

# Whole numbers add exactly up to 2⁵³, which leaves room for 2²¹ rows of this weight. Nobody has
# more copies of a row, so larger weights are taken as ratios.
_MOST_COPIES = 2**32

# Fractions are a quantity, and not classes, if they have more values than this or than one for
# every few rows.
_MOST_FRACTIONS = 20
_ROWS_A_FRACTION = 5
_CLASSES_SHOWN = 5

# More distinct numbers than this are many.
_FEW_VALUES = 20
# Numbered classes are taken to be of like sizes: none has this many times the rows of another.
_UNEVEN_CLASSES = 10
# One row is wild if it lies beyond all the others, by this many times their spread.
_WILD_SPREADS = 3.0
# Several rows are wild only if they hold a few values, and lie this many spreads away.
_FILL_VALUES = 3
_FILL_SPREADS = 1e6
# At most this share of the rows is wild at each end, or one row if it leaves this many values.
_WILD_SHARE = 0.1
_FEWEST_TAME = 3
# The bulk of some values is what lies within `_WILD_SPREADS` of their middle four fifths.
_MIDDLE = (0.1, 0.9)


def checked_weights(sample_weight: Any, rows: int) -> Array:
    """One weight for each row, as float64, if none is negative and some are not 0."""
    try:
        weight = np.asarray(sample_weight, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must be numbers, one for each row: {error}") from None
    if weight.ndim == 0:
        weight = np.full(rows, weight)
    if weight.shape != (rows,):
        raise ValueError(
            f"X has {rows} rows and sample_weight has shape {weight.shape}. Give one weight a row."
        )
    bad = np.flatnonzero(~np.isfinite(weight) | (weight < 0))
    if len(bad):
        raise ValueError(
            f"sample_weight is {weight[bad[0]]:g} at index {bad[0]}, and a weight cannot be "
            "negative, infinite or missing. To leave a row out, give it the weight 0."
        )
    if not weight.any():
        raise ValueError("Every sample_weight is zero. Give some rows a positive weight.")
    return weight


def as_copies(weight: Array) -> Array | None:
    """Positive weights as numbers of copies of their rows, or None if each is 1.

    Whole numbers are that already. Any others say only how rows compare, so they are scaled to a
    mean of 1: weights that sum to 1 must not pass for a table of one row.
    """
    if (weight % 1).any() or weight.max() > _MOST_COPIES:
        weight = weight / weight.max()
        # A weight that is lost beside the largest must still be positive, and have a finite log.
        weight = np.maximum(weight / weight.mean(), np.finfo(np.float32).tiny)
    return None if (weight == 1).all() else weight


def encode_labels(y: Any, rows: int) -> tuple[Array, Array]:
    """The sorted classes, and each row's index among them."""
    y = _label_array(y)
    if len(y) != rows:
        raise ValueError(f"X has {rows} rows and y has {len(y)} labels. Give one label a row.")
    if y.dtype == object:
        classes, index = _classes_of_objects(y)
    else:
        classes = np.unique(y)
        index = np.searchsorted(classes, y)
    _require_classes(classes, rows)
    return classes, index


def _label_array(y: Any) -> Array:
    from sklearn.utils import column_or_1d  # Reading a file for answers must not load it.

    given = cells.unmasked(y)
    y = np.asarray(given)
    # NumPy spells a NaN in a list of words as "nan", and a model file has no type for its strings.
    may_hide_gaps = y.dtype.kind == "U" and y is not given and (y == "nan").any()
    if may_hide_gaps or isinstance(y.dtype, np.dtypes.StringDType):
        y = np.asarray(given, object)
    return column_or_1d(y, warn=True)


def _classes_of_objects(y: Array) -> tuple[Array, Array]:
    index, values = factorize(y.tolist())
    if any(map(cells.is_gap, values)):
        raise ValueError("y has missing labels. Drop those rows.")
    is_text = [isinstance(value, str) for value in values]
    if any(is_text) and not all(is_text):
        raise ValueError("Unknown label type: y mixes text and numbers. Use y.astype(str).")
    distinct = np.array(values, object if all(is_text) else None)
    classes, order = np.unique(distinct, return_inverse=True)
    return classes, order[index]


def _require_classes(classes: Array, rows: int) -> None:
    """Refuse distinct labels that cannot be a classifier's classes."""
    if classes.dtype.kind in "fMm" and not np.isfinite(classes).all():  # Floats, dates and spans.
        raise ValueError("Input y contains NaN or infinity: labels are missing. Drop those rows.")
    if classes.dtype.kind == "f":
        fractions = classes[classes % 1 != 0]
        if len(fractions) and len(classes) > min(_MOST_FRACTIONS, rows // _ROWS_A_FRACTION):
            raise ValueError(
                f"Unknown label type: y is continuous, with {len(classes):,} values such as "
                f"{fractions[0]:g}. That is not a class label: cut it into ranges."
            )
    if len(classes) < 2:
        raise ValueError(f"y has 1 class, {classes.tolist()[0]!r}. A classifier needs two or more.")
    remedy = "If y is a quantity or an ID, it is not a class label."
    limits.require(len(classes), limits.CLASSES, "classes", remedy)


def rows_by_class(rows: Array, y: Array) -> list[Array]:
    """Each class's part of `rows`, in their order. y has every row's class index."""
    index = y[rows].astype(np.int16)  # NumPy sorts these by radix.
    in_class_order = rows[np.argsort(index, kind="stable")]
    class_ends = np.cumsum(np.bincount(index))
    return np.split(in_class_order, class_ends[:-1])


def weigh_classes(
    class_weight: Any, classes: Array, index: Array, sample_weight: Array | None = None
) -> Array:
    """The weight of one row of each class. "balanced" evens out the classes' total weights."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(index, sample_weight)
        return totals.sum() / (len(classes) * totals)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f'class_weight must be None, "balanced" or a dict, not {class_weight!r}.')
    labels = classes.tolist()
    unknown = [key for key in class_weight if key not in labels]
    # A fold may lack a class, so a spare key is a mistake only beside a class without a weight.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(
            f"class_weight has {unknown[0]!r}, which is not a class. "
            f"They begin {labels[:_CLASSES_SHOWN]}."
        )
    weights = np.array([class_weight.get(label, 1) for label in labels], float)
    if not (np.isfinite(weights) & (weights > 0)).all():
        raise ValueError("class_weight must be positive. To leave a class out, drop its rows.")
    return weights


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
    """The range of some finite values, without the wild ones.

    A wild value lies far beyond all the others, as a total does. Values that have company are kept,
    however rare and far they are, unless they are a fill value such as 1e30. A row is one witness
    whatever its weight, since a total row often has the total weight too.

    Examples
    --------
    >>> fences(np.array([4, 5, 6, 5, 1e30])), fences(np.array([4, 5, 6, 5, 90, 100]))
    ((4.0, 6.0), (4.0, 100.0))
    """
    distinct, rows = np.unique(values if weight is None else values[weight > 0], return_counts=True)
    spare = max(int(_WILD_SHARE * rows.sum()), int(len(distinct) > _FEWEST_TAME))
    start, stop = 0, len(distinct)
    while True:
        kept = slice(start, stop)
        above = _wild_at_top(distinct[kept], rows[kept], spare - rows[stop:].sum())
        below = _wild_at_top(-distinct[kept][::-1], rows[kept][::-1], spare - rows[:start].sum())
        if not above and not below:
            return float(distinct[start]), float(distinct[stop - 1])
        start += below
        stop -= above


def _wild_at_top(distinct: Array, rows: Array, spare: int) -> int:
    """How many of the last of some ascending values are wild, if they hold at most `spare` rows."""
    for count in range(1, min(_FILL_VALUES, len(distinct) - 2) + 1):
        held = rows[-count:].sum()
        # The lowest value may be wild too, and must not hide this one.
        others = distinct[int(rows[0] == 1 and len(distinct) - count > _FEWEST_TAME) : -count]
        spreads = _WILD_SPREADS if held == 1 else _FILL_SPREADS
        if held <= spare and (distinct[-count] - others[-1]) / spreads > others[-1] - others[0]:
            return count
    return 0


def usual_range(values: Array, weight: Array | None = None) -> tuple[float, float]:
    """The range of the bulk of some finite values, without their tails."""
    low, high = quantiles(values, _MIDDLE, weight)
    if low == high:  # Most rows have one value, such as 0, so the others have to set the scale.
        others = values != low
        if others.any():
            middle = quantiles(values[others], _MIDDLE, None if weight is None else weight[others])
            low = min(low, middle[0])
            high = max(high, middle[1])
    usual = values[_near(values, low, high)]
    return float(usual.min()), float(usual.max())


def regimes(values: Array, weight: Array) -> Array:
    """Each value's regime: 0 for the bulk, 1 for the bulk of those above it, −1 below, and so on.

    Examples
    --------
    >>> regimes(np.array([-70, 5, 6, 90, 100]), np.array([1, 50, 50, 2, 2])).tolist()
    [-1, 0, 0, 1, 1]
    """
    found = np.zeros(len(values), np.intp)
    for way in (-1, 1):
        left = np.arange(len(values))
        while len(left):
            low, high = quantiles(values[left], _MIDDLE, weight[left])
            left = left[~_near(values[left], low, high) & (np.sign(values[left] - low) == way)]
            found[left] += way
    return found


def _near(values: Array, low: float, high: float) -> Array:
    with np.errstate(over="ignore"):
        allowance = _WILD_SPREADS * (high - low)
        return (values >= low - allowance) & (values <= high + allowance)


def strata(values: Array, count: int, weight: Array | None = None) -> Array:
    """Each value's class among up to `count` of about equal weight, numbered without gaps."""
    cuts = quantiles(values, np.arange(1, count) / count, weight)
    # A value on a cut has a class of its own if it is frequent enough to be on two.
    frequent = cuts[1:][cuts[1:] == cuts[:-1]]
    places = np.searchsorted(cuts, values) + np.searchsorted(frequent, values, side="right")
    return np.unique(places, return_inverse=True)[1]
