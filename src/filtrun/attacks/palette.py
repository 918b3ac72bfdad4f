"""The values that a search tries, numbered alike in every column.

An *option* is such a number: "the top of the range", say, or "the value in the fifth real row".
Plans hold options, so that one byte names a value and a group can take a whole real row's.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.threat.changes import values_at

# The first options are marks: the ends of the real range, the extremes past them, and a gap.
LOW, HIGH, FLOOR, CEILING, GAP = range(5)
# Levels are spread over a column's distinct values, so that one of mostly zeros offers others.
_LEVELS = range(GAP + 1, GAP + 1 + 64)
# Each of these is one real row. Together with the others, they must fit a byte.
REAL = range(_LEVELS.stop, _LEVELS.stop + 128)
OPTIONS = REAL.stop

# How often each option is drawn. Most models are hurt most at the ends, and trees in between too.
_SHARES = np.empty(OPTIONS)
_SHARES[[LOW, HIGH]] = 0.15
_SHARES[[FLOOR, CEILING]] = 0.12
_SHARES[GAP] = 0.02
_SHARES[_LEVELS] = 0.22 / len(_LEVELS)
_SHARES[REAL] = 0.22 / len(REAL)
# Drawing a ticket is much quicker than drawing from the shares.
_TICKET_COUNT = 4096
_TICKET_PLACES = (np.arange(_TICKET_COUNT) + 0.5) / _TICKET_COUNT
_TICKETS = np.cumsum(_SHARES).searchsorted(_TICKET_PLACES).astype(np.uint8)

# For each option, the nearest that is within the real range.
SOFTER = np.arange(OPTIONS, dtype=np.uint8)
SOFTER[[FLOOR, CEILING]] = LOW, HIGH


def draw_options(rng: np.random.Generator, *shape: int) -> Array:
    """Random options of any kind."""
    return _TICKETS[rng.integers(_TICKET_COUNT, size=shape)]


def draw_real_options(rng: np.random.Generator, *shape: int) -> Array:
    """Random options that stand for real rows."""
    return rng.integers(REAL.start, REAL.stop, shape, np.uint8)


class Palette:
    """The encoded value of each option in each column. The arguments are those of a `Domain`."""

    def __init__(self, schema: Schema, rows: Any, floor: Array, ceiling: Array, gaps: Array):
        self._rows = rows
        self._distinct, self._counts = _distinct_values(rows, schema)
        self._starts = np.cumsum(self._counts) - self._counts
        # A column that takes no gap gets a middling value in its place.
        gap = np.where(gaps, np.nan, self._distinct[self._starts + self._counts // 2])
        self._marks = np.vstack([schema.low, schema.high, floor, ceiling, gap])

    def values(self, options: Array, columns: Array) -> Array:
        """The value of each option, in the column beside it."""
        if sparse.issparse(self._rows):  # A table of every value would dwarf the rows.
            return self._work_out(options, columns)
        return self.table[options, columns]

    @cached_property
    def table(self) -> Array:
        """Every value, with a row for each option."""
        options, columns = np.indices((OPTIONS, len(self._counts)))
        return self._work_out(options.ravel(), columns.ravel()).reshape(OPTIONS, -1)

    def _work_out(self, options: Array, columns: Array) -> Array:
        options = options.astype(np.intp)
        values = self._marks[np.minimum(options, GAP), columns]

        level = (options >= _LEVELS.start) & (options < _LEVELS.stop)
        steps = (options[level] - _LEVELS.start) * self._counts[columns[level]] // len(_LEVELS)
        values[level] = self._distinct[self._starts[columns[level]] + steps]

        real = options >= REAL.start
        rows = (options[real] - REAL.start) % self._rows.shape[0]
        values[real] = values_at(self._rows, rows, columns[real])
        return values


def _distinct_values(rows: Any, schema: Schema) -> tuple[Array, Array]:
    """The sorted distinct values of each column in turn, and how many each column has.

    The low end of a column's range is always among them, and so are all its categories.
    """
    stored = sparse.coo_array(rows)
    present = ~np.isnan(stored.data)
    has_zeros = np.flatnonzero(np.bincount(stored.col, minlength=schema.width) < rows.shape[0])
    columns = [stored.col[present], has_zeros, np.arange(schema.width)]
    values = [stored.data[present], np.zeros(len(has_zeros)), schema.low]
    for column, categories in schema.categories.items():
        columns.append(np.full(len(categories), column))
        values.append(np.arange(len(categories), dtype=float))
    # NumPy sorts complex numbers by their real part, and then by the other.
    pairs = np.sort(np.concatenate(columns) + 1j * np.concatenate(values))
    pairs = pairs[np.append(True, pairs[1:] != pairs[:-1])]
    return pairs.imag.copy(), np.bincount(pairs.real.astype(np.intp))
