"""Boosted trees on the same rows as a classifier, to show what its certificates cost."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.jobs.holding_out import LabelledRows, Partition
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.progress import Progress
from filtrun.trees import BoostedTrees

# A tree passes over each column's rows, and over its bins, which cost as much as this many rows.
_ROWS_FOR_BINS = 10_000
# The cells that one round of boosting may pass over, in all fits. That is about a minute's work
# for one core, and many times that of the classifier that the trees are to stand beside.
_MOST_WORK = 2e8


def wants_trees(
    asked: bool | None, rows: LabelledRows, classes: int, fits: int, progress: Progress
) -> bool:
    """Whether to make so many fits of the trees now: as asked, or else if they are cheap enough."""
    wanted = _are_quick(rows, classes, fits) if asked is None else asked
    if wanted:
        progress(None, "boosted trees, to compare")
    return wanted


def _are_quick(rows: LabelledRows, classes: int, fits: int) -> bool:
    trees_a_round = classes if classes > 2 else 1
    rows_a_tree = len(rows) + min(_ROWS_FOR_BINS, len(rows) ** 2)
    return fits * trees_a_round * rows.table.width * rows_a_tree <= _MOST_WORK


def tree_radii(
    model: CertifiedClassifier, rows: LabelledRows, fitted: Array, X: Any, y: Array
) -> Array:
    """Fit trees on some rows as `model` reads them. Each row of X gets 0 if right, and else −1."""
    table = rows.table.take(fitted)
    trees = BoostedTrees(model, table, rows.truth.y[fitted], rows.sample_weight(fitted))
    return np.where(trees.predict(X) == y, 0, -1)


def held_out_tree_radii(
    model: CertifiedClassifier, rows: LabelledRows, partitions: Sequence[Partition]
) -> list[Array]:
    """`tree_radii` of each partition's judged rows."""
    return [
        tree_radii(model, rows, fitted, rows.table.take(judged), rows.truth.y[judged])
        for fitted, judged in partitions
    ]
