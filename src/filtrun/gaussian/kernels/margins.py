"""The margin of one duel and its worst cases, in the two *forms* that limit the terms z.

A clipped margin is base + Σ clip(zᵢ, −c, c), where c is the `level`. A change takes a term down to
its floor, which is −c for any unit with a numeric column. The distance is the term's *drop*, and
the worst r changes take the r largest drops.

A truncated margin is base + z_(t+1) + … + z_(n−t), where z_(1) ≤ … ≤ z_(n). The worst r changes
send the r largest terms to −∞, which slides that window r places down.

A kernel is compiled with only its model's form. Each form has three routines, called alike:

- `lead_of(form)` gives one class's margin over another, or if asked any number of its sign.
- `radius_of(form)` gives the number of changes that one side of a duel survives.
- `bounds_of(form)` gives the margin's range under a budget.

The last two use up the terms z, which go with their argument `base`.
"""

from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.gaussian.kernels.terms import (
    CELLS,
    TERMS,
    WORK,
    Duels,
    beyond_threshold,
    cell_terms,
    kept_terms,
    pack_kept,
    pair_of,
    rounding,
    unit_terms,
)
from filtrun.simd import vectors as v
from filtrun.simd.compilation import by_class, inlined, routine
from filtrun.simd.selection import affordable, bracket, peel, trimmed_sum, window
from filtrun.simd.vectors import load

# How a lead is wanted. Numba would compile it once for a literal True and once for False.
SIGN_ONLY = np.bool_(True)
EXACT = np.bool_(False)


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
def _largest_drops(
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


class Clipping(NamedTuple):
    """The form of duels that clip each unit's term to ±c."""

    # (pairs, 2, units): a unit's lowest evidence for a, then for b. It has no units if no column
    # is categorical, since every unit of F can then fall to −c.
    floors: Array


@inlined
def _clipped_duel_lead(
    X: Array, row: int, duels: Duels, a: int, b: int, _: np.bool_, buffers: Array
) -> float:
    """By how much class a beats class b and the threshold. It is always exact."""
    pair = pair_of(a, b, duels.classes)
    sign = 1.0 if a > b else -1.0
    z = buffers[TERMS]
    level = duels.limits[pair]
    if duels.plain:
        base = duels.offsets[pair]
        total = cell_terms(X, row, duels.weights, duels.centres, pair, level, z)[0]
    else:
        base = unit_terms(X, row, duels, pair, buffers)
        total = clip_terms(z, duels.kept.shape[1], level, 1.0)
    return sign * (base + total - duels.threshold)


@inlined
def _clipped_duel_radius(
    form: Clipping, duels: Duels, pair: int, sign: float, base: float, cap: int, buffers: Array
) -> int:
    """How many changes, up to `cap`, the duel survives for the side that has this sign."""
    z = buffers[TERMS]
    level = duels.limits[pair]
    margin = beyond_threshold(base, duels.threshold, sign)
    n = form.floors.shape[2]
    if n:
        margin += clip_terms(z, n, level, sign)
        floors = form.floors[pair, np.intp(sign > 0)]
        for unit in range(n):
            z[unit] -= floors[unit]
        floor = 0.0
    else:
        n = pack_kept(z, duels.kept[pair], sign)
        if n == 0:
            return cap if (base > duels.threshold) == (sign > 0) else 0
        margin += clip_terms(z, n, level, 1.0)
        floor = -level
    return clipped_radius(z, n, margin, level, floor, cap)


@inlined
def _clipped_duel_bounds(
    form: Clipping, duels: Duels, pair: int, base: float, budget: int, buffers: Array
) -> tuple[float, float]:
    """The lowest and highest margin of the higher class under `budget` changes."""
    z = buffers[TERMS]
    work = buffers[WORK]
    level = duels.limits[pair]
    n = duels.kept.shape[1]
    if form.floors.shape[2]:
        margin = base + clip_terms(z, n, level, 1.0)
        error = clipped_rounding(n, level, margin)
        rise = _largest_drops(z, -1.0, form.floors[pair, 0], budget, buffers[CELLS], work)
        fall = _largest_drops(z, 1.0, form.floors[pair, 1], budget, buffers[CELLS], work)
        return margin - fall - error, margin + rise + error
    n = kept_terms(z, duels, pair)
    if n == 0:
        return base, base
    return clipped_bounds(z, n, base, clip_terms(z, n, level, 1.0), level, budget, work)


@routine
def _truncated_radius(z: Array, n: int, t: int, base: float, cap: int, work: Array) -> int:
    """The largest r ≤ `cap` with base + z_(t−r+1) + … + z_(n−t−r) surely above 0."""
    least, most, size = bracket(z, n, t - cap, t + cap, work)
    bracket_error = rounding(2 * n, size, base)
    if base + least > bracket_error:
        return cap
    inner, kept = peel(z, n, t, t + cap, work)
    holds = 0
    fails = cap + 1
    r: Any = cap
    if base + most < -bracket_error:
        fails = cap
        r = cap // 2
    while fails - holds > 1:
        rest, low, high = window(z, kept, t - r, t + r, work)
        lowest = base + inner + rest
        if lowest > rounding(n, max(abs(low), abs(high)), base):
            holds = r
            # One more change loses `high` and gains at most `low`.
            if lowest <= high - low:
                fails = r + 1
        else:
            fails = r
        guess = r + lowest / (high - low) if high > low else (holds + fails) / 2
        r = np.intp(min(max(guess, holds + 1.0), fails - 1.0))
    return holds


@routine
def _truncated_bounds(
    z: Array, n: int, t: int, base: float, budget: int, work: Array
) -> tuple[float, float]:
    """The lowest and highest margin under `budget` changes."""
    if budget > t:
        return -np.inf, np.inf
    inner, kept = peel(z, n, t + budget, t + budget, work)
    rest, low, high = window(z, kept, t - budget, t + budget, work)
    lowest = base + inner + rest - rounding(n, max(abs(low), abs(high)), base)
    rest, low, high = window(z, kept, t + budget, t - budget, work)
    highest = base + inner + rest + rounding(n, max(abs(low), abs(high)), base)
    return lowest, highest


class Truncation(NamedTuple):
    """The form of duels that cut the t largest and the t smallest terms of F."""


@inlined
def _truncated_duel_lead(
    X: Array, row: int, duels: Duels, a: int, b: int, sign_only: np.bool_, buffers: Array
) -> float:
    """By how much class a beats class b and the threshold, or any number of that sign."""
    pair = pair_of(a, b, duels.classes)
    sign = 1.0 if a > b else -1.0
    z = buffers[TERMS]
    work = buffers[WORK]
    threshold = duels.threshold
    base = unit_terms(X, row, duels, pair, buffers)
    n = kept_terms(z, duels, pair)
    if n == 0:
        return sign * (base - threshold)
    t = np.intp(duels.limits[pair])
    if sign_only:
        least, most, size = bracket(z, n, t, t, work)
        error = rounding(2 * n, size, abs(base) + abs(threshold))
        least = base + least - threshold - error
        most = base + most - threshold + error
        if least > 0 or most < 0:
            return sign * least
    return sign * (base + trimmed_sum(z, n, t, t, work) - threshold)


@inlined
def _truncated_duel_radius(
    _: Truncation, duels: Duels, pair: int, sign: float, base: float, cap: int, buffers: Array
) -> int:
    """How many changes, up to `cap`, the duel survives for the side that has this sign."""
    z = buffers[TERMS]
    n = pack_kept(z, duels.kept[pair], sign)
    if n == 0:
        return cap if (base > duels.threshold) == (sign > 0) else 0
    t = np.intp(duels.limits[pair])
    start = beyond_threshold(base, duels.threshold, sign)
    return _truncated_radius(z, n, t, start, min(cap, t), buffers[WORK])


@inlined
def _truncated_duel_bounds(
    _: Truncation, duels: Duels, pair: int, base: float, budget: int, buffers: Array
) -> tuple[float, float]:
    """The lowest and highest margin of the higher class under `budget` changes."""
    z = buffers[TERMS]
    n = kept_terms(z, duels, pair)
    if n == 0:
        return base, base
    t = np.intp(duels.limits[pair])
    return _truncated_bounds(z, n, t, base, budget, buffers[WORK])


Form = Clipping | Truncation

lead_of = by_class({Clipping: _clipped_duel_lead, Truncation: _truncated_duel_lead})
radius_of = by_class({Clipping: _clipped_duel_radius, Truncation: _truncated_duel_radius})
bounds_of = by_class({Clipping: _clipped_duel_bounds, Truncation: _truncated_duel_bounds})
