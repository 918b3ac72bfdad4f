"""What both forms of the score share: labels, radii and bands for binned rows."""

from abc import ABC, abstractmethod
from itertools import pairwise

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.models.evidence.binning import Bins
from filtrun.models.evidence.blocks import Blocks
from filtrun.models.evidence.kernels import duel_leads, worst_case
from filtrun.models.evidence.kernels.drops import BUFFERS, Components, Scored
from filtrun.models.evidence.kernels.ranking import LANES
from filtrun.simd.selection import scratch

# About this many bounds on duels are remembered, in 32 MB, and at most this many for each duel.
_REMEMBERED = 2**24
_MOST_PLANES = 7
# A tile of rows with this many codes and scores stays in the processor's cache.
_TILE_NUMBERS = 2**18
_FEWEST_ROWS = 16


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
        self._narrowing: Array | None = None

    @abstractmethod
    def scored(self, codes: Array) -> Scored:
        """Binned rows with each component's score, and then some padding. No term is lost."""

    @abstractmethod
    def leads(self, rows: Scored, p: Array, q: Array) -> Array:
        """What each block adds to the lead of one component over another, for each row's pair."""

    def class_scores(self, scores: Array) -> Array:
        """The second class's margin for two classes, and otherwise each class's best score."""
        real = scores[:, : len(self.owner)]
        best = np.maximum.reduceat(real, self.starts[:-1], axis=1).astype(float)
        return best[:, 1] - best[:, 0] if best.shape[1] == 2 else best

    def labels(self, scores: Array) -> Array:
        """Each row's class index, given the components' scores. A tie goes to the first."""
        return self.owner[scores[:, : len(self.owner)].argmax(axis=1)]

    def closest_duels(self, rows: Scored) -> Array:
        """Each row's best component, the best outside its class, and the lead of the first."""
        out = np.empty((3, len(rows.codes)), np.int64)
        duel_leads.closest_duels(rows.scores, self.components, out)
        return out

    def lower_second_class(self, levels: int) -> None:
        """Make the second of two classes win only where its margin was above `levels`."""
        self.bias[self.starts[1] : self.starts[2]] -= levels

    def verdicts(self, rows: Scored, any_rival: bool = False) -> Array:
        """Each row's best component, the rival that sets its radius, and its radius in blocks.

        With `any_rival`, which is faster, the choice among such rivals may differ between calls.
        """
        out = np.empty((3, len(rows.codes)), np.intp)
        worst_case.verdicts(rows, self._any_lost(rows), any_rival, *self._duelling(), out)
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
        winner, _, radius = self.verdicts(rows, any_rival=True)
        return self.owner[winner], radius

    def band_of(self, codes: Array, states: Array, budget: int) -> tuple[Array, Array, Array]:
        """Binned rows' `class_scores`, and the lowest and highest under `budget` changed blocks."""
        rows = self.scored(codes)._replace(states=states)
        scores = self.class_scores(rows.scores)
        budget = min(budget, self.blocks.changeable)
        given = self._duelling()

        def lowest_lead(own: tuple[int, int], others: tuple[int, int]) -> Array:
            out = np.empty(len(rows.codes))
            worst_case.lowest_leads(rows, self._any_lost(rows), own, others, budget, *given, out)
            return out

        classes = list(pairwise(self.starts.tolist()))
        if len(classes) == 2:
            first, second = classes
            return scores, lowest_lead(second, first), -lowest_lead(first, second)
        null = (len(self.owner), len(self.owner) + 1)
        low = np.column_stack([lowest_lead(each, null) for each in classes])
        high = np.column_stack([-lowest_lead(null, each) for each in classes])
        return scores, low, high

    def forget_duels(self) -> None:
        """Drop what is remembered of the components, which no longer holds once they change."""
        self._narrowing = None

    def buffers(self) -> Array:
        """Work space for one thread's calls of the kernels."""
        return scratch(BUFFERS, max(len(self.bins.layout.first), len(self.owner)), np.int32)

    def _any_lost(self, rows: Scored) -> bool:
        return rows.states is not self.blocks.states

    def _duelling(self) -> tuple[object, ...]:
        """What the kernels need besides the rows."""
        if self._narrowing is None:
            with_null = len(self.owner) + 1
            planes = int(np.clip(_REMEMBERED // with_null**2, 1, _MOST_PLANES))
            remembered = min(with_null, _REMEMBERED // with_null)
            self._narrowing = np.zeros((planes, remembered + 1, with_null + LANES), np.uint16)
        model = (self.components, self.bins.layout, self.blocks.exposure)
        return *model, self._narrowing, self.buffers()
