"""Passes over a block of rows that treat each column on its own."""

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import kernel


@kernel
def gather_rows(columns: Array, step: int, start: int, out: Array) -> None:
    """Copy rows from `start` on out of `columns`, a flat array with a column every `step`."""
    n, d = out.shape
    side, lanes = v.side(out), v.width(out)
    rows, width = n - n % side, d - d % side
    for first in range(0, width, lanes):  # A whole cache line of each row is written at once.
        for i in range(0, rows, side):
            for j in range(first, min(first + lanes, width), side):
                for ahead in range(j + lanes, j + lanes + side):
                    v.prefetch(columns, ahead * step + start + i)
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
