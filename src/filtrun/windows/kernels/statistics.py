"""The statistics of a window, and the vote among a run's last labels.

Each window is summed afresh, from its oldest reading to its newest. Its statistics thus depend on
nothing outside it, and are the same bits in a batch, in a stream and in exported C.
"""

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
_QUARTERS = 4
LANES = v.VECTOR_BYTES // 8


@kernel
def describe(
    readings: Array, places: Array, length: int, chosen: Array, work: Array, out: Array
) -> None:
    """Write each window's chosen statistics to `out`, one statistic of all channels after another.

    A window is a row of `places`: the row of `readings` that it ends with, and how many rows it
    has. `work` has a vector for each of `STATISTICS`, and `out` is flat, with a vector to spare.
    """
    channels = readings.shape[1]
    for window in range(len(places)):
        row = window * len(chosen) * channels
        # A last vector that is not full spills into places that are written after it.
        for first in range((channels - 1) // LANES * LANES, -1, -LANES):
            count = _measure(readings, first, places[window, 0], places[window, 1], length, work)
            for slot in range(len(chosen)):
                value = v.where(count > 0.0, v.load(work, chosen[slot] * LANES), np.nan)
                v.store(out, row + slot * channels + first, value)


@inlined
def _measure(readings: Array, first: int, end: int, depth: int, length: int, work: Array) -> Array:
    """Put all statistics of the channels from `first` on in `work`, and count their readings.

    Gaps are skipped. Sums are of the distances from the oldest reading, so that a large level
    costs no precision, and a frozen channel has a deviation of exactly 0.
    """
    channels = readings.shape[1]
    zero = v.full(work, 0.0)
    one = v.full(work, 1.0)
    oldest = last = v.full(work, np.nan)
    low = v.full(work, np.inf)
    high = v.full(work, -np.inf)
    count = total = squares = travel = early_count = early_travel = zero
    for quarter in range(_QUARTERS):
        part_count = part_total = zero
        start = v.larger(quarter * length // _QUARTERS, length - depth)
        for t in range(start, (quarter + 1) * length // _QUARTERS):
            at = (end - length + 1 + t) * channels + first
            x = v.load_first(work, readings, at, channels - first)
            is_read = x == x
            oldest = v.where(oldest == oldest, oldest, x)
            distance = v.where(is_read, x - oldest, 0.0)
            part_count += v.where(is_read, one, 0.0)
            part_total += distance
            squares += distance * distance
            low = v.minimum(low, x)
            high = v.maximum(high, x)
            travel += v.maximum(v.maximum(zero, x - last), last - x)
            last = v.where(is_read, x, last)
        count += part_count
        total += part_total
        v.store(work, (_FIRST_QUARTER + quarter) * LANES, part_total / part_count)
        if quarter == 1:
            early_count = count
            early_travel = travel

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
    for place in range(_FIRST_QUARTER, _FIRST_QUARTER + _QUARTERS):
        offset = v.load(work, place * LANES) - shift
        v.store(work, place * LANES, v.where(offset == offset, offset, 0.0))
    return count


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
