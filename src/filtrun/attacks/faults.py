"""Simulated faults: what broken sensors and pipelines do to a row's units."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.black_box import BlackBox
from filtrun.attacks.copies import prepare
from filtrun.attacks.domain import Domain
from filtrun.data.tables import Table
from filtrun.threat.enforcement import Attack, Changes, carry_out, differ, values_at
from filtrun.threat.threat_model import ANY_WAY, DOWN, UP, Threat

# A spike lands this many times the column's range beyond it.
_SPIKE_RANGES = 10
# Grams for kilograms, or millivolts for volts.
_SLIP_FACTOR = 1000


@dataclass(frozen=True, eq=False)
class Struck:
    """The cells that a fault strikes.

    Attributes
    ----------
    columns, values : ndarray
        Each cell's column, and its encoded value before the fault.
    draw : ndarray
        A uniform draw from [0, 1), which the cells of one unit in one row share.
    way : ndarray
        `UP` or `DOWN`: the column's own direction if it has one, and otherwise by the draw.
    """

    columns: Array
    values: Array
    draw: Array
    way: Array


def _spike(domain: Domain, cells: Struck) -> Array:
    """Ten times the column's range above it or below it. A category becomes a random one."""
    low = domain.schema.low[cells.columns]
    high = domain.schema.high[cells.columns]
    jump = _SPIKE_RANGES * np.where(high > low, high - low, 1)
    number = np.where(cells.way == UP, high + jump, low - jump)
    category = np.floor(cells.draw * (high + 1))
    return np.where(domain.schema.categorical[cells.columns], category, number)


def _stuck(domain: Domain, cells: Struck) -> Array:
    """One real value, the same in every row and at every time."""
    columns = cells.columns % (domain.channels or domain.schema.width)
    return values_at(domain.rows, np.zeros_like(columns), columns)


def _dropout(domain: Domain, cells: Struck) -> Array:
    """A missing cell, or where that is not allowed, 0 or the commonest category."""
    return np.where(domain.gaps[cells.columns], np.nan, 0)


def _slip(domain: Domain, cells: Struck) -> Array:
    """A number in the wrong unit: 1000 times too large. A category stays as it is."""
    return cells.values * np.where(domain.schema.categorical[cells.columns], 1, _SLIP_FACTOR)


def _swap(domain: Domain, cells: Struck) -> Array:
    """The value that a random other row has."""
    donors = (cells.draw * domain.rows.shape[0]).astype(int)
    return values_at(domain.rows, donors, cells.columns)


def _drift(domain: Domain, cells: Struck) -> Array:
    """A number off by its column's standard deviation. A category stays as it is."""
    spread = domain.spread[cells.columns]
    offset = np.where(domain.schema.integer[cells.columns], np.rint(spread), spread)
    return cells.values + np.where(domain.schema.categorical[cells.columns], 0, cells.way * offset)


# To add a fault, write its function, list it here, and describe it in `report/base_audit.py`.
FAULTS: dict[str, Callable[[Domain, Struck], Array]] = {
    "spike": _spike,
    "stuck": _stuck,
    "dropout": _dropout,
    "slip": _slip,
    "swap": _swap,
    "drift": _drift,
}


@dataclass(frozen=True, eq=False)
class Strikes:
    """Where faults strike: a list of (row, unit) pairs, each with a uniform draw from [0, 1)."""

    rows: Array
    units: Array
    draw: Array

    @classmethod
    def at_random(cls, rows: Array, threat: Threat, rng: np.random.Generator) -> Self:
        """As many random units as the budget in each of these rows."""
        count = min(threat.budget, len(threat.units))
        units = np.array([rng.choice(len(threat.units), count, replace=False) for _ in rows], int)
        return cls(np.tile(rows, count), units.T.ravel(), rng.random(units.size))

    def first(self, count: int) -> Self:
        """The first `count` units of each row, of those that `at_random` drew."""
        stop = count * len(np.unique(self.rows))
        return type(self)(self.rows[:stop], self.units[:stop], self.draw[:stop])


class Faults:
    """Faults on the rows of one table, as far as a threat permits them.

    Attributes
    ----------
    prepared : Prepared
        The table before any fault.
    """

    def __init__(self, table: Table, domain: Domain, threat: Threat) -> None:
        self._table = table
        self._domain = domain
        self._threat = threat
        self.prepared = prepare(table, domain, threat)

    def changes(self, fault: str, strikes: Strikes) -> Changes:
        """What one of `FAULTS` changes. A cell that it would move the wrong way stays as it is."""
        pairs, columns = self._threat.units.cells(np.arange(len(strikes.rows)), strikes.units)
        rows = strikes.rows[pairs]
        draw = strikes.draw[pairs]
        old = values_at(self.prepared.cells, rows, columns)
        direction = self._threat.directions[columns]
        way = np.where(direction == ANY_WAY, np.where(draw < 0.5, DOWN, UP), direction)
        with np.errstate(over="ignore", invalid="ignore"):
            new = FAULTS[fault](self._domain, Struck(columns, old, draw, way))
        written = new.clip(self._domain.floor[columns], self._domain.ceiling[columns])
        kept = differ(old, new) & differ(old, written) & self._threat.permits(columns, old, written)
        return Changes(rows, columns, written).where(kept)

    def inject(self, fault: str, strikes: Strikes, model: BlackBox) -> Attack:
        """The table after one of `FAULTS`, with the model's answer to it."""
        return carry_out(
            self.changes(fault, strikes),
            model.predict,
            self._table,
            self._domain.schema,
            self._threat,
            label_before=model.label,
            prepared=self.prepared,
        )
