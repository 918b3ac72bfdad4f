"""What an attack would do to each row, and the random steps from one plan to the next."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.domain import PALETTE_SHARES
from filtrun.threat.enforcement import Changes
from filtrun.threat.units import Units

EMPTY = -1
# The shares of steps that take a change from another row, and that keep a unit for a new value.
_BORROW, _REVALUE = 0.5, 0.15
_OPTIONS = np.searchsorted(np.cumsum(PALETTE_SHARES), (np.arange(4096) + 0.5) / 4096).astype(
    np.uint8
)


@dataclass(frozen=True, eq=False)
class Plans:
    """Each row has slots. A slot is `EMPTY`, or has a unit and a palette row for each cell."""

    unit: Array  # rows × slots; no unit is twice in a row
    option: Array  # rows × slots × the size of the largest unit

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(self.unit[rows], self.option[rows])

    def __setitem__(self, rows: Array, other: "Plans") -> None:
        self.unit[rows], self.option[rows] = other.unit, other.option

    @property
    def size(self) -> Array:
        return np.count_nonzero(self.unit != EMPTY, axis=1)


class Planner:
    """Draws and varies plans for encoded rows X. Rows of one `kind` share what they find."""

    def __init__(
        self, X: Array, kind: Array, palette: Array, units: Units, rng: np.random.Generator
    ):
        self.X, self.kind, self.palette, self.units, self.rng = X, kind, palette, units, rng
        self.depth = int(units.sizes.max())
        starts = np.append(0, np.cumsum(units.sizes))
        self._first = units.members[starts[:-1]]
        self._place = np.argsort(units.members) - starts[units.slots]
        self._by_kind, self._counts = np.argsort(kind, kind="stable"), np.bincount(kind)

    def random(self, rows: Array, slots: int) -> Plans:
        """A plan for each of some rows, with every slot filled."""
        count = len(rows)
        unit = self.rng.random((count, len(self.units))).argpartition(slots - 1)[:, :slots].copy()
        option = self._options(rows.repeat(slots), unit.ravel())
        return Plans(unit, option.reshape(count, slots, self.depth))

    def changes(self, plans: Plans) -> Changes:
        rows, slots = np.nonzero(plans.unit != EMPTY)
        pairs, columns = self.units.cells(np.arange(len(rows)), plans.unit[rows, slots])
        rows = rows[pairs]
        option = plans.option[rows, slots[pairs], self._place[columns]]
        return Changes(rows, columns, self.palette[option, columns])

    def peers(self, rows: Array) -> Array:
        """For each row, a random one of its kind."""
        kind = self.kind[rows]
        back = (self.rng.random(len(rows)) * self._counts[kind]).astype(int)
        return self._by_kind[np.cumsum(self._counts)[kind] - 1 - back]

    def filled_slot(self, unit: Array) -> Array:
        """A random slot of each row that is not empty."""
        return np.argmax(self.rng.random(unit.shape, np.float32) + (unit != EMPTY), axis=1)

    def varied(self, best: Plans, rows: Array, steps: Array) -> Plans:
        """The best plans of some rows, each after its number of steps."""
        plans = best[rows]
        for done in range(int(steps.max())):
            self._step(plans, best, rows, np.flatnonzero(steps > done))
        return plans

    def _step(self, plans: Plans, best: Plans, rows: Array, at: Array) -> None:
        """Rewrite one slot of the plans `at`: with a new unit, new values or a peer's change."""
        rows, held, luck = rows[at], plans.unit[at], self.rng.random(len(at))
        slot = self.filled_slot(held)
        revalue, borrow = luck < _REVALUE, np.flatnonzero(luck > 1 - _BORROW)
        unit = np.where(
            revalue, plans.unit[at, slot], self.rng.integers(len(self.units), size=len(at))
        )
        option = self._options(rows, unit)
        if self.depth > 1:
            self._keep_most(option, plans.option[at, slot], unit, revalue)
        peer = self.peers(rows[borrow])
        theirs = self.filled_slot(best.unit[peer])
        lent, values = best.unit[peer, theirs], best.option[peer, theirs]
        own = (held[borrow] == lent[:, None]) & (plans.option[at[borrow], :, 0] == values[:, :1])
        new = ~own.any(axis=1) | ((self.depth > 1) & (peer != rows[borrow]))
        unit[borrow[new]], option[borrow[new]] = lent[new], values[new]
        twice = held == unit[:, None]
        slot = np.where(twice.any(axis=1), twice.argmax(axis=1), slot)
        plans.unit[at, slot], plans.option[at, slot] = unit, option

    def _options(self, rows: Array, unit: Array) -> Array:
        """Palette rows for the cells of these units: one for a whole group, or each its own."""
        option = self._draw(len(rows), self.depth)
        column = self._first[unit]
        for _ in range(2):  # On 0/1 columns half of all draws would change nothing.
            idle = np.flatnonzero(self.palette[option[:, 0], column] == self.X[rows, column])
            option[idle, 0] = self._draw(len(idle))
        together = self.rng.random((len(rows), 1)) < 0.5
        return np.where(together, option[:, :1], option)

    def _keep_most(self, option: Array, old: Array, unit: Array, where: Array) -> None:
        """Let a group's new values replace only a few of its old ones."""
        place = self.rng.random(len(unit)) * self.units.sizes[unit]
        new = np.arange(self.depth) == place.astype(int)[:, None]
        new |= self.rng.random(option.shape) < 0.15
        np.copyto(option, old, where=where[:, None] & ~new)

    def _draw(self, *shape: int) -> Array:
        return _OPTIONS[self.rng.integers(len(_OPTIONS), size=shape)]
