"""The margin, radius and bounds of one duel whose terms are clipped. `forms` describes them."""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.gaussian.kernels.clipped_sums import (
    clip_terms,
    clipped_bounds,
    clipped_radius,
    clipped_rounding,
    largest_drops,
)
from filtrun.gaussian.kernels.duel_terms import (
    CELLS,
    TERMS,
    WORK,
    Duels,
    beyond_threshold,
    cell_terms,
    pack_kept,
    pair_of,
    unit_terms,
)
from filtrun.gaussian.kernels.needs import Need
from filtrun.simd.compilation import inlined


class Clipping(NamedTuple):
    """The form of duels that clip each unit's term to ±c."""

    # (pairs, 2, units): a unit's lowest evidence for a, then for b. It has no units if no column
    # is categorical, since every unit of F can then fall to −c.
    floors: Array


@inlined
def lead(X: Array, row: int, duels: Duels, a: int, b: int, _: Need, buffers: Array) -> float:
    """By how much class a beats class b and the threshold. It is exact, whatever the need."""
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
def radius(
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
def bounds(
    form: Clipping,
    duels: Duels,
    pair: int,
    base: float,
    budget: int,
    _: tuple[Need, Need],
    buffers: Array,
) -> tuple[float, float]:
    """The lowest and highest margin of the higher class under `budget` changes."""
    z = buffers[TERMS]
    work = buffers[WORK]
    level = duels.limits[pair]
    n = duels.kept.shape[1]
    if form.floors.shape[2]:
        margin = base + clip_terms(z, n, level, 1.0)
        error = clipped_rounding(n, level, margin)
        rise = largest_drops(z, -1.0, form.floors[pair, 0], budget, buffers[CELLS], work)
        fall = largest_drops(z, 1.0, form.floors[pair, 1], budget, buffers[CELLS], work)
        return margin - fall - error, margin + rise + error
    if duels.filtered:
        n = pack_kept(z, duels.kept[pair], 1.0)
    if n == 0:
        return base, base
    return clipped_bounds(z, n, base, clip_terms(z, n, level, 1.0), level, budget, work)
