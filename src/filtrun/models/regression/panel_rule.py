"""The fitted panel: linear models on disjoint sets of units, and the trimmed mean of their votes.

One changed unit changes one vote, so the order statistics of the votes give the band.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.models.regression.kernels.panel_votes import (
    NUMERIC,
    Coding,
    code_cells,
    linear_votes,
    shifted_means,
)
from filtrun.models.regression.regressor_rule import RegressorRule
from filtrun.models.rule import reachable
from filtrun.threat.changes import Changes
from filtrun.threat.threat_model import Threat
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

    def push(self, X: Array, budget: int, way: int, reach: float) -> Changes:
        """One unit at a time: of each member's most telling one, that which moves the mean most."""
        changeable = np.flatnonzero(self._changeable)
        if not len(changeable):
            return Changes.none()
        columns = self._columns[changeable]
        slopes = self._slopes[changeable]
        wanted = np.zeros(self.schema.width)
        wanted[columns] = way * slopes
        ideal = self._ideal_row(wanted, reach)
        cells = coded(X, self._coding)
        by_column = (coded(frozen(ideal[None]), self._coding) - cells) * wanted
        gains = self.units.total(np.maximum(by_column, 0))
        member_of = np.zeros(len(self.units), np.intp)
        member_of[self._units[changeable]] = self._members[changeable]

        chosen = np.zeros(gains.shape, bool)
        sums = self._sums(cells, self._columns)
        each = np.arange(len(X))
        for _ in range(min(budget, len(self.units))):
            unit = self._best_units(sums, np.where(chosen, 0, gains), member_of, way)
            going = each[(gains[each, unit] > 0) & ~chosen[each, unit]]
            chosen[going, unit[going]] = True
            sums[going, member_of[unit[going]]] += way * gains[going, unit[going]]
        rows, written = self.units.cells(*np.nonzero(chosen))
        return Changes(rows, written, ideal[written]).where(by_column[rows, written] > 0)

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

    def _best_units(self, sums: Array, gains: Array, member_of: Array, way: int) -> Array:
        """For each row, the unit whose gain moves its member's vote most across those that count.

        Among equals it is the one that moves its vote farthest, which sets up later changes.
        """
        votes = sums.clip(*self._limits)
        ordered = np.sort(way * votes, axis=1)
        before = way * votes[:, member_of]
        after = way * (sums[:, member_of] + way * gains).clip(*self._limits)
        # A vote that rises takes the kept ones up by one place each, as far as the next above them.
        least = ordered[:, [self.trim]]
        most = ordered[:, [self.size - self.trim]] if self.trim else np.inf
        crossed = after.clip(least, most) - before.clip(least, most)
        is_best = crossed == crossed.max(axis=1, keepdims=True)
        return np.where(is_best, after - before, -np.inf).argmax(axis=1)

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
