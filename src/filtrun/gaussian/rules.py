"""The two fitted Gaussian classifiers, which have one duel for each pair of classes."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.gaussian.kernels import screening, tournament, unit_evidence
from filtrun.gaussian.kernels.margins import Clipping, Form, Truncation
from filtrun.gaussian.kernels.terms import (
    BUFFERS,
    CELLS,
    SATURATION,
    TERMS,
    Duels,
    Watch,
    pair_index,
)
from filtrun.gaussian.kernels.tournament import LABEL, LOST, RADIUS, RIVAL, VERDICT_FIELDS
from filtrun.gaussian.kernels.unit_evidence import Accounts, Contests
from filtrun.models.rule import Duel, ScoreRule, Verdicts
from filtrun.simd.selection import SPARE, scratch
from filtrun.threat.enforcement import Changes
from filtrun.threat.threat_model import Threat, Units, reachable

# A category's evidence is half the log of a ratio of frequencies, which is far below this.
_LARGEST_EVIDENCE = 1e3
# No margin comes near this, so a larger threshold gives the same answers, and might overflow.
_LARGEST_THRESHOLD = SATURATION * 2**30
# Screening repays its own cost from this many classes on, if half of its lanes have a row.
_CLASSES_TO_SCREEN = 8
_ROWS_TO_SCREEN = screening.LANES // 2


def _weighted_columns(weights: Array, evidence: Array, schema: Schema) -> Array:
    """For each duel, the columns that have a weight or a category's evidence other than 0."""
    counts = weights != 0
    if schema.categories:
        starts = schema.category_starts[:-1]
        counts[..., schema.categorical] = np.logical_or.reduceat(evidence != 0, starts, axis=-1)
    return counts


def weighted_units(weights: Array, evidence: Array, schema: Schema, units: Units) -> Array:
    """F, for each duel: the units that have one of the `_weighted_columns`."""
    counts = _weighted_columns(weights, evidence, schema)
    return counts if units.plain else units.total(counts) > 0


def _screen_of(duels: Duels) -> screening.Screen | None:
    """Numeric duels in the form that screening takes, or None if they do not fit in float32."""
    origins = duels.centres[0]
    scales = abs(duels.weights).max(axis=0)
    with np.errstate(all="ignore"):
        weights = duels.weights / np.where(scales > 0, scales, 1)
        shifts = duels.weights * (duels.centres - origins)
        sizes = abs(shifts).sum(axis=1) + abs(duels.offsets)
    # Beside a larger centre, x − m could overflow in a duel although the screen's term is small.
    is_tame = (abs(duels.centres) < SATURATION).all()
    if not is_tame or not (np.maximum(sizes, duels.limits) < screening.LARGEST).all():
        return None
    is_listed = duels.kept > 0 if duels.plain else np.ones(weights.shape, bool)
    kept_first = np.argsort(~is_listed, axis=1, kind="stable")

    def listed(by_term: Array, dtype: type) -> Array:
        return frozen(np.pad(by_term, [(0, 0), (0, -len(scales) % screening.RUN)]), dtype)

    return screening.Screen(
        origins=origins,
        scales=frozen(scales),
        counts=frozen(is_listed.sum(axis=1), np.intp),
        columns=listed(kept_first, np.uint32),
        weights=listed(np.take_along_axis(weights, kept_first, axis=1), np.float32),
        shifts=listed(np.take_along_axis(shifts, kept_first, axis=1), np.float32),
        sizes=frozen(sizes),
    )


class _WorstRows(NamedTuple):
    """For some sides of some duels, the row that harms that side most."""

    rows: Array  # (sides, columns)
    counts: Array  # (sides, columns): whether the duel may read the column
    floors: Array  # its units' terms, signed to favour the side, as `best_targets` takes them


class GaussianRule(ScoreRule):
    """Duels with the terms w(x − m). A subclass says how it limits each unit's sum of terms."""

    form: Form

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
        plain = units.plain and not schema.categories
        self.duels = Duels(
            weights=weights,
            centres=self._checked("centres", np.float64, pairs, schema.width),
            offsets=self._checked("offsets", np.float64, pairs),
            limits=self._checked("limits", np.float64, pairs),
            kept=frozen(kept, np.uint8),
            categorical=schema.category_places,
            evidence=evidence,
            members=frozen(units.members, np.intp),
            bounds=frozen(np.append(units.bounds, schema.width), np.intp),
            classes=classes,
            threshold=float(min(max(threshold, -_LARGEST_THRESHOLD), _LARGEST_THRESHOLD)),
            clipped=False,
            plain=plain,
            column_buffer=TERMS if plain else CELLS,
            filtered=not kept.all(),
        )
        self._complete()

    @abstractmethod
    def _complete(self) -> None:
        """Check the duels' limits, and set `form`, `effort` and whatever else the form needs."""

    @property
    def columns_read(self) -> Array:
        by_duel = _weighted_columns(self.duels.weights, self.duels.evidence, self.schema)
        return np.logical_or.reduce(by_duel, axis=0)

    def labels(self, X: Array) -> Array:
        return self._tournament(X, tournament.UP_TO_LABEL)[LABEL]

    def scores(self, X: Array) -> Array:
        if self._screens(X):
            return self._screened_bands(X, budget=0, fields=1)[0]
        scores = np.full((len(X), self.classes), np.inf)
        duels = self._duels_without_threshold
        tournament.worst_duels(X, self.form, duels, self._buffers(), scores)
        return scores[:, 1] if self.classes == 2 else scores

    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        budget = min(budget, len(self.units))
        if self._screens(X):
            is_lost = (np.isnan(X) & self.watched).any(axis=1)
            out = np.empty((3, len(X), self.classes))
            out[:, ~is_lost] = self._screened_bands(frozen(X[~is_lost]), budget, fields=3)
            if is_lost.any():
                out[:, is_lost] = self._bands(frozen(X[is_lost]), budget)
        else:
            out = self._bands(X, budget)
        value, low, high = out[:, :, 1] if self.classes == 2 else out
        return value, low, high

    def verdicts(self, X: Array) -> Verdicts:
        found = self._tournament(X, tournament.UP_TO_RADIUS)
        return Verdicts(found[LABEL], found[RADIUS], found[LOST])

    def propose(self, X: Array, budget: int, reach: float) -> Changes:
        contests = self._contests(X, tournament.UP_TO_RADIUS)
        sides, side = np.unique(contests.label * self.classes + contests.rival, return_inverse=True)
        worst = self._worst_rows(Contests(*np.divmod(sides, self.classes)), reach)
        budget = min(budget, len(self.units))
        targets = np.empty((2, len(X) * budget), np.intp)
        count = unit_evidence.best_targets(
            X, self.duels, contests, worst.floors, side, budget, self._buffers(), targets
        )
        rows, columns = self.units.cells(*targets[:, :count])
        places = side[rows] * self.schema.width + columns
        changes = Changes(rows, columns, worst.rows.take(places))
        # A group may have columns that its duel does not read.
        return changes if self.units.plain else changes.where(worst.counts.take(places))

    def evidence(self, X: Array) -> Duel:
        contests = self._contests(X, tournament.UP_TO_RIVAL)
        shape = (len(X), len(self.units))
        out = Accounts(np.empty(len(X)), np.empty(len(X)), np.empty(shape), np.empty(shape, bool))
        unit_evidence.accounts(X, self.duels, contests, self._buffers(), out)
        if not self.threshold:
            return Duel(*contests, *out)
        shift = _signs(contests) * self.threshold
        return Duel(*contests, out.margin - shift, out.base - shift, out.evidence, out.cut)

    def _bands(self, X: Array, budget: int) -> Array:
        out = np.full((3, len(X), self.classes), np.inf)
        duels = self._duels_without_threshold
        tournament.bands(X, self.form, duels, budget, self._watch(), self._buffers(), out)
        return out

    def _screens(self, X: Array) -> bool:
        pays = self.classes >= _CLASSES_TO_SCREEN and len(X) >= _ROWS_TO_SCREEN
        return pays and self._screen is not None

    def _screened_bands(self, X: Array, budget: int, fields: int) -> Array:
        out = np.full((fields, len(X), self.classes), np.inf)
        work = scratch(3, (self.schema.width + screening.RUN) * screening.LANES, np.float32)
        shape = (fields, self.classes, self.classes, screening.LANES)
        floors = scratch(1, math.prod(shape), np.float32)[0, : math.prod(shape)].reshape(shape)
        listed = scratch(1, self.classes * screening.LANES, np.int32)[0]
        model = (self.form, self.duels, self._screen)
        screening.screened_bands(
            X, *model, budget, self._watch(), self._buffers(), work, floors, listed, out
        )
        return out

    @cached_property
    def _screen(self) -> screening.Screen | None:
        return None if self.schema.categories else _screen_of(self.duels)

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

    def _tournament(self, X: Array, wanted: int, count_lost: bool = True) -> Array:
        out = np.empty((VERDICT_FIELDS, len(X)), np.intp)
        watch = self._watch(count_lost)
        tournament.verdicts(X, self.form, self.duels, wanted, watch, self._buffers(), out)
        return out

    def _contests(self, X: Array, wanted: int) -> Contests:
        """Each row's label, and the rival in its closest duel or the one that sets its radius."""
        if self.classes == 2:
            label = self.labels(X).astype(np.intp, copy=False)
            return Contests(label, 1 - label)
        # An attack gets no lost unit for free, so those must not choose its rival.
        found = self._tournament(X, wanted, count_lost=False)
        return Contests(found[LABEL], found[RIVAL])

    def _worst_rows(self, contests: Contests, reach: float) -> _WorstRows:
        """For each contest, the row that is worst for its label in every column."""
        pair = pair_index(*contests, self.classes)
        sign = _signs(contests)[:, None]
        weights = self.duels.weights[pair]
        low, high = reachable(self.schema, reach)
        rows = np.where(sign * weights > 0, low, high)
        for column, start in self.duels.categorical:
            stop = start + len(self.schema.categories[column])
            evidence = sign * self.duels.evidence[pair, start:stop]
            gap_is_worst = (evidence.min(axis=1) > 0) & (reach > 0)
            rows[:, column] = np.where(gap_is_worst, np.nan, evidence.argmin(axis=1))
        terms = np.empty((len(pair), len(self.units)))
        unit_evidence.terms_by_unit(frozen(rows), self.duels, contests, self._buffers(), terms)
        floors = scratch(*terms.shape)
        floors.fill(np.nan)
        np.copyto(floors[:, : len(self.units)], terms, where=self.duels.kept[pair] > 0)
        return _WorstRows(rows, (weights != 0) | self.schema.categorical, floors)


def _signs(contests: Contests) -> Array:
    """The sign that makes each duel's margin favour the label."""
    return np.where(contests.label > contests.rival, 1.0, -1.0)


class ClippedRule(GaussianRule):
    """Duels that sum the units' terms, each clipped to ±c.

    Two classes whose columns are numeric and ungrouped take the tournament's plain kernels.
    """

    def _complete(self) -> None:
        if not ((self.duels.limits > 0) & (self.duels.limits <= SATURATION)).all():
            raise ValueError("The model's limits are out of range.")
        self.effort = self.classes - 1
        self.duels = self.duels._replace(clipped=True)
        self.form = Clipping(frozen(self._floors()))
        self._plain = self.duels.plain and self.classes == 2 and not self.duels.filtered

    def scores(self, X: Array) -> Array:
        if not self.duels.plain or self.classes > 2:
            return super().scores(X)
        margins = np.empty(len(X))
        tournament.plain_margins(X, self.duels, self._buffers(), margins)
        return margins

    def verdicts(self, X: Array) -> Verdicts:
        if not self._plain:
            return super().verdicts(X)
        out = np.empty((2, len(X)), np.intp)
        watched = self._padded_watched
        all_answered = tournament.plain_verdicts(X, self.duels, watched, self._buffers(), out)
        label, radius = out[0], out[1]
        lost = np.zeros(len(X), np.intp)
        if not all_answered:
            left = radius == tournament.UNANSWERED
            _, radius[left], lost[left] = super().verdicts(frozen(X[left]))
        return Verdicts(label, radius, lost)

    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        if not self._plain or not budget:
            return super().band(X, budget)
        out = np.empty((3, len(X)))
        budget = min(budget, len(self.units))
        tournament.plain_bands(X, self.duels, budget, self._padded_watched, self._buffers(), out)
        value, low, high = out[0], out[1], out[2]
        left = np.isnan(low)
        if np.count_nonzero(left):
            _, low[left], high[left] = super().band(frozen(X[left]), budget)
        return value, low, high

    def _floors(self) -> Array:
        """The lowest clipped evidence of each unit, which for categories may be above −c."""
        duels = self.duels
        if not self.schema.categories:
            return np.empty((len(duels.limits), 2, 0))
        # One more unit takes the trusted columns. Sums go in the kernels' order, to round alike.
        sums = np.zeros((len(duels.limits), 2, len(self.units) + 1))
        for column, start in duels.categorical:
            evidence = duels.evidence[:, start : start + len(self.schema.categories[column])]
            unit = self.units.slots[column]
            # A gap has the evidence 0.
            sums[:, 0, unit] -= evidence.max(axis=1, initial=0)
            sums[:, 1, unit] += evidence.min(axis=1, initial=0)
        has_number = self.units.total(duels.weights != 0) > 0
        lowest = np.where(has_number[:, None], -np.inf, sums[:, :, :-1])
        return np.maximum(lowest, -duels.limits[:, None, None])


class TruncatedRule(GaussianRule):
    """Duels that sum the terms of F without the t largest and the t smallest."""

    def _complete(self) -> None:
        t = self.duels.limits
        leaves_a_term = 2 * t < np.maximum(self.duels.kept.sum(axis=1), 1)
        if not ((t >= 0) & (t % 1 == 0) & leaves_a_term).all():
            raise ValueError("The model's limits are out of range.")
        self.form = Truncation()
        self.effort = 2 * (self.classes - 1)  # Selection costs about as much as the terms do.
