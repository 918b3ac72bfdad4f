"""The rows that a model is fitted to, samples of them, and folds that keep near copies together."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data.batching import Nonzero, column_counts
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.data.targets import rows_by_class

NO_FOLD = -1


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Rows of a table, with each one's class index and weight.

    A weight counts as that many copies of its row, so a sample may repeat a row. The methods
    number the rows by their places in `rows`.
    """

    table: Table
    schema: Schema
    rows: Array
    y: Array
    weight: Array
    nonzero: Nonzero | None = None  # the rows' cells, if they are learned from as a thin table

    @classmethod
    def of(cls, table: Table, schema: Schema, y: Array, weight: Array | None) -> Self:
        """A whole table, in which every class index occurs. None gives each row the weight 1."""
        weight = np.ones(len(y)) if weight is None else weight
        return cls(table, schema, np.arange(len(y)), y, weight)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def members(self) -> list[Array]:
        """Each class's rows."""
        return rows_by_class(np.arange(len(self)), self.y)

    @cached_property
    def is_weighted(self) -> bool:
        """Whether some weight is not 1."""
        return bool((self.weight != 1).any())

    @property
    def is_thin(self) -> bool:
        """Whether the table was found to be wide and nearly all zeros."""
        return self.nonzero is not None

    def filled(self, columns: Array) -> float:
        """How many of these columns an average row of a thin table has filled."""
        return float(column_counts(self.nonzero)[columns].sum() / len(self))

    def copies(self, rows: Array) -> float:
        """The total weight of some rows."""
        return float(self.weight[rows].sum() if self.is_weighted else len(rows))

    def class_sizes(self) -> Array:
        """The total weight of each class."""
        return np.array([self.copies(rows) for rows in self.members])

    def spread_out(self, rows: Array, count: int) -> Array:
        """Up to `count` of the copies of these rows, evenly spaced."""
        if not self.is_weighted:
            return rows if len(rows) <= count else rows[np.arange(count) * len(rows) // count]
        ends = np.cumsum(self.weight[rows])
        count = min(count, max(len(rows), math.ceil(ends[-1])))
        return rows[np.searchsorted(ends, np.arange(count) * ends[-1] / count, side="right")]

    def sample(self, rows: Array, count: int) -> Array:
        """`spread_out` of these rows, encoded, as a new float64 array."""
        return self.schema.sample(self.table, self.rows[self.spread_out(rows, count)])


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


def are_apart(places: Array, held: Array, overlap: int) -> Array:
    """The mask of the places that are more than `overlap` from each of the sorted places `held`.

    Examples
    --------
    >>> are_apart(np.arange(6), np.array([3]), 1).tolist()
    [True, True, False, False, False, True]
    """
    first = np.searchsorted(held, places - overlap)
    return first == np.searchsorted(held, places + overlap, side="right")


def kin_folds(y: Array, kin: Array, count: int, stretches: int = 1) -> Array:
    """`stretch_folds`, in which rows with the same value of `kin` share a fold.

    Such rows are a *family*. The families are cut into stretches in the order of their first rows,
    and each counts under its rarest class. No fold has all of a class: where one would, the class's
    first family is in `NO_FOLD`.

    Examples
    --------
    >>> kin_folds(np.array([0, 1, 0, 1, 0, 1]), np.array([7, 7, 3, 3, 5, 5]), 3).tolist()
    [0, 0, 1, 1, 2, 2]
    """
    _, first_rows, family = np.unique(kin, return_index=True, return_inverse=True)
    _, family = np.unique(first_rows[family], return_inverse=True)

    rarest_first = np.argsort(np.bincount(y), kind="stable")
    rarest = np.full(len(first_rows), len(rarest_first))
    np.minimum.at(rarest, family, np.argsort(rarest_first)[y])
    family_class = rarest_first[rarest]

    fold = stretch_folds(family_class, count, stretches)
    # A family that is alone under its class may still be spared, if others have that class too.
    fold = np.where(fold == NO_FOLD, family_class % count, fold)
    for rows in rows_by_class(np.arange(len(y)), y):
        if len(np.unique(fold[family[rows]])) == 1:
            fold[family[rows[0]]] = NO_FOLD
    return fold[family]
