"""Class labels and class weights, checked once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from filtrun.arrays import Array
from filtrun.data import cells, limits
from filtrun.data.tables import factorize


def encode_labels(y: Any, rows: int) -> tuple[Array, Array]:
    """The sorted classes, and each row's index among them."""
    given = cells.unmasked(y)
    y = np.asarray(given)
    # NumPy spells a NaN in a list of words as "nan", and a model file has no type for its strings.
    if y.dtype.kind == "T" or (y.dtype.kind == "U" and y is not given and (y == "nan").any()):
        y = np.asarray(given, object)
    y = column_or_1d(y, warn=True)
    if len(y) != rows:
        raise ValueError(f"X has {rows} rows and y has {len(y)} labels. Give one label a row.")
    if y.dtype == object:
        index, values = factorize(y.tolist())
        if any(map(cells.is_gap, values)):
            raise ValueError("y has missing labels. Drop those rows.")
        if len({isinstance(value, str) for value in values}) > 1:
            raise ValueError("Unknown label type: y mixes text and numbers. Use y.astype(str).")
        distinct = np.array(values, object if isinstance(values[0], str) else None)
        classes, order = np.unique(distinct, return_inverse=True)
        index = order[index]
    else:
        classes = np.unique(y)
        index = np.searchsorted(classes, y)
    if classes.dtype.kind in "fMm" and not np.isfinite(classes).all():
        raise ValueError("Input y contains NaN or infinity: labels are missing. Drop those rows.")
    if classes.dtype.kind == "f" and (classes % 1).any() and len(classes) > min(20, rows // 5):
        raise ValueError(
            f"Unknown label type: y is continuous, with {len(classes):,} values such as "
            f"{classes[classes % 1 != 0][0]:g}. That is not a class label: cut it into ranges."
        )
    if len(classes) < 2:
        raise ValueError(f"y has 1 class, {classes.tolist()[0]!r}. A classifier needs two or more.")
    remedy = "If y is a quantity or an ID, it is not a class label."
    limits.require(len(classes), limits.CLASSES, "classes", remedy)
    return classes, index


def rows_by_class(rows: Array, y: Array) -> list[Array]:
    """Each class's part of `rows`, in their order. y has every row's class index."""
    index = y[rows].astype(np.int16)  # NumPy sorts these by radix.
    return np.split(rows[np.argsort(index, kind="stable")], np.cumsum(np.bincount(index))[:-1])


def weigh_classes(class_weight: Any, classes: Array, index: Array) -> Array:
    """The weight of one row of each class."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        return len(index) / (len(classes) * np.bincount(index))
    if not isinstance(class_weight, Mapping):
        raise ValueError(f'class_weight must be None, "balanced" or a dict, not {class_weight!r}.')
    labels = classes.tolist()
    unknown = [key for key in class_weight if key not in labels]
    # A fold may lack a class, so a spare key is a mistake only beside a class without a weight.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(
            f"class_weight has {unknown[0]!r}, which is not a class. They begin {labels[:5]}."
        )
    weights = np.array([class_weight.get(label, 1) for label in labels], float)
    if not (np.isfinite(weights) & (weights > 0)).all():
        raise ValueError("class_weight must be positive. To leave a class out, drop its rows.")
    return weights
