"""Changed copies of a table's rows, in its own container and types, thousands of times over.

`Table.edited` takes any value, and pays for that in each column. A search writes only values of
its palette, which fit their types, so here most of the work is done once.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from filtrun.arrays import Array
from filtrun.attacks.domain import EXACT_WHOLE, Domain
from filtrun.data.frames import PandasTable
from filtrun.data.tables import ArrayTable, Table, factorize
from filtrun.threat.enforcement import Changes
from filtrun.threat.units import Units

# From rows of the table, and changes that index the copies, to the copies.
Copier = Callable[[Array, Changes], Any]


def copier(table: Table, domain: Domain, units: Units) -> Copier:
    """The quickest way to copy and change this table's rows."""
    if not isinstance(table, ArrayTable):
        return _FrameCopier(table, domain, units)
    if table.numeric.all():
        return partial(_scattered, table)
    return lambda rows, changes: table.take(rows).edited(domain.schema.edits(*changes))


def _scattered(table: Table, rows: Array, changes: Changes) -> Any:
    dense = table.take(rows).numbers()
    dense[changes.rows, changes.columns] = changes.values
    return type(table.data)(dense) if sparse.issparse(table.data) else dense


class _FrameCopier:
    """Plain numbers are changed as one array. Other columns are picked from a stock of cells."""

    def __init__(self, table: Table, domain: Domain, units: Units) -> None:
        self.frame, self.types = table.data, list(table.data.dtypes)
        self.pandas = isinstance(table, PandasTable)
        numbers = domain.schema.sample(table, slice(None))
        self.plain = table.numeric & ~(abs(numbers) >= EXACT_WHOLE).any(axis=0)
        self.plain &= [isinstance(t, np.dtype) or not self.pandas for t in self.types]
        self.numbers, self.place = numbers.T[self.plain], np.cumsum(self.plain) - 1
        self.values = np.sort(domain.palette, axis=0)
        # The stock is the table's rows, followed by those of the sorted palette.
        extra, columns = np.nonzero(
            np.broadcast_to(~self.plain & ~units.trusted, self.values.shape)
        )
        edits = domain.schema.edits(len(table) + extra, columns, self.values[extra, columns])
        stock = table.take(np.arange(len(table) + len(self.values)) % len(table)).edited(edits)
        others = np.flatnonzero(~self.plain).tolist()
        self.stock = {j: stock.iloc[:, j] if self.pandas else stock.to_series(j) for j in others}

    def __call__(self, rows: Array, changes: Changes) -> Any:
        plain, other = (changes.where(self.plain[changes.columns] == each) for each in (1, 0))
        numbers = self.numbers.take(rows, axis=1)
        numbers[self.place[plain.columns], plain.rows] = plain.values
        picks = {j: rows.copy() for j in self.stock}
        for j in np.unique(other.columns):
            mine = other.where(other.columns == j)
            picks[j][mine.rows] = len(self.frame) + self.values[:, j].searchsorted(mine.values)
        return self._pandas(rows, numbers, picks) if self.pandas else self._polars(numbers, picks)

    def _pandas(self, rows: Array, numbers: Array, picks: dict[int, Array]) -> Any:
        pandas, plain = sys.modules["pandas"], np.flatnonzero(self.plain)
        index, types = factorize([self.types[j] for j in plain])
        parts = [
            pandas.DataFrame(
                numbers[index == i].astype(kind).T, columns=plain[index == i], copy=False
            )
            for i, kind in enumerate(types)
        ]
        parts += [
            self.stock[j].take(at).reset_index(drop=True).rename(j) for j, at in picks.items()
        ]
        frame = pandas.concat(parts, axis=1).sort_index(axis=1)
        return frame.set_axis(self.frame.columns, axis=1).set_axis(self.frame.index[rows])

    def _polars(self, numbers: Array, picks: dict[int, Array]) -> Any:
        pl, rows, columns = sys.modules["polars"], numbers.shape[1], []
        # Slicing one long series is far cheaper than making many.
        flat, starts = pl.Series(numbers.ravel(), nan_to_null=True), (self.place * rows).tolist()
        for j, name in enumerate(self.frame.columns):
            column = self.stock[j].gather(picks[j]) if j in picks else flat.slice(starts[j], rows)
            columns.append(column.alias(name))
        frame = pl.DataFrame(columns)
        # A column of nothing but gaps has a type that can hold no value.
        types = {name: kind for name, kind in self.frame.schema.items() if kind != pl.Null}
        return frame if frame.dtypes == self.types else frame.cast(types)
