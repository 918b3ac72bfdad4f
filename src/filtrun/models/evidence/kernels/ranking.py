"""Choosing among a row's int32 scores, which are followed by padding up to a whole vector."""

from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, routine
from filtrun.simd.vectors import load

OUT = -(2**31)  # the score of a component that takes no part
LANES = v.VECTOR_BYTES // np.int32().nbytes
_LANE_NUMBERS = np.arange(LANES, dtype=np.int32)
_PAST_EVERY_PLACE = 2**31 - 1

# The places from `start` to `stop`, but for those from `skip_from` to `skip_to`.
Field = tuple[int, int, int, int]


@inlined
def places(first: int) -> Any:
    """A vector of the numbers from `first` on."""
    return load(_LANE_NUMBERS, 0) + first


@inlined
def _in_field(place: Any, field: Field) -> Any:
    start, stop, skip_from, skip_to = field
    return (place >= start) & (place < stop) & ((place < skip_from) | (place >= skip_to))


@routine
def best_in(scores: Array, field: Field) -> int:
    """The place of the first of the highest scores in a field, which is not empty."""
    start, stop, skip_from, skip_to = field
    best = v.full(scores, OUT)
    found_at = v.full(scores, skip_to if start == skip_from else start)
    for first in range(start & -LANES, stop, LANES):
        place = places(first)
        score = v.where(_in_field(place, field), load(scores, first), OUT)
        found_at = v.where(score > best, place, found_at)
        best = v.maximum(best, score)
    return v.lane_min(v.where(best == v.lane_max(best), found_at, _PAST_EVERY_PLACE))


@inlined
def between(start: int, stop: int) -> Field:
    """The field that skips nothing."""
    return start, stop, stop, stop


@inlined
def within_reach(
    scores: Array, field: Field, level: int, reach: int, span: int, narrowing: Array, out: Array
) -> int:
    """List the places in a field where score + reach · (span − narrowing) is at least `level`.

    Returns their number. The caller makes sure that `level` − reach · span fits in 32 bits.
    """
    count = 0
    for first in range(field[0] & -LANES, field[1], LANES):
        place = places(first)
        needed = v.load_as(scores, narrowing, first) * reach + (level - reach * span)
        near = _in_field(place, field) & (load(scores, first) >= needed)
        count = v.pack(out, count, place, near)
    return count


@inlined
def still_near(
    listed: Array,
    start: int,
    stop: int,
    done: int,
    scores: Array,
    narrowing: Array,
    threat: tuple[int, int, int],
    nearest_first: bool,
) -> int:
    """Move to a list's front those of a stretch that `within_reach` would list, but for `done`.

    `threat` is that function's level, reach and span. Returns their number.
    """
    level, reach, span = threat
    count = nearest = 0
    furthest_past = -1
    for i in range(np.uintp(start), np.uintp(stop)):
        place = np.uintp(listed[i])
        past = scores[place] + reach * (span - narrowing[place]) - level
        if past >= 0 and listed[i] != done:
            listed[count] = listed[i]
            nearest = count if past > furthest_past else nearest
            furthest_past = v.larger(furthest_past, past)
            count += 1
    if nearest_first:
        listed[0], listed[nearest] = listed[nearest], listed[0]
    return count
