"""A short cut for sparse rows, where a summed model has far more terms than they have values."""

from functools import cached_property

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.batching import CsrBatch
from filtrun.models.evidence.kernels import stored_duels
from filtrun.models.evidence.kernels.coding import StoredTerms
from filtrun.models.evidence.kernels.drops import OPEN
from filtrun.models.evidence.kernels.ranking import LANES
from filtrun.models.evidence.kernels.stored_duels import Summands, ZeroRow
from filtrun.models.evidence.row_coder import RowCoder
from filtrun.models.evidence.scorer import Scorer

# A stored value costs about as much here as this many terms do in the ordinary kernels.
_TERMS_A_VALUE = 10
# The row of zeros has at most this many drops in all its duels, which take 50 MB.
_MOST_DROPS = 2**23


def has_short_cut(scorer: Scorer) -> bool:
    """Whether a model is summed, with each term a block, and has few enough duels."""
    terms = len(scorer.bins)
    is_plain = not scorer.components.saturating and len(scorer.blocks) == terms
    return is_plain and len(scorer.owner) ** 2 * terms <= _MOST_DROPS


class SparseScorer:
    """The answers of a `Scorer` that `has_short_cut`. `levels` is its T, by (component, entry)."""

    def __init__(self, scorer: Scorer, coder: RowCoder, levels: Array) -> None:
        self.scorer = scorer
        self.coder = coder
        bins, blocks = scorer.bins, scorer.blocks
        terms = slice(len(bins))
        self._model = Summands(
            levels=frozen(levels.T),
            first_entry=frozen(bins.offsets, np.int64),
            sizes=frozen(bins.sizes, np.int64),
            ways=blocks.exposure.ways[terms],
            is_open=frozen(blocks.states[0, terms] == OPEN),
            zero_codes=frozen(coder.codes_of_zeros[0, terms]),
        )
        scores = scorer.scored(coder.codes_of_zeros).scores
        self._zero_scores = frozen(scores[0, : len(scorer.owner)])

    def suits(self, X: CsrBatch) -> bool:
        """Whether rows are sparse enough to gain by the short cut."""
        return _TERMS_A_VALUE * len(X.values) <= len(X) * len(self.scorer.bins)

    def scores(self, X: CsrBatch) -> Array:
        """Each component's score for each row, and then some padding."""
        return self._scored(self.coder.stored_terms(X))[1]

    def radii(self, X: CsrBatch) -> tuple[Array, Array]:
        """The labels and the radii in blocks of rows that have lost no cell."""
        scorer = self.scorer
        rows = self.coder.stored_terms(X)
        codes, scores = self._scored(rows)
        radii = np.empty(len(X), np.intp)
        model = (scorer.components, self._model, self._zero_row, scorer.blocks.changeable)
        is_stored = np.zeros(len(scorer.bins), bool)
        stored_duels.stored_radii(rows, codes, scores, *model, is_stored, scorer.buffers(), radii)
        return scorer.labels(scores), radii

    def _scored(self, rows: StoredTerms) -> tuple[Array, Array]:
        bins = self.scorer.bins
        codes = np.empty(len(rows.values), np.uint8)
        scores = np.empty((len(rows.starts) - 1, len(self._zero_scores) + LANES), np.int32)
        model = (bins.edges_by_slot[8], bins.layout, self._model, self._zero_scores)
        stored_duels.stored_scores(rows, *model, codes, scores)
        return codes, scores

    @cached_property
    def _zero_row(self) -> ZeroRow:
        count = len(self._zero_scores)
        drops = np.empty((count, count, len(self.scorer.bins)), np.int16)
        stored_duels.drops_of_zeros(self._model, drops)
        terms = np.argsort(-drops, kind="stable")
        return ZeroRow(frozen(terms, np.int32), frozen(np.take_along_axis(drops, terms, axis=2)))
