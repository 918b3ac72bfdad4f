"""Terms: the quantities that the evidence model has tables for.

Most terms are one input column. A term may also be a weighted sum of numeric columns, such as the
difference of two neighbours. A column that is in no term is not read.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.models.evidence.kernels.coding import combine_columns


@dataclass(frozen=True, eq=False)
class Terms:
    """Each term's columns and their weights, listed term after term."""

    starts: Array  # (terms + 1,): where each term starts in the two lists
    columns: Array
    weights: Array

    @classmethod
    def of_columns(cls, columns: Array) -> Self:
        """One term for each of these columns."""
        starts = np.arange(len(columns) + 1, dtype=np.int64)
        return cls(starts, np.asarray(columns, np.int64), np.ones(len(columns)))

    @classmethod
    def of_sums(cls, columns: Array, weights: Array) -> Self:
        """One term for each row of `weights`. `columns` has the same shape, or is one row."""
        count, size = weights.shape
        starts = size * np.arange(count + 1, dtype=np.int64)
        columns = np.broadcast_to(columns, weights.shape)
        return cls(starts, columns.astype(np.int64).ravel(), weights.astype(np.float64).ravel())

    @classmethod
    def join(cls, parts: Sequence["Terms"]) -> Self:
        """The terms of all the parts, in their order."""
        sizes = np.concatenate([[0], *(part.sizes for part in parts)])
        columns = np.concatenate([part.columns for part in parts])
        weights = np.concatenate([part.weights for part in parts])
        return cls(np.cumsum(sizes, dtype=np.int64), columns, weights)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def sizes(self) -> Array:
        """How many columns each term has."""
        return np.diff(self.starts)

    @cached_property
    def first(self) -> Array:
        """Each term's first column."""
        return self.columns[self.starts[:-1]]

    @cached_property
    def owners(self) -> Array:
        """The term of each entry of `columns`."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @cached_property
    def _are_columns(self) -> bool:
        return len(self.columns) == len(self)

    @cached_property
    def _are_in_order(self) -> bool:
        return np.array_equal(self.columns, np.arange(len(self)))

    def only(self, kept: Array) -> "Terms":
        """The terms that a mask selects."""
        starts = np.cumsum(np.append(0, self.sizes[kept]), dtype=np.int64)
        return Terms(starts, self.columns[kept[self.owners]], self.weights[kept[self.owners]])

    def read(self, X: Array) -> Array:
        """The terms' values for a tile of encoded rows."""
        if self._are_in_order and X.shape[1] == len(self):
            return X
        if self._are_columns:
            return frozen(X.take(self.columns, axis=1))
        values = np.empty((len(X), len(self)))
        combine_columns(X, frozen(self.starts), frozen(self.columns), frozen(self.weights), values)
        return frozen(values)
