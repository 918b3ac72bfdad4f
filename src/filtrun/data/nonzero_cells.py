"""Passes over a SciPy matrix whose time follows its stored values.

Nothing here imports SciPy: whoever has such a matrix has loaded it.
"""

from typing import Any

import numpy as np

from filtrun.arrays import Array

# A SciPy matrix of float64 in CSR form, in which no cell is stored twice and none that is 0.
Nonzero = Any

# The constants of the SplitMix64 generator, whose last step mixes all the bits of a number.
_COLUMN_STEP = np.uint64(0x9E3779B97F4A7C15)
_MIXING = [(30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB))]
_LAST_SHIFT = 31


def nonzero_copy(matrix: Any) -> Nonzero:
    """A CSR matrix's cells, as `toarray` would give them. The matrix itself is left alone."""
    matrix = matrix.copy()
    matrix.sum_duplicates()  # In the matrix's own type, in which True and True are True.
    matrix = matrix.astype(np.float64, copy=False)
    matrix.eliminate_zeros()
    return matrix


def column_counts(cells: Nonzero) -> Array:
    """How many cells of each column are not 0."""
    return np.bincount(cells.indices, minlength=cells.shape[1])


def extend_nonzero_ranges(
    cells: Nonzero, low: Array, high: Array, fraction: Array, gaps: Array, missing: Array
) -> None:
    """Widen each column's finite range, note fractions and cells not finite, and count NaNs."""
    columns = cells.indices
    values = cells.data
    finite = np.isfinite(values)
    has_zero = column_counts(cells) < cells.shape[0]
    for extreme, bound in ((np.minimum, low), (np.maximum, high)):
        extreme(bound, 0, out=bound, where=has_zero)
        extreme.at(bound, columns[finite], values[finite])
    fraction[columns[finite & (values != np.floor(values))]] = True
    gaps[columns[~finite]] = True
    np.add.at(missing, columns[np.isnan(values)], 1)


def nonzero_hashes(cells: Nonzero) -> Array:
    """A hash of each row. All NaNs are one value."""
    bits = np.where(np.isnan(cells.data), np.nan, cells.data).view(np.uint64)
    by_cell = _mixed(_mixed(bits) + cells.indices.astype(np.uint64) * _COLUMN_STEP)
    running = np.zeros(len(by_cell) + 1, np.uint64)
    np.cumsum(by_cell, out=running[1:])
    return np.diff(running[cells.indptr])


def _mixed(bits: Array) -> Array:
    for shift, factor in _MIXING:
        bits = (bits ^ (bits >> shift)) * factor
    return bits ^ (bits >> _LAST_SHIFT)
