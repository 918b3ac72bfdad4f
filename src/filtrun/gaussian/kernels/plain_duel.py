"""One duel of clipped terms, in which each column is numeric and is its own unit.

This case is so cheap that it is worth loops with hardly a call in them. They give the answers of
`tournament`, and leave to it the rows that may have lost cells.
"""

import numpy as np

from filtrun.arrays import Array
from filtrun.gaussian.kernels.clipped_sums import (
    clip_terms,
    clipped_bounds,
    clipped_radius,
    clipped_rounding,
    count_saturated,
)
from filtrun.gaussian.kernels.duel_terms import (
    TERMS,
    WORK,
    Duels,
    beyond_threshold,
    cell_terms,
)
from filtrun.gaussian.kernels.lost_terms import may_have_lost
from filtrun.simd.compilation import inlined, kernel

UNANSWERED = -1


@kernel
def plain_margins(X: Array, duels: Duels, buffers: Array, margins: Array) -> None:
    """Write each row's margin."""
    z = buffers[TERMS]
    level = duels.limits[0]
    offset = duels.offsets[0]
    for row in range(len(X)):
        total, _ = cell_terms(X, row, duels.weights, duels.centres, 0, level, z)
        margins[row] = offset + total


@inlined
def _radius(z: Array, n: int, margin: float, level: float, sign: float) -> int:
    # Usually enough terms are at the level for every change to cost exactly twice that.
    steps = (margin - clipped_rounding(n, level, margin)) / (2 * level)
    if steps < count_saturated(z, n, level, sign):
        return int(max(steps, 0))
    clip_terms(z, n, level, sign)
    return clipped_radius(z, n, margin, level, -level, n)


@kernel
def plain_verdicts(X: Array, duels: Duels, watched: Array, buffers: Array, out: Array) -> bool:
    """Write each row's label and its radius, or `UNANSWERED`, and say whether all have a radius.

    Every column must be in F.
    """
    all_answered = True
    z = buffers[TERMS]
    level = duels.limits[0]
    offset = duels.offsets[0]
    for row in range(len(X)):
        total, has_gaps = cell_terms(X, row, duels.weights, duels.centres, 0, level, z)
        label = offset + total > duels.threshold
        out[0, row] = label
        if has_gaps and may_have_lost(X, row, watched):
            out[1, row] = UNANSWERED
            all_answered = False
        else:
            sign = 1.0 if label else -1.0
            margin = beyond_threshold(offset + total, duels.threshold, sign)
            out[1, row] = _radius(z, X.shape[1], margin, level, sign)
    return all_answered


@kernel
def plain_bands(
    X: Array, duels: Duels, budget: int, watched: Array, buffers: Array, out: Array
) -> None:
    """Write each row's margin and its two bounds, or NaN for those. Every column must be in F."""
    z = buffers[TERMS]
    work = buffers[WORK]
    level = duels.limits[0]
    offset = duels.offsets[0]
    for row in range(len(X)):
        total, has_gaps = cell_terms(X, row, duels.weights, duels.centres, 0, level, z)
        out[0, row] = offset + total
        if has_gaps and may_have_lost(X, row, watched):
            out[1, row] = out[2, row] = np.nan
        else:
            low, high = clipped_bounds(z, X.shape[1], offset, total, level, budget, work)
            out[1, row] = low
            out[2, row] = high
