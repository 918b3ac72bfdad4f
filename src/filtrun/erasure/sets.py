"""The sets of units that are erased, and the sets that may be corrupt.

Both are sets of *blocks*. A block is one unit, or several where there would be too many erasures.
For a budget k, an *erasure* T has 2k blocks and a *change* S has k, so any two changes lie in one
erasure.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Self

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.threat.threat_model import Threat

# Certifying a row can take one answer for each erasure.
MOST_ERASURES = 10_000
# Pooled blocks are too few if an erasure takes more than this share of them.
_LARGEST_SHARE = 0.4
USE_EVIDENCE = "Use the evidence model, which takes any number of units and any budget"


def erasure_count(blocks: int, budget: int) -> int:
    """How many erasures there are, or how many changes if those are more."""
    return max(math.comb(blocks, 2 * budget), math.comb(blocks, budget))


def pooled_units(threat: Threat) -> Array:
    """Each unit's block: one of its own, or else one of as many as `MOST_ERASURES` allows."""
    units = len(threat.units)
    budget = threat.budget
    if erasure_count(units, budget) <= MOST_ERASURES:
        return np.arange(units, dtype=np.int64)
    blocks = 2 * budget
    while erasure_count(blocks + 1, budget) <= MOST_ERASURES:
        blocks += 1
    if 2 * budget > _LARGEST_SHARE * blocks:
        raise ValueError(
            f"A budget of {threat.describe()} needs over {MOST_ERASURES:,} erasures for each row, "
            f"and pooling would leave too few blocks. {USE_EVIDENCE}, or a lower budget."
        )
    # Neighbours tend to be alike. Kept apart, they can stand in for each other.
    return np.arange(units, dtype=np.int64) % blocks


@dataclass(frozen=True, eq=False)
class Erasures:
    """The erasures and changes of one model.

    Attributes
    ----------
    of_unit : ndarray of int
        Each unit's block.
    of_column : ndarray of int
        Each column's block, or −1 if it is trusted and so is never erased.
    blocks : int
        How many blocks there are.
    budget : int
        How many blocks a change has.
    """

    of_unit: Array
    of_column: Array
    blocks: int
    budget: int

    @classmethod
    def of(cls, of_unit: Array, threat: Threat) -> Self:
        """The erasures for units in these blocks, which may come from a file."""
        blocks = len(np.unique(of_unit))
        is_numbered = np.array_equal(np.unique(of_unit), np.arange(blocks))
        if not is_numbered or not 0 <= 2 * threat.budget <= blocks:
            raise ValueError("The model's blocks do not suit its budget.")
        if erasure_count(blocks, threat.budget) > MOST_ERASURES:
            raise ValueError("The model has too many erasures.")
        return cls(of_unit, np.append(of_unit, -1)[threat.units.of_column], blocks, threat.budget)

    @property
    def sets(self) -> Array:
        """The blocks of each erasure, in lexicographic order."""
        return _sets(self.blocks, 2 * self.budget)

    @property
    def changes(self) -> Array:
        """The mask of the blocks in each change."""
        return _members(self.blocks, self.budget)

    @property
    def erased_blocks(self) -> Array:
        """The mask of the blocks in each erasure."""
        return _members(self.blocks, 2 * self.budget)

    @property
    def subsets(self) -> Array:
        """For each erasure, the changes that lie in it."""
        return _subsets(self.blocks, 2 * self.budget, self.budget)

    @cached_property
    def supersets(self) -> Array:
        """For each change, the erasures that hold it. Neighbours in this order are not alike."""
        holding = _supersets(self.blocks, self.budget, 2 * self.budget)
        return np.random.default_rng(0).permuted(holding, axis=1)

    @cached_property
    def cover(self) -> Array:
        """Few erasures that between them hold every change, found greedily."""
        is_left = np.ones(len(self.changes), bool)
        chosen = []
        while is_left.any():
            options = self.supersets[is_left.argmax()]
            chosen.append(options[is_left[self.subsets[options]].sum(axis=1).argmax()])
            is_left[self.subsets[chosen[-1]]] = False
        return np.sort(chosen)

    @cached_property
    def columns(self) -> tuple[Array, Array]:
        """Each block's columns, one block after another, and where each block starts among them."""
        order = np.argsort(self.of_column, kind="stable")
        starts = np.searchsorted(self.of_column[order], np.arange(self.blocks + 1))
        return frozen(order), frozen(starts)

    def blocks_with(self, units: Array) -> Array:
        """For each row, the mask of the blocks that have one of the units in its mask."""
        rows, unit = units.nonzero()
        found = np.zeros((len(units), self.blocks), bool)
        found[rows, self.of_unit[unit]] = True
        return found

    def guaranteed(self, floors: Array, lost: Array, budget: int) -> Array:
        """The floor that is left under the worst change to `budget` blocks beyond the lost ones.

        That is min over U ⊇ lost of (max over S ⊇ U of floors[S]). It is −∞ where the lost blocks
        and the budget are more than one S can hold.

        Parameters
        ----------
        floors : ndarray, shape (rows, changes, scores)
            What holds for each row if only the blocks of that change are corrupt.
        lost : ndarray of bool, shape (rows, blocks)
            The lost blocks.
        budget : int
            How many more blocks may change.

        Returns
        -------
        ndarray, shape (rows, scores)
        """
        lost_count = lost.sum(axis=1)
        found = np.full((len(floors), floors.shape[2]), -np.inf)
        for count in np.unique(lost_count[lost_count + budget <= self.budget]).tolist():
            rows = np.flatnonzero(lost_count == count)
            size = count + budget
            best = floors[rows]
            if size < self.budget:
                best = best[:, _supersets(self.blocks, size, self.budget)].max(axis=2)
            if count:
                best[lost[rows] @ _members(self.blocks, size).T.astype(float) < count] = np.inf
            found[rows] = best.min(axis=1)
        return found


_REMEMBERED_TABLES = 16


@lru_cache(_REMEMBERED_TABLES)
def _sets(blocks: int, size: int) -> Array:
    found = np.array(list(combinations(range(blocks), size)), np.intp)
    return frozen(found.reshape(math.comb(blocks, size), size))


@lru_cache(_REMEMBERED_TABLES)
def _members(blocks: int, size: int) -> Array:
    sets = _sets(blocks, size)
    members = np.zeros((len(sets), blocks), bool)
    np.put_along_axis(members, sets, True, axis=1)
    return frozen(members)


@lru_cache(_REMEMBERED_TABLES)
def _subsets(blocks: int, large: int, small: int) -> Array:
    """For each set of the large size, the places of its subsets among all of the small size."""
    # A set's place, counted from the end, is Σᵢ C(blocks − 1 − its iᵗʰ block, small − i).
    later = [
        [math.comb(blocks - 1 - block, small - i) for block in range(blocks)] for i in range(small)
    ]
    places = np.full(
        (math.comb(blocks, large), math.comb(large, small)), math.comb(blocks, small) - 1
    )
    for i, position in enumerate(_sets(large, small).T):
        places -= np.take(later[i], _sets(blocks, large)[:, position])
    return frozen(places, np.intp)


@lru_cache(_REMEMBERED_TABLES)
def _supersets(blocks: int, small: int, large: int) -> Array:
    subsets = _subsets(blocks, large, small)
    holders = np.argsort(subsets.ravel(), kind="stable") // subsets.shape[1]
    return frozen(holders.reshape(math.comb(blocks, small), -1))
