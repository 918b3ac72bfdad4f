"""Passes over a block of rows that treat each column on its own."""

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import kernel


@kernel
def gather_rows(columns: Array, step: int, start: int, out: Array) -> None:
    """Copy rows from `start` on out of `columns`, a flat array with a column every `step`."""
    n, d = out.shape
    side = v.side(out)
    lanes = v.width(out)
    # Whole squares are transposed in registers, and the rest is copied cell by cell.
    square_rows = n - n % side
    square_columns = d - d % side
    for first in range(0, square_columns, lanes):  # A whole cache line of each row at once.
        for i in range(0, square_rows, side):
            for j in range(first, min(first + lanes, square_columns), side):
                for ahead in range(j + lanes, j + lanes + side):
                    v.prefetch(columns, ahead * step + start + i)
                v.transpose(columns, j * step + start + i, step, out, i * d + j, d)
    for j in range(d):
        copied = square_rows if j < square_columns else 0
        for i in range(copied, n):
            out[i, j] = columns[j * step + start + i]


@kernel
def extend_ranges(
    X: Array, low: Array, high: Array, fraction: Array, gaps: Array, missing: Array
) -> None:
    """Widen each column's finite range, note fractions and cells not finite, and count NaNs."""
    for row in range(X.shape[0]):
        for j in range(X.shape[1]):
            x = np.float64(X[row, j])
            finite = abs(x) < np.inf
            low[j] = x if finite & (x < low[j]) else low[j]
            high[j] = x if finite & (x > high[j]) else high[j]
            fraction[j] |= finite & (x != np.floor(x))
            gaps[j] |= not finite
            missing[j] += x != x
