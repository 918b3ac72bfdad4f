"""Random units for a search to change, drawn where a change is most likely to count."""

from typing import Any

import numpy as np
from scipy import sparse

from filtrun.arrays import Array
from filtrun.attacks.domain import Domain
from filtrun.threat.threat_model import Threat

# Most columns of a sparse table are rare, and a model has learnt little of those. So these shares
# of the draws go to the units that the row itself stores, and to those that some other row does.
_OWN_SHARE = 1 / 3
_COMMON_SHARE = 1 / 3
# With this many units for each one drawn, few draws repeat, and those can be drawn again.
_ROOMY = 4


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
        luck = self._rng.random(len(rows))
        strangers = self._rng.integers(self._pools.shape[0], size=len(rows))
        units = np.where(luck < _COMMON_SHARE, self._from_pools(strangers, units), units)
        return np.where((luck > 1 - _OWN_SHARE) | ~self._moves_from_zero[units], own, units)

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
