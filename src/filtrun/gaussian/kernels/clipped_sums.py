"""The worst cases of base + Σ clip(zᵢ, −c, c), where c is the `level`.

A change takes a term down to its floor, which is −c for any unit with a numeric column. The
distance is the term's *drop*, and the worst r changes take the r largest drops.
"""

import numpy as np

from filtrun.arrays import Array
from filtrun.gaussian.kernels.duel_terms import rounding
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, routine
from filtrun.simd.selection import affordable, peel, trimmed_sum, window
from filtrun.simd.vectors import load


@inlined
def clipped_rounding(n: int, level: float, margin: float) -> float:
    """More than the error of a margin and of two sums of its drops, which are at most 2c each."""
    return rounding(n, 4 * level, margin)


@routine
def clip_terms(z: Array, n: int, level: float, sign: float) -> float:
    """Replace z by sign·clip(z, −level, level), and return its sum."""
    total = v.full(z, 0)
    v.store(z, n, total)
    for i in range(0, n, v.width(z)):
        term = v.maximum(v.minimum(load(z, i) * sign, level), -level)
        v.store(z, i, term)
        total += term
    return v.lane_sum(total)


@inlined
def count_saturated(z: Array, n: int, level: float, sign: float) -> int:
    """How many terms are at sign·level. What follows them in their last vector must be 0."""
    saturated = v.ones(load(z, 0) < -np.inf)
    for i in range(0, n, v.width(z)):
        saturated += v.ones(load(z, i) * sign >= level)
    return v.lane_sum(saturated)


@routine
def clipped_radius(z: Array, n: int, margin: float, level: float, floor: float, cap: int) -> int:
    """The radius, up to `cap`, of a `margin` whose n clipped terms z can each fall to `floor`."""
    slack = margin - clipped_rounding(n, level, margin)
    if slack < 0:
        return 0
    for i in range(0, n, v.width(z)):
        v.store(z, i, load(z, i) - floor)
    v.store(z, n, v.full(z, 0))
    return affordable(z, n, slack, 2 * level, cap)


@inlined
def clipped_bounds(
    z: Array, n: int, base: float, total: float, level: float, budget: int, work: Array
) -> tuple[float, float]:
    """The lowest and highest margin under `budget` changes to clipped terms that sum to `total`."""
    changed = min(budget, n)
    reach = changed * level
    # The sums of the unchanged terms. Usually the changed ones are all at the level.
    without_highest = total - reach
    without_lowest = total + reach
    if changed == n:
        without_highest = without_lowest = 0.0
    else:
        few_high = count_saturated(z, n, level, 1.0) < changed
        few_low = count_saturated(z, n, level, -1.0) < changed
        if few_high or few_low:
            inner, kept = peel(z, n, changed, changed, work)
            if few_high:
                without_highest = inner + window(z, kept, np.intp(0), changed, work)[0]
            if few_low:
                without_lowest = inner + window(z, kept, changed, np.intp(0), work)[0]
    error = clipped_rounding(n, level, base + total)
    return base + without_highest - reach - error, base + without_lowest + reach + error


@routine
def largest_drops(
    z: Array, sign: float, floors: Array, budget: int, drops: Array, work: Array
) -> float:
    """The sum of the `budget` largest of sign·z − floors, which it writes to `drops`."""
    n = len(floors)
    total = 0.0
    for unit in range(n):
        drops[unit] = sign * z[unit] - floors[unit]
        total += drops[unit]
    if budget >= n:
        return total
    return total - trimmed_sum(drops, n, np.intp(0), budget, work)
