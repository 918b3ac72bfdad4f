"""The fitted evidence model: integer tables, and their certificate."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data import limits
from filtrun.data.schema import Schema
from filtrun.models.classifier_rule import ClassifierRule, Duel, Verdicts
from filtrun.models.evidence.binning import MOST_BINS, Bins
from filtrun.models.evidence.kernels import worst_case
from filtrun.models.evidence.kernels.lookup import CHUNK
from filtrun.models.evidence.scorer import Scorer
from filtrun.threat.enforcement import Changes
from filtrun.threat.threat_model import Threat
from filtrun.threat.units import Units

# With at most 2²⁰ columns of at most 255 each, every score then fits in 32 bits.
BIAS_LIMIT = 2**30


class EvidenceRule(ClassifierRule):
    """argmax over components of bias + Σᵢ T[component, bin of xᵢ], with T in 0…255."""

    def __init__(
        self,
        arrays: Mapping[str, Array],
        schema: Schema,
        threat: Threat,
        classes: int,
        threshold: float = 0.0,
    ) -> None:
        super().__init__(arrays, schema, threat, classes, threshold)
        units = threat.units
        check_group_sizes(units)
        sizes, usual = (self._checked(name, np.int64, schema.width) for name in ("sizes", "usual"))
        edges, values = (self._checked(n, np.float64, sizes.sum()) for n in ("edges", "values"))
        self.owner = self._checked("owner", np.int64, len(arrays["owner"]))
        bias = self._checked("bias", np.int64, len(self.owner))
        levels = self._checked("tables", np.uint8, len(self.owner), sizes.sum() + schema.width)
        if not (
            ((usual >= 0) & (usual < sizes) & (sizes <= MOST_BINS)).all()
            and np.array_equal(np.unique(self.owner), np.arange(classes))
            and (np.diff(self.owner) >= 0).all()
            and ((bias >= -BIAS_LIMIT) & (bias <= BIAS_LIMIT)).all()
        ):
            raise ValueError("The model's bins, components or biases are out of range.")
        self.bins = bins = Bins(sizes, usual, edges, values, schema, units)
        self.scorer = Scorer(bins, self.owner)
        self.scorer.assign(levels, bias)
        self.effort = 4 + len(bias) // CHUNK
        self.rows_at_once = self.scorer.rows_at_once

    def labels(self, X: Array) -> Array:
        return self.owner[self._scores(X)[1][:, : len(self.owner)].argmax(axis=1)]

    def scores(self, X: Array) -> Array:
        scores = self._scores(X)[1][:, : len(self.owner)]
        best = np.maximum.reduceat(scores, self.scorer.parts.starts[:-1], axis=1).astype(float)
        return best[:, 1] - best[:, 0] if self.classes == 2 else best

    @property
    def columns_read(self) -> Array:
        return self.schema.varies

    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        raise NotImplementedError

    def verdicts(self, X: Array) -> Verdicts:
        label, radius = self.radii(X)
        return Verdicts(label, radius, np.zeros_like(radius))

    def radii(self, X: Array) -> tuple[Array, Array]:
        winner, _, radius = self.scorer.verdicts(*self._scores(X))
        return self.owner[winner], radius

    def propose(self, X: Array, budget: int, reach: float) -> Changes:
        (codes, scores), bins = self._scores(X), self.bins
        rivals, new = self.scorer.verdicts(codes, scores)[1], codes.copy()
        budget, allowed = min(budget, len(self.units)), bins.sizes + (reach > 0)
        parts = self.scorer.parts if reach else self._parts_without_gaps
        room = (self.scorer.buffers(), np.empty(budget, np.intp))
        worst_case.greedy_attack(new, scores, rivals, budget, allowed, parts, bins.layout, *room)
        rows, columns = np.nonzero(new != codes)
        slots = bins.layout.first[columns] + CHUNK * new[rows, columns].astype(np.intp)
        return Changes(rows, columns, bins.by_slot(bins.values, np.nan)[slots])

    def evidence(self, X: Array) -> Duel:
        codes, scores = self._scores(X)
        scores, rows = scores[:, : len(self.owner)], np.arange(len(X))
        p = scores.argmax(axis=1)
        q = np.where(self.owner == self.owner[p, None], -(2**31), scores).argmax(axis=1)
        levels, bins = self.arrays["tables"], self.bins.offsets + codes[:, : self.schema.width]
        lead = levels[p[:, None], bins].astype(float) - levels[q[:, None], bins]
        evidence, margin = self.units.total(lead), scores[rows, p].astype(float) - scores[rows, q]
        base, cut = margin - evidence.sum(axis=1), np.zeros(evidence.shape, bool)
        return Duel(self.owner[p], self.owner[q], margin, base, evidence, cut)

    def _scores(self, X: Array) -> tuple[Array, Array]:
        codes = self.bins.codes(X)
        return codes, self.scorer.scores(self.bins.listed(codes))

    @cached_property
    def _parts_without_gaps(self) -> worst_case.Components:
        """Tables in which a gap scores as the usual bin, for attacks that must write a value."""
        changed = self.scorer.tables.copy()
        changed[:, self.bins.slot[~self.bins.is_value]] = 0
        return self.scorer.parts._replace(tables=frozen(changed))


def check_group_sizes(units: Units) -> None:
    """A group's drop has to be exact in float32."""
    largest = int(units.sizes.max(initial=0))
    limits.require(largest, limits.GROUP_COLUMNS, "columns in one group", "Split the group.")
