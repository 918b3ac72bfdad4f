"""Finding a row's lost cells, and putting their terms at their worst.

A margin never falls when a term rises. So once the lost terms are as low as any values could make
them, whatever is proved of the row holds for every way to fill them in.
"""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.gaussian.kernels.duel_terms import (
    SATURATION,
    Duels,
    sum_units,
)
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, routine


class Watch(NamedTuple):
    """What it takes to find lost cells."""

    watched: Array  # float32: 1 for a column in which NaN is lost, and then a vector of zeros
    category_bounds: Array  # (columns + 1,): where each column's categories start in `evidence`
    columns: Array  # (columns,): room for `list_lost` to list a row's lost columns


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
def list_lost(cells: Array, members: Array, bounds: Array, watch: Watch) -> Lost:
    """Count what a row has lost, and list in `watch.columns` the cells that could hold anything."""
    trusted = len(bounds) - 2  # The last unit, of which only the lost cells count.
    lost_units = lost_cells = count = 0
    for unit in range(trusted + 1):
        listed = count
        for i in range(bounds[unit], bounds[unit + 1]):
            column = members[i]
            if np.isnan(cells[column]) and watch.watched[column] > 0:
                watch.columns[count] = column
                count += 1
        lost_cells = count - listed
        if lost_cells and unit != trusted:
            lost_units += 1
            count = listed
            for i in range(bounds[unit], bounds[unit + 1]):
                watch.columns[count] = members[i]
                count += 1
    return Lost(lost_units, lost_cells, count)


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
    """`sum_units`, with what `list_lost` listed at its worst for the side that has this sign."""
    if lost.columns:
        cells = buffers[duels.column_buffer]
        _lower(cells, duels.weights[pair], duels.evidence[pair], sign, watch, lost)
    return sum_units(duels, pair, buffers)
