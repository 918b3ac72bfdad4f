"""Sums over lists of a row's positions."""

import numpy as np

from filtrun.arrays import Array
from filtrun.simd.compilation import routine


@routine
def sum_by_unit(cells: Array, members: Array, bounds: Array, out: Array) -> float:
    """Sum one row's cells by unit, in their own type, and return the largest sum or 0."""
    zero = cells.dtype.type(0)
    largest = zero
    for unit in range(len(bounds) - 1):
        total = zero
        for i in range(bounds[unit], bounds[unit + 1]):
            # Unsigned indices spare Numba's test for negative ones.
            column = np.uintp(members[np.uintp(i)])
            total += cells[column]
        out[unit] = total
        largest = total if total > largest else largest
    return largest
