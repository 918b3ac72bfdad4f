"""A short cut for the smallest summed models, which two-class tables often get."""

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.models.evidence.binning import Bins, aligned_zeros, padded
from filtrun.models.evidence.blocks import Blocks
from filtrun.models.evidence.kernels.single_duel import Leads, duel_bands, duel_rows
from filtrun.models.evidence.summed_scorer import SummedScorer
from filtrun.simd.selection import scratch


def is_single_duel(owner: Array, blocks: Blocks) -> bool:
    """Whether there are just two components, and each term is a block that can go either way."""
    return len(owner) == 2 and len(blocks) == len(blocks.of_term) and not blocks.exposure.one_way


class DuelScorer(SummedScorer):
    """The answers of `SummedScorer`, from one table of the second component's leads."""

    def __init__(self, bins: Bins, blocks: Blocks, owner: Array) -> None:
        super().__init__(bins, blocks, owner)
        # A row takes a byte for each term here, and no list of int32 slots.
        self.rows_at_once *= np.int32().nbytes

    def assign(self, levels: Array, bias: Array) -> None:
        super().assign(levels, bias)
        bins = self.bins
        leads = levels[1].astype(np.int16) - levels[0]
        in_first_bins = leads[bins.offsets]
        leads -= in_first_bins[bins.term]
        by_slot = aligned_zeros((bins.slot_count,), np.int16)
        by_slot[bins.slot] = leads
        extremes = [
            padded(end.reduceat(leads, bins.offsets), 0) for end in (np.maximum, np.minimum)
        ]
        start = int(bias[1] - bias[0] + in_first_bins.sum(dtype=np.int64))
        changeable = self.blocks.changeable
        self._leads = Leads(frozen(by_slot), frozen(extremes, np.int16), start, changeable)

    def lower_second_class(self, levels: int) -> None:
        super().lower_second_class(levels)
        self._leads = self._leads._replace(start=self._leads.start - levels)

    def scores_of(self, codes: Array) -> Array:
        return self._duel(codes, self.blocks.states, fields=1)[0].astype(float)

    def labels_of(self, codes: Array) -> Array:
        margin = self._duel(codes, self.blocks.states, fields=1)[0]
        return (margin > 0).astype(np.intp)

    def radii_of(self, codes: Array, states: Array) -> tuple[Array, Array]:
        margin, radius = self._duel(codes, states, fields=2)
        return (margin > 0).astype(np.intp), radius

    def band_of(self, codes: Array, states: Array, budget: int) -> tuple[Array, Array, Array]:
        out = np.empty((3, len(codes)))
        duel_bands(*self._given(codes, states), min(budget, self.blocks.changeable), out)
        margin, rise, fall = out
        return margin, margin - fall, margin + rise

    def _duel(self, codes: Array, states: Array, fields: int) -> Array:
        out = np.empty((fields, len(codes)), np.int64)
        duel_rows(*self._given(codes, states), out)
        return out

    def _given(self, codes: Array, states: Array) -> tuple[object, ...]:
        """The first arguments of both kernels."""
        by_term = scratch(1, codes.shape[1], np.int16)[0]
        any_lost = states is not self.blocks.states
        return codes, states, any_lost, self._leads, self.bins.layout, by_term, self.buffers()
