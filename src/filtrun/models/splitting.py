"""Holding rows out in stretches, so that a row's near copies are held out with it."""

import numpy as np

from filtrun.arrays import Array
from filtrun.models.class_labels import rows_by_class

NO_FOLD = -1


def stretch_folds(y: Array, count: int, stretches: int = 1) -> Array:
    """Each row's fold, from 0 to `count` − 1. y has the rows' class indices.

    Each class's rows are cut, in their order, into `stretches` runs for each fold, and the runs
    are dealt to the folds in turn. No fold has all of a class: the only row of one is in
    `NO_FOLD`, and so is always fitted.
    """
    fold = np.full(len(y), NO_FOLD)
    for label, rows in enumerate(rows_by_class(np.arange(len(y)), y)):
        if len(rows) > 1:
            runs = min(count * stretches, len(rows))
            run = np.arange(len(rows)) * runs // len(rows)
            # Starting each class at another fold spreads small classes, and the table's ends.
            fold[rows] = (run + label) % count
    return fold
