"""How a fitted model reads a row: columns to terms, terms to bins, and units to blocks.

A *term* is a quantity that the model has a table for. Most terms are one input column. A term may
also be a weighted sum of numeric columns, such as the difference of two neighbours. A column that
is in no term is not read. A term's *code* in a row is the number of its bin, in one byte.

A *block* is the terms that one changed unit can touch. It is usually just that unit's terms, but a
term that reads two units joins them in one block. Either way, changing r units changes at most r
blocks, so a radius in blocks is a radius in units.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.batching import CsrBatch
from filtrun.evidence.kernels.drops import LOST, OPEN, TRUSTED, Exposure
from filtrun.evidence.kernels.scores import (
    CHUNK,
    SlotLayout,
    bin_csr,
    bin_rows,
    combine_columns,
    unusual_slots,
)
from filtrun.models.rule import Tile
from filtrun.simd.selection import scratch
from filtrun.threat.threat_model import Threat

# A code is one byte, and the missing bin takes one.
MOST_BINS = 255
# The block of a unit, or the term of a column, that the model does not read.
UNREAD = -1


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
    def layout(self) -> SlotLayout:
        """Where the kernels keep each entry."""
        depth = padded(self.sizes + 1, 1).reshape(-1, CHUNK).max(axis=1)
        starts = CHUNK * np.append(0, np.cumsum(depth))
        return SlotLayout(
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


class LostCells(NamedTuple):
    """What lost cells do to some rows."""

    states: Array  # the terms' states in each row, or one row of them that stands for all
    units: Array  # how many units each row has lost
    trusted: Array  # and how many trusted columns


class Blocks:
    """Each term's block. Each trusted term is a block too, after the `changeable` ones."""

    def __init__(self, terms: Terms, threat: Threat) -> None:
        self.units = units = threat.units
        trusted = units.trusted[terms.first]
        # A trusted column counts as a unit of its own here, after the real ones.
        self._unit_of_column = units.of_column.copy()
        self._unit_of_column[units.trusted] = len(units) + np.arange(units.trusted.sum())
        leaders, self.of_term = np.unique(self._leaders(terms), return_inverse=True)
        self._of_unit = np.full(self._unit_of_column.max() + 1, UNREAD)
        self._of_unit[self._unit_of_column[terms.columns]] = self.of_term[terms.owners]
        self._check(terms, threat)
        self.sizes = np.bincount(self.of_term)
        self._in_order = bool((np.diff(self.of_term) >= 0).all())
        self.changeable = int(np.count_nonzero(leaders < len(units)))
        self.states = frozen(padded(np.where(trusted, TRUSTED, OPEN), TRUSTED)[None], np.int16)
        self.exposure = Exposure(
            members=frozen(np.argsort(self.of_term, kind="stable"), np.intp),
            bounds=frozen(np.append(0, np.cumsum(self.sizes)), np.intp),
            changeable=self.changeable,
            grouped=not np.array_equal(self.of_term, np.arange(self.changeable)),
            ways=frozen(padded(threat.directions[terms.first], 0), np.int16),
            one_way=threat.one_way,
        )

    def _leaders(self, terms: Terms) -> Array:
        """The unit that stands for each term's block. A term's other units follow its first."""
        unit = self._unit_of_column[terms.columns]
        first_unit = self._unit_of_column[terms.first]
        follows = unit != first_unit[terms.owners]
        leader_of_unit = np.arange(self._unit_of_column.max() + 1)
        leader_of_unit[unit[follows]] = first_unit[terms.owners][follows]
        return leader_of_unit[first_unit]

    def _check(self, terms: Terms, threat: Threat) -> None:
        """Each unit must be in one block, and a sum may have no trusted or one-way column."""
        split = self.of_columns(terms.columns) != self.of_term[terms.owners]
        in_sum = terms.columns[terms.sizes[terms.owners] > 1]
        if split.any() or self.units.trusted[in_sum].any() or threat.directions[in_sum].any():
            raise ValueError("The model's terms join columns that cannot share a block.")

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def changeable_sizes(self) -> Array:
        """How many terms each changeable block has."""
        return self.sizes[: self.changeable]

    def of_columns(self, columns: Array) -> Array:
        """The block of each of these columns."""
        return self._of_unit[self._unit_of_column[columns]]

    def terms_in(self, blocks: Array) -> tuple[Array, Array]:
        """All the terms of some blocks: each one's place in `blocks`, and the term."""
        sizes = self.sizes[blocks]
        place = np.arange(len(blocks)).repeat(sizes)
        within = np.arange(len(place)) - (sizes.cumsum() - sizes)[place]
        return place, self.exposure.members[self.exposure.bounds[blocks][place] + within]

    def total(self, by_term: Array) -> Array:
        """Sum the last axis, which has the terms, by block. The result may be the same array."""
        in_order = by_term if self._in_order else by_term.take(self.exposure.members, axis=-1)
        if len(self) == len(self.of_term):
            return in_order
        return np.add.reduceat(in_order, self.exposure.bounds[:-1], axis=-1)

    def by_unit(self, by_block: Array) -> Array:
        """Share out the last axis, which has the blocks, equally among each block's units."""
        of_unit = self._of_unit[: len(self.units)]
        if np.array_equal(of_unit, np.arange(len(self))):
            return by_block.astype(float)
        read = of_unit != UNREAD
        sharers = np.bincount(of_unit[read], minlength=len(self))
        share = read / np.maximum(sharers[of_unit], 1)
        return by_block.take(of_unit, axis=-1) * share

    def no_losses(self, count: int) -> LostCells:
        """The losses of `count` rows that have lost nothing. The states are `states` itself."""
        none = np.zeros(count, np.intp)
        return LostCells(self.states, none, none)

    def losses(self, count: int, rows: Array, columns: Array) -> LostCells:
        """What these lost cells do to `count` rows."""
        if not len(rows):
            return self.no_losses(count)
        lost = np.zeros((count, len(self._of_unit)), bool)
        lost[rows, self._unit_of_column[columns]] = True
        lost_blocks = np.zeros((count, len(self)), bool)
        lost_blocks[rows, self.of_columns(columns)] = True
        states = self.states.repeat(count, axis=0)
        states[:, : len(self.of_term)][lost_blocks.take(self.of_term, axis=1)] = LOST
        units = len(self.units)
        return LostCells(frozen(states), lost[:, :units].sum(axis=1), lost[:, units:].sum(axis=1))


class RowCoder:
    """What the classifier and the regressor both do before they look at their tables."""

    def __init__(self, terms: Terms, bins: Bins, blocks: Blocks) -> None:
        self.terms = terms
        self.bins = bins
        self.blocks = blocks

    @cached_property
    def takes_csr_batches(self) -> bool:
        """Whether each term is a numeric column of its own."""
        columns = self.terms.columns
        one_each = len(np.unique(columns)) == len(columns) == len(self.terms)
        return one_each and not self.bins.category_bins

    def codes(self, X: Tile) -> Array:
        """Each term's bin in each row, padded to whole chunks."""
        if isinstance(X, CsrBatch):
            return self._csr_codes(X)
        return self.bins.codes(self.terms.read(X))[0]

    def codes_and_losses(self, X: Tile, watched: Array) -> tuple[Array, LostCells]:
        """The codes, and what the gaps in the `watched` columns do to the rows."""
        if isinstance(X, CsrBatch):
            codes = self._csr_codes(X)
            rows, columns = X.gaps()
        else:
            codes, has_gap = self.bins.codes(self.terms.read(X))
            rows = columns = has_gap.nonzero()[0]
            if len(rows):
                among_those, columns = np.nonzero(np.isnan(X[rows]) & watched)
                rows = rows[among_those]
        lost = watched[columns]
        return codes, self.blocks.losses(len(X), rows[lost], columns[lost])

    def _csr_codes(self, X: CsrBatch) -> Array:
        codes = self._codes_of_zeros.repeat(len(X), axis=0)
        terms = frozen(self._term_of_column.take(X.columns))
        bin_csr(X.starts, terms, X.values, self.bins.edges_by_slot[8], self.bins.layout, codes)
        return codes

    @cached_property
    def _codes_of_zeros(self) -> Array:
        """The codes of a tile whose one row is all zeros."""
        return self.bins.codes(frozen(np.zeros((1, len(self.terms)))))[0]

    @cached_property
    def _term_of_column(self) -> Array:
        term_of_column = np.full(len(self.blocks.units.of_column), UNREAD, np.int32)
        term_of_column[self.terms.first] = np.arange(len(self.terms))
        return term_of_column
