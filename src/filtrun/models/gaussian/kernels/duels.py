"""The margin, radius and bounds of one duel, whether its terms are truncated or clipped."""

from filtrun.arrays import Array
from filtrun.models.gaussian.kernels.clipped_sums import (
    clip_terms,
    clipped_bounds,
    clipped_radius,
    clipped_rounding,
    largest_drops,
)
from filtrun.models.gaussian.kernels.duel_terms import (
    CELLS,
    TERMS,
    WORK,
    Duels,
    beyond_threshold,
    cell_terms,
    pack_kept,
    pair_of,
    rounding,
    unit_terms,
)
from filtrun.models.gaussian.kernels.needs import Need
from filtrun.models.gaussian.kernels.truncated_sums import truncated_bounds, truncated_radius
from filtrun.simd.compilation import routine
from filtrun.simd.selection import bracket, trimmed_sum


@routine
def lead(X: Array, row: int, duels: Duels, a: int, b: int, need: Need, buffers: Array) -> float:
    """By how much class a beats class b and the threshold, as precisely as `need` asks."""
    pair = pair_of(a, b, duels.classes)
    sign = 1.0 if a > b else -1.0
    z = buffers[TERMS]
    limit = duels.limits[pair]
    threshold = duels.threshold
    if duels.clipped and duels.plain:
        total, _ = cell_terms(X, row, duels.weights, duels.centres, pair, limit, z)
        return sign * (duels.offsets[pair] + total - threshold)
    base = unit_terms(X, row, duels, pair, buffers)
    n = duels.kept.shape[1]
    if duels.clipped:
        return sign * (base + clip_terms(z, n, limit, 1.0) - threshold)
    if duels.filtered:
        n = pack_kept(z, duels.kept[pair], 1.0)
    if n == 0:
        return sign * (base - threshold)
    t = int(limit)
    if need.sign_only or need.low < need.high:
        least, most, size = bracket(z, n, t, t, buffers[WORK])
        error = rounding(2 * n, size, abs(base) + abs(threshold))
        least = base + least - threshold - error
        most = base + most - threshold + error
        if sign < 0:
            least, most = -most, -least
        if need.sign_only and (least > 0 or most < 0):
            return least
        if need.low < least and most < need.high:
            return least
    return sign * (base + trimmed_sum(z, n, t, t, buffers[WORK]) - threshold)


@routine
def radius(duels: Duels, pair: int, sign: float, base: float, cap: int, buffers: Array) -> int:
    """How many changes, up to `cap`, the duel survives for the side that has this sign.

    It uses up the terms z, which go with `base`.
    """
    z = buffers[TERMS]
    work = buffers[WORK]
    limit = duels.limits[pair]
    start = beyond_threshold(base, duels.threshold, sign)
    if duels.floors.shape[2]:
        floors = duels.floors[pair, int(sign > 0)]
        margin = start + clip_terms(z, len(floors), limit, sign)
        for unit in range(len(floors)):
            z[unit] -= floors[unit]
        return clipped_radius(z, len(floors), margin, limit, 0.0, cap, work)
    n = pack_kept(z, duels.kept[pair], sign)
    if n == 0:
        return cap if (base > duels.threshold) == (sign > 0) else 0
    if duels.clipped:
        margin = start + clip_terms(z, n, limit, 1.0)
        return clipped_radius(z, n, margin, limit, -limit, cap, work)
    t = int(limit)
    return truncated_radius(z, n, t, start, min(cap, t), work)


@routine
def bounds(
    duels: Duels, pair: int, base: float, budget: int, needs: tuple[Need, Need], buffers: Array
) -> tuple[float, float]:
    """The lowest and highest margin of the higher class under `budget` changes.

    Each is as precise as its need asks. It uses up the terms z, which go with `base`.
    """
    z = buffers[TERMS]
    work = buffers[WORK]
    limit = duels.limits[pair]
    n = duels.kept.shape[1]
    if duels.floors.shape[2]:
        margin = base + clip_terms(z, n, limit, 1.0)
        error = clipped_rounding(n, limit, margin)
        rise = largest_drops(z, -1.0, duels.floors[pair, 0], budget, buffers[CELLS], work)
        fall = largest_drops(z, 1.0, duels.floors[pair, 1], budget, buffers[CELLS], work)
        return margin - fall - error, margin + rise + error
    if duels.filtered:
        n = pack_kept(z, duels.kept[pair], 1.0)
    if n == 0:
        return base, base
    if duels.clipped:
        return clipped_bounds(z, n, base, clip_terms(z, n, limit, 1.0), limit, budget, work)
    return truncated_bounds(z, n, int(limit), base, budget, needs, work)
