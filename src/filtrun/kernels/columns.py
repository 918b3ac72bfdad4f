"""Passes over a block of rows that treat each column on its own."""

import numpy as np

from filtrun.kernels import vectors as v
from filtrun.kernels.compile import Array, kernel


@kernel
def gather_rows(columns: Array, step: int, start: int, out: Array) -> None:
    """Copy rows from `start` on out of `columns`, a flat array with a column every `step`."""
    n, d = out.shape
    rows, width = n - n % v.SQUARE, d - d % v.SQUARE
    for j in range(0, width, v.SQUARE):
        for i in range(0, rows, v.SQUARE):
            v.prefetch(columns, (j + 2 * v.SQUARE + i // v.SQUARE % v.SQUARE) * step + start + i)
            v.transpose(columns, j * step + start + i, step, out, i * d + j, d)
    for j in range(d):
        for i in range(rows if j < width else 0, n):
            out[i, j] = columns[j * step + start + i]


@kernel
def extend_ranges(X: Array, low: Array, high: Array, fraction: Array, gaps: Array) -> None:
    """Widen each column's finite range, and note fractions and cells that are not finite."""
    for row in range(X.shape[0]):
        for j in range(X.shape[1]):
            x = np.float64(X[row, j])
            finite = abs(x) < np.inf
            low[j] = x if finite & (x < low[j]) else low[j]
            high[j] = x if finite & (x > high[j]) else high[j]
            fraction[j] |= finite & (x != np.floor(x))
            gaps[j] |= not finite


@kernel
def add_moments(X: Array, y: Array, centre: Array, scale: Array, fence: float, sums: Array) -> None:
    """Add 1, u and u² to `sums[class]`, for each u = (x − centre[class])·scale within the fence."""
    for row in range(X.shape[0]):
        middle = centre[y[row]]
        count, first, second = sums[y[row], 0], sums[y[row], 1], sums[y[row], 2]
        for j in range(X.shape[1]):
            u = (X[row, j] - middle[j]) * scale[j]
            inside = abs(u) <= fence
            u = u if inside else 0.0
            count[j] += inside
            first[j] += u
            second[j] += u * u
