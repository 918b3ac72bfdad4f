"""The terms of one duel between two Gaussian classes, for one row, and those of its lost cells.

A positive term favours the higher class. All arithmetic is float64 in a fixed order, whatever the
input's type. `buffers` has three rows, each longer than a row of the table: `TERMS` for the units'
terms, which formulas call z, `WORK` for selection, and `CELLS` for the columns' terms.

A margin never falls when a term rises. So once the lost terms are as low as any values could make
them, whatever is proved of the row holds for every way to fill them in.
"""

from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, routine
from filtrun.simd.selection import sum_by_unit
from filtrun.simd.vectors import load

# The paper's terms are unbounded. Saturated here, 2⁶⁰ of them still have a finite sum.
SATURATION = 2.0**960
# Eight times the relative error of one addition: four times for each of two sums.
_EPSILON = 2.0**-50
# More than the additions that follow a sum: those across a vector's lanes, and of constants.
_LAST_ADDITIONS = 16

BUFFERS = 3
TERMS, WORK, CELLS = range(BUFFERS)


class Duels(NamedTuple):
    """Every pair of classes (a < b), in the order (0, 1), (0, 2), … (1, 2), …"""

    weights: Array  # (pairs, columns)
    centres: Array  # (pairs, columns)
    offsets: Array  # (pairs,)
    limits: Array  # (pairs,): the clip level c, or the number t of terms cut from each end
    kept: Array  # (pairs, units): 1 for a unit in F
    categorical: Array  # (categorical columns, 2): the column, and its place in `evidence`
    evidence: Array  # (pairs, categories)
    members: Array  # the columns, unit by unit, with the trusted ones as one more unit
    bounds: Array  # (units + 2,): where each unit starts in `members`
    classes: int
    threshold: float  # b wins where the margin is above this
    clipped: bool
    plain: bool  # each column is numeric and is its own unit
    column_buffer: int  # for the columns' terms: `TERMS` if they are plain, and else `CELLS`
    filtered: bool  # some duel leaves a unit out


def pair_index(a: Any, b: Any, classes: int) -> Any:
    """The duel between classes a and b, which are numbers or arrays."""
    low = np.minimum(a, b)
    high = np.maximum(a, b)
    return low * (2 * classes - low - 1) // 2 + high - low - 1


pair_of = inlined(pair_index)


@inlined
def rounding(n: int, size: float, base: float) -> float:
    """More than the error of two sums of `base` and n terms of at most `size`."""
    return (n + _LAST_ADDITIONS) * _EPSILON * (n * size + abs(base))


@inlined
def beyond_threshold(margin: float, threshold: float, sign: float) -> float:
    """At most sign·(margin − threshold).

    `predict` rounds a margin before it meets the threshold. `rounding` sees only their
    difference, so the threshold's share of that error comes off here.
    """
    return sign * (margin - threshold) - _EPSILON * abs(threshold)


@inlined
def _saturated(x: Any, centre: Any, weight: Any, bound: float) -> Any:
    term = weight * (x - centre)
    return v.maximum(v.minimum(v.where(term == term, term, 0), bound), -bound)


@inlined
def cell_terms(
    X: Array, row: int, weights: Array, centres: Array, pair: int, bound: float, z: Array
) -> tuple[float, bool]:
    """Write each w(x − m), with NaN as 0 and limited to ±`bound`.

    Returns their sum, and whether the row may have a NaN. A caller that drops either does not pay
    for it.
    """
    width = X.shape[1]
    lanes = v.width(z)
    whole = width - width % lanes
    row_start = row * width
    pair_start = pair * width
    total = raw_total = v.full(z, 0)
    for i in range(0, whole, lanes):
        v.prefetch(X, row_start + i + v.READ_AHEAD * v.width(X))
        x = v.load_as(z, X, row_start + i)
        term = _saturated(x, load(centres, pair_start + i), load(weights, pair_start + i), bound)
        v.store(z, i, term)
        total += term
        raw_total += x
    left = width - whole
    if left:
        x = v.load_first(z, X, row_start + whole, left)
        centre = v.load_first(z, centres, pair_start + whole, left)
        weight = v.load_first(z, weights, pair_start + whole, left)
        term = _saturated(x, centre, weight, bound)
        v.store(z, whole, term)
        total += term
        raw_total += x
    return v.lane_sum(total), np.isnan(v.lane_sum(raw_total))


@inlined
def column_terms(X: Array, row: int, duels: Duels, pair: int, buffers: Array) -> bool:
    """Write each column's term, numeric or categorical, and say whether the row may have a NaN."""
    cells = buffers[duels.column_buffer]
    _, has_gaps = cell_terms(X, row, duels.weights, duels.centres, pair, SATURATION, cells)
    for i in range(len(duels.categorical)):
        column = duels.categorical[i, 0]
        if X[row, column] >= 0:
            cells[column] = duels.evidence[pair, duels.categorical[i, 1] + np.intp(X[row, column])]
    return has_gaps


@inlined
def _sum_units(duels: Duels, pair: int, buffers: Array) -> float:
    """Sum the columns' terms by unit into z, and return the offset plus the trusted terms."""
    if duels.plain:
        return duels.offsets[pair]
    z = buffers[TERMS]
    sum_by_unit(buffers[CELLS], duels.members, duels.bounds, z)
    return duels.offsets[pair] + z[duels.kept.shape[1]]


@inlined
def unit_terms(X: Array, row: int, duels: Duels, pair: int, buffers: Array) -> float:
    """Write each unit's sum of terms to z, and return the offset plus the trusted terms."""
    column_terms(X, row, duels, pair, buffers)
    return _sum_units(duels, pair, buffers)


@routine
def pack_kept(z: Array, kept: Array, sign: float) -> int:
    """Move the terms of F to the front, times `sign`, and return how many there are."""
    n = 0
    whole = len(kept) - len(kept) % v.width(z)
    for i in range(0, whole, v.width(z)):
        n = v.pack(z, n, load(z, i) * sign, v.load_as(z, kept, i) > 0)
    for i in range(whole, len(kept)):
        z[n] = z[i] * sign
        n += kept[i]
    return n


@inlined
def kept_terms(z: Array, duels: Duels, pair: int) -> int:
    """Move the terms of F to the front, and return how many there are."""
    return pack_kept(z, duels.kept[pair], 1.0) if duels.filtered else duels.kept.shape[1]


class Watch(NamedTuple):
    """What it takes to find lost cells."""

    watched: Array  # float32: 1 for a column in which NaN is lost, and then a vector of zeros
    category_bounds: Array  # (columns + 1,): where each column's categories start in `evidence`
    columns: Array  # (columns,): where `list_lost` lists a row's lost columns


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
    """`_sum_units`, with what `list_lost` listed at its worst for the side that has this sign."""
    if lost.columns:
        cells = buffers[duels.column_buffer]
        _lower(cells, duels.weights[pair], duels.evidence[pair], sign, watch, lost)
    return _sum_units(duels, pair, buffers)
