"""The true labels of an audit, and whether a model's labels can be compared with them."""

from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from filtrun.arrays import Array
from filtrun.data import cells, limits
from filtrun.data.tables import factorize
from filtrun.phrases import listed


def checked_labels(y: Any, rows: int) -> Array:
    """y as an array with one class label for each row."""
    y = column_or_1d(np.asarray(y))
    if len(y) != rows:
        raise ValueError(f"X has {rows} rows and y has {len(y)} labels. Give one label a row.")
    values = factorize(y.tolist())[1]
    if any(map(cells.is_gap, values)):
        raise ValueError("y has missing labels. Drop those rows.")
    limits.require(len(values), limits.CLASSES, "classes", "An audit needs class labels.")
    return y


def require_same_coding(y: Array, given: Array, classes: Array | None, name: str) -> None:
    """Refuse a model that spells the classes in another way than y does: 0/1 against ±1, say.

    `given` has the model's label for each row, and `classes` all that it can give, if it says.
    """
    true = set(y.tolist())
    known = set(given.tolist())
    if classes is not None and known <= set(classes.tolist()):
        known = set(classes.tolist())
    never_given = sum(label not in known for label in y.tolist())
    never_true = sum(label not in true for label in given.tolist())
    # A class that is new to the model is only wrong. Under another spelling, about as many rows
    # are given a label that y lacks.
    respelled = never_given > 0 and 2 * never_true >= never_given
    if respelled or known.isdisjoint(true):
        raise ValueError(
            f"y has the labels {_listed(true)}, and {name} gives {_listed(known)}. "
            "Give y as the model was fitted with it."
        )


def protected_class(protect: Any, y: Array) -> Any:
    """The label in y that `protect` names."""
    classes = np.unique(y).tolist()
    if np.ndim(protect) or protect not in classes:
        raise ValueError(
            f"The class to protect is {protect!r}, and no row to audit has that label. They have "
            f"{_listed(set(classes))}. To corrupt the rows of every class, pass protect=[]."
        )
    return classes[classes.index(protect)]


def _listed(labels: set[Any]) -> str:
    return listed(sorted(map(repr, labels)))
