"""The truncated inner product, (3.1): one row at a time, or several short rows at once.

A single row takes one of three ways, which its own cells and the sizes choose, so that its sum does
not depend on any other row. In each, no product that is cut enters a sum. `buffers` has two rows
from `scratch`, and `start` is where the row begins in the flat X.

Short rows each get a lane. A lane holds back two sorted runs of products: its lowest so far, and
its highest. Each further run is sorted and laid against them in reverse. Of the three products at a
place, the lowest and the highest are held, and the middle one is summed. No branch depends on a
cell. The products come a *strip* of columns at a time, with one vector for each column.
"""

from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel, routine
from filtrun.simd.networks import load_run, reverse, run_sum, sort, sort_bitonic, split
from filtrun.simd.selection import largest, no_counts, no_sums, pad, trimmed_sum, window
from filtrun.simd.vectors import load

# Shorter rows do not repay a sample, nor setting the lanes' extremes aside.
_LONG_ROW = 512
# A sample is cut into parts. An edge is the extreme of a part, at a rank that leaves this share of
# the parts' extremes beyond it. Then about one product in a part's length lies beyond it too.
_SHARE_BEYOND = 5 / 8
# A larger cut repays more parts, whose edges are more precise.
_FEWEST_PARTS = 16
_MOST_PARTS = 64
_CUT_TO_A_PART = 2
# The edges aim past the cut by this many times the relative error of a count of the parts.
_SAFETY = 4.0
# A longer part would cost more to read than the candidates that it spares.
_LONGEST_PART = 128
# With a shorter part, most products would be candidates.
_SHORTEST_PART = 4


# Each size of run is compiled when it is first needed. A longer one would be no faster than
# selecting within each row.
RUN_SIZES = (4, 8, 16, 32)
STRIP_COLUMNS = 2 * max(RUN_SIZES)


@inlined
def _products(X: Array, start: int, w: Array, i: int) -> Any:
    """The vector of products from column i on."""
    return load(X, start + i) * load(w, i)


@inlined
def _numbers(products: Any) -> Any:
    """Products with 0 for NaN."""
    return v.where(products == products, products, 0)


@inlined
def _append_rest(X: Array, start: int, w: Array, z: Array, n: int) -> int:
    """Put the products of the columns that fill no whole vector after `z[:n]`, and count all."""
    rest = len(w) % v.width(z)
    whole = len(w) - rest
    products = v.load_first(z, X, start + whole, rest) * v.load_first(z, w, whole, rest)
    v.store(z, n, _numbers(products))
    pad(z, n + rest)
    return n + rest


@inlined
def _by_selection(X: Array, start: int, w: Array, below: int, above: int, buffers: Array) -> float:
    """The way for any row: write out all the products, and select among them."""
    z = buffers[0]
    lanes = v.width(z)
    whole = len(w) - len(w) % lanes
    for i in range(0, whole, lanes):
        v.prefetch(X, start + i + v.READ_AHEAD * lanes)
        v.store(z, i, _numbers(_products(X, start, w, i)))
    return trimmed_sum(z, _append_rest(X, start, w, z, whole), below, above, buffers[1])


@routine
def _by_extremes(X: Array, start: int, w: Array, below: int, above: int, buffers: Array) -> float:
    """The way to cut at most one product from each end.

    Each lane holds back its lowest and highest product so far, and sums what lies between them.
    """
    z = buffers[0]
    lanes = v.width(z)
    first = _numbers(_products(X, start, w, 0))
    second = _numbers(_products(X, start, w, lanes))
    lowest = v.minimum(first, second)
    highest = v.maximum(first, second)
    inner = no_sums(z)
    for i in range(2 * lanes, len(w) - len(w) % lanes, lanes):
        v.prefetch(X, start + i + v.READ_AHEAD * lanes)
        products = _numbers(_products(X, start, w, i))
        inner += v.maximum(v.minimum(products, highest), lowest)
        lowest = v.minimum(lowest, products)
        highest = v.maximum(highest, products)
    v.store(z, 0, lowest)
    v.store(z, lanes, highest)
    n = _append_rest(X, start, w, z, 2 * lanes)
    return v.lane_sum(inner) + window(z, n, below, above, buffers[1])[0]


@inlined
def _sample_size(d: int, cut: int) -> tuple[int, int]:
    """How many parts a row's sample has, and how long each is."""
    parts = cut // _CUT_TO_A_PART // _FEWEST_PARTS * _FEWEST_PARTS
    parts = min(max(parts, _FEWEST_PARTS), _MOST_PARTS)
    wanted_beyond = (cut + 1) * (1 + _SAFETY / np.sqrt(parts))
    return parts, min(int(d / max(wanted_beyond, parts)), _LONGEST_PART)


@inlined
def _sampled_edges(
    X: Array, start: int, w: Array, parts: int, length: int, buffers: Array
) -> tuple[float, float]:
    """Two products that probably lie a little inside the cuts, from vectors all along the row.

    They are NaN if parts share such an extreme, since then few products may lie beyond it.
    """
    minima = buffers[0]
    maxima = buffers[1]
    lanes = v.width(minima)
    step = len(w) // length // lanes * lanes
    for part in range(0, parts, lanes):
        lowest = v.full(minima, np.inf)
        highest = v.full(maxima, -np.inf)
        for i in range(length):
            products = _products(X, start, w, i * step + part)
            lowest = v.minimum(lowest, products)
            highest = v.maximum(highest, products)
        v.store(minima, part, lowest)
        v.store(maxima, part, highest)
    pad(minima, parts)
    pad(maxima, parts)
    rank = int(_SHARE_BEYOND * parts)
    # The selection works in the part of each buffer that follows the padding.
    low = largest(minima, parts, parts - 1 - rank, minima[parts + lanes :])
    high = largest(maxima, parts, rank, maxima[parts + lanes :])
    beyond = no_counts(minima)
    for part in range(0, parts, lanes):
        beyond += v.ones(load(minima, part) < low) + v.ones(load(maxima, part) > high)
    if v.lane_sum(beyond) < 2 * rank - 1:
        return np.nan, np.nan
    return low, high


@routine
def _by_sample(
    X: Array, start: int, w: Array, below: int, above: int, parts: int, length: int, buffers: Array
) -> float:
    """The way for long rows, in one pass. It gives NaN if the sample misleads.

    The pass sums the products clipped to two edges, and packs the candidates, which are those
    that the clipping moved. If more lie beyond each edge than are cut, all the others count.
    """
    low, high = _sampled_edges(X, start, w, parts, length, buffers)
    if not low < high:
        return np.nan
    z = buffers[0]
    lanes = v.width(z)
    last = len(w) - len(w) % lanes - lanes
    floor = v.full(z, low)
    ceiling = v.full(z, high)
    clipped_sum = no_sums(z)
    n = 0
    # `selection` says why this reads ahead.
    products = _products(X, start, w, 0)
    following = _products(X, start, w, lanes)
    for i in range(0, last + 1, lanes):
        v.prefetch(X, start + len(w) + i)
        after_that = _products(X, start, w, min(i + 2 * lanes, last))
        clipped = v.minimum(ceiling, v.maximum(floor, products))  # NaN goes to the floor.
        clipped_sum += clipped
        n = v.pack(z, n, products, v.ones(clipped == products) == 0)
        products = following
        following = after_that
    pad(z, n)
    under = no_counts(z)
    over = no_counts(z)
    for i in range(0, n, lanes):
        candidates = load(z, i)
        under += v.ones(candidates < floor)
        over += v.ones(candidates > ceiling)
    under_floor = v.lane_sum(under)
    at_ceiling = v.lane_sum(over)
    if under_floor <= below or at_ceiling <= above:
        return np.nan
    if under_floor + at_ceiling < n:  # The other candidates are NaN.
        for i in range(0, n, lanes):
            v.store(z, i, _numbers(load(z, i)))
    inner = v.lane_sum(clipped_sum) - at_ceiling * high - (n - at_ceiling) * low
    n = _append_rest(X, start, w, z, n)
    return inner + window(z, n, below, above, buffers[1])[0]


@kernel
def trimmed_dots(X: Array, w: Array, below: int, above: int, buffers: Array, out: Array) -> None:
    """Each row's sum of w·x without its lowest and highest products. A NaN product counts as 0."""
    d = len(w)
    cut = max(below, above)
    parts, length = _sample_size(d, cut)
    for row in range(len(X)):
        total = np.nan
        if d >= _LONG_ROW and cut <= 1:
            total = _by_extremes(X, row * d, w, below, above, buffers)
        elif d >= _LONG_ROW and length >= _SHORTEST_PART:
            total = _by_sample(X, row * d, w, below, above, parts, length, buffers)
        if not np.isfinite(total):
            total = _by_selection(X, row * d, w, below, above, buffers)
        out[row] = total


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
def trimmed_dots_by_lane(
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
