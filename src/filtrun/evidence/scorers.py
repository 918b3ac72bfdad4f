"""Scores, labels, radii and bands of binned rows, for both forms of a component's score.

    summed:      bias + Σ over terms of T[bin], with every T in 0…255
    saturating:  bias + Σ over blocks of weight · clamp(offset + Σ T[bin], 0, 255)

A corrupt group can put every one of its terms in the worst bin, which no real row does. Under a
plain sum it would then outweigh several honest groups. Under the clamp it has one vote like them.
"""

from abc import ABC, abstractmethod
from itertools import pairwise

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data import limits
from filtrun.evidence.binning import Bins, Blocks, Listed, aligned_zeros, padded
from filtrun.evidence.kernels import worst_case
from filtrun.evidence.kernels.drops import (
    BUFFERS,
    Components,
    SaturatingComponents,
    Scored,
    SummedComponents,
    closest_duels,
    term_leads,
)
from filtrun.evidence.kernels.ranges import (
    RUN,
    Extremes,
    SaturatingExtremes,
    SummedExtremes,
    score_moves,
)
from filtrun.evidence.kernels.scores import (
    CHUNK,
    LANES,
    LEVELS,
    by_slot,
    saturating_scores,
    summed_scores,
)
from filtrun.simd.selection import scratch

# About this many pair bounds are cached, in 32 MB, and at most this many for each pair.
_CACHED_BOUNDS = 2**24
_MOST_PLANES = 7
# A tile of rows with this many codes and scores stays in the processor's cache.
_TILE_NUMBERS = 2**18
_FEWEST_ROWS = 16
# The bounds of a whole chunk of components cost as much as so many classes' duels with the null.
_CLASSES_A_CHUNK = 6
# A single duel takes rows together while their drops stay in the nearest cache.
_DROPS_AT_ONCE = 2**12

# A tile has a row for this many slots, up to so many rows, and so many scores in all.
_SLOTS_A_ROW = 4
_ENOUGH_ROWS = 1024
_MOST_SCORES = 2**21
_NO_BLOCKS = frozen(np.zeros((0, 0), np.int32))
_NO_SUMS = np.zeros((0, 0, 0), np.int32)

# An ordinary block's weight, and the largest, which keeps twice a vote within 16 bits.
USUAL_WEIGHT = 32
MOST_WEIGHT = 127
# With this many blocks and offsets of this size, sums and scores fit in 32 bits.
MOST_BLOCKS = 2**14
OFFSET_LIMIT = 2**24
_NO_TABLES = frozen(np.zeros((0, 0), np.int16))


class Scorer(ABC):
    """Components as the kernels take them, for training and for the fitted rule alike.

    Training changes the tables and `bias` in place, and then has to call `forget_duels`.
    """

    components: Components
    bias: Array
    unit_span: int  # what one ordinary term or block can add to a score

    def __init__(self, bins: Bins, blocks: Blocks, owner: Array, numbers_a_row: int) -> None:
        self.bins = bins
        self.blocks = blocks
        self.owner = frozen(owner, np.intp)
        self.starts = frozen(np.searchsorted(owner, np.arange(owner[-1] + 2)), np.intp)
        self.rows_at_once = max(_FEWEST_ROWS, _TILE_NUMBERS // (len(bins) + numbers_a_row))
        self.least_rows = self.rows_at_once
        self._bound_cache: Array | None = None

    @abstractmethod
    def scored(self, codes: Array) -> Scored:
        """Binned rows with each component's score, and then some padding. No term is lost."""

    @abstractmethod
    def leads(self, rows: Scored, p: Array, q: Array) -> Array:
        """What each block adds to the lead of one component over another, for each row's pair."""

    @abstractmethod
    def _extremes(self) -> tuple[Extremes, type]:
        """How far each part can move each score, and the narrowest type that holds a block's."""

    def class_scores(self, scores: Array) -> Array:
        """The second class's margin for two classes, and otherwise each class's best score."""
        best = scores[:, : len(self.owner)]
        if len(self.owner) >= len(self.starts):
            best = np.maximum.reduceat(best, self.starts[:-1], axis=1)
        best = best.astype(float)
        return best[:, 1] - best[:, 0] if best.shape[1] == 2 else best

    def labels(self, scores: Array) -> Array:
        """Each row's class index, given the components' scores. A tie goes to the first."""
        return self.owner[scores[:, : len(self.owner)].argmax(axis=1)]

    def closest_duels(self, rows: Scored) -> Array:
        """Each row's best component, the best outside its class, and the lead of the first."""
        out = np.empty((3, len(rows.codes)), np.int64)
        closest_duels(rows.scores, self.components, out)
        return out

    def lower_second_class(self, levels: int) -> None:
        """Make the second of two classes win only where its margin was above `levels`."""
        self.bias[self.starts[1] : self.starts[2]] -= levels

    def verdicts(self, rows: Scored) -> Array:
        """Each row's best component, the rival that sets its radius, and its radius in blocks."""
        out = np.empty((3, len(rows.codes)), np.intp)
        worst_case.verdicts(rows, self._any_lost(rows), *self._duel_arguments(), out)
        return out

    def scores_of(self, codes: Array) -> Array:
        """The `class_scores` of binned rows."""
        return self.class_scores(self.scored(codes).scores)

    def labels_of(self, codes: Array) -> Array:
        """The `labels` of binned rows."""
        return self.labels(self.scored(codes).scores)

    def radii_of(self, codes: Array, states: Array) -> tuple[Array, Array]:
        """The labels and the radii in blocks of binned rows, whose terms have these states."""
        rows = self.scored(codes)._replace(states=states)
        winner, _, radius = self.verdicts(rows)
        return self.owner[winner], radius

    def band_of(self, codes: Array, states: Array, budget: int) -> tuple[Array, Array, Array]:
        """Binned rows' `class_scores`, and the lowest and highest under `budget` changed blocks."""
        rows = self.scored(codes)._replace(states=states)
        scores = self.class_scores(rows.scores)
        budget = min(budget, self.blocks.changeable)
        if scores.ndim > 1:
            return scores, *self._class_bounds(rows, budget)
        first, second = pairwise(self.starts.tolist())
        low = self._lowest_leads(rows, second, first, budget)
        return scores, low, -self._lowest_leads(rows, first, second, budget)

    def _lowest_leads(
        self, rows: Scored, own: tuple[int, int], others: tuple[int, int], budget: int
    ) -> Array:
        out = np.empty(len(rows.codes))
        arguments = self._duel_arguments()
        worst_case.lowest_leads(rows, self._any_lost(rows), own, others, budget, *arguments, out)
        return out

    def _class_bounds(self, rows: Scored, budget: int) -> tuple[Array, Array]:
        """The lowest and the highest that `budget` changed blocks can make each class's score."""
        extremes, move_type = self._extremes()
        moves = scratch(2, (len(self.blocks) + RUN) * CHUNK, move_type)
        fall, rise = out = np.empty((2, *rows.scores.shape), np.int32)
        model = (extremes, self.bins.layout, self.blocks.exposure)
        score_moves(rows, self._any_lost(rows), budget, *model, moves, out)
        return self.class_scores(rows.scores - fall), self.class_scores(rows.scores + rise)

    def forget_duels(self) -> None:
        """Empty the cache of pair bounds, which no longer hold once the components change."""
        self._bound_cache = None

    def buffers(self) -> Array:
        """Work space for one thread's calls of the kernels."""
        return scratch(BUFFERS, max(len(self.bins.layout.first), len(self.owner)), np.int32)

    def _any_lost(self, rows: Scored) -> bool:
        return rows.states is not self.blocks.states

    def _duel_arguments(self) -> tuple[object, ...]:
        """What the kernels need besides the rows."""
        if self._bound_cache is None:
            with_null = len(self.owner) + 1
            planes = int(np.clip(_CACHED_BOUNDS // with_null**2, 1, _MOST_PLANES))
            cached = min(with_null, _CACHED_BOUNDS // with_null)
            self._bound_cache = np.zeros((planes, cached + 1, with_null + LANES), np.uint16)
        model = (self.components, self.bins.layout, self.blocks.exposure)
        return *model, self._bound_cache, self.buffers()


class SummedScorer(Scorer):
    """Tables by component for duels, and a second copy by slot for scores."""

    unit_span = LEVELS

    def __init__(self, bins: Bins, blocks: Blocks, owner: Array) -> None:
        super().__init__(bins, blocks, owner, numbers_a_row=len(owner))
        chunks = -(-len(owner) // CHUNK)
        limits.require_model_size(2 * np.int16().nbytes * chunks * CHUNK * bins.slot_count)
        if chunks > 1:
            # Each chunk's table is fetched anew for each tile, so a tile has to use it well.
            enough = min(bins.slot_count // _SLOTS_A_ROW, _MOST_SCORES // len(owner))
            self.rows_at_once = max(self.rows_at_once, min(enough, _ENOUGH_ROWS))
            self.least_rows = self.rows_at_once
        self.tables = aligned_zeros((chunks * CHUNK + 1, bins.slot_count), np.int16)
        self.by_slot = aligned_zeros((chunks, bins.slot_count, CHUNK), np.int16)
        self._padded_bias = np.zeros(chunks * CHUNK, np.int32)
        self.bias = self._padded_bias[: len(owner)]
        # What each term's usual bin gives each component, which the tables leave out.
        self._usual_levels = np.zeros((len(owner), len(bins)), np.int16)
        self._by_term: list[Array] | None = None  # the lowest and the highest of `by_slot`
        self.components = SummedComponents(
            owner=self.owner,
            starts=self.starts,
            saturating=False,
            tables=frozen(self.tables),
            weights=_NO_BLOCKS,
            floors=_NO_BLOCKS,
            ceilings=_NO_BLOCKS,
            span=2 * LEVELS,
            parts=int(blocks.changeable_sizes.max(initial=1)),
            all_parts=len(bins),
        )

    def assign(self, levels: Array, bias: Array) -> None:
        """Set the components from T, which has a column for each entry, and the biases."""
        bins = self.bins
        self._usual_levels = levels[:, bins.offsets + bins.usual].astype(np.int16)
        self.tables[: len(bias), bins.slot] = levels - self._usual_levels[:, bins.term]
        self.bias[:] = bias + self._usual_levels.sum(axis=1)
        self.refresh()

    def refresh(self, chunks: slice = slice(None)) -> None:
        """Bring the second copy of some chunks of components up to date with `tables`."""
        self.forget_duels()
        self._by_term = None
        start, stop, _ = chunks.indices(len(self.by_slot))
        count = min(stop * CHUNK, len(self.bias)) - start * CHUNK
        by_slot(self.tables[start * CHUNK :], count, self.by_slot[chunks])

    def scored(self, codes: Array) -> Scored:
        return Scored(codes, self.scores(self.bins.listed(codes)), _NO_SUMS, self.blocks.states)

    def scores(self, rows: Listed) -> Array:
        """Each component's score, and then some padding."""
        scores = np.empty((len(rows.slots), len(self.by_slot) * CHUNK), np.int32)
        summed_scores(rows.slots, rows.counts, self.by_slot, self._padded_bias, scores)
        return scores

    def leads(self, rows: Scored, p: Array, q: Array) -> Array:
        by_term = np.empty((len(p), len(self.bins)), np.int32)
        model = (self.components.tables, frozen(self._usual_levels), self.bins.layout)
        term_leads(rows.codes, p, q, *model, by_term)
        return self.blocks.total(by_term)

    def _class_bounds(self, rows: Scored, budget: int) -> tuple[Array, Array]:
        classes = list(pairwise(self.starts.tolist()))
        if len(classes) >= _CLASSES_A_CHUNK * len(self.by_slot):
            return super()._class_bounds(rows, budget)
        null = (len(self.owner), len(self.owner) + 1)
        low = [self._lowest_leads(rows, each, null, budget) for each in classes]
        high = [-self._lowest_leads(rows, null, each, budget) for each in classes]
        return np.column_stack(low), np.column_stack(high)

    def _extremes(self) -> tuple[Extremes, type]:
        if self._by_term is None:
            by_entry = self.by_slot[:, self.bins.slot]
            ends = (np.minimum, np.maximum)
            self._by_term = [frozen(end.reduceat(by_entry, self.bins.offsets, 1)) for end in ends]
        top = LEVELS * self.components.parts
        is_narrow = max(top, len(self.blocks)) <= np.iinfo(np.int16).max
        floors, ceilings = self._by_term
        extremes = SummedExtremes(frozen(self.by_slot), floors, ceilings, top.bit_length())
        return extremes, np.int16 if is_narrow else np.int32


def is_single_duel(owner: Array, blocks: Blocks) -> bool:
    """Whether there are just two components, and each term is a block that can go either way."""
    return len(owner) == 2 and len(blocks) == len(blocks.of_term) and not blocks.exposure.one_way


class DuelScorer(SummedScorer):
    """The answers of `SummedScorer`, from one table of the second component's leads.

    Two-class tables often get such a model, and it certifies them with about half the work.
    """

    def __init__(self, bins: Bins, blocks: Blocks, owner: Array) -> None:
        super().__init__(bins, blocks, owner)
        # A row takes a byte for each term here, and no list of int32 slots.
        self.least_rows = self.rows_at_once = self.rows_at_once * np.int32().nbytes

    def assign(self, levels: Array, bias: Array) -> None:
        super().assign(levels, bias)
        bins = self.bins
        leads = levels[1].astype(np.int16) - levels[0]
        in_first_bins = leads[bins.offsets]
        leads -= in_first_bins[bins.term]
        table = aligned_zeros((bins.slot_count,), np.int16)
        table[bins.slot] = leads
        extremes = [
            padded(end.reduceat(leads, bins.offsets), 0) for end in (np.maximum, np.minimum)
        ]
        start = int(bias[1] - bias[0] + in_first_bins.sum(dtype=np.int64))
        changeable = self.blocks.changeable
        self._leads = worst_case.Leads(frozen(table), frozen(extremes, np.int16), start, changeable)

    def lower_second_class(self, levels: int) -> None:
        super().lower_second_class(levels)
        self._leads = self._leads._replace(start=self._leads.start - levels)

    def scores_of(self, codes: Array) -> Array:
        return self._margins(codes).astype(float)

    def labels_of(self, codes: Array) -> Array:
        return (self._margins(codes) > 0).astype(np.intp)

    def radii_of(self, codes: Array, states: Array) -> tuple[Array, Array]:
        out = np.empty((3, len(codes)), np.int64)
        worst_case.duel_radii(*self._arguments(codes, states), out)
        margin, _, radius = out
        return (margin > 0).astype(np.intp), radius

    def band_of(self, codes: Array, states: Array, budget: int) -> tuple[Array, Array, Array]:
        out = np.empty((3, len(codes)))
        budget = min(budget, self.blocks.changeable)
        worst_case.duel_bands(*self._arguments(codes, states), self.buffers(), budget, out)
        margin, rise, fall = out
        return margin, margin - fall, margin + rise

    def _margins(self, codes: Array) -> Array:
        out = np.empty(len(codes), np.int64)
        worst_case.duel_margins(codes, self._leads, self.bins.layout, self._by_row(codes), out)
        return out

    def _by_row(self, codes: Array) -> Array:
        """Work space with a number for each term of a few rows."""
        terms = codes.shape[1]
        return scratch(max(1, min(len(codes), _DROPS_AT_ONCE // terms)), terms, np.int16)

    def _arguments(self, codes: Array, states: Array) -> tuple[object, ...]:
        """The first arguments of the kernels for radii and for bands."""
        any_lost = states is not self.blocks.states
        return codes, states, any_lost, self._leads, self.bins.layout, self._by_row(codes)


class SaturatingScorer(Scorer):
    """Arrays whose last axis has the components, and then padding to whole vectors."""

    unit_span = USUAL_WEIGHT * LEVELS

    def __init__(self, bins: Bins, blocks: Blocks, owner: Array) -> None:
        width = -(-len(owner) // LANES) * LANES
        super().__init__(bins, blocks, owner, numbers_a_row=len(blocks) * width)
        limits.require_model_size(np.int16().nbytes * width * len(bins.term))
        self.tables = aligned_zeros((len(bins.term), width), np.int16)
        self.offsets = np.full((len(blocks), width), -OFFSET_LIMIT, np.int32)
        self.weights = np.zeros((len(blocks), width), np.int32)
        self.floors = np.zeros_like(self.weights)
        self.ceilings = np.zeros_like(self.weights)
        self.bias = np.zeros(width, np.int32)
        self.components = SaturatingComponents(
            owner=self.owner,
            starts=self.starts,
            saturating=True,
            tables=_NO_TABLES,
            weights=frozen(self.weights),
            floors=frozen(self.floors),
            ceilings=frozen(self.ceilings),
            span=2 * MOST_WEIGHT * LEVELS,
            parts=1,
            all_parts=len(blocks),
        )

    def assign(self, levels: Array, offsets: Array, weights: Array, bias: Array) -> None:
        """Set the components. Each array has a row for each, and `levels` a column by entry."""
        self.forget_duels()
        count = len(self.owner)
        self.tables[:, :count] = levels.T
        self.offsets[:, :count] = offsets.T
        self.weights[:, :count] = weights.T
        self.bias[:count] = bias
        for extreme, votes in ((np.minimum, self.floors), (np.maximum, self.ceilings)):
            by_term = extreme.reduceat(levels, self.bins.offsets, axis=1).astype(np.int64)
            sums = offsets + self.blocks.total(by_term)
            votes[:, :count] = (weights * np.clip(sums, 0, LEVELS)).T

    def scored(self, codes: Array) -> Scored:
        scores = np.empty((len(codes), len(self.bias)), np.int32)
        sums = np.empty((len(codes), *self.offsets.shape), np.int32)
        exposure = self.blocks.exposure
        saturating_scores(
            codes,
            self.bins.offsets,
            exposure.members,
            exposure.bounds,
            self.tables,
            self.offsets,
            self.weights,
            self.bias,
            np.empty(len(self.bins), np.intp),
            sums,
            scores,
        )
        return Scored(codes, scores, sums, self.blocks.states)

    def leads(self, rows: Scored, p: Array, q: Array) -> Array:
        return self._votes(rows, p) - self._votes(rows, q)

    def _extremes(self) -> tuple[Extremes, type]:
        weights, floors, ceilings = map(frozen, (self.weights, self.floors, self.ceilings))
        bits = (MOST_WEIGHT * LEVELS).bit_length()
        return SaturatingExtremes(weights, floors, ceilings, bits), np.int32

    def _votes(self, rows: Scored, components: Array) -> Array:
        """What each block of each row adds to the score of one component for that row."""
        sums = rows.sums[np.arange(len(components)), :, components]
        return self.weights.T[components] * np.clip(sums, 0, LEVELS)

    def all_votes(self, rows: Scored) -> Array:
        """What each block gives each component, by (row, block, component)."""
        return self.weights * np.clip(rows.sums, 0, LEVELS)

    def saturated(self, rows: Scored, p: Array, q: Array) -> Array:
        """For each row and block, whether the clamp cut its sum for either of two components."""
        each = np.arange(len(p))
        mine, theirs = rows.sums[each, :, p], rows.sums[each, :, q]
        return (np.minimum(mine, theirs) < 0) | (np.maximum(mine, theirs) > LEVELS)
