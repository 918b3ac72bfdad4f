"""The largest of a row's drops, found by halving a range of levels and not by sorting.

Drops are int32 between 0 and `top`, with a sum that fits in 32 bits. Zeros follow them up to a
whole vector.
"""

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, routine
from filtrun.simd.selection import affordable, keep_above
from filtrun.simd.vectors import load

# The drops that matter are mostly near the top, so the first level is only this part below it.
_FIRST_STEP = 8
# So many drops are first cut down to a short list, by the largest of each so many.
_MANY = 512
_PART = 8


@inlined
def _above(drops: Array, blocks: int, level: int) -> tuple[int, int]:
    """How many drops are above a level that is not negative, and their sum."""
    count = total = v.full(drops, 0)
    for first in range(0, blocks, v.width(drops)):
        drop = load(drops, first)
        count += v.ones(drop > level)
        total += v.where(drop > level, drop, 0)
    return v.lane_sum(count), v.lane_sum(total)


@inlined
def _next_level(low: int, high: int, top: int) -> int:
    """A level between two that are not neighbours. It leaves the top in steps that double."""
    return v.larger((low + high) >> 1, high - v.larger(top - high, top // _FIRST_STEP + 1))


@inlined
def affordable_blocks(drops: Array, blocks: int, top: int, slack: int, cap: int) -> int:
    """What `affordable` gives, or −1 if the slack is negative."""
    return affordable(drops, blocks, float(slack), float(top), cap) if slack >= 0 else -1


@inlined
def _largest_of_parts(drops: Array, blocks: int, out: Array) -> int:
    """Write the largest drop of each of some disjoint parts, and count the parts."""
    lanes = v.width(drops)
    parts = blocks // (_PART * lanes) * lanes
    for start in range(0, parts, lanes):
        largest = load(drops, start)
        for first in range(start + parts, blocks, parts):
            largest = v.maximum(largest, load(drops, first))
        v.store(out, start, largest)
    return parts


@routine
def cutoff(drops: Array, blocks: int, top: int, budget: int) -> tuple[int, int, int]:
    """A level such that the `budget` largest drops are all those above it, and some equal to it.

    Returns the level, how many of them are equal to it, and the sum of them all.
    """
    low, high = -1, top
    taken = spent = 0
    while taken < budget and high - low > 1:
        level = _next_level(low, high, top)
        count, total = _above(drops, blocks, level)
        if count <= budget:
            high, taken, spent = level, count, total
        else:
            low = level
    return high, budget - taken, spent + (budget - taken) * high


@inlined
def cutoff_level(drops: Array, blocks: int, top: int, budget: int, work: Array) -> tuple[int, int]:
    """The level and the ties of `cutoff`, from a short list if there are many drops.

    If `budget` disjoint parts each have a drop that reaches some floor, no lower drop matters.
    """
    if blocks < v.larger(_MANY, 2 * _PART * budget):
        level, tied, _ = cutoff(drops, blocks, top, budget)
        return level, tied
    parts = _largest_of_parts(drops, blocks, work)
    below_floor = v.larger(cutoff(work, parts, top, budget)[0] - 1, 0)
    level, tied, _ = cutoff(work, keep_above(drops, blocks, below_floor, work), top, budget)
    return v.larger(level, below_floor), tied  # No drop that is off the list may be above it.
