"""The fitted ordinal model: integer tables for each cutpoint, their band, and an attack on them."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data import limits
from filtrun.data.schema import Schema
from filtrun.evidence.binning import Bins, Blocks, RowCoder
from filtrun.evidence.kernels.drops import LOST, OPEN
from filtrun.evidence.rule import checked_bins, checked_terms
from filtrun.models.rule import RegressorRule, Tile
from filtrun.regression.kernels.ordinal import (
    CLEAN,
    CUTPOINTS,
    FIELDS,
    HIGHEST,
    NO_ATTEMPT,
    NO_BLOCK,
    AttackWork,
    Attempts,
    Cutpoints,
    Link,
    block_shares,
    farthest_swaps,
    heights,
    margins,
)
from filtrun.simd.selection import scratch
from filtrun.threat.enforcement import Changes
from filtrun.threat.threat_model import DOWN, UP, Threat

# A block's sum is clamped at this size.
LEVEL = 127
# No margin may be larger, so that it and twice its votes fit in 32 bits.
MARGIN_LIMIT = 2**29
# Binning a cell and ranking its votes is about this many multiplications' work.
_EFFORT = 16
# A tile of rows with this many codes stays in the processor's cache.
_TILE_CODES = 2**17

# An attack that aims at one cutpoint counts each further cutpoint for this share of the one before.
_NEIGHBOUR_SHARE = 0.5
# Each attempt's way, and whether it may write gaps. The milder ones come first.
_ATTEMPTS = [(DOWN, False), (UP, False), (DOWN, True), (UP, True)]
_WITHOUT_GAPS = 2


def cutpoints_of(bins: Bins, blocks: Blocks, level: int, *arrays: Array) -> Cutpoints:
    """An ordinal model for the kernels, from the last five of its fields."""
    exposure = blocks.exposure
    return Cutpoints(
        frozen(bins.offsets, np.intp), exposure.members, exposure.bounds, level, *arrays
    )


def cutpoint_margins(codes: Array, states: Array, cutpoints: Cutpoints, budget: int) -> Array:
    """What the kernel `margins` finds, by (row, field, cutpoint)."""
    found = np.empty((len(codes), FIELDS, CUTPOINTS), cutpoints.tables.dtype)
    work = scratch(2, budget * CUTPOINTS, found.dtype)
    margins(codes, states, (OPEN, LOST), cutpoints, budget, work, found)
    return found


class _OrdinalAttack:
    """Proposals for one ordinal model. Bins need no value from beyond their range."""

    def __init__(self, coder: RowCoder, cutpoints: Cutpoints, link: Link) -> None:
        self.coder = coder
        self.cutpoints = cutpoints
        self.link = link
        distance = np.abs(np.arange(CUTPOINTS)[:, None] - np.arange(CUTPOINTS))
        focus = frozen(link.steps[:, None] * _NEIGHBOUR_SHARE**distance, np.float32)
        codes = np.array([self._ideal_codes(way * focus, gaps) for way, gaps in _ATTEMPTS])
        # An attempt that may write gaps repeats a milder one, unless some gap is ideal.
        writes_gaps = (codes[_WITHOUT_GAPS:] != codes[:_WITHOUT_GAPS]).any(axis=(1, 2))
        needed = np.append(np.ones(_WITHOUT_GAPS, bool), writes_gaps)
        codes = codes[needed]
        ways = frozen(np.array([way for way, _ in _ATTEMPTS])[needed], np.float32)
        score = [
            way * np.column_stack(list(map(self._block_scores, ideal, focus.T)))
            for way, ideal in zip(ways, codes, strict=True)
        ]
        self._attempts = Attempts(focus, ways, frozen(codes), frozen(score, np.float32))

    def propose(self, X: Array, budget: int, anchors: Array, with_gaps: bool) -> Changes:
        """For each row, the changes to `budget` blocks that end farthest from its anchor."""
        coder = self.coder
        ideal = np.full(len(X), NO_ATTEMPT)
        chosen = np.full((len(X), budget), NO_BLOCK)
        attempts = self._attempts
        if not with_gaps:
            attempts = attempts._replace(ways=attempts.ways[:_WITHOUT_GAPS])
        model = (self.cutpoints, self.link, attempts, self._work(budget))
        farthest_swaps(coder.codes(X), frozen(anchors, np.float64), *model, ideal, chosen)

        rows, places = np.nonzero(chosen != NO_BLOCK)
        among_those, terms = coder.blocks.terms_in(chosen[rows, places])
        rows = rows[among_those]
        codes = attempts.codes.reshape(-1, len(coder.terms))[ideal[rows], terms]
        values = coder.bins.entry_values[coder.bins.offsets[terms] + codes]
        return Changes(rows, coder.terms.first[terms], values)

    def _work(self, budget: int) -> AttackWork:
        by_block = len(self.coder.blocks) * CUTPOINTS
        votes, candidates = scratch(2, by_block, np.int32)
        score, largest = scratch(2, by_block, np.float32)
        margins = scratch(1, CUTPOINTS * CUTPOINTS, np.int32)[0]
        counts = np.empty(CUTPOINTS, np.intp)
        chosen = np.empty((CUTPOINTS, budget), np.intp)
        return AttackWork(votes, score, largest, candidates, margins, counts, chosen)

    def _ideal_codes(self, focus: Array, with_gaps: bool) -> Array:
        """By (aim, term), the first bin with the highest sum of votes, weighted by `focus`."""
        bins, cutpoints = self.coder.bins, self.cutpoints
        weights = cutpoints.weights[self.coder.blocks.of_term[bins.term]]
        score = np.einsum("er,ra->ea", (cutpoints.tables * weights).astype(float), focus)
        score[~(bins.is_value | with_gaps)] = -np.inf
        is_best = score == np.maximum.reduceat(score, bins.offsets)[bins.term]
        best_codes = np.where(is_best, bins.code[:, None], np.iinfo(np.uint8).max)
        return np.minimum.reduceat(best_codes, bins.offsets).T.astype(np.uint8)

    def _block_scores(self, codes: Array, focus: Array) -> Array:
        """Each changeable block's votes for one row of codes, weighted by `focus`."""
        blocks, cutpoints = self.coder.blocks, self.cutpoints
        sums = blocks.total(cutpoints.tables[self.coder.bins.offsets + codes].T)
        votes = np.clip(sums, -cutpoints.level, cutpoints.level) * cutpoints.weights.T
        return np.einsum("rb,r->b", votes, focus)[: blocks.changeable]


class OrdinalRule(RegressorRule):
    """centre + scale · (foot + Σ over cutpoints of step · clamp(margin, 0, width))."""

    effort = _EFFORT

    def __init__(self, arrays: Mapping[str, Array], schema: Schema, threat: Threat) -> None:
        super().__init__(arrays, schema, threat)
        self.terms = checked_terms(arrays, self._checked, schema)
        self.bins = checked_bins(self._checked, self.terms, schema)
        self.blocks = Blocks(self.terms, threat)
        self.coder = RowCoder(self.terms, self.bins, self.blocks)
        self.rows_at_once = self.least_rows = 1 + _TILE_CODES // len(self.terms)
        self._width = int(self._checked("width", np.int64, 1)[0])
        self._foot = float(self._checked("foot", np.float64, 1)[0])
        self._steps = self._checked("steps", np.float32, CUTPOINTS)
        self._centre, self._scale = self._checked("target_scale", np.float64, 2).tolist()
        self._mean_votes = self._checked("mean_votes", np.float32, len(self.blocks), CUTPOINTS)
        tables = self._checked("tables", np.int8, len(self.bins.term), CUTPOINTS).astype(np.int32)
        weights = self._checked("weights", np.int32, len(self.blocks), CUTPOINTS)
        bias = self._checked("bias", np.int32, CUTPOINTS)
        self._require_sound(weights, bias)
        floors, ceilings = (
            self._votes(extreme.reduceat(tables, self.bins.offsets).T, weights).T
            for extreme in (np.minimum, np.maximum)
        )
        fields = [frozen(each, np.int32) for each in (tables, weights, floors, ceilings, bias)]
        self._cutpoints = cutpoints_of(self.bins, self.blocks, LEVEL, *fields)

    def _require_sound(self, weights: Array, bias: Array) -> None:
        largest_margins = LEVEL * weights.sum(axis=0, dtype=np.int64) + np.abs(bias, dtype=np.int64)
        span = abs(self._foot) + self._width * float(self._steps.sum(dtype=np.float64))
        if not (
            np.array_equal(self.terms.columns, np.unique(self.terms.first))
            and self.blocks.sizes.max() <= limits.GROUP_COLUMNS
            and weights.min() >= 0
            and largest_margins.max() <= MARGIN_LIMIT
            and 0 < self._width <= MARGIN_LIMIT
            and self._steps.min() >= 0
            and self._scale >= 0
            and np.isfinite(abs(self._centre) + self._scale * span)
        ):
            raise ValueError("The model's cutpoints are out of range.")

    @property
    def takes_csr_batches(self) -> bool:
        return self.coder.takes_csr_batches

    @cached_property
    def columns_read(self) -> Array:
        has_a_say = (self._cutpoints.ceilings - self._cutpoints.floors).max(axis=1) > 0
        read = np.zeros(self.schema.width, bool)
        read[self.terms.first] = has_a_say[self.blocks.of_term]
        return read

    @property
    def is_constant(self) -> bool:
        cutpoints = self._cutpoints
        lowest, highest = (
            np.clip(cutpoints.bias + votes.sum(axis=0), 0, self._width)
            for votes in (cutpoints.floors, cutpoints.ceilings)
        )
        return not (self._scale and self._steps[lowest < highest].any())

    def values(self, X: Tile) -> Array:
        found = cutpoint_margins(self.coder.codes(X), self.blocks.states, self._cutpoints, 0)
        return self._heights(found, CLEAN + 1)[CLEAN]

    def band(self, X: Tile, budget: int) -> tuple[Array, Array, Array]:
        codes, lost = self.coder.codes_and_losses(X, self.watched)
        states = lost.states
        if budget >= self.blocks.changeable:  # Every block is at its worst, so none is ranked.
            states = frozen(np.where(states == OPEN, LOST, states), np.int16)
            budget = 0
        found = cutpoint_margins(codes, states, self._cutpoints, budget)
        value, low, high = self._heights(found, HIGHEST + 1)
        return value, low, high

    def evidence(self, X: Array) -> tuple[Array, Array]:
        """A cutpoint's height, less that at the mean votes, is shared as its margin's lead is."""
        codes = self.coder.codes(X)
        margins = cutpoint_margins(codes, self.blocks.states, self._cutpoints, 0)[:, CLEAN]
        usual = self._cutpoints.bias + self._mean_votes.sum(axis=0, dtype=np.float64)
        lead = margins - usual
        climbed = np.clip(margins, 0, self._width) - np.clip(usual, 0, self._width)
        passed_on = np.divide(climbed, lead, out=np.zeros_like(lead), where=lead != 0)
        passed_on = frozen(passed_on * self._steps, np.float32)
        shares = np.empty((len(X), len(self.blocks)))
        cut = np.empty(shares.shape, bool)
        block_shares(codes, self._cutpoints, self._mean_votes, passed_on, shares, cut)
        shares *= self._scale
        return self.blocks.by_unit(shares), self.blocks.by_unit(cut) > 0

    def propose(self, X: Array, budget: int, reach: float, anchor: Array | None = None) -> Changes:
        budget = min(budget, self.blocks.changeable)
        if not budget:
            return Changes.none()
        anchor = self.values(X) if anchor is None else anchor
        return self._attack.propose(X, budget, anchor, with_gaps=reach > 0)

    @cached_property
    def _attack(self) -> _OrdinalAttack:
        link = Link(self._width, self._foot, self._steps, self._centre, self._scale)
        return _OrdinalAttack(self.coder, self._cutpoints, link)

    def _votes(self, levels: Array, weights: Array) -> Array:
        """The blocks' votes, from levels whose last two axes are the cutpoints and the terms."""
        return np.clip(self.blocks.total(levels), -LEVEL, LEVEL) * weights.T

    def _heights(self, found: Array, fields: int) -> Array:
        standard = np.empty((fields, len(found)))
        heights(found, self._width, self._foot, self._steps, standard)
        return self._centre + self._scale * standard
