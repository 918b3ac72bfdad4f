"""Bins: turning the values of terms into one-byte codes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.models.evidence.kernels.coding import CHUNK, Layout, bin_rows, unusual_slots
from filtrun.simd.selection import scratch

# A code is one byte, and the missing bin takes one.
MOST_BINS = 255


class Listed(NamedTuple):
    """Each row's list of the slots of those terms that are not in their usual bin."""

    slots: Array
    counts: Array


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> Array:
    """Zeros that start on a cache line, so that no vector in them straddles two."""
    size = math.prod(shape)
    array = scratch(1, size, dtype)[0, :size].reshape(shape)
    array[:] = 0
    return array


def padded(by_term: Array, fill: float) -> Array:
    """An array by term, filled up to whole chunks."""
    return np.concatenate([by_term, np.full(-len(by_term) % CHUNK, fill)])


@dataclass(frozen=True, eq=False)
class Bins:
    """Each term's bins of values, and after them one for missing and unseen values.

    An *entry* is one bin of one term, the missing ones included. Entries are listed term by term.
    """

    sizes: Array  # by term: its bins of values
    usual: Array  # by term: its most frequent bin of values
    edges: Array  # by bin of values: the lowest number in it
    values: Array  # by bin of values: a number or category that training rows had in it
    category_bins: Mapping[int, Array]  # by categorical term: each category's bin

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def layout(self) -> Layout:
        """Where the kernels keep each entry."""
        depth = padded(self.sizes + 1, 1).reshape(-1, CHUNK).max(axis=1)
        starts = CHUNK * np.append(0, np.cumsum(depth))
        return Layout(
            starts=frozen(starts, np.intp),
            first=frozen((starts[:-1, None] + np.arange(CHUNK)).ravel(), np.int32),
            usual=frozen(padded(self.usual, 0), np.int32),
            missing=frozen(padded(self.sizes, 0), np.int32),
        )

    @property
    def slot_count(self) -> int:
        return int(self.layout.starts[-1])

    @cached_property
    def categorical(self) -> Array:
        """The mask of the terms whose bins have no order."""
        return np.isin(np.arange(len(self)), list(self.category_bins))

    @cached_property
    def offsets(self) -> Array:
        """Each term's first entry."""
        return np.cumsum(self.sizes + 1) - (self.sizes + 1)

    @cached_property
    def term(self) -> Array:
        """Each entry's term."""
        return np.repeat(np.arange(len(self)), self.sizes + 1)

    @cached_property
    def code(self) -> Array:
        """Each entry's bin within its term."""
        return np.arange(len(self.term)) - self.offsets[self.term]

    @cached_property
    def slot(self) -> Array:
        """Each entry's slot."""
        return self.layout.first[self.term] + CHUNK * self.code

    @cached_property
    def is_value(self) -> Array:
        """The mask of the entries that are not missing bins."""
        return self.code < self.sizes[self.term]

    @cached_property
    def entry_values(self) -> Array:
        """A value in each entry, which is NaN for a missing bin."""
        values = np.full(len(self.term), np.nan)
        values[self.is_value] = self.values
        return values

    def only(self, kept: Array) -> "Bins":
        """The bins of the terms that a mask selects."""
        of_kept = np.repeat(kept, self.sizes)
        number = np.cumsum(kept) - 1
        category_bins = {int(number[j]): of for j, of in self.category_bins.items() if kept[j]}
        return Bins(
            self.sizes[kept],
            self.usual[kept],
            self.edges[of_kept],
            self.values[of_kept],
            category_bins,
        )

    def codes(self, values: Array) -> tuple[Array, Array]:
        """The bins of a tile of the terms' values, padded to whole chunks, and which have NaN."""
        codes = np.zeros((len(values), len(self.layout.first)), np.uint8)
        has_gap = np.empty(len(values), bool)
        edges = self.edges_by_slot[values.itemsize]
        bin_rows(values, edges, self.layout, *self._category_lookup, codes, has_gap)
        return codes, has_gap

    def listed(self, codes: Array) -> Listed:
        slots = np.empty((len(codes), codes.shape[1] + CHUNK), np.int32)
        counts = np.empty(len(codes), np.intp)
        unusual_slots(codes, self.layout, slots, counts)
        return Listed(slots, counts)

    @cached_property
    def edges_by_slot(self) -> dict[int, Array]:
        """Edges by the size of a float. Rounded up to float32, they sort a float32 the same way."""
        wide = aligned_zeros((self.slot_count,), np.float64)
        wide[:] = np.nan
        wide[self.slot[self.is_value]] = self.edges
        with np.errstate(over="ignore"):
            narrow = aligned_zeros(wide.shape, np.float32)
            narrow[:] = wide
            np.nextafter(narrow, np.float32(np.inf), out=narrow, where=narrow < wide)
        return {8: frozen(wide), 4: frozen(narrow)}

    @cached_property
    def _category_lookup(self) -> tuple[Array, Array]:
        """The categorical terms with their places in a list of every category's bin, and that."""
        lists = list(self.category_bins.values())
        starts = np.cumsum([0, *map(len, lists)])[:-1]
        places = np.column_stack([list(self.category_bins), starts])
        return frozen(places, np.intp), frozen(np.concatenate([[], *lists]), np.uint8)
