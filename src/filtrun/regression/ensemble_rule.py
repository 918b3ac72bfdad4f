"""The fitted ensemble: linear models on disjoint sets of units, and their trimmed mean.

One changed unit changes one vote, so the order statistics of the votes give the band.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.models.rule import RegressorRule
from filtrun.regression.ensemble import Ensemble, coded, first_categories
from filtrun.regression.ensemble_attack import EnsembleAttack
from filtrun.regression.kernels.ensemble_votes import Coding
from filtrun.threat.enforcement import Changes
from filtrun.threat.threat_model import TRUSTED, Threat

# Slopes and coded cells are no larger than this, so that no vote can overflow.
_LARGEST_NUMBER = 1e100
# Coding a cell and adding it to a vote is about this many multiplications' work.
_EFFORT = 4
# A tile of rows with this many coded cells stays in the processor's cache.
_TILE_CELLS = 2**16


class EnsembleRule(RegressorRule):
    """centre + scale · the trimmed mean over members of clip(intercept + Σ slope · coded cell)."""

    effort = _EFFORT

    def __init__(self, arrays: Mapping[str, Array], schema: Schema, threat: Threat) -> None:
        super().__init__(arrays, schema, threat)
        self.rows_at_once = 1 + _TILE_CELLS // schema.width
        self._ensemble = ensemble = self._stored_ensemble()
        self._require_in_range()
        unit_of_entry = self.units.of_column[ensemble.columns]
        pairs = np.column_stack([unit_of_entry, ensemble.members])[unit_of_entry != TRUSTED]
        units, members = np.unique(pairs, axis=0).T
        if len(np.unique(units)) < len(units):
            raise ValueError("The model's members share a unit.")
        self._changeable_members = len(np.unique(members))

    def _stored_ensemble(self) -> Ensemble:
        schema = self.schema
        coding = Coding(
            centre=self._checked("centre", np.float64, schema.width),
            scale=self._checked("scale", np.float64, schema.width),
            least=self._checked("least", np.float64, schema.width),
            most=self._checked("most", np.float64, schema.width),
            first_category=frozen(first_categories(schema)),
            category_values=self._checked(
                "category_values", np.float64, schema.category_starts[-1]
            ),
        )
        size = len(self.arrays["intercepts"])
        starts = self._checked("starts", np.int64, size + 1)
        floor, ceiling = self._checked("vote_limits", np.float64, 2).tolist()
        centre, scale = self._checked("target_scale", np.float64, 2).tolist()
        return Ensemble(
            coding=coding,
            intercepts=self._checked("intercepts", np.float64, size),
            starts=starts,
            columns=self._checked("columns", np.int64, starts[-1]),
            slopes=self._checked("slopes", np.float64, starts[-1]),
            limits=(floor, ceiling),
            trim=int(self._checked("trim", np.int64, 1)[0]),
            centre=centre,
            scale=scale,
        )

    def _require_in_range(self) -> None:
        ensemble = self._ensemble
        coding = ensemble.coding
        of_cells = [coding.least, coding.most, coding.category_values]
        of_votes = [ensemble.slopes, ensemble.intercepts, np.array(ensemble.limits)]
        if not (
            0 <= 2 * ensemble.trim < len(ensemble)
            and ensemble.starts[0] == 0
            and (np.diff(ensemble.starts) >= 0).all()
            and ((ensemble.columns >= 0) & (ensemble.columns < self.schema.width)).all()
            and np.abs(np.concatenate(of_cells + of_votes)).max() <= _LARGEST_NUMBER
            and np.isfinite(abs(ensemble.centre) + ensemble.scale * _LARGEST_NUMBER)
            and ensemble.limits[0] <= ensemble.limits[1]
            and min(ensemble.scale, coding.scale.min()) >= 0
        ):
            raise ValueError("The model's members are out of range.")

    @cached_property
    def columns_read(self) -> Array:
        return np.isin(np.arange(self.schema.width), self._ensemble.columns)

    @property
    def is_constant(self) -> bool:
        ensemble = self._ensemble
        return not (
            ensemble.scale and ensemble.slopes.any() and ensemble.limits[0] < ensemble.limits[1]
        )

    def values(self, X: Array) -> Array:
        return self._ensemble.prediction(self._ordered_votes(X))

    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        ordered = self._ordered_votes(X)
        lowered = raised = ordered
        gaps = np.isnan(X) & self.watched
        if len(rows := np.flatnonzero(gaps.any(axis=1))):
            lowered = ordered.copy()
            raised = ordered.copy()
            lowered[rows], raised[rows] = self._with_lost_at_worst(frozen(X[rows]), gaps[rows])
        changed = min(budget, self._changeable_members)
        prediction = self._ensemble.prediction
        return prediction(ordered), prediction(lowered, -changed), prediction(raised, changed)

    def evidence(self, X: Array) -> tuple[Array, Array]:
        """A kept member's vote, less that for an average row, is shared out as its sum is."""
        ensemble = self._ensemble
        cells = coded(X, ensemble.coding)
        sums = ensemble.sums(cells)
        votes = sums.clip(*ensemble.limits)
        rank = votes.argsort(axis=1, kind="stable").argsort(axis=1)
        kept = (rank >= ensemble.trim) & (rank < len(ensemble) - ensemble.trim)
        lead = sums - ensemble.intercepts
        moved = votes - ensemble.intercepts.clip(*ensemble.limits)
        passed_on = np.divide(moved, lead, out=np.ones_like(lead), where=lead != 0) * kept
        passed_on *= ensemble.scale / (len(ensemble) - 2 * ensemble.trim)
        by_column = np.zeros(X.shape)
        by_column[:, ensemble.columns] = (
            cells[:, ensemble.columns] * ensemble.slopes * passed_on[:, ensemble.members]
        )
        cut = np.zeros(X.shape, bool)
        cut[:, ensemble.columns] = (~kept | (votes != sums))[:, ensemble.members]
        return self.units.total(by_column), self.units.total(cut) > 0

    def propose(self, X: Array, budget: int, reach: float, anchor: Array | None = None) -> Changes:
        if not self._changeable_members:
            return Changes.none()
        return self._attack.propose(X, budget, reach, anchor)

    @cached_property
    def _attack(self) -> EnsembleAttack:
        return EnsembleAttack(self._ensemble, self.schema, self.units)

    def _ordered_votes(self, X: Array) -> Array:
        ensemble = self._ensemble
        return ensemble.ordered_votes(ensemble.sums(coded(X, ensemble.coding)))

    def _with_lost_at_worst(self, X: Array, gaps: Array) -> list[Array]:
        """The rows' sorted votes at their lowest and highest, if lost units can be anything.

        A lost unit's cells take their extreme codes in the same sums, so rounding is allowed for.
        """
        ensemble = self._ensemble
        lost = gaps.copy()
        lost[self.units.cells(*np.nonzero(self.units.total(gaps)))] = True
        cells = coded(X, ensemble.coding)[:, ensemble.columns]
        least, most = (each[ensemble.columns] for each in self._code_range)
        # Members can share a trusted column, and each has its own worst value of it.
        by_entry = replace(ensemble, columns=frozen(np.arange(len(ensemble.columns)), np.int64))
        found = []
        for takes_least in (ensemble.slopes > 0, ensemble.slopes < 0):
            worst = np.where(lost[:, ensemble.columns], np.where(takes_least, least, most), cells)
            found.append(ensemble.ordered_votes(by_entry.sums(frozen(worst))))
        return found

    @cached_property
    def _code_range(self) -> tuple[Array, Array]:
        """The lowest and highest code that a cell of each column can have. A gap's is 0."""
        coding = self._ensemble.coding
        least = np.minimum(np.minimum(coding.least, coding.most), 0)
        most = np.maximum(coding.most, 0)
        sizes = np.diff(self.schema.category_starts)
        columns = np.flatnonzero(self.schema.categorical).repeat(sizes)
        np.minimum.at(least, columns, coding.category_values)
        np.maximum.at(most, columns, coding.category_values)
        return least, most
