"""The fitted ensemble: linear models on disjoint sets of units, and their trimmed mean.

One changed unit changes one vote, so the order statistics of the votes give the band. The attack
writes the units of an ideal row, the most telling first.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.models.rule import RegressorRule
from filtrun.regression.kernels.ensemble import (
    NUMERIC,
    AttackSpace,
    Coding,
    code_cells,
    linear_votes,
    shifted_means,
    telling_units,
)
from filtrun.threat.enforcement import Changes, run_starts
from filtrun.threat.threat_model import DOWN, TRUSTED, UP, Threat, Units, reachable

# Slopes and coded cells are no larger than this, so that no vote can overflow.
_LARGEST_NUMBER = 1e100
# Coding a cell and adding it to a vote is about this many multiplications' work.
_EFFORT = 4
# A tile of rows with this many coded cells stays in the processor's cache.
_TILE_CELLS = 2**16


def first_categories(schema: Schema) -> Array:
    """Where each column starts in a list of all categories, or `NUMERIC`."""
    first = np.full(schema.width, NUMERIC, np.intp)
    first[list(schema.categories)] = schema.category_starts[:-1]
    return first


def coded(X: Array, coding: Coding) -> Array:
    """A tile of encoded rows as finite numbers."""
    out = np.empty(X.shape)
    code_cells(X, coding, out)
    return frozen(out)


def trimmed_means(ordered: Array, trim: int, shift: int, limits: tuple[float, float]) -> Array:
    """What the kernel `shifted_means` finds, for votes that lie within limits."""
    out = np.empty(len(ordered))
    shifted_means(ordered, trim, shift, *limits, out)
    return out


@dataclass(frozen=True, eq=False, kw_only=True)
class _Ensemble:
    """The members, whose *entries* are listed member after member."""

    coding: Coding
    intercepts: Array
    starts: Array  # (members + 1,): each member's first entry
    columns: Array  # by entry, as are the slopes
    slopes: Array
    limits: tuple[float, float]  # of a vote
    trim: int
    centre: float
    scale: float

    def __len__(self) -> int:
        return len(self.intercepts)

    @cached_property
    def members(self) -> Array:
        """The member of each entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def sums(self, cells: Array) -> Array:
        """Each member's intercept + Σ slope · cell, for coded rows."""
        sums = np.empty((len(cells), len(self)))
        linear_votes(cells, self.starts, self.columns, self.slopes, self.intercepts, sums)
        return sums

    def ordered_votes(self, sums: Array) -> Array:
        """Each row's votes, from the lowest up."""
        votes = sums.clip(*self.limits)
        votes.sort(axis=1)
        return votes

    def prediction(self, ordered: Array, shift: int = 0) -> Array:
        """What ordered votes come to, with `shift` as `shifted_means` takes it."""
        return self.centre + self.scale * trimmed_means(ordered, self.trim, shift, self.limits)


class _EnsembleAttack:
    """Proposals for one ensemble, whose members share no unit."""

    def __init__(self, ensemble: _Ensemble, schema: Schema, units: Units) -> None:
        self.ensemble = ensemble
        self.schema = schema
        self.units = units
        unit_of_entry = units.of_column[ensemble.columns]
        entries = np.flatnonzero(~units.trusted[ensemble.columns])
        entries = entries[np.lexsort((unit_of_entry[entries], ensemble.members[entries]))]
        starts = run_starts(unit_of_entry[entries])
        # The units that are read, member by member, and the fields that `AttackSpace` has of them.
        self._units_read = unit_of_entry[entries[starts]]
        self._columns = ensemble.columns[entries]
        self._unit_starts = np.append(starts, len(entries))
        self._member_starts = ensemble.members[entries[starts]].searchsorted(
            np.arange(len(ensemble) + 1)
        )
        self._slopes = np.zeros(schema.width)
        self._slopes[self._columns] = ensemble.slopes[entries]

    def propose(self, X: Array, budget: int, reach: float, anchor: Array | None) -> Changes:
        """For each row, the mildest changes that end farthest from its anchor, or its start."""
        ensemble = self.ensemble
        cells = coded(X, ensemble.coding)
        sums = ensemble.sums(cells)
        ordered = ensemble.ordered_votes(sums)
        value = ensemble.prediction(ordered)
        anchor = value if anchor is None else anchor
        # No push ends past the band, so one is tried only where the band's edge would gain.
        shift = min(budget, len(ensemble))
        bound = {
            way: np.abs(ensemble.prediction(ordered, way * shift) - anchor) for way in (DOWN, UP)
        }
        farthest = np.abs(value - anchor)
        winner = np.full(len(X), -1)
        tried: list[Changes] = []
        for each_reach, way in product(sorted({0.0, reach}), (DOWN, UP)):
            rows = np.flatnonzero(bound[way] > farthest)
            changes, reached = self._push(
                frozen(cells[rows]), sums[rows], ordered[rows], budget, way, each_reach
            )
            distance = np.abs(reached - anchor[rows])
            winner[rows[distance > farthest[rows]]] = len(tried)
            farthest[rows] = np.maximum(farthest[rows], distance)
            tried.append(changes._replace(rows=rows[changes.rows]))
        kept = [each.where(winner[each.rows] == place) for place, each in enumerate(tried)]
        return Changes.join(kept)

    def _push(
        self, cells: Array, sums: Array, ordered: Array, budget: int, way: int, reach: float
    ) -> tuple[Changes, Array]:
        """Changes that move coded rows `UP` or `DOWN`, and about where their predictions end."""
        ensemble = self.ensemble
        units = self._units_read
        slopes = way * self._slopes
        ideal = self._ideal_row(slopes, reach)
        ideal_cells = coded(frozen(ideal[None]), ensemble.coding)[0]
        floor, ceiling = sorted(way * limit for limit in ensemble.limits)
        layout = (self._columns, self._unit_starts, self._member_starts)
        space = AttackSpace(ideal_cells, slopes, *layout, floor, ceiling, ensemble.trim)

        sums = way * sums
        ordered = way * ordered[:, ::way]  # Negated votes are in order from the other end.
        chosen = np.full((len(cells), min(budget, len(units))), -1)
        work = (np.empty(len(units)), np.empty(len(ensemble), np.intp))
        telling_units(cells, sums, ordered, space, *work, chosen)

        rows, steps = np.nonzero(chosen >= 0)
        rows, written = self.units.cells(rows, units[chosen[rows, steps]])
        gains = (ideal_cells[written] - cells[rows, written]) * slopes[written]
        standard = way * trimmed_means(ordered, ensemble.trim, 0, (floor, ceiling))
        changes = Changes(rows, written, ideal[written]).where(gains > 0)
        return changes, ensemble.centre + ensemble.scale * standard

    def _ideal_row(self, wanted: Array, reach: float) -> Array:
        """The row whose coded cells are highest where `wanted` is positive, and else lowest."""
        schema = self.schema
        low, high = reachable(schema, reach)
        row = np.nan_to_num(np.where(wanted > 0, high, low))
        row = np.where(schema.integer, np.trunc(row), row)
        values = np.split(self.ensemble.coding.category_values, schema.category_starts[1:-1])
        for column, own in zip(schema.categories, values, strict=False):
            row[column] = np.argmax(wanted[column] * own)
        return row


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

    def _stored_ensemble(self) -> _Ensemble:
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
        return _Ensemble(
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
    def _attack(self) -> _EnsembleAttack:
        return _EnsembleAttack(self._ensemble, self.schema, self.units)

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
