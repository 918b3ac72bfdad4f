"""The evidence model's attacks on itself.

The summed form finds the worst bins, and then cells that fall in them. The saturating form swaps in
blocks from the row that suits the rival best.
"""

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.evidence.binning import Terms
from filtrun.evidence.kernels.drops import Scored
from filtrun.evidence.kernels.scores import OUT
from filtrun.evidence.kernels.worst_case import greedy_attack
from filtrun.evidence.scorers import SaturatingScorer, SummedScorer
from filtrun.threat.enforcement import Changes
from filtrun.threat.threat_model import reachable

# Passes over a block's columns, when some of its terms are sums of them.
_SWEEPS = 2


class SummedAttack:
    """Proposals for a model whose terms share no column, as training makes them."""

    def __init__(self, scorer: SummedScorer, terms: Terms, schema: Schema) -> None:
        self.scorer = scorer
        self.terms = terms
        self.schema = schema
        # For attacks that must write a value: tables in which a gap scores as the usual bin.
        tables = scorer.tables.copy()
        tables[:, scorer.bins.slot[~scorer.bins.is_value]] = 0
        self._without_gaps = scorer.components._replace(tables=frozen(tables))

    def propose(self, X: Array, rows: Scored, rivals: Array, budget: int, reach: float) -> Changes:
        """Changes to `budget` blocks of each row, in favour of its rival component."""
        scorer = self.scorer
        bins = scorer.bins
        codes = rows.codes.copy()
        greedy_attack(
            rows._replace(codes=codes),
            rivals,
            budget,
            bins.sizes + (reach > 0),
            scorer.components if reach else self._without_gaps,
            scorer.by_slot,
            bins.layout,
            scorer.blocks.exposure,
            scorer.buffers(),
            np.empty(budget, np.intp),
        )
        # A flat search is several times as quick as one in two dimensions.
        row, term = np.divmod(np.flatnonzero(codes != rows.codes), codes.shape[1])
        values = bins.entry_values[bins.offsets[term] + codes[row, term]]
        changes = Changes(row, self.terms.first[term], values)
        summed = self.terms.sizes[term] > 1
        if summed.any():
            values[summed] = self._first_cells(X, changes.where(summed), term[summed], reach)
        return changes

    def _first_cells(self, X: Array, wanted: Changes, term: Array, reach: float) -> Array:
        """What to write in the first column of sums, so that the sums take the wanted values."""
        schema = self.schema
        row, column, target = wanted
        cells = X[row, column]
        with np.errstate(all="ignore"):
            shortfall = target - self.terms.read(X)[row, term]
            values = cells + shortfall / self.terms.weights[self.terms.starts[term]]
        low, high = reachable(schema, reach)
        values = np.clip(values, low[column], high[column])
        values = np.where(schema.integer[column], np.rint(values), values)
        # A sum that is missing already has no way back through this one cell.
        return np.where(np.isnan(values) & ~np.isnan(target), cells, values)


class SaturatingAttack:
    """Proposals for a model in which each block is one unit, and each column read is a term."""

    def __init__(self, scorer: SaturatingScorer, terms: Terms, schema: Schema) -> None:
        self.scorer = scorer
        self.terms = terms
        self.schema = schema
        self._own_terms = np.flatnonzero(terms.sizes == 1)
        self._ideal_rows: dict[int, Array] = {}

    def propose(self, X: Array, rows: Scored, rivals: Array, budget: int, reach: float) -> Changes:
        """Changes to `budget` blocks of each row, in favour of its rival component.

        Values from the training range are enough to saturate a block, so `reach` goes unused.
        """
        distinct, which = np.unique(rivals, return_inverse=True)
        ideal = np.array([self._ideal_row(rival) for rival in distinct.tolist()])
        swapped = self.scorer.all_votes(self.scorer.scored(self._codes(ideal)))[which]
        chosen = self._best_swaps(rows, swapped - self.scorer.all_votes(rows), rivals, budget)
        row, place = np.nonzero(chosen[:, self.scorer.blocks.of_term[self._own_terms]])
        columns = self.terms.first[self._own_terms[place]]
        return Changes(row, columns, ideal[which[row], columns])

    def _best_swaps(self, rows: Scored, shifts: Array, rivals: Array, budget: int) -> Array:
        """The mask of the blocks to swap, chosen one by one until the label moves.

        `shifts` is what swapping a block adds to each score, by (row, block, component).
        """
        scorer = self.scorer
        label = scorer.labels(rows.scores)
        scores = rows.scores[:, : len(scorer.owner)].astype(np.int64)
        each = np.arange(len(label))
        chosen = np.zeros(shifts.shape[:2], bool)
        for _ in range(budget):
            best = scores.argmax(axis=1)
            gain = shifts[each, :, rivals] - shifts[each, :, best]
            gain = np.where(chosen, OUT, gain)[:, : scorer.blocks.changeable]
            block = gain.argmax(axis=1)
            going = np.flatnonzero((scorer.owner[best] == label) & (gain[each, block] > 0))
            chosen[going, block[going]] = True
            scores[going] += shifts[going, block[going], : len(scorer.owner)]
        return chosen

    def _ideal_row(self, component: int) -> Array:
        """A row of training values whose blocks favour a component most over the other classes."""
        if component not in self._ideal_rows:
            scorer = self.scorer
            bins = scorer.bins
            others = np.flatnonzero(scorer.owner != scorer.owner[component])
            preference = scorer.tables[:, component] - scorer.tables[:, others].mean(axis=1)
            by_preference = np.lexsort((np.where(bins.is_value, -preference, np.inf), bins.term))
            best_values = bins.entry_values[by_preference[bins.offsets]]
            row = self.schema.low.copy()
            row[self.terms.first[self._own_terms]] = best_values[self._own_terms]
            self._ideal_rows[component] = self._improved(row, preference)
        return self._ideal_rows[component]

    def _improved(self, row: Array, preference: Array) -> Array:
        """Try each bin of each column that is in a sum. `preference` scores each entry."""
        bins, blocks = self.scorer.bins, self.scorer.blocks
        for terms in self._rounds() * _SWEEPS:
            columns = self.terms.first[terms]
            # Trial b has each of these columns in its bin b, or in its last if it has fewer.
            bin_numbers = np.arange(bins.sizes[terms].max())[:, None]
            entries = bins.offsets[terms] + np.minimum(bin_numbers, bins.sizes[terms] - 1)
            trials = np.tile(row, (len(bin_numbers), 1))
            trials[:, columns] = bins.entry_values[entries]
            score = blocks.total(preference[bins.offsets + self._codes(trials)[:, : len(bins)]])
            best_trial = score[:, blocks.of_term[terms]].argmax(axis=0)
            row[columns] = trials[best_trial, columns]
        return row

    def _rounds(self) -> list[Array]:
        """The own terms of the columns that are in sums, in rounds that have one of each block."""
        block_of_term = self.scorer.blocks.of_term
        in_sums = self.terms.columns[self.terms.sizes[self.terms.owners] > 1]
        terms = self._own_terms[np.isin(self.terms.first[self._own_terms], in_sums)]
        terms = terms[np.argsort(block_of_term[terms], kind="stable")]
        block = block_of_term[terms]
        place_in_block = np.arange(len(terms)) - np.searchsorted(block, block)
        return [terms[place_in_block == place] for place in np.unique(place_in_block)]

    def _codes(self, X: Array) -> Array:
        return self.scorer.bins.codes(self.terms.read(frozen(X)))[0]
