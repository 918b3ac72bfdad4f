"""Order statistics of one row without sorting it, and its sums by unit.

A row is `z[:n]`, free of NaN. Its buffer and the `work` buffer come from `scratch`: both have room
past the row, which is filled with NaN so that whole vectors can be read and every comparison there
fails.

A loop that packs reads one vector ahead. Where `pack` writes depends on the comparisons before it,
and a read that comes after such a write may have to wait for them.
"""

from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, routine
from filtrun.simd.vectors import load

# Entries past a row: room for its padding, for what `pack` overwrites, and for a sample of pivots.
SPARE = 64
# Up to this many entries, comparing every pair is faster than partitioning. It finds two ranks at
# the cost of one, so it pays for longer where both are wanted.
_FEW = 40
_FEW_FOR_TWO_RANKS = 64
# The extremes of a row's parts repay their pass only if each part has this many entries.
_PART_TO_PEEL = 3
_PART_TO_BRACKET = 4
# `affordable` guesses the smallest drop that counts as this share of the mean that would just fit.
# Any share is correct. One under 1 leaves room for the drops that are larger than the mean.
_GUESS_SHARE = 0.8
# The drops that count are mostly near the top, so its first level is only this share below it.
_FIRST_STEP = 0.125
# From this many drops on, it pays to discard those that cannot count.
_MANY_DROPS = 128


def scratch(rows: int, length: int, dtype: Any = np.float64) -> Array:
    """Buffers for `rows` rows of up to `length` numbers, each on its own cache lines."""
    lanes = v.VECTOR_BYTES // np.dtype(dtype).itemsize
    length = (length // lanes + 1) * lanes + SPARE
    flat = np.empty(rows * length + lanes, dtype)
    address = flat.__array_interface__["data"][0]
    bytes_to_boundary = -address % v.VECTOR_BYTES
    start = bytes_to_boundary // flat.itemsize
    return flat[start : start + rows * length].reshape(rows, length)


@inlined
def pad(z: Array, n: int) -> None:
    """Write a vector of NaN after the first n entries."""
    v.store(z, n, v.full(z, np.nan))


@inlined
def no_counts(z: Array) -> Any:
    """Integer zeros, one for each lane of this array's vectors."""
    return v.ones(v.full(z, 0) < 0)


@inlined
def no_sums(z: Array) -> Any:
    """Zeros in float64, one for each lane of this array's vectors."""
    return v.cast(v.full(z, 0), np.float64)


@routine
def ranked(z: Array, n: int, first: int, second: int) -> tuple[float, float]:
    """The entries at two ranks from the top, by counting how many exceed each entry."""
    at_first = v.full(z, np.inf)
    at_second = v.full(z, np.inf)
    for i in range(0, n, v.width(z)):
        part = load(z, i)
        greater = no_counts(z)
        for j in range(n):
            greater += v.ones(part < z[np.uintp(j)])
        at_first = v.minimum(at_first, v.where(greater <= first, part, np.inf))
        at_second = v.minimum(at_second, v.where(greater <= second, part, np.inf))
    return v.lane_min(at_first), v.lane_min(at_second)


@routine
def largest(z: Array, n: int, rank: int, work: Array) -> float:
    """The entry at `rank` from the top, counted from 0, by quickselect. `work` may be `z`."""
    lanes = v.width(z)
    sample = work[len(work) - lanes :]
    while n > _FEW:
        for i in range(lanes):
            sample[i] = z[(2 * i + 1) * n // (2 * lanes)]
        # Aim a little towards the middle, so that the side to keep is usually the short one.
        guess = rank * lanes // n + (1 if 2 * rank < n else -1)
        pivot = ranked(sample, lanes, guess, guess)[0]
        greater = no_counts(z)
        equal = no_counts(z)
        for i in range(0, n, lanes):
            greater += v.ones(load(z, i) > pivot)
            equal += v.ones(load(z, i) == pivot)
        above = v.lane_sum(greater)
        tied = v.lane_sum(equal)
        if above <= rank < above + tied:
            return pivot
        # Keep what is above the pivot, or else what is below it.
        floor = v.full(z, pivot if rank < above else np.inf)
        ceiling = v.full(z, -np.inf if rank < above else pivot)
        if rank >= above:
            rank -= above + tied
        kept = 0
        part = load(z, 0)
        for i in range(0, n, lanes):
            following = load(z, i + lanes)
            kept = v.pack(work, kept, part, (part > floor) | (part < ceiling))
            part = following
        z = work
        n = kept
        pad(z, n)
    return ranked(z, n, rank, rank)[0]


@routine
def fold(z: Array, n: int, parts: int, minima: Array, maxima: Array) -> None:
    """The extremes of each part of a row: its positions modulo `parts`, which is whole vectors."""
    for start in range(0, parts, v.width(z)):
        low = load(z, start)
        high = low
        for i in range(start + parts, n, parts):
            low = v.minimum(low, load(z, i))
            high = v.maximum(high, load(z, i))
        v.store(minima, start, low)
        v.store(maxima, start, high)


@inlined
def _parts_to_find(count: int, lanes: int) -> int:
    """Half as many parts again as entries to find, so that few of those entries share a part."""
    return (3 * count // 2 + lanes) // lanes * lanes


@routine
def top_places(z: Array, n: int, count: int, work: Array, places: Array) -> int:
    """List in `places` where a row's `count` highest entries are, and return how many it listed.

    No entry may be negative, and one that is 0 is never listed. A tie goes to the first. `places`
    is a third buffer from `scratch`, and all three hold float64.
    """
    lanes = v.width(z)
    parts = _parts_to_find(count, lanes)
    pad(z, n)
    # First an edge that is at most the highest entry to leave out.
    if count >= n:
        edge = 0.0
    elif n < _PART_TO_PEEL * parts:
        edge = largest(z, n, count, work)
    else:
        fold(z, n, parts, places, work)
        pad(work, parts)
        edge = largest(work, parts, count, work)
    for i in range(lanes):
        places[i] = i
    place = load(places, 0)
    listed = 0
    part = load(z, 0)
    for i in range(0, n, lanes):
        following = load(z, i + lanes)
        listed = v.pack(places, listed, place + i, part > edge)
        part = following
    if listed > count:
        candidates = listed
        for i in range(candidates):
            work[i] = z[np.uintp(np.intp(places[i]))]
        pad(work, candidates)
        edge = largest(work, candidates, count, work)
        listed = 0
        for i in range(candidates):
            places[np.uintp(listed)] = places[i]
            listed += z[np.uintp(np.intp(places[i]))] > edge
    if edge > 0:
        for i in range(n):
            if listed == count:
                break
            places[np.uintp(listed)] = i
            listed += z[i] == edge
    return listed


@routine
def peel(z: Array, n: int, below: int, above: int, work: Array) -> tuple[float, int]:
    """Sum and remove entries that are neither among the `below` lowest nor the `above` highest.

    Returns their sum and the row's new length. The k-th largest of the maxima of disjoint parts
    is at most the row's k-th largest, so one cheap pass says which entries can matter.
    """
    lanes = v.width(z)
    parts = _parts_to_find(max(below, above), lanes)
    pad(z, n)
    if n < _PART_TO_PEEL * parts:
        return 0.0, n
    minima = work[: len(work) // 2]
    maxima = work[len(work) // 2 :]
    fold(z, n, parts, minima, maxima)
    pad(minima, parts)
    pad(maxima, parts)
    low = largest(minima, parts, parts - 1 - below, minima)
    high = largest(maxima, parts, above, maxima)
    inner = no_sums(z)
    kept = 0
    part = load(z, 0)
    for i in range(0, n, lanes):
        following = load(z, i + lanes)
        inner += v.where((part > low) & (part < high), part, 0)
        kept = v.pack(z, kept, part, (part <= low) | (part >= high))
        part = following
    pad(z, kept)
    return v.lane_sum(inner), kept


@routine
def window(z: Array, n: int, below: int, above: int, work: Array) -> tuple[float, float, float]:
    """The sum of a padded row without its `below` lowest and `above` highest entries.

    Also returns the lowest and highest entries that count. What is left out never enters the
    sum, so it cannot swamp it.
    """
    if n <= _FEW_FOR_TWO_RANKS:
        low, high = ranked(z, n, n - 1 - below, above)
    else:
        low = largest(z, n, n - 1 - below, work)
        high = largest(z, n, above, work)
    if low == high:
        return (n - below - above) * float(low), low, high
    inner = no_sums(z)
    lows = no_counts(z)
    highs = no_counts(z)
    for i in range(0, n, v.width(z)):
        part = load(z, i)
        inner += v.where((part > low) & (part < high), part, 0)
        lows += v.ones(part <= low)
        highs += v.ones(part >= high)
    # Of the entries that tie with an edge, only some are left out.
    at_low = v.lane_sum(lows) - below
    at_high = v.lane_sum(highs) - above
    edges = at_low * float(low) + at_high * float(high)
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
    parts = (max(below, above, 1) + lanes - 1) // lanes * lanes
    if n < _PART_TO_BRACKET * parts:
        return -np.inf, np.inf, 0.0
    pad(z, n)
    minima = work[: len(work) // 2]
    maxima = work[len(work) // 2 :]
    fold(z, n, parts, minima, maxima)
    zero = v.full(z, 0)
    lows = zero
    highs = zero
    size = zero
    for i in range(0, parts, lanes):
        lows += load(minima, i)
        highs += load(maxima, i)
        size = v.maximum(size, load(maxima, i))
        size = v.maximum(size, zero - load(minima, i))
    low = v.lane_sum(lows) / parts
    high = v.lane_sum(highs) / parts
    least = zero
    most = zero
    whole = n - n % lanes
    for i in range(0, whole, lanes):
        least += v.minimum(load(z, i), high)
        most += v.maximum(load(z, i), low)
    rest = load(z, whole)
    in_row = rest == rest
    least += v.where(in_row, v.minimum(rest, high), 0)
    most += v.where(in_row, v.maximum(rest, low), 0)
    ends = above * high + below * low
    return v.lane_sum(least) - ends, v.lane_sum(most) - ends, v.lane_max(size)


@inlined
def keep_above(z: Array, n: int, level: float, out: Array) -> int:
    """Write the entries above a level and then a vector of zeros, and count the first.

    `out` may be `z`.
    """
    kept = 0
    for i in range(0, n, v.width(z)):
        kept = v.pack(out, kept, load(z, i), load(z, i) > level)
    v.store(out, kept, v.full(out, 0))
    return kept


@routine
def affordable(drops: Array, n: int, slack: float, top: float, cap: int) -> int:
    """The largest r ≤ `cap` for which the r largest of n drops sum to at most `slack` ≥ 0.

    The drops lie between 0 and `top`. They are float64, or int32 with a sum that fits in 32 bits.
    Zeros follow them up to a whole vector, and they may be overwritten.
    """
    if cap * top <= slack:
        return cap
    # For any h, the r largest sum to at most r·h + Σ(drop − h)⁺. That often settles `cap` at once.
    guess = drops.dtype.type(_GUESS_SHARE * slack / cap)
    zero = sums = excess = v.full(drops, 0)
    maximal = no_counts(drops)
    for i in range(0, n, v.width(drops)):
        part = load(drops, i)
        sums += part
        excess += v.maximum(zero, part - guess)
        maximal += v.ones(part >= top)
    if v.lane_sum(sums) <= slack or cap * float(guess) + v.lane_sum(excess) <= slack:
        return cap
    last = v.smaller(cap, n - 1)
    at_the_top = v.smaller(int(slack / top), last)
    if at_the_top < v.lane_sum(maximal):
        return at_the_top
    return _bisect_drops(drops, n, slack, top, last)


@inlined
def _bisect_drops(drops: Array, n: int, slack: float, top: float, cap: int) -> int:
    """What `affordable` is, if not all the drops fit.

    The drops above `high` fit, and those from `low` up do not. So the next ones lie between the
    two, and r is settled once it is the same whichever of them they are at.
    """
    low, high = 0.0, top
    taken, left = 0, slack
    while left < (cap - taken) * high:
        more = int(left / high)
        if low >= high or (more + 1) * low > left:
            return taken + more
        step = max(top - high, _FIRST_STEP * top)  # It doubles, until halving takes over.
        middle = max((low + high) / 2, high - step)
        level = drops.dtype.type(middle if middle < high else low)
        counts = no_counts(drops)
        sums = next_under = v.full(drops, 0)
        next_over = v.full(drops, top)
        for i in range(0, n, v.width(drops)):
            part = load(drops, i)
            is_above = part > level
            above = v.where(is_above, part, 0)
            counts += v.ones(is_above)
            sums += above
            next_under = v.maximum(next_under, part - above)
            next_over = v.minimum(next_over, v.where(is_above, part, top))
        spent = v.lane_sum(sums)
        if spent <= slack:
            high = float(v.lane_max(next_under))
            taken, left = v.lane_sum(counts), slack - spent
        else:
            low = float(v.lane_min(next_over))
            if n >= _MANY_DROPS:
                n = keep_above(drops, n, level, drops)
    return cap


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
