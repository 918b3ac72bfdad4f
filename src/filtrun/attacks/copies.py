"""Changed copies of a table's rows, in its own container and types, thousands of times over.

`Table.edited` takes any value, and pays for that in each column. Attacks and faults keep to a
`Domain`, whose values fit their types, so here most of the work is done once.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from filtrun.arrays import Array
from filtrun.attacks.domain import Domain
from filtrun.data.cells import EXACT_WHOLE
from filtrun.data.tables import Table, as_table, factorize, is_frame
from filtrun.threat.enforcement import Changes, Prepared, differ, edited, encoded_cells
from filtrun.threat.threat_model import Threat

# From rows of the table, and changes that index the copies, to the copies.
Copier = Callable[[Array, Changes], Any]


def prepare(table: Table, domain: Domain, threat: Threat) -> Prepared:
    """Make a table ready to be changed many times."""
    return Prepared(encoded_cells(table, domain.schema), copier(table, domain, threat))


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


def _values_to_stock(domain: Domain, column: int) -> Array:
    """A column's candidate values and all its categories, in order."""
    codes = np.arange(len(domain.schema.categories.get(column, ())))
    return np.unique(np.append(domain.candidates.table[:, column], codes))


class _FrameCopier(ABC):
    """Plain numbers are changed as one array. Other columns are picked from a stock of cells."""

    def __init__(self, table: Table, domain: Domain, threat: Threat) -> None:
        self.frame = table.data
        self.schema = domain.schema
        self.types = list(table.data.dtypes)
        numbers = domain.schema.sample(table, slice(None))
        exact = ~(abs(numbers) >= EXACT_WHOLE).any(axis=0)
        self.plain = table.numeric & exact & self._survive_float64()
        self.numbers = numbers.T[self.plain]
        self.place = np.cumsum(self.plain) - 1  # Of each plain column, in `numbers`.

        # A column's stock is the table's cells, followed by the sorted values that it may get.
        others = np.flatnonzero(~self.plain).tolist()
        changeable = ~threat.units.trusted
        self.values = {j: _values_to_stock(domain, j) for j in others if changeable[j]}
        additions = [
            Changes(len(table) + np.arange(len(values)), np.full(len(values), column), values)
            for column, values in self.values.items()
        ]
        height = len(table) + max(map(len, self.values.values()), default=0)
        longer = table.take(np.arange(height) % len(table))
        stock = edited(longer, domain.schema, Changes.join([Changes.none(), *additions]))
        self.stock = {column: self._column(stock, column) for column in others}

    def __call__(self, rows: Array, changes: Changes) -> Any:
        is_plain = self.plain[changes.columns]
        plain = changes.where(is_plain)
        numbers = self.numbers.take(rows, axis=1)
        numbers[self.place[plain.columns], plain.rows] = plain.values

        others = changes.where(~is_plain)
        picks = {column: rows.copy() for column in self.stock}
        unstocked = np.zeros(len(others.rows), bool)
        for column in np.unique(others.columns):
            inside = others.columns == column
            stocked = self.values[column]
            options = stocked.searchsorted(others.values[inside]).clip(max=len(stocked) - 1)
            picks[column][others.rows[inside]] = len(self.frame) + options
            unstocked[inside] = differ(stocked[options], others.values[inside])
        frame = self._assembled(rows, numbers, picks)
        if unstocked.any():  # Only a fault writes numbers that are no candidates.
            return edited(as_table(frame), self.schema, others.where(unstocked))
        return frame

    @abstractmethod
    def _survive_float64(self) -> list[bool]:
        """For each numeric column, whether it comes back the same from an array of float64."""

    @staticmethod
    @abstractmethod
    def _column(frame: Any, column: int) -> Any:
        """One series of a frame."""

    @abstractmethod
    def _assembled(self, rows: Array, numbers: Array, picks: dict[int, Array]) -> Any:
        """The frame of the plain columns' numbers, and of the others' picks from their stock."""


class _PandasCopier(_FrameCopier):
    def _survive_float64(self) -> list[bool]:
        return [isinstance(kind, np.dtype) for kind in self.types]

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
    def _survive_float64(self) -> list[bool]:
        # A NaN would come back as a null.
        return [
            not series.is_nan().any() if series.dtype.is_float() else not series.dtype.is_decimal()
            for series in self.frame
        ]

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
