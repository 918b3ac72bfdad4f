"""Components in the kernels' layout, for training and for the fitted rule alike."""

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data import limits
from filtrun.models.evidence.binning import Bins, Coded
from filtrun.models.evidence.kernels import lookup, worst_case
from filtrun.models.evidence.kernels.lookup import CHUNK
from filtrun.simd.selection import scratch

_REMEMBERED = 4096


class Scorer:
    """Components as the kernels take them. Training changes `tables` and `bias` in place."""

    def __init__(self, bins: Bins, owner: Array) -> None:
        chunks = -(-len(owner) // CHUNK)
        limits.require_model_size(4 * chunks * CHUNK * bins.slot_count)
        self.bins, self.rows_at_once = bins, max(16, 2**18 // (bins.schema.width + len(owner)))
        self.tables = np.zeros((chunks * CHUNK, bins.slot_count), np.int16)
        self.by_slot = np.zeros((chunks, bins.slot_count, CHUNK), np.int16)
        self.bias = np.zeros(len(owner), np.int32)
        starts = frozen(np.searchsorted(owner, np.arange(owner[-1] + 2)), np.intp)
        group = int(bins.units.sizes.max(initial=0))
        self.parts = worst_case.Components(
            frozen(self.tables), frozen(owner, np.intp), starts, group
        )
        self._spans: Array | None = None

    def assign(self, levels: Array, bias: Array) -> None:
        """Set the components from T, which has the bins column by column, and the biases."""
        base = levels[:, self.bins.offsets + self.bins.usual].astype(np.int16)
        self.tables[: len(bias), self.bins.slot] = levels - base[:, self.bins.column]
        self.bias[:] = bias + base.sum(axis=1)
        self.refresh()

    def refresh(self, chunks: slice = slice(None)) -> None:
        """Bring the second copy of some chunks of components up to date with `tables`."""
        self._spans = None
        start, stop, _ = chunks.indices(len(self.by_slot))
        count = min(stop * CHUNK, len(self.bias)) - start * CHUNK
        lookup.by_slot(self.tables[start * CHUNK :], count, self.by_slot[chunks])

    def scores(self, rows: Coded) -> Array:
        """Each component's score, and then some padding."""
        scores = np.empty((len(rows.codes), len(self.tables)), np.int32)
        lookup.add_scores(rows.slots, rows.counts, self.by_slot, self.bias, scores)
        return scores

    def verdicts(self, codes: Array, scores: Array) -> Array:
        """Each row's best component, the rival that sets its radius, and the radius."""
        out = np.empty((3, len(codes)), np.intp)
        if self._spans is None:
            self._spans = np.zeros([min(len(self.bias), _REMEMBERED)] * 2, np.int16)
        worst_case.verdicts(
            codes, scores, self.parts, self.bins.layout, self._spans, self.buffers(), out
        )
        return out

    def radii(self, codes: Array, y: Array) -> Array:
        """Each row's radius, or −1 if its label is not the one in y."""
        parts = []
        for start in range(0, len(codes) or 1, self.rows_at_once):
            some = codes[start : start + self.rows_at_once]
            parts.append(self.verdicts(some, self.scores(self.bins.listed(some))))
        winner, _, radius = np.hstack(parts)
        return np.where(self.parts.owner[winner] == y, radius, -1)

    def buffers(self) -> Array:
        return scratch(worst_case.BUFFERS, len(self.bins.layout.first), np.float32)
