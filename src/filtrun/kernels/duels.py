"""Margins and radii of one duel between two Gaussian classes, for one row.

A positive margin favours the higher class. All arithmetic is float64 in a fixed order, whatever
the input's type. `buffers` has the rows z (unit terms), work and cells, each longer than a row.
"""

from typing import Any, NamedTuple

import numpy as np

from filtrun.kernels import vectors as v
from filtrun.kernels.compile import Array, inlined, routine
from filtrun.kernels.select import affordable, bracket, load, peel, trimmed_sum, window

# The paper's terms are unbounded. Saturated here, 2⁶⁰ of them still have a finite sum.
SATURATION = 2.0**960
BUFFERS = 3


class Duels(NamedTuple):
    """Every pair of classes (a < b), in the order (0, 1), (0, 2), … (1, 2), …"""

    weights: Array  # (pairs, columns)
    centres: Array  # (pairs, columns)
    offsets: Array  # (pairs,)
    limits: Array  # (pairs,): the clip level c, or the number t of terms cut from each end
    kept: Array  # (pairs, units): 1 for a unit in F
    floors: Array  # (pairs, 2, units or 0): a unit's lowest evidence for a, then for b
    categorical: Array  # (categorical columns, 2): the column, and its place in `evidence`
    evidence: Array  # (pairs, categories)
    unit_of: Array  # (columns,): a trusted column has the number of units
    classes: int
    clipped: bool
    plain: bool  # each column is numeric and is its own unit


@inlined
def _rounding(n: int, size: float, base: float) -> float:
    """More than the error of two sums of `base` and n terms of at most `size`."""
    return (n + 16) * 2.0**-50 * (n * size + abs(base))


@inlined
def _saturated(x: Any, centre: Any, weight: Any, bound: float) -> Any:
    term = weight * (x - centre)
    return v.maximum(v.minimum(v.where(term == term, term, 0), bound), -bound)


@inlined
def cell_terms(X: Array, row: int, duels: Duels, pair: int, bound: float, z: Array) -> float:
    """Write each w(x − m), with NaN as 0 and limited to ±`bound`, and return their sum."""
    d, lanes = X.shape[1], v.width(z)
    w, m, total = duels.weights, duels.centres, v.full(z, 0)
    whole, at, of = d - d % lanes, row * d, pair * d
    for i in range(0, whole, lanes):
        v.prefetch(X, at + i + v.READ_AHEAD * v.width(X))
        term = _saturated(v.load_as(z, X, at + i), load(m, of + i), load(w, of + i), bound)
        v.store(z, i, term)
        total += term
    left = d - whole
    if left:
        x = v.load_first(z, X, at + whole, left)
        centre = v.load_first(z, m, of + whole, left)
        term = _saturated(x, centre, v.load_first(z, w, of + whole, left), bound)
        v.store(z, whole, term)
        total += term
    return v.lane_sum(total)


@routine
def unit_terms(X: Array, row: int, duels: Duels, pair: int, buffers: Array) -> float:
    """Write each unit's sum of terms to z, and return the offset plus the trusted terms."""
    z, units = buffers[0], duels.kept.shape[1]
    cells = z if duels.plain else buffers[2]
    cell_terms(X, row, duels, pair, SATURATION, cells)
    if duels.plain:
        return duels.offsets[pair]
    for i in range(len(duels.categorical)):
        column, start = duels.categorical[i, 0], duels.categorical[i, 1]
        if X[row, column] >= 0:
            cells[column] = duels.evidence[pair, start + int(X[row, column])]
    for unit in range(units + 1):
        z[unit] = 0.0
    for column in range(X.shape[1]):
        z[np.uintp(duels.unit_of[column])] += cells[column]
    return duels.offsets[pair] + z[units]


@routine
def _filtered(z: Array, kept: Array, sign: float) -> int:
    """Move the terms of F to the front, times `sign`, and return how many there are."""
    n, whole = 0, len(kept) - len(kept) % v.width(z)
    for i in range(0, whole, v.width(z)):
        n = v.pack(z, n, load(z, i) * sign, v.load_as(z, kept, i) > 0)
    for i in range(whole, len(kept)):
        z[n] = z[i] * sign
        n += kept[i]
    return n


@routine
def _clipped(z: Array, n: int, level: float, sign: float) -> float:
    """Replace z by sign·clip(z, −level, level), and return its sum."""
    total = v.full(z, 0)
    v.store(z, n, total)
    for i in range(0, n, v.width(z)):
        term = v.maximum(v.minimum(load(z, i) * sign, level), -level)
        v.store(z, i, term)
        total += term
    return v.lane_sum(total)


@routine
def margin(X: Array, row: int, duels: Duels, pair: int, buffers: Array, sign_only: bool) -> float:
    """The duel's margin. With `sign_only`, any number that has the same sign."""
    z, work, limit = buffers[0], buffers[1], duels.limits[pair]
    if duels.clipped and duels.plain:
        return duels.offsets[pair] + cell_terms(X, row, duels, pair, limit, z)
    base = unit_terms(X, row, duels, pair, buffers)
    if duels.clipped:
        return base + _clipped(z, duels.kept.shape[1], limit, 1.0)
    n, t = _filtered(z, duels.kept[pair], 1.0), int(limit)
    if n == 0:
        return base
    if sign_only:
        least, most, size = bracket(z, n, t, t, work)
        if base + least > _rounding(2 * n, size, base):
            return 1.0
        if base + most < -_rounding(2 * n, size, base):
            return -1.0
    return base + trimmed_sum(z, n, t, t, work)


@routine
def _truncated_radius(z: Array, n: int, t: int, base: float, cap: int, work: Array) -> int:
    """The largest r ≤ `cap` with base + z_(t−r+1) + … + z_(n−t−r) surely above 0."""
    least, _, size = bracket(z, n, t - cap, t + cap, work)
    if base + least > _rounding(2 * n, size, base):
        return cap
    inner, kept = peel(z, n, t, t + cap, work)
    holds, fails, r = 0, cap + 1, cap
    while fails - holds > 1:
        rest, low, high = window(z, kept, t - r, t + r, work)
        if base + inner + rest > _rounding(n, max(abs(low), abs(high)), base):
            holds = r
        else:
            fails = r
        r = (holds + fails) // 2
    return holds


@routine
def radius(X: Array, row: int, duels: Duels, pair: int, side: int, cap: int, buffers: Array) -> int:
    """How many changes, up to `cap`, the duel survives for its lower (0) or higher (1) side."""
    z, work, limit = buffers[0], buffers[1], duels.limits[pair]
    sign, units = 2.0 * side - 1, duels.kept.shape[1]
    base = sign * unit_terms(X, row, duels, pair, buffers)
    if duels.clipped and duels.floors.shape[2]:
        n, total = units, _clipped(z, units, limit, sign)
        for unit in range(n):
            z[unit] -= duels.floors[pair, side, unit]
    else:
        n = _filtered(z, duels.kept[pair], sign)
        if n == 0:
            return cap if base > 0 or (base == 0 and side == 0) else 0
        if not duels.clipped:
            return _truncated_radius(z, n, int(limit), base, min(cap, int(limit)), work)
        total = _clipped(z, n, limit, 1.0)
        for unit in range(n):
            z[unit] += limit
    slack = base + total - _rounding(n, 4 * limit, base)
    return affordable(z, n, slack, 2 * limit, cap, work) if slack > 0 else 0
