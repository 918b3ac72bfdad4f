"""How far rows are from the normal ones, with their worst units erased.

In one mode, d(T) is the squared Mahalanobis distance of a row's numbers outside the units T, plus
the deviances of its categories there. It reads no cell of T, and only falls as T grows.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from filtrun.anomalies.kernels.savings import (
    COLUMNS_AT_ONCE,
    CULPRIT,
    FURTHEST,
    LEAST,
    MOST,
    NOBODY,
    PARTS,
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
_MOST_WORK = 2**19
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
        return squares / together * sum(n * math.comb(together, n) for n in depths)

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
    culprit: Array  # one of the erased units, or `NOBODY` if none saves anything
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
        least, most = np.full((2, depth + 1, len(X)), np.inf)
        for _, rows, found in self._each_mode(X, depth):
            least[:, rows] = np.minimum(least[:, rows], found.distance - found.savings[MOST])
            most[:, rows] = np.minimum(most[:, rows], found.distance - found.savings[LEAST])
        return Extremes(np.maximum(least, 0), np.maximum(most, 0))

    def near_enough(self, X: Array, depth: int, passes: Callable[[Array], Array]) -> Array:
        """Where the least distance with `depth` units erased `passes`. One mode settles a row."""
        is_open = np.ones(len(X), bool)
        for _, rows, found in self._each_mode(X, depth, is_open):
            is_open[rows] = ~passes(np.maximum(found.distance - found.savings[MOST, depth], 0))
        return ~is_open

    def nearest(self, X: Array, depth: int) -> Nearest:
        """The mode that is nearest with `depth` units erased."""
        least = np.full(len(X), np.inf)
        best = Nearest(
            np.zeros(len(X), np.intp),
            np.zeros(len(X), np.intp),
            np.zeros((len(X), len(self.units))),
        )
        for mode, rows, found in self._each_mode(X, max(depth, 1), by_unit=True):
            distance = found.distance - found.savings[MOST, depth]
            wins = distance < least[rows]
            least[rows[wins]] = distance[wins]
            best.mode[rows[wins]] = mode
            best.culprit[rows[wins]] = found.savings[CULPRIT, depth, wins]
            best.savings[rows[wins]] = found.by_unit[wins]
        return best

    def culprits(self, X: Array, count: int, depth: int) -> Array:
        """The mask of each row's `count` worst units, which is exact if that is within `depth`.

        With one unit of the best set erased, the others are the best set of one fewer.
        """
        erased = np.zeros((len(X), len(self.units)), bool)
        for left in range(min(count, len(self.units)), 0, -1):
            culprit = self.nearest(self.without(X, erased), min(left, depth)).culprit
            rows = np.flatnonzero(culprit != NOBODY)
            erased[rows, culprit[rows]] = True
        return erased

    def without(self, X: Array, units: Array) -> Array:
        """Rows with gaps for the units of a mask."""
        return np.where(np.pad(units, [(0, 0), (0, 1)])[:, self.units.slots], np.nan, X)

    def _each_mode(
        self, X: Array, depth: int, is_open: Array | None = None, by_unit: bool = False
    ) -> Iterator[tuple[int, Array, Found]]:
        """Each mode, the rows that are still in the mask `is_open`, and what it finds for them."""
        cells = frozen(X, np.float64)
        gaps = _gap_patterns(cells)
        rows = np.argsort(gaps, kind="stable")
        terms = np.zeros((len(X), len(self._layout.term_slots)))
        categories = len(self.profiles.schema.categories)
        moved_rows, moved = self.profiles.moved_constants(cells)
        terms[moved_rows, categories + np.searchsorted(self._constants, moved)] = _MOVED_DEVIANCE
        work = Scratch.of(self._modes[0].precision.shape[-1], len(self.units), depth)
        for index, mode in enumerate(self._modes):
            if is_open is not None:
                rows = rows[is_open[rows]]
            if categories:
                terms[rows, :categories] = self.profiles.category_deviances(cells[rows], index).T
            found = Found(
                np.empty(len(rows)),
                np.empty((PARTS, depth + 1, len(rows))),
                np.empty((len(rows) * by_unit, len(self.units))),
            )
            measure(Rows(cells, terms, gaps), rows, mode, self._layout, work, found)
            yield index, rows, found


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
