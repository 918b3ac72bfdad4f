"""The margin, radius and bounds of one duel whose terms are truncated. `forms` describes them."""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.gaussian.kernels.duel_terms import (
    TERMS,
    WORK,
    Duels,
    beyond_threshold,
    pack_kept,
    pair_of,
    rounding,
    unit_terms,
)
from filtrun.gaussian.kernels.needs import Need
from filtrun.gaussian.kernels.truncated_sums import truncated_bounds, truncated_radius
from filtrun.simd.compilation import inlined
from filtrun.simd.selection import bracket, trimmed_sum


class Truncation(NamedTuple):
    """The form of duels that cut the t largest and the t smallest terms of F."""


@inlined
def lead(X: Array, row: int, duels: Duels, a: int, b: int, need: Need, buffers: Array) -> float:
    """By how much class a beats class b and the threshold, as precisely as `need` asks."""
    pair = pair_of(a, b, duels.classes)
    sign = 1.0 if a > b else -1.0
    z = buffers[TERMS]
    work = buffers[WORK]
    threshold = duels.threshold
    base = unit_terms(X, row, duels, pair, buffers)
    n = duels.kept.shape[1]
    if duels.filtered:
        n = pack_kept(z, duels.kept[pair], 1.0)
    if n == 0:
        return sign * (base - threshold)
    t = np.intp(duels.limits[pair])
    if need.sign_only or need.low < need.high:
        least, most, size = bracket(z, n, t, t, work)
        error = rounding(2 * n, size, abs(base) + abs(threshold))
        least = base + least - threshold - error
        most = base + most - threshold + error
        if sign < 0:
            least, most = -most, -least
        if need.sign_only and (least > 0 or most < 0):
            return least
        if need.low < least and most < need.high:
            return least
    return sign * (base + trimmed_sum(z, n, t, t, work) - threshold)


@inlined
def radius(
    _: Truncation, duels: Duels, pair: int, sign: float, base: float, cap: int, buffers: Array
) -> int:
    """How many changes, up to `cap`, the duel survives for the side that has this sign."""
    z = buffers[TERMS]
    n = pack_kept(z, duels.kept[pair], sign)
    if n == 0:
        return cap if (base > duels.threshold) == (sign > 0) else 0
    t = np.intp(duels.limits[pair])
    start = beyond_threshold(base, duels.threshold, sign)
    return truncated_radius(z, n, t, start, min(cap, t), buffers[WORK])


@inlined
def bounds(
    _: Truncation,
    duels: Duels,
    pair: int,
    base: float,
    budget: int,
    needs: tuple[Need, Need],
    buffers: Array,
) -> tuple[float, float]:
    """The lowest and highest margin of the higher class under `budget` changes."""
    z = buffers[TERMS]
    n = duels.kept.shape[1]
    if duels.filtered:
        n = pack_kept(z, duels.kept[pair], 1.0)
    if n == 0:
        return base, base
    t = np.intp(duels.limits[pair])
    return truncated_bounds(z, n, t, base, budget, needs, buffers[WORK])
