"""The summed score: bias + Σ over terms of T[bin], with every T in 0…255."""

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data import limits
from filtrun.models.evidence.binning import Bins, Listed, aligned_zeros
from filtrun.models.evidence.blocks import Blocks
from filtrun.models.evidence.kernels import table_sums
from filtrun.models.evidence.kernels.coding import CHUNK
from filtrun.models.evidence.kernels.drops import Scored, SummedComponents
from filtrun.models.evidence.kernels.duel_leads import term_leads
from filtrun.models.evidence.kernels.table_sums import LEVELS
from filtrun.models.evidence.scorer import Scorer

# A tile has a row for this many slots, up to so many rows, and so many scores in all.
_SLOTS_A_ROW = 4
_ENOUGH_ROWS = 1024
_MOST_SCORES = 2**21
_NO_BLOCKS = frozen(np.zeros((0, 0), np.int32))
_NO_SUMS = np.zeros((0, 0, 0), np.int32)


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
        start, stop, _ = chunks.indices(len(self.by_slot))
        count = min(stop * CHUNK, len(self.bias)) - start * CHUNK
        table_sums.by_slot(self.tables[start * CHUNK :], count, self.by_slot[chunks])

    def scored(self, codes: Array) -> Scored:
        return Scored(codes, self.scores(self.bins.listed(codes)), _NO_SUMS, self.blocks.states)

    def scores(self, rows: Listed) -> Array:
        """Each component's score, and then some padding."""
        scores = np.empty((len(rows.slots), len(self.by_slot) * CHUNK), np.int32)
        table_sums.summed_scores(rows.slots, rows.counts, self.by_slot, self._padded_bias, scores)
        return scores

    def leads(self, rows: Scored, p: Array, q: Array) -> Array:
        by_term = np.empty((len(p), len(self.bins)), np.int32)
        model = (self.components.tables, frozen(self._usual_levels), self.bins.layout)
        term_leads(rows.codes, p, q, *model, by_term)
        return self.blocks.total(by_term)
