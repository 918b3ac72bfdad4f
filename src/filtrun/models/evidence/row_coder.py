"""From a tile of rows to the codes of a fitted model's terms, and to what the rows have lost."""

from functools import cached_property

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.batching import CsrBatch
from filtrun.models.evidence.binning import Bins
from filtrun.models.evidence.blocks import UNREAD, Blocks, Losses
from filtrun.models.evidence.kernels.coding import bin_stored
from filtrun.models.evidence.score_terms import Terms
from filtrun.models.rule import Tile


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
            return self._stored_codes(X)
        return self.bins.codes(self.terms.read(X))[0]

    def codes_and_losses(self, X: Tile, watched: Array) -> tuple[Array, Losses]:
        """The codes, and what the gaps in the `watched` columns do to the rows."""
        if isinstance(X, CsrBatch):
            codes = self._stored_codes(X)
            rows, columns = X.gaps()
        else:
            codes, has_gap = self.bins.codes(self.terms.read(X))
            rows = columns = has_gap.nonzero()[0]
            if len(rows):
                among_those, columns = np.nonzero(np.isnan(X[rows]) & watched)
                rows = rows[among_those]
        lost = watched[columns]
        return codes, self.blocks.losses(len(X), rows[lost], columns[lost])

    def _stored_codes(self, X: CsrBatch) -> Array:
        codes = self._codes_of_zeros.repeat(len(X), axis=0)
        terms = frozen(self._term_of_column.take(X.columns))
        bin_stored(X.starts, terms, X.values, self.bins.edges_by_slot[8], self.bins.layout, codes)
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
