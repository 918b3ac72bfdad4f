"""The statistics of a window, and the vote among a run's last labels.

Readings are joined into *blocks*, blocks into quarters, and quarters into the window, each from the
oldest to the newest. The statistics thus depend on nothing outside the window, and are the same
bits in a batch, in a stream and in exported C. Overlapping windows share blocks, so that a row of a
log takes about 2√length joins.
"""

import math
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel

# docs/windows.md defines them. A model file names those that its model reads.
STATISTICS = (
    "last",
    "mean",
    "deviation",
    "minimum",
    "maximum",
    "range",
    "step",
    "early step",
    "late step",
    "roughness",
    "quarter 1",
    "quarter 2",
    "quarter 3",
    "quarter 4",
)
_LAST, _MEAN, _DEVIATION, _MINIMUM, _MAXIMUM, _RANGE = range(6)
_STEP, _EARLY_STEP, _LATE_STEP, _ROUGHNESS, _FIRST_QUARTER = range(6, 11)
QUARTERS = 4
LANES = v.VECTOR_BYTES // 8

# A *summary* of some readings has a vector of channels for each of: their count, the oldest, the
# last, the lowest, the highest, the sum of their distances from the oldest, the sum of the squares
# of those, and the sum of the sizes of their steps. Distances keep a high level from costing
# precision, and give a frozen channel a deviation of exactly 0.
Summary = tuple[Any, Any, Any, Any, Any, Any, Any, Any]
SUMMARY_SIZE = 8 * LANES
_COUNT, _OLDEST, _TOTAL, _TRAVEL = 0, 1, 5, 7
# One vector of channels is taken through so many lengths of windows, to use its blocks again.
_LENGTHS_AT_ONCE = 8


def block_length(length: int) -> int:
    """The readings of a block: about √length, and so that few are left at the end of a quarter."""
    quarter = max(length // QUARTERS, 1)
    return quarter // -(-quarter // math.isqrt(length))


@kernel
def describe(
    readings: Array,
    places: Array,
    length: int,
    block: int,
    chosen: Array,
    work: Array,
    cached: Array,
    out: Array,
) -> None:
    """Write each window's chosen statistics to `out`, one statistic of all channels after another.

    A window is a row of `places`: the row of `readings` that it ends with, and how many rows it
    has. `out` is flat, with a vector to spare. `cached` starts as −1s, a power of two of them, and
    `work` has a vector for each of `STATISTICS` and then a summary for each of those −1s.
    """
    channels = readings.shape[1]
    at_once = _LENGTHS_AT_ONCE * length
    for start in range(0, len(places), at_once):
        # A last vector that is not full spills into places that are written after it.
        for first in range((channels - 1) // LANES * LANES, -1, -LANES):
            for window in range(start, v.smaller(start + at_once, len(places))):
                stop = places[window, 0] + 1
                depth = places[window, 1]
                count = _measure(readings, first, stop, depth, length, block, work, cached)
                for slot in range(len(chosen)):
                    value = v.where(count > 0.0, v.load(work, chosen[slot] * LANES), np.nan)
                    v.store(out, (window * len(chosen) + slot) * channels + first, value)


@inlined
def _measure(
    readings: Array,
    first: int,
    stop: int,
    depth: int,
    length: int,
    block: int,
    work: Array,
    cached: Array,
) -> Array:
    """Put all statistics of the channels from `first` on in `work`, and count their readings."""
    whole = early = _nothing(work)
    for quarter in range(QUARTERS):
        part = _nothing(work)
        part_stop = stop - length + (quarter + 1) * length // QUARTERS
        for row in range(stop - length + quarter * length // QUARTERS, part_stop, block):
            rows = v.larger(row, stop - depth), v.smaller(row + block, part_stop)
            part = _joined(part, _block(readings, first, rows, block, work, cached))
        whole = _joined(whole, part)
        part_shift = (part[_OLDEST] - whole[_OLDEST]) + part[_TOTAL] / part[_COUNT]
        v.store(work, (_FIRST_QUARTER + quarter) * LANES, part_shift)
        if quarter == 1:
            early = whole

    count, oldest, last, low, high, total, squares, travel = whole
    early_count, early_travel = early[_COUNT], early[_TRAVEL]
    shift = total / count
    deviation = v.sqrt(v.maximum(squares / count - shift * shift, 0.0))
    step = travel / v.maximum(count - 1.0, 1.0)
    v.store(work, _LAST * LANES, last)
    v.store(work, _MEAN * LANES, oldest + shift)
    v.store(work, _DEVIATION * LANES, deviation)
    v.store(work, _MINIMUM * LANES, low)
    v.store(work, _MAXIMUM * LANES, high)
    v.store(work, _RANGE * LANES, high - low)
    v.store(work, _STEP * LANES, step)
    v.store(work, _EARLY_STEP * LANES, early_travel / v.maximum(early_count - 1.0, 1.0))
    late_step = (travel - early_travel) / v.maximum(count - early_count, 1.0)
    v.store(work, _LATE_STEP * LANES, late_step)
    v.store(work, _ROUGHNESS * LANES, v.where(deviation > 0.0, step / deviation, 0.0))
    for place in range(_FIRST_QUARTER, _FIRST_QUARTER + QUARTERS):
        offset = v.load(work, place * LANES) - shift
        v.store(work, place * LANES, v.where(offset == offset, offset, 0.0))
    return count


@inlined
def _block(
    readings: Array, first: int, rows: tuple[int, int], block: int, work: Array, cached: Array
) -> Summary:
    """The summary of some rows. That of a whole block is kept for the next windows."""
    start, stop = rows
    channels = readings.shape[1]
    slot = start & (len(cached) - 1)
    at = len(STATISTICS) * LANES + slot * SUMMARY_SIZE
    is_whole = stop - start == block
    if is_whole and cached[slot] == start * channels + first:
        return _loaded(work, at)
    found = _nothing(work)
    zero = v.full(work, 0.0)
    for row in range(start, stop):
        x = v.load_first(work, readings, row * channels + first, channels - first)
        count = v.where(x == x, v.full(work, 1.0), 0.0)
        found = _joined(found, (count, x, x, x, x, zero, zero, zero))
    if is_whole:
        cached[slot] = start * channels + first
        for field in range(len(found)):
            v.store(work, at + field * LANES, found[field])
    return found


@inlined
def _nothing(like: Array) -> Summary:
    zero = v.full(like, 0.0)
    gap = v.full(like, np.nan)
    return zero, gap, gap, v.full(like, np.inf), v.full(like, -np.inf), zero, zero, zero


@inlined
def _loaded(work: Array, at: int) -> Summary:
    return (
        v.load(work, at),
        v.load(work, at + LANES),
        v.load(work, at + 2 * LANES),
        v.load(work, at + 3 * LANES),
        v.load(work, at + 4 * LANES),
        v.load(work, at + 5 * LANES),
        v.load(work, at + 6 * LANES),
        v.load(work, at + 7 * LANES),
    )


@inlined
def _joined(earlier: Summary, later: Summary) -> Summary:
    """The summary of some readings and those after them. Either may be of nothing but gaps."""
    count, oldest, last, low, high, total, squares, travel = earlier
    more, next_oldest, next_last, next_low, next_high, next_total, next_squares, next_travel = later
    has_both = count * more > 0.0
    # The later distances grow by this when they are taken from the earlier oldest reading.
    lift = v.where(has_both, next_oldest - oldest, 0.0)
    lifted = next_total + more * lift
    # A lift of 0 times a sum that overflows would be NaN, where C copies the summary.
    more_squares = v.where(has_both, lift * (next_total + lifted), 0.0)
    rise = next_oldest - last
    step = v.where(rise == rise, v.maximum(rise, last - next_oldest), 0.0)
    return (
        count + more,
        v.where(count > 0.0, oldest, next_oldest),
        v.where(more > 0.0, next_last, last),
        v.minimum(low, next_low),
        v.maximum(high, next_high),
        total + lifted,
        squares + (next_squares + more_squares),
        travel + (next_travel + step),
    )


@kernel
def vote(verdicts: Array, places: Array, smooth: int, tally: Array, out: Array) -> None:
    """Write the commonest label of each row's last verdicts, and the radius of that.

    A row of `verdicts` or of `out` is a class index and a radius, and `places` are as in
    `describe`. The radius is the largest that over half of `smooth` rows have with that label,
    since those outvote all others. `tally` has a 0 for each class, and is left so.
    """
    for row in range(len(places)):
        stop = places[row, 0] + 1
        start = stop - places[row, 1]
        label = verdicts[start, 0]
        for i in range(start, stop):
            voted = verdicts[i, 0]
            tally[voted] += 1
            if tally[voted] > tally[label] or (tally[voted] == tally[label] and voted < label):
                label = voted
        most = 0
        for i in range(start, stop):
            tally[verdicts[i, 0]] = 0
            most = v.larger(most, verdicts[i, 1])

        radius = 0
        while radius < most:
            middle = (radius + most + 1) // 2
            holding = 0
            for i in range(start, stop):
                holding += (verdicts[i, 0] == label) & (verdicts[i, 1] >= middle)
            if 2 * holding > smooth:
                radius = middle
            else:
                most = middle - 1
        out[row, 0] = label
        out[row, 1] = radius
