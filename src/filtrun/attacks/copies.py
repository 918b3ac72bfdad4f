"""Changed copies of a table's rows, in its own container and types, thousands of times over.

`Table.edited` takes any value, and pays for that in each column. A search writes only values of
its palette, which fit their types, so here most of the work is done once.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from filtrun.arrays import Array
from filtrun.attacks.capacity import EXACT_WHOLE
from filtrun.attacks.domain import Domain
from filtrun.data.tables import Table, factorize, is_frame
from filtrun.threat.changes import Changes, edited
from filtrun.threat.threat_model import Threat

# From rows of the table, and changes that index the copies, to the copies.
Copier = Callable[[Array, Changes], Any]


def copier(table: Table, domain: Domain, threat: Threat) -> Copier:
    """The quickest way to copy and change this table's rows."""
    if is_frame(table.data, "pandas"):
        return _PandasCopier(table, domain, threat)
    if is_frame(table.data, "polars"):
        return _PolarsCopier(table, domain, threat)
    if isinstance(table.data, np.ndarray) and table.numeric.all():
        return partial(_scattered, table.data)
    return lambda rows, changes: edited(table.take(rows), domain.schema, changes)


def row_size(table: Table) -> int:
    """About how many values a copy of one row holds."""
    return 1 + table.data.nnz // len(table) if sparse.issparse(table.data) else table.width


def _scattered(numbers: Array, rows: Array, changes: Changes) -> Array:
    copies = numbers[rows]
    copies[changes.rows, changes.columns] = changes.values
    return copies


class _FrameCopier(ABC):
    """Plain numbers are changed as one array. Other columns are picked from a stock of cells."""

    def __init__(self, table: Table, domain: Domain, threat: Threat) -> None:
        self.frame = table.data
        self.types = list(table.data.dtypes)
        numbers = domain.schema.sample(table, slice(None))
        exact = ~(abs(numbers) >= EXACT_WHOLE).any(axis=0)
        self.plain = table.numeric & exact & [self._casts(kind) for kind in self.types]
        self.numbers = numbers.T[self.plain]
        self.place = np.cumsum(self.plain) - 1  # Of each plain column, in `numbers`.

        # The stock is the table's rows, followed by those of the sorted palette.
        self.values = np.sort(domain.palette.table, axis=0)
        changeable = ~self.plain & ~threat.units.trusted
        options, columns = np.nonzero(np.broadcast_to(changeable, self.values.shape))
        additions = Changes(len(table) + options, columns, self.values[options, columns])
        longer = table.take(np.arange(len(table) + len(self.values)) % len(table))
        stock = edited(longer, domain.schema, additions)
        self.stock = {j: self._column(stock, j) for j in np.flatnonzero(~self.plain).tolist()}

    def __call__(self, rows: Array, changes: Changes) -> Any:
        is_plain = self.plain[changes.columns]
        plain = changes.where(is_plain)
        numbers = self.numbers.take(rows, axis=1)
        numbers[self.place[plain.columns], plain.rows] = plain.values

        others = changes.where(~is_plain)
        picks = {column: rows.copy() for column in self.stock}
        for column in np.unique(others.columns):
            inside = others.where(others.columns == column)
            options = self.values[:, column].searchsorted(inside.values)
            picks[column][inside.rows] = len(self.frame) + options
        return self._assembled(rows, numbers, picks)

    @staticmethod
    @abstractmethod
    def _casts(kind: Any) -> bool:
        """Whether an array of float64 can be cast back to this numeric type."""

    @staticmethod
    @abstractmethod
    def _column(frame: Any, column: int) -> Any:
        """One series of a frame."""

    @abstractmethod
    def _assembled(self, rows: Array, numbers: Array, picks: dict[int, Array]) -> Any:
        """The frame of the plain columns' numbers, and of the others' picks from their stock."""


class _PandasCopier(_FrameCopier):
    @staticmethod
    def _casts(kind: Any) -> bool:
        return isinstance(kind, np.dtype)

    @staticmethod
    def _column(frame: Any, column: int) -> Any:
        return frame.iloc[:, column]

    def _assembled(self, rows: Array, numbers: Array, picks: dict[int, Array]) -> Any:
        pandas = sys.modules["pandas"]
        plain = np.flatnonzero(self.plain)
        type_of, types = factorize([self.types[column] for column in plain])
        parts = []
        for index, kind in enumerate(types):
            alike = type_of == index
            block = numbers[alike].astype(kind).T
            parts.append(pandas.DataFrame(block, columns=plain[alike], copy=False))
        for column, places in picks.items():
            parts.append(self.stock[column].take(places).reset_index(drop=True).rename(column))
        frame = pandas.concat(parts, axis=1).sort_index(axis=1)
        return frame.set_axis(self.frame.columns, axis=1).set_axis(self.frame.index[rows])


class _PolarsCopier(_FrameCopier):
    @staticmethod
    def _casts(kind: Any) -> bool:
        return True

    @staticmethod
    def _column(frame: Any, column: int) -> Any:
        return frame.to_series(column)

    def _assembled(self, rows: Array, numbers: Array, picks: dict[int, Array]) -> Any:
        pl = sys.modules["polars"]
        # Slicing one long series is far cheaper than making many.
        flat = pl.Series(numbers.ravel(), nan_to_null=True)
        starts = (self.place * len(rows)).tolist()
        columns = []
        for column, name in enumerate(self.frame.columns):
            if column in picks:
                series = self.stock[column].gather(picks[column])
            else:
                series = flat.slice(starts[column], len(rows))
            columns.append(series.alias(name))
        frame = pl.DataFrame(columns)
        if frame.dtypes == self.types:
            return frame
        # A column of nothing but gaps has a type that can hold no value.
        types = {name: kind for name, kind in self.frame.schema.items() if kind != pl.Null}
        return frame.cast(types)
