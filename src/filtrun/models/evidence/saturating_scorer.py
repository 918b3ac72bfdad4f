"""The saturating score: bias + Σ over blocks of weight · clamp(offset + Σ T[bin], 0, 255).

A corrupt group can put every one of its terms in the worst bin, which no real row does. Under a
plain sum it would then outweigh several honest groups. Under the clamp it has one vote like them.
"""

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data import limits
from filtrun.models.evidence.binning import Bins, aligned_zeros
from filtrun.models.evidence.blocks import Blocks
from filtrun.models.evidence.kernels.drops import SaturatingComponents, Scored
from filtrun.models.evidence.kernels.ranking import LANES
from filtrun.models.evidence.kernels.table_sums import LEVELS, saturating_scores
from filtrun.models.evidence.scorer import Scorer

# An ordinary block's weight, and the largest, which keeps twice a vote within 16 bits.
USUAL_WEIGHT = 32
MOST_WEIGHT = 127
# With this many blocks and offsets of this size, sums and scores fit in 32 bits.
MOST_BLOCKS = 2**14
OFFSET_LIMIT = 2**24
_NO_TABLES = frozen(np.zeros((0, 0), np.int16))


class SaturatingScorer(Scorer):
    """Arrays whose last axis has the components, the null one, and padding to whole vectors."""

    unit_span = USUAL_WEIGHT * LEVELS

    def __init__(self, bins: Bins, blocks: Blocks, owner: Array) -> None:
        width = (len(owner) // LANES + 1) * LANES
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
