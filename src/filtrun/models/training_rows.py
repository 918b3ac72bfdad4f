"""The rows that a classifier is fitted to, and samples of them."""

import math
from dataclasses import dataclass

import numpy as np

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.models.class_labels import rows_by_class


@dataclass(frozen=True)
class TrainingRows:
    """A table with each row's class index and weight.

    A weight counts as that many copies of its row, so a sample may repeat a row.
    """

    table: Table
    schema: Schema
    y: Array
    weight: Array | None
    members: list[Array]  # each class's rows

    @classmethod
    def of(cls, table: Table, schema: Schema, y: Array, weight: Array | None) -> "TrainingRows":
        """Rows in which every class index occurs. None gives each the weight 1."""
        return cls(table, schema, y, weight, rows_by_class(np.arange(len(y)), y))

    def weights(self, rows: slice) -> Array:
        """The weights of a run of rows."""
        return np.ones(rows.stop - rows.start) if self.weight is None else self.weight[rows]

    def copies(self, rows: Array) -> float:
        """The total weight of some rows."""
        return float(len(rows) if self.weight is None else self.weight[rows].sum())

    def class_sizes(self) -> Array:
        """The total weight of each class."""
        return np.array([self.copies(rows) for rows in self.members])

    def spread_out(self, rows: Array, count: int) -> Array:
        """Up to `count` of the copies of these rows, evenly spaced."""
        if self.weight is None:
            return rows if len(rows) <= count else rows[np.arange(count) * len(rows) // count]
        ends = np.cumsum(self.weight[rows])
        count = min(count, max(len(rows), math.ceil(ends[-1])))
        return rows[np.searchsorted(ends, np.arange(count) * ends[-1] / count, side="right")]

    def sample(self, rows: Array, count: int) -> Array:
        """`spread_out` of these rows, encoded, as a new float64 array."""
        return self.schema.sample(self.table, self.spread_out(rows, count))
