"""The summed model's attack on itself: the worst bins, and then cells that fall in them."""

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.models.evidence.kernels.drops import Scored
from filtrun.models.evidence.kernels.greedy import greedy_attack
from filtrun.models.evidence.score_terms import Terms
from filtrun.models.evidence.summed_scorer import SummedScorer
from filtrun.threat.enforcement import Changes
from filtrun.threat.threat_model import reachable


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
