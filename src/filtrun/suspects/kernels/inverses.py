"""Inverses of many small symmetric matrices, for which a LAPACK call each would cost too much."""

import numpy as np

from filtrun.arrays import Array
from filtrun.simd.compilation import kernel, routine

# The matrices here are correlations and their inverses, whose pivots are far above this. It keeps
# the results finite for any other matrix that a model file may hold.
LEAST_PIVOT = 1e-6


@routine
def _sweep(matrix: Array, size: int, column: Array) -> float:
    """Turn a lower triangle into minus that of its inverse. Returns the log of the determinant."""
    log_determinant = 0.0
    for k in range(size):
        pivot = max(matrix[k, k], LEAST_PIVOT)
        log_determinant += np.log(pivot)
        for i in range(size):
            column[i] = matrix[max(i, k), min(i, k)]
        for i in range(size):
            row = matrix[i]
            factor = column[i] / pivot
            for j in range(i + 1):
                row[j] -= factor * column[j]
        for i in range(size):
            matrix[max(i, k), min(i, k)] = column[i] / pivot
        matrix[k, k] = -1 / pivot
    return log_determinant


@kernel
def invert(matrices: Array, log_determinants: Array, work: Array, column: Array) -> None:
    """Invert each matrix in place, and write the log of the determinant that it had."""
    size = len(work)
    for m in range(len(matrices)):
        for i in range(size):
            for j in range(i + 1):
                work[i, j] = matrices[m, i, j]
        log_determinants[m] = _sweep(work, size, column)
        for i in range(size):
            for j in range(i + 1):
                matrices[m, i, j] = -work[i, j]
                matrices[m, j, i] = -work[i, j]


@kernel
def invert_pieces(
    precision: Array, piece_starts: Array, bands: Array, work: Array, column: Array
) -> None:
    """Write (P_uu)⁻¹ for each class and piece u, by diagonals.

    `bands[c, k, i]` is the entry for the columns i and i + k, doubled if k > 0 to count its mirror.
    """
    panel_size = precision.shape[2]
    for piece in range(len(piece_starts) - 1):
        start = piece_starts[piece]
        size = piece_starts[piece + 1] - start
        panel, first = divmod(start, panel_size)
        for c in range(len(precision)):
            for i in range(size):
                for j in range(i + 1):
                    work[i, j] = precision[c, panel, first + i, first + j]
            _sweep(work, size, column)
            for i in range(size):
                bands[c, 0, start + i] = -work[i, i]
                for j in range(i):
                    bands[c, i - j, start + j] = -2 * work[i, j]
