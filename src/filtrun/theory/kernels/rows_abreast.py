"""The truncated inner product of several short rows at once, with each in a lane of its own.

A lane holds back two sorted runs of products: its lowest so far, and its highest. Each further run
is sorted and laid against them in reverse. Of the three products at a place, the lowest and the
highest are held, and the middle one is summed. No branch depends on a cell.

The products come a *strip* of columns at a time, with one vector for each column.
"""

from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel
from filtrun.simd.networks import load_run, reverse, run_sum, sort, sort_bitonic, split
from filtrun.simd.selection import no_sums
from filtrun.simd.vectors import load

# Each size of run is compiled when it is first needed. A longer one would be no faster than
# selecting within each row.
RUN_SIZES = (4, 8, 16, 32)
STRIP_COLUMNS = 2 * max(RUN_SIZES)


@inlined
def _fill_strip(X: Array, row: int, first: int, w: Array, strip: Array) -> None:
    """Write the products of the columns from `first` on, for the rows from `row` on."""
    d = len(w)
    lanes = v.width(strip)
    side = v.side(strip)
    rows = v.smaller(lanes, len(X) - row)
    columns = v.smaller(STRIP_COLUMNS, d - first)
    in_squares = columns - columns % side if rows == lanes else 0
    for j in range(0, in_squares, side):
        for lane in range(0, lanes, side):
            v.transpose(X, (row + lane) * d + first + j, d, strip, j * lanes + lane, lanes)
    for j in range(in_squares, columns):
        v.store(strip, j * lanes, v.full(strip, 0))
        for lane in range(rows):
            strip[np.uintp(j * lanes + lane)] = X[np.uintp(row + lane), np.uintp(first + j)]
    for j in range(columns):
        v.prefetch(X, (row + lanes) * d + (first + j) * lanes)
        products = load(strip, j * lanes) * w[np.uintp(first + j)]
        v.store(strip, j * lanes, v.where(products == products, products, 0))


@inlined
def _fill_up(strip: Array, start: int, stop: int, low: Any, high: Any) -> Any:
    """Give the strip's columns from `start` to `stop` a filler, and return its sum.

    The filler lies between `low` and `high`, so it displaces no held product. It is as near 0 as
    that allows, so that it cannot swamp the sum.
    """
    filler = v.minimum(v.maximum(low, 0), high)
    for j in range(start, stop):
        v.store(strip, j * v.width(strip), filler)
    return v.cast(filler, np.float64) * (stop - start)


@kernel
def trimmed_dots_abreast(
    X: Array, w: Array, below: int, above: int, like: tuple[int, ...], strip: Array, out: Array
) -> None:
    """Each row's sum of w·x without its lowest and highest products. A NaN product counts as 0.

    Runs have the size of `like`, which is at least each cut and at most half of a row. A sum that
    is infinite may come out as NaN. `out` has room for a whole vector past its last row.
    """
    d = len(w)
    size = len(like)
    lanes = v.width(strip)
    for row in range(0, len(X), lanes):
        _fill_strip(X, row, np.intp(0), w, strip)
        rising = sort(load_run(like, strip, 0))
        falling = reverse(sort(load_run(like, strip, size * lanes)))
        lows, highs = split(rising, falling)
        lows = sort_bitonic(lows)
        highs = sort_bitonic(highs)
        total = no_sums(strip)
        for column in range(2 * size, d, size):
            j = column % STRIP_COLUMNS
            if j == 0:
                _fill_strip(X, row, column, w, strip)
            if column + size > d:
                total = total - _fill_up(strip, j + d - column, j + size, lows[-1], highs[0])
            falling = reverse(sort(load_run(like, strip, j * lanes)))
            lows, rest = split(lows, falling)
            middle, highs = split(rest, highs)
            total += run_sum(middle)
            lows = sort_bitonic(lows)
            highs = sort_bitonic(highs)
        for place in range(below, size):
            total += lows[place]
        for place in range(size - above):
            total += highs[place]
        v.store(out, row, total)
