"""Order statistics of one row, without sorting it.

A row is `z[:n]`, free of NaN. Its buffer and the `work` buffer come from `scratch`: both have room
past the row, which is filled with NaN so that whole vectors can be read and every comparison there
fails.
"""

from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, routine

SPARE = 64
# Up to this many vectors, comparing every pair is faster than partitioning.
_FEW = 6


def scratch(rows: int, length: int, dtype: Any = np.float64) -> Array:
    """Buffers for `rows` rows of up to `length` numbers, each on its own cache lines."""
    lanes = v.VECTOR_BYTES // np.dtype(dtype).itemsize
    length = (length // lanes + 1) * lanes + SPARE
    flat = np.empty(rows * length + lanes, dtype)
    start = -flat.__array_interface__["data"][0] % v.VECTOR_BYTES // flat.itemsize
    return flat[start : start + rows * length].reshape(rows, length)


@inlined
def load(array: Array, index: int) -> Any:
    return v.load_as(array, array, index)


@inlined
def pad(z: Array, n: int) -> None:
    v.store(z, n, v.full(z, np.nan))


@routine
def _ranked(z: Array, n: int, first: int, second: int) -> tuple[float, float]:
    """The entries at two ranks from the top, by counting how many exceed each entry."""
    one = two = v.full(z, np.inf)
    for i in range(0, n, v.width(z)):
        part = load(z, i)
        greater = v.ones(part < part)
        for j in range(n):
            greater += v.ones(part < z[np.uintp(j)])
        one = v.minimum(one, v.where(greater <= first, part, np.inf))
        two = v.minimum(two, v.where(greater <= second, part, np.inf))
    return v.lane_min(one), v.lane_min(two)


@routine
def _largest(z: Array, n: int, rank: int, work: Array) -> float:
    """The entry at `rank` from the top, counted from 0, by quickselect. `work` may be `z`."""
    lanes = v.width(z)
    sample = work[len(work) - lanes :]
    while n > _FEW * lanes:
        for i in range(lanes):
            sample[i] = z[(2 * i + 1) * n // (2 * lanes)]
        # Aim a little towards the middle, so that the side to keep is usually the short one.
        guess = rank * lanes // n + (1 if 2 * rank < n else -1)
        pivot = _ranked(sample, lanes, guess, guess)[0]
        greater = equal = v.ones(load(z, 0) < -np.inf)
        for i in range(0, n, lanes):
            greater += v.ones(load(z, i) > pivot)
            equal += v.ones(load(z, i) == pivot)
        above, tied, kept = v.lane_sum(greater), v.lane_sum(equal), 0
        if rank < above:
            for i in range(0, n, lanes):
                kept = v.pack(work, kept, load(z, i), load(z, i) > pivot)
        elif rank < above + tied:
            return pivot
        else:
            rank -= above + tied
            for i in range(0, n, lanes):
                kept = v.pack(work, kept, load(z, i), load(z, i) < pivot)
        z, n = work, kept
        pad(z, n)
    return _ranked(z, n, rank, rank)[0]


@routine
def _fold(z: Array, n: int, classes: int, minima: Array, maxima: Array) -> None:
    """The extremes of each class of positions modulo `classes`, a whole number of vectors."""
    for start in range(0, classes, v.width(z)):
        low = high = load(z, start)
        for i in range(start + classes, n, classes):
            low, high = v.minimum(low, load(z, i)), v.maximum(high, load(z, i))
        v.store(minima, start, low)
        v.store(maxima, start, high)


@routine
def peel(z: Array, n: int, below: int, above: int, work: Array) -> tuple[float, int]:
    """Sum and remove entries that are neither among the `below` lowest nor the `above` highest.

    Returns their sum and the row's new length. The k-th largest of the maxima of disjoint parts
    is at most the row's k-th largest, so one cheap pass says which entries can matter.
    """
    lanes = v.width(z)
    classes = (3 * max(below, above) // 2 + lanes) // lanes * lanes
    pad(z, n)
    if n < 3 * classes:
        return 0.0, n
    minima, maxima = work[: len(work) // 2], work[len(work) // 2 :]
    _fold(z, n, classes, minima, maxima)
    pad(minima, classes)
    pad(maxima, classes)
    low = _largest(minima, classes, classes - 1 - below, minima)
    high = _largest(maxima, classes, above, maxima)
    inner, kept = v.cast(v.full(z, 0), np.float64), 0
    for i in range(0, n, lanes):
        part = load(z, i)
        inner += v.where((part > low) & (part < high), part, 0)
        kept = v.pack(z, kept, part, (part <= low) | (part >= high))
    pad(z, kept)
    return v.lane_sum(inner), kept


@routine
def window(z: Array, n: int, below: int, above: int, work: Array) -> tuple[float, float, float]:
    """The sum of a padded row without its `below` lowest and `above` highest entries.

    Also returns the lowest and highest entries that count. What is left out never enters the
    sum, so it cannot swamp it.
    """
    if n <= _FEW * v.width(z):
        low, high = _ranked(z, n, n - 1 - below, above)
    else:
        low, high = _largest(z, n, n - 1 - below, work), _largest(z, n, above, work)
    if low == high:
        return (n - below - above) * float(low), low, high
    inner = v.cast(v.full(z, 0), np.float64)
    lows = highs = v.ones(load(z, 0) < -np.inf)
    for i in range(0, n, v.width(z)):
        part = load(z, i)
        inner += v.where((part > low) & (part < high), part, 0)
        lows += v.ones(part <= low)
        highs += v.ones(part >= high)
    edges = (v.lane_sum(lows) - below) * float(low) + (v.lane_sum(highs) - above) * float(high)
    return v.lane_sum(inner) + edges, low, high


@routine
def trimmed_sum(z: Array, n: int, below: int, above: int, work: Array) -> float:
    """The sum of a row without its `below` lowest and `above` highest entries. Reorders `z`."""
    inner, n = peel(z, n, below, above, work)
    return inner + window(z, n, below, above, work)[0]


@routine
def bracket(z: Array, n: int, below: int, above: int, work: Array) -> tuple[float, float, float]:
    """Bounds on `trimmed_sum` from two plain passes, and the largest size of an entry.

    With h the mean of at least `above` of the entries, the `above` highest sum to between
    above·h and above·h + Σ(z − h)⁺. The lowest are bounded likewise. The means of the maxima and
    minima of disjoint parts make both bounds tight.
    """
    lanes = v.width(z)
    classes = (max(below, above, 1) + lanes - 1) // lanes * lanes
    if n < 4 * classes:
        return -np.inf, np.inf, 0.0
    pad(z, n)
    minima, maxima = work[: len(work) // 2], work[len(work) // 2 :]
    _fold(z, n, classes, minima, maxima)
    lows = highs = size = least = most = zero = v.full(z, 0)
    for i in range(0, classes, lanes):
        lows += load(minima, i)
        highs += load(maxima, i)
        size = v.maximum(v.maximum(size, load(maxima, i)), zero - load(minima, i))
    low, high = v.lane_sum(lows) / classes, v.lane_sum(highs) / classes
    whole = n - n % lanes
    for i in range(0, whole, lanes):
        least += v.minimum(load(z, i), high)
        most += v.maximum(load(z, i), low)
    rest = load(z, whole)
    least += v.where(rest == rest, v.minimum(rest, high), 0)
    most += v.where(rest == rest, v.maximum(rest, low), 0)
    ends = above * high + below * low
    return v.lane_sum(least) - ends, v.lane_sum(most) - ends, v.lane_max(size)


@routine
def affordable(drops: Array, n: int, slack: float, top: float, cap: int, work: Array) -> int:
    """The largest r ≤ `cap` for which the r largest drops sum to at most `slack`.

    Drops lie between 0 and `top`, and `slack` is not negative. No further drop exceeds the next
    one, so each step can take as many as would fit at that size.
    """
    pad(drops, n)
    # For any h, the r largest sum to at most r·h + Σ(drop − h)⁺. That often settles `cap` at once.
    guess = drops.dtype.type(min(0.8 * slack / max(cap, 1), top))
    sums = raised = v.cast(v.full(drops, 0), np.float64)
    maximal = v.ones(load(drops, 0) < 0)
    for i in range(0, n, v.width(drops)):
        part = load(drops, i)
        sums += v.where(part == part, part, 0)
        raised += v.where(part == part, v.maximum(part, guess), 0)
        maximal += v.ones(part >= top)
    total = v.lane_sum(sums)
    if min(total, v.lane_sum(raised) - max(n - cap, 0) * float(guess)) <= slack:
        return cap
    last = min(cap, n - 1)
    r = int(min(slack / top, last))
    if r < v.lane_sum(maximal):
        return r
    while r < last:
        rest, _, following = window(drops, n, 0, r, work)
        left = slack - (total - rest)
        if left < following or following == 0:
            break
        r += int(min(left / following, last - r))
    return r
