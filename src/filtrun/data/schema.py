"""What a model knows of its columns, which alone decides how a cell is read."""

import datetime
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data import cells, limits
from filtrun.data.batching import blocks, tiles
from filtrun.data.kernels.column_passes import extend_ranges
from filtrun.data.tables import Edit, Rows, Table

Category = str | float | int | bool

# A column is often missing from this share of its rows on. Below it, a model has seen too few gaps
# to learn what one means. A single gap is an accident, however short the table.
_OFTEN_SHARE = 0.01
_OFTEN_ROWS = 2


@dataclass(frozen=True, eq=False)
class Schema:
    """Each column's name and kind, and the values that it took in training.

    An *encoded* table is numbers only: a category is its index, and a missing cell, a word in a
    numeric column or an unseen category is NaN.
    """

    names: tuple[str, ...] | None
    categories: dict[int, tuple[Category, ...]]  # by column, for the categorical ones
    low: Array  # the range of the finite encoded values
    high: Array
    integer: Array  # every finite value was whole
    gaps: Array  # some cell was missing or infinite
    often_missing: Array  # a missing cell is a value like any other, and not a lost one

    @classmethod
    def infer(cls, table: Table) -> Self:
        """The schema of training rows."""
        categories = {}
        for column in np.flatnonzero(~table.numeric).tolist():
            if (found := _categories(table, column)) is not None:
                categories[column] = found
        return cls.measured(table, categories)

    @classmethod
    def measured(cls, table: Table, categories: dict[int, tuple[Category, ...]]) -> Self:
        """The schema of rows whose categories are settled."""
        low = np.full(table.width, np.inf)
        high = np.full(table.width, -np.inf)
        fraction = np.zeros(table.width, bool)
        gaps = np.zeros(table.width, bool)
        missing = np.zeros(table.width, np.int64)
        reader = cls(table.names, categories, low, high, fraction, gaps, gaps)
        seen = np.zeros(reader.category_starts[-1], np.int64)
        for _, tile in reader.tiles(table):
            extend_ranges(tile, low, high, fraction, gaps, missing)
            if categories:
                places = tile[:, list(categories)] + reader.category_starts[:-1]
                np.add.at(seen, places[~np.isnan(places)].astype(np.intp), 1)
        if categories:
            # Good and Turing: unseen categories will come as often as those seen once came.
            missing[list(categories)] += np.add.reduceat(seen == 1, reader.category_starts[:-1])
        often_missing = missing >= max(_OFTEN_ROWS, _OFTEN_SHARE * len(table))
        empty = low > high
        low[empty] = high[empty] = 0
        return cls(table.names, categories, low, high, ~fraction, gaps, often_missing)

    @classmethod
    def of_numbers(cls, low: Array, high: Array) -> Self:
        """The schema of unnamed real columns with these ranges."""
        no = np.zeros(len(low), bool)
        return cls(None, {}, low, high, integer=no, gaps=no, often_missing=no)

    @property
    def width(self) -> int:
        return len(self.low)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """What to call each column: its name, or x0, x1, … as scikit-learn does."""
        return self.names or tuple(f"x{column}" for column in range(self.width))

    @cached_property
    def categorical(self) -> Array:
        return np.isin(np.arange(self.width), list(self.categories))

    @cached_property
    def category_starts(self) -> Array:
        """Where each categorical column starts in a list of all categories, and then its length."""
        return np.cumsum([0, *map(len, self.categories.values())])

    @property
    def category_places(self) -> Array:
        """For kernels: each categorical column, beside its start."""
        return frozen(np.column_stack([list(self.categories), self.category_starts[:-1]]), np.intp)

    @property
    def varies(self) -> Array:
        """The columns that are not constant."""
        return self.low < self.high

    def encode(self, table: Table) -> Array:
        """A table's cells as numbers. It is the table's own array, where that will do."""
        if not self.categories and table.numeric.all():
            return table.numbers()
        plain = table.numeric & ~self.categorical
        out = np.empty((len(table), self.width), order="F")
        if plain.any():
            out[:, plain] = table.numbers(np.flatnonzero(plain))
        for column in np.flatnonzero(~plain).tolist():
            index, values = table.distinct(column)
            np.take(self.codes(column, values), index, out=out[:, column], mode="clip")
        return out

    def sample(self, table: Table, rows: Rows) -> Array:
        """Some rows, encoded, as a new float64 array."""
        return np.array(self.encode(table.take(rows)), np.float64, order="C")

    def tiles(self, table: Table, rows: slice | None = None) -> Iterator[tuple[slice, Array]]:
        """Encoded rows (by default, all) as kernels take them, with their place in the table."""
        for block in [rows] if rows else blocks(len(table), self.width):
            whole = block.stop - block.start == len(table)
            for part, tile in tiles(self.encode(table if whole else table.take(block))):
                yield slice(block.start + part.start, block.start + part.stop), tile

    def edits(self, rows: Array, columns: Array, values: Array) -> Iterator[Edit]:
        """Encoded values for single cells, as the edits that write them to a table."""
        order = np.argsort(columns, kind="stable")
        for part in np.split(order, np.flatnonzero(np.diff(columns[order])) + 1):
            if len(part):
                column = int(columns[part[0]])
                yield column, rows[part], self.decode(column, values[part])

    def decode(self, column: int, values: Array) -> Array:
        """A column's encoded values as a user would write them."""
        if column not in self.categories:
            return values
        spellings = np.array([*self.categories[column], None], object)
        return spellings[np.where(np.isnan(values), -1, values).astype(int)]

    def codes(self, column: int, values: Sequence[Any]) -> list[float]:
        """Some cells of one column, encoded."""
        if column not in self.categories:
            return [cells.number(value) for value in values]
        exact, folded = self._codes[column]
        return [
            exact.get(m, folded.get(m.casefold(), math.nan) if isinstance(m, str) else math.nan)
            for m in map(cells.meaning, values)
        ]

    @cached_property
    def _codes(self) -> dict[int, tuple[dict[cells.Meaning, float], dict[str, float]]]:
        """Codes by meaning, and by text in any letter case where only one category has it."""
        codes = {}
        for column, categories in self.categories.items():
            exact = {cells.meaning(each): float(code) for code, each in enumerate(categories)}
            words = [(m.casefold(), code) for m, code in exact.items() if isinstance(m, str)]
            uses = Counter(word for word, _ in words)
            codes[column] = exact, {word: code for word, code in words if uses[word] == 1}
        return codes


def is_numeric(counts: Counter[cells.Meaning]) -> bool:
    """Whether a text column with these meanings is numbers with stray words, and not categories."""
    numbers = [count for each, count in counts.items() if isinstance(each, float)]
    words = [count for each, count in counts.items() if isinstance(each, str)]
    if len(numbers) > max(10, 2 * len(words)):
        return True
    return not words or (len(numbers) > 1 and sum(words) <= max(1, sum(numbers) // 20))


def _categories(table: Table, column: int) -> tuple[Category, ...] | None:
    """The categories of a column that is not numeric by type, or None if it holds numbers."""
    name = repr(table.names[column] if table.names else column)
    index, values = table.distinct(column)
    counts: Counter[cells.Meaning] = Counter()
    spellings: dict[cells.Meaning, Category] = {}
    dates = 0
    for value, count in zip(values, np.bincount(index, minlength=len(values)), strict=True):
        if count and (meaning := cells.meaning(value)) is not None:
            counts[meaning] += int(count)
            spellings.setdefault(meaning, _storable(value, meaning))
            dates += count * isinstance(value, datetime.date | datetime.timedelta)
    if 2 * dates > counts.total():
        raise ValueError(f"Column {name} holds dates. Drop it, or turn it into numbers.")
    if not counts or (not table.declared[column] and is_numeric(counts)):
        return None
    remedy = "Drop it if it is an ID or free text, or merge its rare values."
    limits.require(len(counts), limits.CATEGORIES, f"categories in column {name}", remedy)
    return tuple(spellings[m] for m in sorted(counts, key=lambda m: (isinstance(m, str), m)))


def _storable(value: Any, meaning: float | str) -> Category:
    """A category's spelling, in a type that a model file can hold."""
    if isinstance(meaning, float) and type(value) in (int, bool, str):
        return value.strip() if isinstance(value, str) else value
    return meaning
