"""Finding a row's lost cells, and putting their terms at their worst.

A margin never falls when a term rises. So once the lost terms are as low as any values could make
them, whatever is proved of the row holds for every way to fill them in.
"""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.models.gaussian.kernels.duel_terms import (
    SATURATION,
    Duels,
    column_buffer,
    sum_units,
)
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, routine


class Watch(NamedTuple):
    """What it takes to find lost cells."""

    watched: Array  # float32: 1 for a column in which NaN is lost, and then a vector of zeros
    category_bounds: Array  # (columns + 1,): where each column's categories start in `evidence`
    columns: Array  # (columns,): room for `find_lost` to list a row's lost columns


class Lost(NamedTuple):
    """How much of a row is lost."""

    units: int
    trusted: int  # trusted columns with a lost cell
    columns: int  # those, and all columns of the lost units


@inlined
def may_have_lost(X: Array, row: int, watched: Array) -> bool:
    """False for nearly every row without a lost cell: those with both inf and −inf aside."""
    width = X.shape[1]
    whole = width - width % v.width(X)
    total = v.full(X, 0)
    for i in range(0, whole, v.width(X)):
        total += v.where(v.load_as(X, watched, i) > 0, v.load_as(X, X, row * width + i), 0)
    if whole < width:
        rest = v.load_first(X, X, row * width + whole, width - whole)
        total += v.where(v.load_as(X, watched, whole) > 0, rest, 0)
    return np.isnan(v.lane_sum(total))


@routine
def _list_lost(cells: Array, members: Array, bounds: Array, watch: Watch) -> Lost:
    units = len(bounds) - 2
    lost_units = count = 0
    for unit in range(units):
        lost = False
        for i in range(bounds[unit], bounds[unit + 1]):
            lost |= np.isnan(cells[members[i]]) and watch.watched[members[i]] > 0
        if lost:
            lost_units += 1
            for i in range(bounds[unit], bounds[unit + 1]):
                watch.columns[count] = members[i]
                count += 1
    lost_trusted = 0
    for i in range(bounds[units], bounds[units + 1]):
        if np.isnan(cells[members[i]]) and watch.watched[members[i]] > 0:
            lost_trusted += 1
            watch.columns[count] = members[i]
            count += 1
    return Lost(lost_units, lost_trusted, count)


@inlined
def find_lost(X: Array, row: int, has_gaps: bool, duels: Duels, watch: Watch) -> Lost:
    """Count what a row has lost, and list in `watch.columns` the cells that could hold anything."""
    if has_gaps and may_have_lost(X, row, watch.watched):
        return _list_lost(X[row], duels.members, duels.bounds, watch)
    return Lost(0, 0, 0)


@routine
def _lower(
    cells: Array, weights: Array, evidence: Array, sign: float, watch: Watch, lost: Lost
) -> None:
    for i in range(lost.columns):
        column = watch.columns[i]
        lowest = -SATURATION if weights[column] != 0 else 0.0
        for category in range(watch.category_bounds[column], watch.category_bounds[column + 1]):
            lowest = min(lowest, sign * evidence[category])
        cells[column] = sign * lowest


@inlined
def sum_worst_units(
    duels: Duels, pair: int, sign: float, watch: Watch, lost: Lost, buffers: Array
) -> float:
    """`sum_units`, with what `find_lost` listed at its worst for the side that has this sign."""
    if lost.columns:
        cells = buffers[column_buffer(duels)]
        _lower(cells, duels.weights[pair], duels.evidence[pair], sign, watch, lost)
    return sum_units(duels, pair, buffers)
