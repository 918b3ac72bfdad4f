"""The fitted evidence model: integer tables, and their certificate."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.models.classifier_rule import Duel, ScoreRule, Verdicts
from filtrun.models.evidence.blocks import Blocks
from filtrun.models.evidence.kernels.coding import CHUNK
from filtrun.models.evidence.kernels.drops import Scored
from filtrun.models.evidence.row_coder import RowCoder
from filtrun.models.evidence.saturating_attack import SaturatingAttack
from filtrun.models.evidence.saturating_scorer import SaturatingScorer
from filtrun.models.evidence.stored_arrays import (
    BIAS_LIMIT,
    stored_bins,
    stored_scorer,
    stored_terms,
)
from filtrun.models.evidence.summed_attack import SummedAttack
from filtrun.models.evidence.summed_scorer import SummedScorer
from filtrun.models.rule import Tile
from filtrun.threat.enforcement import Changes
from filtrun.threat.threat_model import Threat

# Binning a cell is about this many multiplications' work.
_BINNING_EFFORT = 4


class EvidenceRule(ScoreRule):
    """The class of the component with the highest score. The first wins a tie."""

    def __init__(
        self,
        arrays: Mapping[str, Array],
        schema: Schema,
        threat: Threat,
        classes: int,
        threshold: float = 0.0,
    ) -> None:
        super().__init__(arrays, schema, threat, classes, threshold)
        self.trained_budget = int(self._checked("trained_budget", np.int64, 1)[0])
        self.terms = stored_terms(arrays, self._checked, schema)
        self.bins = stored_bins(self._checked, self.terms, schema)
        self.blocks = Blocks(self.terms, threat)
        self.coder = RowCoder(self.terms, self.bins, self.blocks)
        self.scorer = stored_scorer(arrays, self._checked, self.bins, self.blocks, classes)
        self.shift = self._whole_threshold()  # taken from the second class's biases
        if self.shift:
            self.scorer.lower_second_class(self.shift)
        self.effort = _BINNING_EFFORT + len(self.scorer.owner) // CHUNK
        self.rows_at_once = self.scorer.rows_at_once
        self.least_rows = self.scorer.least_rows

    def _whole_threshold(self) -> int:
        """The threshold as a change of bias. Margins are whole, so it can be rounded down."""
        if not self.threshold:
            return 0
        if self.classes != 2 or not math.isfinite(self.threshold):
            raise ValueError("A threshold must be finite, and needs two classes.")
        components = self.scorer.components
        bias = self.arrays["bias"]
        parts = len(self.blocks) if components.saturating else len(self.terms)
        past_every_margin = int(np.ptp(bias)) + parts * components.span // 2 + 1
        shift = max(-past_every_margin, min(math.floor(self.threshold), past_every_margin))
        if int(np.abs(bias).max()) + abs(shift) > BIAS_LIMIT:
            raise ValueError(f"The threshold {self.threshold:g} is too far out for this model.")
        return shift

    @property
    def takes_csr_batches(self) -> bool:
        return self.coder.takes_csr_batches

    @cached_property
    def columns_read(self) -> Array:
        return np.isin(np.arange(self.schema.width), self.terms.columns) & self.schema.varies

    def labels(self, X: Tile) -> Array:
        return self.scorer.labels_of(self.coder.codes(X))

    def scores(self, X: Tile) -> Array:
        return self.scorer.scores_of(self.coder.codes(X)) + self.shift

    def verdicts(self, X: Tile) -> Verdicts:
        codes, lost = self.coder.codes_and_losses(X, self.watched)
        label, radius = self.scorer.radii_of(codes, lost.states)
        # A label that holds when every block changes holds when every unit does.
        intact = len(self.units) - lost.units
        radius = np.where(radius == self.blocks.changeable, intact, np.maximum(radius, 0))
        return Verdicts(label, radius, lost.units + lost.trusted)

    def band(self, X: Tile, budget: int) -> tuple[Array, Array, Array]:
        codes, lost = self.coder.codes_and_losses(X, self.watched)
        scores, low, high = self.scorer.band_of(codes, lost.states, budget)
        return scores + self.shift, low + self.shift, high + self.shift

    def propose(self, X: Array, budget: int, reach: float) -> Changes:
        rows = self._scored(X)
        rivals = self.scorer.verdicts(rows)[1]
        return self._attack.propose(X, rows, rivals, min(budget, self.blocks.changeable), reach)

    def evidence(self, X: Array) -> Duel:
        rows = self._scored(X)
        owner = self.scorer.owner
        p, q, lead = self.scorer.closest_duels(rows)
        margin = lead + float(self.threshold - self.shift) * (owner[q] - owner[p])
        evidence = self.blocks.by_unit(self.scorer.leads(rows, p, q))
        cut = np.zeros(evidence.shape, bool)
        if isinstance(self.scorer, SaturatingScorer):
            cut = self.blocks.by_unit(self.scorer.saturated(rows, p, q)) > 0
        return Duel(owner[p], owner[q], margin, margin - evidence.sum(axis=1), evidence, cut)

    def _scored(self, X: Array) -> Scored:
        return self.scorer.scored(self.coder.codes(X))

    @cached_property
    def _attack(self) -> SummedAttack | SaturatingAttack:
        if isinstance(self.scorer, SaturatingScorer):
            return SaturatingAttack(self.scorer, self.terms, self.schema)
        assert isinstance(self.scorer, SummedScorer)
        return SummedAttack(self.scorer, self.terms, self.schema)
