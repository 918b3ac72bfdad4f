"""Margins and radii of one duel between two Gaussian classes, for one row.

A positive margin favours the higher class. All arithmetic is float64 in a fixed order, whatever
the input's type. `buffers` has the rows z (unit terms), work and cells, each longer than a row.
"""

from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, routine
from filtrun.simd.segments import sum_by_unit
from filtrun.simd.selection import affordable, bracket, load, peel, trimmed_sum, window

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
    members: Array  # the columns, unit by unit, with the trusted ones as one more unit
    bounds: Array  # (units + 2,): where each unit starts in `members`
    classes: int
    clipped: bool
    plain: bool  # each column is numeric and is its own unit
    filtered: bool  # some duel leaves a unit out


def pair_index(a: Any, b: Any, classes: int) -> Any:
    """The duel between classes a and b, which are numbers or arrays."""
    low, high = np.minimum(a, b), np.maximum(a, b)
    return low * (2 * classes - low - 1) // 2 + high - low - 1


pair_of = inlined(pair_index)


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


@inlined
def unit_terms(X: Array, row: int, duels: Duels, pair: int, buffers: Array) -> float:
    """Write each unit's sum of terms to z, and return the offset plus the trusted terms."""
    z = buffers[0]
    cells = z if duels.plain else buffers[2]
    cell_terms(X, row, duels, pair, SATURATION, cells)
    if duels.plain:
        return duels.offsets[pair]
    for i in range(len(duels.categorical)):
        column, start = duels.categorical[i, 0], duels.categorical[i, 1]
        if X[row, column] >= 0:
            cells[column] = duels.evidence[pair, start + int(X[row, column])]
    sum_by_unit(cells, duels.members, duels.bounds, z)
    return duels.offsets[pair] + z[duels.kept.shape[1]]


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
def _clip_terms(z: Array, n: int, level: float, sign: float) -> float:
    """Replace z by sign·clip(z, −level, level), and return its sum."""
    total = v.full(z, 0)
    v.store(z, n, total)
    for i in range(0, n, v.width(z)):
        term = v.maximum(v.minimum(load(z, i) * sign, level), -level)
        v.store(z, i, term)
        total += term
    return v.lane_sum(total)


@routine
def lead(X: Array, row: int, duels: Duels, a: int, b: int, sign_only: int, buffers: Array) -> float:
    """The margin of class a over class b. With `sign_only`, any number of the same sign."""
    pair, sign = pair_of(a, b, duels.classes), 1.0 if a > b else -1.0
    z, work, limit = buffers[0], buffers[1], duels.limits[pair]
    if duels.clipped and duels.plain:
        return sign * (duels.offsets[pair] + cell_terms(X, row, duels, pair, limit, z))
    base, n = unit_terms(X, row, duels, pair, buffers), duels.kept.shape[1]
    if duels.clipped:
        return sign * (base + _clip_terms(z, n, limit, 1.0))
    n, t = _filtered(z, duels.kept[pair], 1.0) if duels.filtered else n, int(limit)
    if n == 0:
        return sign * base
    if sign_only:
        least, most, size = bracket(z, n, t, t, work)
        if base + least > _rounding(2 * n, size, base):
            return sign
        if base + most < -_rounding(2 * n, size, base):
            return -sign
    return sign * (base + trimmed_sum(z, n, t, t, work))


@routine
def _truncated_radius(z: Array, n: int, t: int, base: float, cap: int, work: Array) -> int:
    """The largest r ≤ `cap` with base + z_(t−r+1) + … + z_(n−t−r) surely above 0."""
    least, most, size = bracket(z, n, t - cap, t + cap, work)
    if base + least > _rounding(2 * n, size, base):
        return cap
    inner, kept = peel(z, n, t, t + cap, work)
    holds, fails, r = 0, cap + 1, cap
    if base + most < 0:
        fails, r = cap, cap // 2
    while fails - holds > 1:
        rest, low, high = window(z, kept, t - r, t + r, work)
        lowest = base + inner + rest
        if lowest > _rounding(n, max(abs(low), abs(high)), base):
            # One more change loses `high` and gains at most `low`.
            holds, fails = r, fails if lowest > high - low else r + 1
        else:
            fails = r
        guess = r + lowest / (high - low) if high > low else (holds + fails) / 2
        r = int(min(max(guess, holds + 1), fails - 1))
    return holds


@inlined
def _clipped_radius(
    z: Array, n: int, margin: float, level: float, floor: float, cap: int, work: Array
) -> int:
    """The radius of a `margin`, whose n clipped terms z can each fall to `floor`."""
    slack = margin - _rounding(n, 4 * level, margin)
    if slack < 0:
        return 0
    for i in range(0, n, v.width(z)):
        v.store(z, i, load(z, i) - floor)
    return affordable(z, n, slack, 2 * level, cap, work)


@inlined
def plain_radius(z: Array, n: int, margin: float, level: float, work: Array) -> int:
    """`radius` for the side that leads, from what `cell_terms` left when every column counts."""
    sign, saturated = 1.0 if margin > 0 else -1.0, v.ones(load(z, 0) < -np.inf)
    for i in range(0, n, v.width(z)):
        saturated += v.ones(load(z, i) * sign >= level)
    # Usually enough terms are at the level for every change to cost exactly twice that.
    steps = (abs(margin) - _rounding(n, 4 * level, margin)) / (2 * level)
    if steps < v.lane_sum(saturated):
        return int(max(steps, 0))
    _clip_terms(z, n, level, sign)
    return _clipped_radius(z, n, abs(margin), level, -level, n, work)


@routine
def radius(X: Array, row: int, duels: Duels, pair: int, side: int, cap: int, buffers: Array) -> int:
    """How many changes, up to `cap`, the duel survives for its lower (0) or higher (1) side."""
    z, work, limit = buffers[0], buffers[1], duels.limits[pair]
    sign, units = 2.0 * side - 1, duels.kept.shape[1]
    base = sign * unit_terms(X, row, duels, pair, buffers)
    if duels.clipped and duels.floors.shape[2]:
        margin = base + _clip_terms(z, units, limit, sign)
        for unit in range(units):
            z[unit] -= duels.floors[pair, side, unit]
        return _clipped_radius(z, units, margin, limit, 0.0, cap, work)
    n = _filtered(z, duels.kept[pair], sign)
    if n == 0:
        return cap if base > 0 or (base == 0 and side == 0) else 0
    if duels.clipped:
        return _clipped_radius(z, n, base + _clip_terms(z, n, limit, 1.0), limit, -limit, cap, work)
    return _truncated_radius(z, n, int(limit), base, min(cap, int(limit)), work)
