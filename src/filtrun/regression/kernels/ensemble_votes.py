"""An ensemble of linear models: each one's vote, and the trimmed mean of the votes.

Every sum has a fixed order. So a row's answer does not depend on the rows beside it, and even
after rounding, higher votes never give a lower mean.
"""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.simd.compilation import kernel

NUMERIC = -1


class Coding(NamedTuple):
    """How each column's cell becomes a number of moderate size."""

    centre: Array
    scale: Array  # what a number's distance from the centre is multiplied by
    least: Array  # the fences on the result
    most: Array
    first_category: Array  # where a column starts in `category_values`, or `NUMERIC`
    category_values: Array


@kernel
def code_cells(X: Array, coding: Coding, out: Array) -> None:
    """Each cell as a finite number. A missing one is 0, which is its column's centre."""
    for row in range(len(X)):
        for j in range(X.shape[1]):
            x = np.float64(X[row, j])
            z = (x - coding.centre[j]) * coding.scale[j]
            z = min(max(z, coding.least[j]), coding.most[j]) if z == z else 0.0
            if coding.first_category[j] != NUMERIC and x >= 0:
                z = coding.category_values[coding.first_category[j] + int(x)]
            out[row, j] = z


@kernel
def linear_votes(
    coded: Array,
    starts: Array,
    columns: Array,
    slopes: Array,
    intercepts: Array,
    out: Array,
) -> None:
    """Each member's intercept + Σ slope · cell, over its run of `columns`."""
    for row in range(len(coded)):
        cells = coded[row]
        for member in range(len(intercepts)):
            total = intercepts[member]
            for i in range(np.uintp(starts[member]), np.uintp(starts[member + 1])):
                total += slopes[i] * cells[np.uintp(columns[i])]
            out[row, member] = total


@kernel
def shifted_means(
    ordered: Array, trim: int, shift: int, floor: float, ceiling: float, out: Array
) -> None:
    """The mean of each row of sorted votes, without its `trim` lowest and `trim` highest.

    With a positive `shift`, that many of the lowest votes go to the ceiling first. With a negative
    one, that many of the highest go to the floor.
    """
    count = ordered.shape[1]
    for row in range(len(ordered)):
        total = 0.0
        for rank in range(trim + shift, count - trim + shift):
            if rank < 0:
                total += floor
            elif rank >= count:
                total += ceiling
            else:
                total += ordered[row, rank]
        out[row] = total / (count - 2 * trim)
