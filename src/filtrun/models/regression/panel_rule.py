"""The fitted panel: linear models on disjoint sets of units, and the trimmed mean of their votes.

One changed unit changes one vote, so the order statistics of the votes give the band.
"""

from collections.abc import Mapping
from functools import cached_property
from itertools import product

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.models.regression.kernels.panel_pushes import Levers, telling_units
from filtrun.models.regression.kernels.panel_votes import (
    NUMERIC,
    Coding,
    code_cells,
    linear_votes,
    shifted_means,
)
from filtrun.models.regression.regressor_rule import RegressorRule
from filtrun.models.rule import reachable
from filtrun.threat.changes import Changes, run_starts
from filtrun.threat.threat_model import DOWN, UP, Threat
from filtrun.threat.units import TRUSTED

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


class PanelRule(RegressorRule):
    """centre + scale · the trimmed mean over members of clip(intercept + Σ slope · coded cell)."""

    effort = _EFFORT

    def __init__(self, arrays: Mapping[str, Array], schema: Schema, threat: Threat) -> None:
        super().__init__(arrays, schema, threat)
        self.rows_at_once = 1 + _TILE_CELLS // schema.width
        self._coding = Coding(
            centre=self._checked("centre", np.float64, schema.width),
            scale=self._checked("scale", np.float64, schema.width),
            least=self._checked("least", np.float64, schema.width),
            most=self._checked("most", np.float64, schema.width),
            first_category=frozen(first_categories(schema)),
            category_values=self._checked(
                "category_values", np.float64, schema.category_starts[-1]
            ),
        )
        self.size = len(arrays["intercepts"])
        self._intercepts = self._checked("intercepts", np.float64, self.size)
        self._starts = self._checked("starts", np.int64, self.size + 1)
        self._columns = self._checked("columns", np.int64, self._starts[-1])
        self._slopes = self._checked("slopes", np.float64, self._starts[-1])
        self.trim = int(self._checked("trim", np.int64, 1)[0])
        floor, ceiling = self._checked("vote_limits", np.float64, 2).tolist()
        self._limits = (floor, ceiling)
        self._centre, self._scale = self._checked("target_scale", np.float64, 2).tolist()
        self._require_in_range()

        # The member and the unit of each entry of `_columns`.
        self._members = np.repeat(np.arange(self.size), np.diff(self._starts))
        self._units = self.units.of_column[self._columns]
        self._changeable = self._units != TRUSTED
        pairs = np.column_stack([self._units, self._members])[self._changeable]
        units, members = np.unique(pairs, axis=0).T
        if len(np.unique(units)) < len(units):
            raise ValueError("The model's members share a unit.")
        self._can_change = np.isin(np.arange(self.size), members)

    def _require_in_range(self) -> None:
        coding = self._coding
        of_cells = [coding.least, coding.most, coding.category_values]
        of_votes = [self._slopes, self._intercepts, np.array(self._limits)]
        if not (
            0 <= 2 * self.trim < self.size
            and self._starts[0] == 0
            and (np.diff(self._starts) >= 0).all()
            and ((self._columns >= 0) & (self._columns < self.schema.width)).all()
            and np.abs(np.concatenate(of_cells + of_votes)).max() <= _LARGEST_NUMBER
            and np.isfinite(abs(self._centre) + self._scale * _LARGEST_NUMBER)
            and self._limits[0] <= self._limits[1]
            and min(self._scale, coding.scale.min()) >= 0
        ):
            raise ValueError("The model's members are out of range.")

    @cached_property
    def columns_read(self) -> Array:
        return np.isin(np.arange(self.schema.width), self._columns)

    def values(self, X: Array) -> Array:
        return self._mean(np.sort(self._votes(X), axis=1), 0)

    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        votes = self._votes(X)
        ordered = np.sort(votes, axis=1)
        lowered = raised = ordered
        gaps = np.isnan(X) & self.watched
        if len(rows := np.flatnonzero(gaps.any(axis=1))):
            lowered = ordered.copy()
            raised = ordered.copy()
            lowered[rows], raised[rows] = self._with_lost_at_worst(frozen(X[rows]), gaps[rows])
        changed = min(budget, int(self._can_change.sum()))
        return self._mean(ordered, 0), self._mean(lowered, -changed), self._mean(raised, changed)

    def evidence(self, X: Array) -> tuple[Array, Array]:
        """A kept member's vote, less that for an average row, is shared out as its sum is."""
        cells = coded(X, self._coding)
        sums = self._sums(cells, self._columns)
        votes = sums.clip(*self._limits)
        rank = votes.argsort(axis=1, kind="stable").argsort(axis=1)
        kept = (rank >= self.trim) & (rank < self.size - self.trim)
        lead = sums - self._intercepts
        moved = votes - self._intercepts.clip(*self._limits)
        passed_on = np.divide(moved, lead, out=np.ones_like(lead), where=lead != 0) * kept
        passed_on *= self._scale / (self.size - 2 * self.trim)
        by_column = np.zeros(X.shape)
        by_column[:, self._columns] = (
            cells[:, self._columns] * self._slopes * passed_on[:, self._members]
        )
        cut = np.zeros(X.shape, bool)
        cut[:, self._columns] = (~kept | (votes != sums))[:, self._members]
        return self.units.total(by_column), self.units.total(cut) > 0

    def propose(self, X: Array, budget: int, reach: float, anchor: Array | None = None) -> Changes:
        if not self._changeable.any():
            return Changes.none()
        cells = coded(X, self._coding)
        sums = self._sums(cells, self._columns)
        value = self._mean(np.sort(sums.clip(*self._limits), axis=1), 0)
        anchor = value if anchor is None else anchor
        tried = [Changes.none()]
        distances = [np.abs(value - anchor)]
        for each_reach, way in product(sorted({0.0, reach}), (DOWN, UP)):
            changes, reached = self._push(cells, sums, budget, way, each_reach)
            tried.append(changes)
            distances.append(np.abs(reached - anchor))
        winner = np.argmax(distances, axis=0)
        kept = [each.where(winner[each.rows] == place) for place, each in enumerate(tried)]
        return Changes.join(kept)

    def _push(
        self, cells: Array, sums: Array, budget: int, way: int, reach: float
    ) -> tuple[Changes, Array]:
        """Changes that move coded rows `UP` or `DOWN`, and about where their predictions end."""
        units, columns, unit_starts, member_starts = self._changeable_units
        slopes = np.zeros(self.schema.width)
        slopes[self._columns] = way * self._slopes * self._changeable
        ideal = self._ideal_row(slopes, reach)
        ideal_cells = coded(frozen(ideal[None]), self._coding)[0]
        floor, ceiling = sorted(way * limit for limit in self._limits)
        layout = (columns, unit_starts, member_starts)
        levers = Levers(ideal_cells, slopes, *layout, floor, ceiling, self.trim)

        sums = way * sums
        ordered = np.sort(sums.clip(floor, ceiling), axis=1)
        chosen = np.full((len(cells), min(budget, len(units))), -1)
        work = (np.empty(len(units)), np.empty(self.size, np.intp))
        telling_units(cells, sums, ordered, levers, *work, chosen)

        rows, steps = np.nonzero(chosen >= 0)
        rows, written = self.units.cells(rows, units[chosen[rows, steps]])
        gains = (ideal_cells[written] - cells[rows, written]) * slopes[written]
        standard = way * trimmed_means(ordered, self.trim, 0, (floor, ceiling))
        changes = Changes(rows, written, ideal[written]).where(gains > 0)
        return changes, self._centre + self._scale * standard

    @cached_property
    def _changeable_units(self) -> tuple[Array, Array, Array, Array]:
        """The units that are read, member by member, and the three fields that `Levers` has."""
        entries = np.flatnonzero(self._changeable)
        entries = entries[np.lexsort((self._units[entries], self._members[entries]))]
        starts = run_starts(self._units[entries])
        member_starts = self._members[entries[starts]].searchsorted(np.arange(self.size + 1))
        unit_starts = np.append(starts, len(entries))
        return self._units[entries[starts]], self._columns[entries], unit_starts, member_starts

    def _with_lost_at_worst(self, X: Array, gaps: Array) -> list[Array]:
        """The rows' sorted votes at their lowest and highest, if lost units can be anything.

        A lost unit's cells take their extreme codes in the same sums, so rounding is allowed for.
        """
        lost = gaps.copy()
        lost[self.units.cells(*np.nonzero(self.units.total(gaps)))] = True
        cells = coded(X, self._coding)[:, self._columns]
        least, most = (each[self._columns] for each in self._code_range)
        each_entry = frozen(np.arange(len(self._columns)), np.int64)
        found = []
        for takes_least in (self._slopes > 0, self._slopes < 0):
            worst = np.where(lost[:, self._columns], np.where(takes_least, least, most), cells)
            votes = self._sums(frozen(worst), each_entry).clip(*self._limits)
            found.append(np.sort(votes, axis=1))
        return found

    @cached_property
    def _code_range(self) -> tuple[Array, Array]:
        """The lowest and highest code that a cell of each column can have. A gap's is 0."""
        coding = self._coding
        least = np.minimum(np.minimum(coding.least, coding.most), 0)
        most = np.maximum(coding.most, 0)
        sizes = np.diff(self.schema.category_starts)
        columns = np.flatnonzero(self.schema.categorical).repeat(sizes)
        np.minimum.at(least, columns, coding.category_values)
        np.maximum.at(most, columns, coding.category_values)
        return least, most

    def _ideal_row(self, wanted: Array, reach: float) -> Array:
        """The row whose coded cells are highest where `wanted` is positive, and else lowest."""
        schema = self.schema
        low, high = reachable(schema, reach)
        row = np.nan_to_num(np.where(wanted > 0, high, low))
        row = np.where(schema.integer, np.trunc(row), row)
        values = np.split(self._coding.category_values, schema.category_starts[1:-1])
        for column, own in zip(schema.categories, values, strict=False):
            row[column] = np.argmax(wanted[column] * own)
        return row

    def _sums(self, cells: Array, columns: Array) -> Array:
        sums = np.empty((len(cells), self.size))
        linear_votes(cells, self._starts, columns, self._slopes, self._intercepts, sums)
        return sums

    def _votes(self, X: Array) -> Array:
        return self._sums(coded(X, self._coding), self._columns).clip(*self._limits)

    def _mean(self, ordered: Array, shift: int) -> Array:
        return self._centre + self._scale * trimmed_means(ordered, self.trim, shift, self._limits)
