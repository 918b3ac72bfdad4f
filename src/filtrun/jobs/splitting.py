"""Holding rows out, class by class."""

from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.models.class_labels import encode_labels


def folds(y: Any, count: int, random_state: int = 0) -> Array:
    """Each row's fold. Classes are spread evenly, and no fold has all of one.

    The only row of a class is in no fold, −1, and so is always fitted.
    """
    index = encode_labels(y, len(y))[1]
    shuffled = np.random.default_rng(random_state).permutation(len(index))
    shuffled = shuffled[np.bincount(index)[index[shuffled]] > 1]
    fold = np.full(len(index), -1)
    fold[shuffled[np.argsort(index[shuffled], kind="stable")]] = np.arange(len(shuffled)) % count
    return fold
