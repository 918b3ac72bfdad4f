"""What the predictors of the two Gaussian classifiers share: one duel for each pair of classes."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.models.classifier_rule import ClassifierRule, Duel, Verdicts
from filtrun.models.gaussian.kernels import tournament
from filtrun.models.gaussian.kernels.duel_terms import BUFFERS, SATURATION, Duels, pair_index
from filtrun.models.gaussian.kernels.lost_terms import Watch
from filtrun.models.gaussian.kernels.tournament import LABEL, LOST, RADIUS, RIVAL, VERDICT_FIELDS
from filtrun.models.rule import reachable
from filtrun.simd.selection import SPARE, scratch
from filtrun.threat.enforcement import Changes
from filtrun.threat.threat_model import Threat
from filtrun.threat.units import Units

# A category's evidence is half the log of a ratio of frequencies, which is far below this.
_LARGEST_EVIDENCE = 1e3
# No margin comes near this, so a larger threshold gives the same answers, and might overflow.
_LARGEST_THRESHOLD = SATURATION * 2**30


def weighted_columns(weights: Array, evidence: Array, schema: Schema) -> Array:
    """For each duel, the columns that have a weight or a category's evidence other than 0."""
    counts = weights != 0
    if schema.categories:
        starts = schema.category_starts[:-1]
        counts[..., schema.categorical] = np.logical_or.reduceat(evidence != 0, starts, axis=-1)
    return counts


def weighted_units(weights: Array, evidence: Array, schema: Schema, units: Units) -> Array:
    """F, for each duel: the units that have one of the `weighted_columns`."""
    counts = weighted_columns(weights, evidence, schema)
    return counts if units.plain else units.total(counts) > 0


class GaussianRule(ClassifierRule):
    """Duels with the terms w(x − m). A subclass says how it limits each unit's sum of terms."""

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
        pairs = classes * (classes - 1) // 2
        weights = self._checked("weights", np.float64, pairs, schema.width)
        evidence = self._checked("evidence", np.float64, pairs, schema.category_starts[-1])
        if weights[:, schema.categorical].any() or (abs(evidence) > _LARGEST_EVIDENCE).any():
            raise ValueError("The model's categorical terms are out of range.")
        kept = weighted_units(weights, evidence, schema, units)
        self.duels = Duels(
            weights=weights,
            centres=self._checked("centres", np.float64, pairs, schema.width),
            offsets=self._checked("offsets", np.float64, pairs),
            limits=self._checked("limits", np.float64, pairs),
            kept=frozen(kept, np.uint8),
            floors=frozen(np.empty((pairs, 2, 0))),
            categorical=schema.category_places,
            evidence=evidence,
            members=frozen(units.members, np.intp),
            bounds=frozen(np.append(units.bounds, schema.width), np.intp),
            classes=classes,
            threshold=float(min(max(threshold, -_LARGEST_THRESHOLD), _LARGEST_THRESHOLD)),
            clipped=False,
            plain=units.plain and not schema.categories,
            filtered=not kept.all(),
        )
        self._complete()

    @abstractmethod
    def _complete(self) -> None:
        """Check the duels' limits, and set `effort` and whatever else this kind of duel needs."""

    @abstractmethod
    def _limited(self, terms: Array, pair: Array) -> tuple[Array, Array]:
        """What each unit's term adds to the margin of its row's duel, and whether it was cut."""

    @abstractmethod
    def _gains(self, terms: Array, floors: Array, pair: Array, budget: int) -> Array:
        """What an attacker with this budget gains by lowering each unit's term to its floor."""

    @property
    def columns_read(self) -> Array:
        by_duel = weighted_columns(self.duels.weights, self.duels.evidence, self.schema)
        return np.logical_or.reduce(by_duel, axis=0)

    def labels(self, X: Array) -> Array:
        return self._tournament(X, certify=False)[LABEL]

    def scores(self, X: Array) -> Array:
        scores = np.full((len(X), self.classes), np.inf)
        tournament.worst_duels(X, self._duels_without_threshold, self._buffers(), scores)
        return scores[:, 1] if self.classes == 2 else scores

    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        out = np.full((3, len(X), self.classes), np.inf)
        budget = min(budget, len(self.units))
        duels = self._duels_without_threshold
        tournament.bands(X, duels, budget, self._watch(), self._buffers(), out)
        value, low, high = out[:, :, 1] if self.classes == 2 else out
        return value, low, high

    def verdicts(self, X: Array) -> Verdicts:
        found = self._tournament(X, certify=True)
        return Verdicts(found[LABEL], found[RADIUS], found[LOST])

    def propose(self, X: Array, budget: int, reach: float) -> Changes:
        # An attack gets no lost unit for free, so those must not choose its rival.
        found = self._tournament(X, certify=True, count_lost=False)
        pair, sign = self._pairs(found[LABEL], found[RIVAL])
        # Rows that are on the same side of the same duel share their worst row.
        _, first, which = np.unique(2 * pair + (sign > 0), return_index=True, return_inverse=True)
        worst, floors = self._worst_rows(pair[first], sign[first], reach)
        terms, _ = self._terms(X, pair, sign)
        gains = self._gains(terms, floors[which], pair, budget) * self.duels.kept[pair]
        rows, columns = largest_gains(gains, budget, self.units)
        counts = (self.duels.weights[pair[rows], columns] != 0) | self.schema.categorical[columns]
        return Changes(rows, columns, worst[which[rows], columns]).where(counts)

    def evidence(self, X: Array) -> Duel:
        found = self._tournament(X, certify=False)
        pair, sign = self._pairs(found[LABEL], found[RIVAL])
        terms, base = self._terms(X, pair, sign)
        base = base - sign * self.threshold
        evidence, cut = self._limited(terms, pair)
        return Duel(found[LABEL], found[RIVAL], base + evidence.sum(axis=1), base, evidence, cut)

    @cached_property
    def _duels_without_threshold(self) -> Duels:
        return self.duels._replace(threshold=0.0)

    @cached_property
    def _padded_watched(self) -> Array:
        return frozen(np.append(self.watched, np.zeros(SPARE)), np.float32)

    @cached_property
    def _category_bounds(self) -> Array:
        before = np.append(0, np.cumsum(self.schema.categorical))
        return frozen(self.schema.category_starts[before], np.intp)

    def _watch(self, count_lost: bool = True) -> Watch:
        watched = self._padded_watched
        if not count_lost:
            watched = frozen(np.zeros_like(watched))
        return Watch(watched, self._category_bounds, np.empty(self.schema.width, np.intp))

    def _buffers(self) -> Array:
        return scratch(BUFFERS, self.schema.width)

    def _tournament(self, X: Array, certify: bool, count_lost: bool = True) -> Array:
        out = np.empty((VERDICT_FIELDS, len(X)), np.intp)
        tournament.verdicts(X, self.duels, certify, self._watch(count_lost), self._buffers(), out)
        return out

    def _pairs(self, label: Array, rival: Array) -> tuple[Array, Array]:
        """Each row's duel, and the sign that makes its margin favour the label."""
        return pair_index(label, rival, self.classes), np.where(label > rival, 1.0, -1.0)

    def _terms(self, X: Array, pair: Array, sign: Array) -> tuple[Array, Array]:
        """Each row's signed unit terms, and the part of its margin that no change can move."""
        out = np.empty((len(X), len(self.units) + 1))
        tournament.terms_by_unit(X, self.duels, frozen(pair), self._buffers(), out)
        out *= sign[:, None]
        return out[:, :-1], out[:, -1]

    def _worst_rows(self, pair: Array, sign: Array, reach: float) -> tuple[Array, Array]:
        """For each duel and side, the row that is worst in every column, and its unit terms."""
        low, high = reachable(self.schema, reach)
        rows = np.where(sign[:, None] * self.duels.weights[pair] > 0, low, high)
        for column, start in self.duels.categorical:
            stop = start + len(self.schema.categories[column])
            evidence = sign[:, None] * self.duels.evidence[pair, start:stop]
            gap_is_worst = (evidence.min(axis=1) > 0) & (reach > 0)
            rows[:, column] = np.where(gap_is_worst, np.nan, evidence.argmin(axis=1))
        terms, _ = self._terms(frozen(rows), pair, sign)
        return rows, terms


def largest_gains(gain: Array, budget: int, units: Units) -> tuple[Array, Array]:
    """The cells of each row's `budget` units with the most `gain`, where that is positive."""
    budget = min(budget, len(units))
    if budget:
        chosen = np.argpartition(-gain, budget - 1, axis=1)[:, :budget]
    else:
        chosen = np.empty((len(gain), 0), np.intp)
    rows, places = np.nonzero(np.take_along_axis(gain, chosen, axis=1) > 0)
    return units.cells(rows, chosen[rows, places])
