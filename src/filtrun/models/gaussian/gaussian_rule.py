"""The fitted predictors of the two Gaussian classifiers: one duel for each pair of classes."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.models.classifier_rule import ClassifierRule, Duel, Verdicts
from filtrun.models.gaussian.kernels import tournament
from filtrun.models.gaussian.kernels.duels import BUFFERS, SATURATION, Duels, pair_index
from filtrun.models.rule import reachable
from filtrun.simd.selection import scratch
from filtrun.threat.enforcement import Changes
from filtrun.threat.threat_model import Threat
from filtrun.threat.units import Units


def weighted_units(weights: Array, evidence: Array, schema: Schema, units: Units) -> Array:
    """F, for each duel: the units that have a weight or a category's evidence other than 0."""
    counts = weights != 0
    if schema.categories:
        starts = schema.category_starts[:-1]
        counts[..., schema.categorical] = np.logical_or.reduceat(evidence != 0, starts, axis=-1)
    return counts if units.plain else units.total(counts) > 0


class GaussianRule(ClassifierRule):
    """Duels with the terms w(x − m). A subclass says how it limits each unit's sum of terms."""

    clipped: ClassVar[bool]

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
        pairs, starts = classes * (classes - 1) // 2, schema.category_starts
        weights = self._checked("weights", np.float64, pairs, schema.width)
        evidence = self._checked("evidence", np.float64, pairs, starts[-1])
        limits = self._checked("limits", np.float64, pairs)
        kept = weighted_units(weights, evidence, schema, units)
        if self.clipped:
            sound = (limits > 0) & (limits <= SATURATION)
        else:
            sound = (limits >= 0) & (limits % 1 == 0) & (2 * limits < np.maximum(kept.sum(1), 1))
        if not sound.all() or weights[:, schema.categorical].any() or (abs(evidence) > 1e3).any():
            raise ValueError("The model's limits or categorical terms are out of range.")
        self.effort = (classes - 1) * (1 if self.clipped else 2)
        self.duels = Duels(
            weights=weights,
            centres=self._checked("centres", np.float64, pairs, schema.width),
            offsets=self._checked("offsets", np.float64, pairs),
            limits=limits,
            kept=frozen(kept, np.uint8),
            floors=frozen(np.empty((pairs, 2, 0))),
            categorical=schema.category_places,
            evidence=evidence,
            members=frozen(units.members, np.intp),
            bounds=frozen(np.append(units.bounds, schema.width), np.intp),
            classes=classes,
            clipped=self.clipped,
            plain=units.plain and not schema.categories,
            filtered=not kept.all(),
        )
        self._plain = self.clipped and self.duels.plain and classes == 2
        if self.clipped and schema.categories:
            self.duels = self.duels._replace(floors=frozen(self._floors()))

    def labels(self, X: Array) -> Array:
        if self._plain:
            return self._plain_verdicts(X, certify=False)[0]
        return self._verdicts(X, certify=False)[0]

    def scores(self, X: Array) -> Array:
        scores = np.full((len(X), self.classes), np.inf)
        tournament.worst_duels(X, self.duels, self._buffers(), scores)
        return scores[:, 1] if self.classes == 2 else scores

    @property
    def columns_read(self) -> Array:
        return self.schema.varies

    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        raise NotImplementedError

    def verdicts(self, X: Array) -> Verdicts:
        label, radius = self.radii(X)
        return Verdicts(label, radius, np.zeros_like(radius))

    def radii(self, X: Array) -> tuple[Array, Array]:
        if self._plain and not self.duels.filtered:
            label, radius = self._plain_verdicts(X, certify=True)
        else:
            label, _, radius = self._verdicts(X, certify=True)
        return label, radius

    def propose(self, X: Array, budget: int, reach: float) -> Changes:
        label, rival, _ = self._verdicts(X, certify=True)
        pair, sign = self._pairs(label, rival)
        distinct, which = np.unique(2 * pair + (sign > 0), return_inverse=True)
        worst, floors = self._worst_rows(distinct // 2, 2.0 * (distinct % 2) - 1, reach)
        terms, floors = self._terms(X, pair, sign)[:, :-1], floors[which]
        limit, kept = self.duels.limits[pair, None], self.duels.kept[pair] > 0
        if self.clipped:
            gain = np.clip(terms, -limit, limit) - np.clip(floors, -limit, limit)
        else:
            # Up to t changes gain nothing by going below the row's lowest term. More do.
            lowest = np.min(terms, axis=1, initial=np.inf, where=kept, keepdims=True)
            gain = terms - np.where(budget > limit, floors, np.maximum(floors, lowest))
        rows, columns = largest_gains(gain * kept, budget, self.units)
        counts = (self.duels.weights[pair[rows], columns] != 0) | self.schema.categorical[columns]
        return Changes(rows, columns, worst[which[rows], columns]).where(counts)

    def evidence(self, X: Array) -> Duel:
        label, rival, _ = self._verdicts(X, certify=False)
        pair, sign = self._pairs(label, rival)
        terms = self._terms(X, pair, sign)
        terms, base, limit = terms[:, :-1], terms[:, -1], self.duels.limits[pair, None]
        if self.clipped:
            evidence = np.clip(terms, -limit, limit)
            cut = evidence != terms
        else:
            cut = _extremes(terms, self.duels.kept[pair] > 0, limit.astype(np.intp))
            evidence = np.where(cut, 0, terms)
        return Duel(label, rival, base + evidence.sum(axis=1), base, evidence, cut)

    def _buffers(self) -> Array:
        return scratch(BUFFERS, self.schema.width)

    def _plain_verdicts(self, X: Array, certify: bool) -> Array:
        out = np.empty((1 + certify, len(X)), np.intp)
        tournament.plain_verdicts(X, self.duels, certify, self._buffers(), out)
        return out

    def _verdicts(self, X: Array, certify: bool) -> Array:
        out = np.empty((3, len(X)), np.intp)
        tournament.verdicts(X, self.duels, certify, self._buffers(), out)
        return out

    def _pairs(self, label: Array, rival: Array) -> tuple[Array, Array]:
        """Each row's duel, and the sign that makes its margin favour the label."""
        return pair_index(label, rival, self.classes), np.where(label > rival, 1.0, -1.0)

    def _terms(self, X: Array, pair: Array, sign: Array) -> Array:
        """Each row's signed unit terms, and last what no change can move."""
        out = np.empty((len(X), len(self.units) + 1))
        tournament.duel_terms(X, self.duels, frozen(pair), self._buffers(), out)
        out *= sign[:, None]
        return out

    def _worst_rows(self, pair: Array, sign: Array, reach: float) -> tuple[Array, Array]:
        """For each duel and side, the row that is worst in every column, and its unit terms."""
        low, high = reachable(self.schema, reach)
        rows = np.where(sign[:, None] * self.duels.weights[pair] > 0, low, high)
        for column, start in self.duels.categorical:
            stop = start + len(self.schema.categories[column])
            evidence = sign[:, None] * self.duels.evidence[pair, start:stop]
            gap = (evidence.min(axis=1) > 0) & (reach > 0)
            rows[:, column] = np.where(gap, np.nan, evidence.argmin(axis=1))
        return rows, self._terms(frozen(rows), pair, sign)[:, :-1]

    def _floors(self) -> Array:
        """The lowest clipped evidence of each unit, which for categories may be above −c."""
        level, pairs = self.duels.limits[:, None], np.arange(len(self.duels.limits))
        sides = [self._worst_rows(pairs, np.full(len(pairs), s), np.inf)[1] for s in (-1.0, 1.0)]
        return np.stack([np.clip(side, -level, level) for side in sides], axis=1)


class TruncatedRule(GaussianRule):
    """The sum of F's terms without the t largest and the t smallest."""

    clipped = False


class ClippedRule(GaussianRule):
    """The sum of the terms, each clipped to ±c."""

    clipped = True


def largest_gains(gain: Array, budget: int, units: Units) -> tuple[Array, Array]:
    """The cells of each row's `budget` units with the most `gain`, where that is positive."""
    budget = min(budget, len(units))
    chosen = np.argpartition(-gain, budget - 1, axis=1)[:, :budget] if budget else gain[:, :0]
    chosen = chosen.astype(np.intp)
    rows, places = np.nonzero(np.take_along_axis(gain, chosen, axis=1) > 0)
    return units.cells(rows, chosen[rows, places])


def _extremes(terms: Array, kept: Array, t: Array) -> Array:
    """The mask of each row's t lowest and t highest kept terms. Ties go by position."""
    cut, rows = np.zeros(terms.shape, bool), np.arange(len(terms))[:, None]
    if not t.any():
        return cut
    order = np.sort(np.where(kept, terms, np.inf), axis=1)
    low, high = order[rows, t - 1], order[rows, kept.sum(axis=1, keepdims=True) - np.maximum(t, 1)]
    for beyond, edge in ((terms < low, low), (terms > high, high)):
        beyond &= kept & (t > 0)
        tied = kept & ~cut & (terms == edge)
        cut |= beyond | (tied & (tied.cumsum(axis=1) <= t - beyond.sum(axis=1, keepdims=True)))
    return cut
