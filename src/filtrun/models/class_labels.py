"""Class labels and class weights, checked once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.data import cells, limits
from filtrun.data.tables import factorize

# Fractions are a quantity, and not classes, if they have more values than this or than one for
# every few rows.
_MOST_FRACTIONS = 20
_ROWS_A_FRACTION = 5
_CLASSES_SHOWN = 5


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
