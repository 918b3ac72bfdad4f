"""How far rows are from the normal ones, with their worst units erased.

In one mode, d(T) is the squared Mahalanobis distance of a row's numbers outside the units T, plus
the deviances of its categories there. It reads no cell of T, and only falls as T grows.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from filtrun.anomalies.kernels.savings import (
    COLUMNS_AT_ONCE,
    FURTHEST,
    NOBODY,
    Found,
    Layout,
    Mode,
    Rows,
    Scratch,
    measure,
)
from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.suspects.detector import LARGEST_BLOCK, Profiles, constant_columns
from filtrun.threat.threat_model import Units

# A row may take about this many multiplications in one mode, to try every set that a proof needs.
_MOST_WORK = 2**18
# A constant column that moves adds what it would if one training row had moved it by a step.
_MOVED_DEVIANCE = 12.0
# A sum of n products is off by at most n times this share of their sizes, with room to spare.
_ROUNDING = 4 * np.finfo(np.float64).eps
# The bound on rounding is of the first order, so it only holds while it is small.
_MOST_RELATIVE_ERROR = 0.01


def most_units_in_a_block(schema: Schema, units: Units, budget: int) -> int:
    """How many units may share a block, if each set of twice the budget is to be tried."""
    sizes = units.total(schema.varies & ~schema.categorical)
    count = int(np.count_nonzero(sizes))
    squares = float(np.square(sizes.clip(max=LARGEST_BLOCK)).sum())

    def work(together: int) -> float:
        depths = range(1, min(2 * budget, together) + 1)
        return squares / together * sum(n * n / 2 * math.comb(together, n) for n in depths)

    together = 1
    while together < min(count, LARGEST_BLOCK) and work(together + 1) <= _MOST_WORK:
        together += 1
    return together


class Extremes(NamedTuple):
    """The nearest mode's distance with n units erased, with a row for each n from 0 up."""

    least: Array  # if they are the n that explain most
    most: Array  # at most, whichever n they are


class Nearest(NamedTuple):
    """The nearest mode, once some units are erased."""

    mode: Array
    savings: Array  # (rows, units): what each unit would save alone


class Distances:
    """The distances from some modes' profiles.

    Attributes
    ----------
    furthest : float
        No distance is greater.
    """

    def __init__(self, profiles: Profiles) -> None:
        self.profiles = profiles
        self.units = units = profiles.units
        self._constants = constant_columns(profiles.schema)
        layout = profiles.layout
        pieces = np.diff(layout.block_pieces)
        shared = layout.piece_slots[np.repeat(pieces > 1, pieces)]
        shared = shared[shared < len(units)]
        if (np.bincount(layout.piece_slots)[shared] > 1).any():
            raise ValueError("The model's blocks cut a unit in two.")
        judged_alone = np.concatenate([list(profiles.schema.categories), self._constants])
        self._layout = Layout(
            columns=frozen(layout.columns, np.intp),
            piece_starts=layout.piece_starts,
            piece_slots=layout.piece_slots,
            block_pieces=layout.block_pieces,
            lone_units=frozen(np.setdiff1d(np.arange(len(units)), shared), np.intp),
            term_slots=frozen(units.slots[judged_alone.astype(np.intp)], np.intp),
        )
        arrays = profiles.arrays
        precision = arrays["precision"].astype(np.float64)
        self._bound_rounding(precision)
        padding = (0, -layout.block_size % COLUMNS_AT_ONCE)
        precision = np.pad(precision, [(0, 0), (0, 0), padding, padding])
        self._modes = [
            Mode(*map(frozen, each))
            for each in zip(arrays["mean"], arrays["spread"], precision, strict=True)
        ]

    def _bound_rounding(self, precision: Array) -> None:
        """Bound what the subtraction of a saving from a distance can lose.

        It is exact for a matrix whose entries are off by a share γ of √(P_ii P_jj). That moves it
        by at most γ tr P (|z| + |w|)², where z − w is the row with its erased cells predicted.
        Then |z − w|² ≤ d / λ for the least eigenvalue λ, and |z| is bounded since each cell is.
        """
        layout = self.profiles.layout
        least = np.linalg.eigvalsh(precision)[..., 0]
        if (precision != precision.swapaxes(-1, -2)).any() or (least <= 0).any():
            raise ValueError("The model's precision is not positive definite.")
        trace = np.einsum("mbii->mb", precision)
        widest = (trace * layout.block_size * FURTHEST**2).sum(axis=1).max()
        surprise = self.profiles.arrays["surprise"].astype(np.float64)
        terms = np.ptp(np.append(surprise, 0)) * len(self.profiles.schema.categories)
        self.furthest = float(widest + terms + _MOVED_DEVIANCE * len(self._constants))
        share = _ROUNDING * (layout.block_size + 2)
        additions = layout.blocks + len(self._layout.term_slots) + len(self._layout.lone_units)
        self._absolute_error = (8 * share + _ROUNDING * additions) * self.furthest
        self._relative_error = float(2 * share * (trace / least).max(initial=1))
        if self._relative_error > _MOST_RELATIVE_ERROR:
            raise ValueError("The model's precision is too near to singular.")

    def rounded_up(self, distance: Array) -> Array:
        """The most that can be computed for any row whose true distance is at most this one's."""
        return distance + self._allowance(distance)

    def rounded_down(self, distance: Array) -> Array:
        """The least that can be computed for any row whose true distance is at least this one's."""
        return np.maximum(distance - self._allowance(distance), 0)

    def _allowance(self, distance: Array) -> Array:
        # Both rows' distances are rounded, and the errors compound a little.
        return 3 * (self._absolute_error + self._relative_error * distance)

    def extremes(self, X: Array, depth: int) -> Extremes:
        """The distances of encoded rows with up to `depth` units erased."""
        measured = self._measurer(X, depth)
        least, most = np.full((2, depth + 1, len(X)), np.inf)
        for mode in range(len(self._modes)):
            found = measured(mode)
            least[:, found.rows] = np.minimum(least[:, found.rows], found.least)
            most[:, found.rows] = np.minimum(most[:, found.rows], found.most)
        return Extremes(least, most)

    def in_some_mode(self, X: Array, depth: int, passes: Callable[[Found], Array]) -> Array:
        """The mask of the rows that pass a test in some mode. Most need try only the likeliest."""
        measured = self._measurer(X, depth)
        is_open = np.ones(len(X), bool)
        guess = self._guess_modes(X)
        for is_first_try in (True, False):
            for mode in range(len(self._modes)):
                if (chosen := is_open & ((guess == mode) == is_first_try)).any():
                    found = measured(mode, chosen)
                    is_open[found.rows] = ~passes(found)
        return ~is_open

    def nearest(self, X: Array, depth: int) -> Nearest:
        """The mode that is nearest with `depth` units erased."""
        measured = self._measurer(X, max(depth, 1), by_unit=True)
        least = np.full(len(X), np.inf)
        modes = np.zeros(len(X), np.intp)
        savings = np.zeros((len(X), len(self.units)))
        for mode in range(len(self._modes)):
            found = measured(mode)
            wins = found.least[depth] < least[found.rows]
            rows = found.rows[wins]
            least[rows] = found.least[depth, wins]
            modes[rows] = mode
            savings[rows] = found.by_unit[wins]
        return Nearest(modes, savings)

    def culprits(self, X: Array, count: int, depth: int) -> Array:
        """The mask of each row's `count` worst units, which is exact if that is within `depth`.

        With one unit of the best set erased, the others are the best set of one fewer.
        """
        erased = np.zeros((len(X), len(self.units)), bool)
        count = min(count, len(self.units))
        modes = self.nearest(X, min(count, depth)).mode
        for mode in np.unique(modes).tolist():
            rows = np.flatnonzero(modes == mode)
            for left in range(count, 0, -1):
                known = self.without(X[rows], erased[rows])
                found = self._measurer(known, min(left, depth))(mode)
                culprit = found.culprit[-1].astype(np.intp)
                erased[rows[found.rows[culprit != NOBODY]], culprit[culprit != NOBODY]] = True
        return erased

    def without(self, X: Array, units: Array) -> Array:
        """Rows with gaps for the units of a mask."""
        return np.where(np.pad(units, [(0, 0), (0, 1)])[:, self.units.slots], np.nan, X)

    def _guess_modes(self, X: Array) -> Array:
        """The mode with the nearest mean. It sets only the order of trial, so it may be rough."""
        if len(self._modes) == 1:
            return np.zeros(len(X), np.intp)
        weights, offsets = self._linear_guess
        with np.errstate(all="ignore"):
            return (X @ weights + offsets).argmax(axis=1)

    @cached_property
    def _linear_guess(self) -> tuple[Array, Array]:
        arrays = self.profiles.arrays
        weights = np.zeros((self.profiles.schema.width, len(self._modes)))
        with np.errstate(all="ignore"):
            middle = arrays["mean"].mean(axis=0)
            slopes = (arrays["mean"] - middle) / np.square(arrays["spread"]).mean(axis=0)
            weights[self._layout.columns] = slopes.T
            return weights, -(slopes * (arrays["mean"] + middle)).sum(axis=1) / 2

    def _measurer(self, X: Array, depth: int, by_unit: bool = False) -> Callable[..., Found]:
        """A function from a mode, and perhaps a mask of rows, to what the kernel finds for them."""
        cells = frozen(X, np.float64)
        gaps = _gap_patterns(cells)
        by_gaps = np.argsort(gaps, kind="stable")
        terms = np.zeros((len(X), len(self._layout.term_slots)))
        categories = len(self.profiles.schema.categories)
        moved_rows, moved = self.profiles.moved_constants(cells)
        terms[moved_rows, categories + np.searchsorted(self._constants, moved)] = _MOVED_DEVIANCE
        work = Scratch.of(self._modes[0].precision.shape[-1], len(self.units), depth)

        def measured(mode: int, chosen: Array | None = None) -> Found:
            rows = by_gaps if chosen is None else by_gaps[chosen[by_gaps]]
            if categories:
                terms[rows, :categories] = self.profiles.category_deviances(cells[rows], mode).T
            found = Found.blank(rows, depth, len(self.units) * by_unit)
            measure(Rows(cells, terms, gaps), self._modes[mode], self._layout, work, found)
            return found

        return measured


def _gap_patterns(X: Array) -> Array:
    """For each row, a number that it shares with the rows that have the same gaps."""
    patterns = np.zeros(len(X), np.intp)
    is_gap = np.isnan(X)
    if is_gap.any():
        rows = np.flatnonzero(is_gap.any(axis=1))
        packed = np.packbits(is_gap[rows], axis=1)
        patterns[rows] = (
            1 + np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True)[1]
        )
    return patterns
