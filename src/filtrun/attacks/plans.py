"""What an attack would do to each row, and the random steps from one plan to the next."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from filtrun.arrays import Array
from filtrun.attacks.domain import Domain, draw_options, draw_real_options
from filtrun.threat.enforcement import Changes, values_at
from filtrun.threat.threat_model import Threat

EMPTY = -1
# The shares of steps that take a change from another row, and that keep a unit for a new value.
_BORROW = 0.5
_REVALUE = 0.15
# The share of a group's new values in which all its cells get the same option.
_TOGETHER = 0.5
# When a group is revalued, one cell gets a new value, and this share of the others.
_MORE_CELLS = 0.15
# On 0/1 columns half of all draws would change nothing. A direction rules out half of the rest.
_REDRAWS = 2
_ONE_WAY_REDRAWS = 5

# Most columns of a sparse table are rare, and a model has learnt little of those. So these shares
# of the draws go to the units that the row itself stores, and to those that some other row does.
_OWN_SHARE = 1 / 3
_COMMON_SHARE = 1 / 3
# With this many units for each one drawn, few draws repeat, and those can be drawn again.
_ROOMY = 4


@dataclass(frozen=True, eq=False)
class Plans:
    """Each row has slots. A slot is `EMPTY`, or has a unit and an option for each of its cells."""

    unit: Array  # rows × slots; no unit is twice in a row
    option: Array  # rows × slots × the size of the largest unit

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(self.unit[rows], self.option[rows])

    def __setitem__(self, rows: Array, other: "Plans") -> None:
        self.unit[rows] = other.unit
        self.option[rows] = other.option

    @property
    def slots(self) -> int:
        """The most units that one plan can change."""
        return int(self.unit.shape[1])

    @property
    def size(self) -> Array:
        """The number of units that each plan changes."""
        return np.count_nonzero(self.unit != EMPTY, axis=1)


class Planner:
    """Draws and varies plans for encoded rows. Rows of one `kind` share what they find.

    Attributes
    ----------
    real_groups : bool
        While this is set, a group gets only the values that it has in some real row. So a one-hot
        group stays one-hot.
    """

    def __init__(
        self, cells: Any, kind: Array, domain: Domain, threat: Threat, rng: np.random.Generator
    ) -> None:
        units = threat.units
        self.threat = threat
        self.rng = rng
        self._cells = cells
        self._candidates = domain.candidates
        self._draws = UnitDraws(cells, domain, threat, rng)
        self._depth = int(units.sizes.max())
        self.real_groups = self._depth > 1
        self._first_column = units.members[units.bounds[:-1]]
        self._place_in_unit = np.argsort(units.members) - units.bounds[units.slots]
        self._kind = kind
        self._rows_by_kind = np.argsort(kind, kind="stable")
        self._kind_sizes = np.bincount(kind)
        self._kind_starts = np.cumsum(self._kind_sizes) - self._kind_sizes

    def random(self, rows: Array, slots: int) -> Plans:
        """A plan for each of some rows, with every slot filled."""
        unit = self._draws.distinct(rows, slots)
        option = self._options(rows.repeat(slots), unit.ravel())
        return Plans(unit, option.reshape(len(rows), slots, self._depth))

    def changes(self, rows: Array, plans: Plans) -> Changes:
        """What these rows' plans write, as far as the threat permits. Changes index the plans."""
        filled, slots = np.nonzero(plans.unit != EMPTY)
        pairs, columns = self.threat.units.cells(np.arange(len(filled)), plans.unit[filled, slots])
        copies = filled[pairs]
        option = plans.option[copies, slots[pairs], self._place_in_unit[columns]]
        changes = Changes(copies, columns, self._candidates.values(option, columns))
        if not self.threat.one_way:
            return changes
        old = values_at(self._cells, rows[copies], columns)
        return changes.where(self.threat.permits(columns, old, changes.values))

    def peers(self, rows: Array) -> Array:
        """For each row, a random one of its kind."""
        kind = self._kind[rows]
        offset = (self.rng.random(len(rows)) * self._kind_sizes[kind]).astype(int)
        return self._rows_by_kind[self._kind_starts[kind] + offset]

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
        rows = rows[at]
        held = plans.unit[at]
        slot = self.filled_slot(held)
        draw = self.rng.random(len(at))

        revalue = draw < _REVALUE
        unit = np.where(revalue, plans.unit[at, slot], self._draws.one_each(rows))
        option = self._options(rows, unit)
        if self._depth > 1 and not self.real_groups:
            self._keep_most(option, plans.option[at, slot], unit, revalue)

        borrow = np.flatnonzero(draw > 1 - _BORROW)
        peer = self.peers(rows[borrow])
        peer_slot = self.filled_slot(best.unit[peer])
        lent_unit = best.unit[peer, peer_slot]
        lent_option = best.option[peer, peer_slot]
        same_unit = held[borrow] == lent_unit[:, None]
        same_first_cell = plans.option[at[borrow], :, 0] == lent_option[:, :1]
        new = ~(same_unit & same_first_cell).any(axis=1)
        if self._depth > 1:  # Another row's group may differ in its later cells.
            new |= peer != rows[borrow]
        elif self.threat.one_way:
            new &= ~self._idle(rows[borrow], self._first_column[lent_unit], lent_option[:, 0])
        unit[borrow[new]] = lent_unit[new]
        option[borrow[new]] = lent_option[new]

        # A unit that the plan has already goes back to its own slot.
        twice = held == unit[:, None]
        slot = np.where(twice.any(axis=1), twice.argmax(axis=1), slot)
        plans.unit[at, slot] = unit
        plans.option[at, slot] = option

    def _options(self, rows: Array, unit: Array) -> Array:
        """Options for the cells of these units: one for a whole group, or each its own."""
        option = draw_options(self.rng, len(rows), self._depth)
        option[:, 0] = self._telling_options(rows, self._first_column[unit], option[:, 0])
        if self._depth == 1:
            return option
        if self.real_groups:
            is_group = self.threat.units.sizes[unit, None] > 1
            return np.where(is_group, draw_real_options(self.rng, len(rows), 1), option)
        together = self.rng.random((len(rows), 1)) < _TOGETHER
        return np.where(together, option[:, :1], option)

    def _telling_options(self, rows: Array, columns: Array, option: Array) -> Array:
        """Options for some cells, drawn again a few times where they would change nothing."""
        idle = np.arange(len(rows))
        for _ in range(_ONE_WAY_REDRAWS if self.threat.one_way else _REDRAWS):
            idle = idle[self._idle(rows[idle], columns[idle], option[idle])]
            option[idle] = draw_options(self.rng, len(idle))
        return option

    def _idle(self, rows: Array, columns: Array, option: Array) -> Array:
        """Which of some cells an option would leave as they are."""
        old = values_at(self._cells, rows, columns)
        new = self._candidates.values(option, columns)
        if self.threat.one_way:
            return (new == old) | ~self.threat.permits(columns, old, new)
        return new == old

    def _keep_most(self, option: Array, old: Array, unit: Array, where: Array) -> None:
        """Let a group's new values replace only a few of its old ones."""
        place = self.rng.random(len(unit)) * self.threat.units.sizes[unit]
        new = np.arange(self._depth) == place.astype(int)[:, None]
        new |= self.rng.random(option.shape) < _MORE_CELLS
        np.copyto(option, old, where=where[:, None] & ~new)


class UnitDraws:
    """Draws units for the rows of `cells`, which are encoded.

    Under a one-way threat, a row draws from the units that have room to move.
    """

    def __init__(
        self, cells: Any, domain: Domain, threat: Threat, rng: np.random.Generator
    ) -> None:
        self._rng = rng
        self._units = len(threat.units)
        self._is_sparse = sparse.issparse(cells)
        self._pools: Any = None  # A sparse mask of each row's likely units.
        if self._is_sparse:
            self._pools = _units_of(cells != 0, threat)
            zeros = np.zeros(cells.shape[1])
            self._moves_from_zero = threat.units.total(_can_move(zeros, domain, threat)) > 0
        elif threat.one_way:
            self._pools = _units_of(_can_move(cells, domain, threat), threat)

    def one_each(self, rows: Array) -> Array:
        """A unit for each of these rows."""
        units = self._rng.integers(self._units, size=len(rows))
        if self._pools is None:
            return units
        own = self._from_pools(rows, units)
        if not self._is_sparse:
            return own
        draw = self._rng.random(len(rows))
        strangers = self._rng.integers(self._pools.shape[0], size=len(rows))
        units = np.where(draw < _COMMON_SHARE, self._from_pools(strangers, units), units)
        return np.where((draw > 1 - _OWN_SHARE) | ~self._moves_from_zero[units], own, units)

    def distinct(self, rows: Array, count: int) -> Array:
        """`count` different units for each of these rows."""
        if _ROOMY * count > self._units:
            keys = self._rng.random((len(rows), self._units))
            if self._pools is not None:
                keys -= self._pools[rows].toarray()
            return keys.argpartition(count - 1)[:, :count].copy()
        units = self.one_each(rows.repeat(count)).reshape(len(rows), count)
        while True:
            units.sort(axis=1)
            repeated = units[:, 1:] == units[:, :-1]
            if not repeated.any():
                return units
            units[:, 1:][repeated] = self._rng.integers(self._units, size=repeated.sum())

    def _from_pools(self, rows: Array, otherwise: Array) -> Array:
        """A unit from each row's pool, where that is not empty."""
        starts = self._pools.indptr[rows]
        sizes = self._pools.indptr[rows + 1] - starts
        some = sizes > 0
        units = otherwise.copy()
        units[some] = self._pools.indices[starts[some] + self._rng.integers(sizes[some])]
        return units


def _can_move(cells: Array, domain: Domain, threat: Threat) -> Array:
    """The mask of the cells that can take some other value. Their last axis has the columns."""
    columns = np.arange(domain.schema.width)
    can_fall = threat.permits(columns, cells, domain.floor) & (cells != domain.floor)
    can_rise = threat.permits(columns, cells, domain.ceiling) & (cells != domain.ceiling)
    return can_fall | can_rise


def _units_of(marked: Any, threat: Threat) -> Any:
    """The sparse mask of each row's units that have a marked cell."""
    rows, columns = marked.nonzero()
    units = threat.units.of_column[columns]
    changeable = units >= 0
    pairs = rows[changeable], units[changeable]
    shape = marked.shape[0], len(threat.units)
    return sparse.csr_array((np.ones(changeable.sum(), bool), pairs), shape)
