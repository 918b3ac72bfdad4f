"""Cutting columns into bins, and turning encoded rows into bin codes."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.models.evidence.kernels import lookup
from filtrun.models.evidence.kernels.lookup import CHUNK, Layout
from filtrun.threat.units import Units

# A code is one byte, and the missing bin takes one.
MOST_BINS = 255


class Coded(NamedTuple):
    """Rows as bins, padded to whole chunks, with each row's list of unusual slots."""

    codes: Array
    slots: Array
    counts: Array


class Bins:
    """Each column's `sizes` bins of values, and after them one for missing and unseen values.

    `edges` and `values` list the bins of values, column by column. An edge is the lowest number in
    the bin, and a value is one that training rows had there. A category is in the bin whose value
    it is. `usual` is each column's most frequent bin of values.
    """

    def __init__(
        self, sizes: Array, usual: Array, edges: Array, values: Array, schema: Schema, units: Units
    ) -> None:
        self.sizes, self.usual, self.edges, self.values = sizes, usual, edges, values
        self.schema, self.units = schema, units
        depth = self.padded(sizes + 1, 1).reshape(-1, CHUNK).max(axis=1)
        starts = CHUNK * np.concatenate([[0], np.cumsum(depth)])
        self.slot_count = int(starts[-1])
        self.layout = Layout(
            starts=frozen(starts, np.intp),
            first=frozen((starts[:-1, None] + np.arange(CHUNK)).ravel(), np.int32),
            usual=frozen(self.padded(usual, 0), np.int32),
            missing=frozen(self.padded(sizes, 0), np.int32),
            open=frozen(self.padded(~units.trusted, False), np.int16),
            members=frozen(units.members, np.intp),
            bounds=frozen(units.bounds, np.intp),
            grouped=not units.plain,
        )
        # Every bin, the missing ones too, column by column.
        self.column = np.repeat(np.arange(schema.width), sizes + 1)
        self.offsets = np.cumsum(sizes + 1) - sizes - 1
        self.code = np.arange(len(self.column)) - self.offsets[self.column]
        self.slot = self.layout.first[self.column] + CHUNK * self.code
        self.is_value = self.code < sizes[self.column]

    @classmethod
    def learn(cls, sample: Array, count: int, schema: Schema, units: Units) -> Self:
        """Up to `count` bins for each numeric column of encoded rows, and one for each category."""
        cuts = [
            _category_bins(column) if schema.categorical[j] else _quantile_bins(column, count)
            for j, column in enumerate(np.sort(sample.T, axis=1))
        ]
        edges, values, rows = zip(*cuts, strict=True)
        sizes = np.array([len(each) for each in values], np.int64)
        usual = np.array([each.argmax() for each in rows], np.int64)
        return cls(sizes, usual, np.concatenate(edges), np.concatenate(values), schema, units)

    def padded(self, by_column: Array, fill: float) -> Array:
        return np.concatenate([by_column, np.full(-len(by_column) % CHUNK, fill)])

    def by_slot(self, by_value_bin: Array, fill: float) -> Array:
        """Numbers for the bins of values, in their slots."""
        out = np.full(self.slot_count, fill, by_value_bin.dtype)
        out[self.slot[self.is_value]] = by_value_bin
        return out

    def codes(self, X: Array) -> Array:
        """The bins of a tile of encoded rows."""
        codes = np.zeros((len(X), len(self.layout.first)), np.uint8)
        lookup.bin_rows(X, self._edges[X.itemsize], self.layout, *self._lookup, codes)
        return codes

    def listed(self, codes: Array) -> Coded:
        slots = np.empty((len(codes), codes.shape[1] + CHUNK), np.int32)
        counts = np.empty(len(codes), np.intp)
        lookup.unusual_slots(codes, self.layout, slots, counts)
        return Coded(codes, slots, counts)

    @cached_property
    def _edges(self) -> dict[int, Array]:
        """Edges by the size of a float. Rounded up to float32, they sort a float32 the same way."""
        wide = self.by_slot(self.edges, np.nan)
        with np.errstate(over="ignore"):
            narrow = wide.astype(np.float32)
            narrow = np.where(narrow < wide, np.nextafter(narrow, np.float32(np.inf)), narrow)
        return {8: frozen(wide), 4: frozen(narrow)}

    @cached_property
    def _lookup(self) -> tuple[Array, Array]:
        """The categorical columns with their places in a list of every category's bin, and that."""
        starts = self.schema.category_starts
        lookup = np.empty(starts[-1], np.uint8)
        for j, start, stop in zip(self.schema.categories, starts, starts[1:], strict=False):
            own = self.values[self.offsets[j] - j :][: self.sizes[j]].astype(np.intp)
            lookup[start:stop] = self.sizes[j]
            lookup[start:stop][own] = np.arange(len(own))
        return self.schema.category_places, frozen(lookup)


def _distinct(ordered: Array) -> tuple[Array, Array]:
    """The finite values in a sorted column and their counts. A column with none has one 0."""
    ordered = ordered[np.isfinite(ordered)]
    if not len(ordered):
        return np.zeros(1), np.ones(1, np.intp)
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    return ordered[starts[:-1]], starts[1:] - starts[:-1]


def _category_bins(ordered: Array) -> tuple[Array, Array, Array]:
    """Edges, values and row counts of the most frequent categories. The rest count as unseen."""
    values, counts = _distinct(ordered)
    common = np.sort(np.argsort(-counts, kind="stable")[:MOST_BINS])
    return values[common], values[common], counts[common]


def _quantile_bins(ordered: Array, count: int) -> tuple[Array, Array, Array]:
    """Edges, values and row counts of bins with equal rows. A frequent value gets its own."""
    values, counts = _distinct(ordered)
    first = np.arange(len(values))
    if len(values) > count:
        weight = np.minimum(counts, counts.sum() / count)
        for _ in range(3 if weight.sum() < counts.sum() else 0):
            weight = np.minimum(counts, weight.sum() / count)
        place = ((weight.cumsum() - weight / 2) * (count / weight.sum())).astype(np.intp)
        first = np.flatnonzero(np.concatenate([[True], place[1:] != place[:-1]]))
    last = np.concatenate([first[1:], [len(values)]]) - 1
    below = values[np.maximum(first - 1, 0)]
    between = below / 2 + values[first] / 2
    edges = np.where(between > below, between, values[first])
    return edges, values[(first + last) // 2], np.add.reduceat(counts, first)
