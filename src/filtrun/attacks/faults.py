"""Simulated faults: what broken sensors and pipelines do to random units."""

from collections.abc import Callable

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.domain import Domain
from filtrun.attacks.oracle import Function
from filtrun.data.tables import Table
from filtrun.threat.enforcement import Attack, Changes, carry_out
from filtrun.threat.threat_model import Threat
from filtrun.threat.units import Units

# A fault maps cells as they are, and a number in [0, 1) for each that its unit shares, to values.
Fault = Callable[[Domain, Changes, Array], Array]
_SPIKE_RANGES = 10
_SLIP = 1000


def _spike(domain: Domain, cells: Changes, luck: Array) -> Array:
    """Ten times the column's range above it or below it. A category becomes a random one."""
    low, high = domain.schema.low[cells.columns], domain.schema.high[cells.columns]
    jump = _SPIKE_RANGES * np.where(high > low, high - low, 1)
    number = np.where(luck < 0.5, low - jump, high + jump)
    return np.where(domain.schema.categorical[cells.columns], np.floor(luck * (high + 1)), number)


def _stuck(domain: Domain, cells: Changes, luck: Array) -> Array:
    """One real value, the same in every row."""
    return domain.rows[0, cells.columns]


def _dropout(domain: Domain, cells: Changes, luck: Array) -> Array:
    """A missing cell, or where that is not allowed, 0 or the commonest category."""
    return np.where(domain.gaps[cells.columns], np.nan, 0)


def _slip(domain: Domain, cells: Changes, luck: Array) -> Array:
    """A number in the wrong unit: 1000 times too large. A category stays as it is."""
    return cells.values * np.where(domain.schema.categorical[cells.columns], 1, _SLIP)


def _swap(domain: Domain, cells: Changes, luck: Array) -> Array:
    """The value that a random other row has."""
    return domain.rows[(luck * len(domain.rows)).astype(int), cells.columns]


FAULTS: dict[str, Fault] = {
    "spike": _spike,
    "stuck": _stuck,
    "dropout": _dropout,
    "slip": _slip,
    "swap": _swap,
}


def inject(
    fault: str,
    predict: Function,
    table: Table,
    domain: Domain,
    units: Units,
    budget: int,
    seed: int,
) -> Attack:
    """One of `FAULTS` on `budget` random units of each row.

    A seed fixes the units: they are the same for every fault, and a larger budget adds to them.
    """
    k, schema = min(budget, len(units)), domain.schema
    order, luck = np.random.default_rng(seed).random((2, len(table), len(units)))
    rows, columns = units.cells(np.arange(len(table)).repeat(k), order.argsort()[:, :k].ravel())
    old = Changes(rows, columns, schema.encode(table)[rows, columns].astype(float))
    with np.errstate(over="ignore"):
        values = FAULTS[fault](domain, old, luck[rows, units.of_column[columns]])
    values = values.clip(domain.floor[columns], domain.ceiling[columns])
    return carry_out(old._replace(values=values), predict, table, schema, Threat.of(units, k))
