"""Each component's score, and the choice of the best components.

A row's scores are int32, and are followed by padding up to a whole vector.

Summed tables hold T less its value in the term's most usual bin. A score then only needs the terms
that are in another bin, and a spare slot, at 0, repeats the usual bin.
"""

from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.kernels.binning import CHUNK
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel, routine
from filtrun.simd.vectors import load

# The highest entry of a summed table, and the level at which a block's sum saturates.
LEVELS = 255
# No entry of a saturating table is larger. The sum of a block's 2¹⁶ terms then fits in 32 bits.
ENTRY_LIMIT = 2**11
# This many entries of a summed table have a sum that fits in 16 bits.
_RUN = 128

OUT = -(2**31)  # the score of a component that takes no part
LANES = v.VECTOR_BYTES // np.int32().nbytes
_LANE_NUMBERS = np.arange(LANES, dtype=np.int32)
_PAST_EVERY_PLACE = 2**31 - 1

# The places from `start` to `stop`, but for those from `skip_from` to `skip_to`.
Candidates = tuple[int, int, int, int]


@kernel
def by_slot(tables: Array, count: int, out: Array) -> None:
    """Transpose the first `count` components to (chunks, slots, CHUNK), for `summed_scores`."""
    slots = tables.shape[1]
    for component in range(0, count, v.side(tables)):
        for slot in range(0, slots, v.side(tables)):
            target = (component // CHUNK * slots + slot) * CHUNK + component % CHUNK
            v.transpose(tables, component * slots + slot, slots, out, target, CHUNK)


@kernel
def summed_scores(slots: Array, counts: Array, tables: Array, bias: Array, scores: Array) -> None:
    """bias + Σ T[slot]. One chunk of components serves all rows while it is in cache."""
    for chunk in range(len(tables)):
        table = tables[chunk]
        for row in range(len(slots)):
            listed = slots[row]
            total = v.cast(v.full(table, 0), np.int32)
            for start in range(0, counts[row], _RUN):
                run = v.full(table, 0)
                for i in range(start, v.smaller(start + _RUN, counts[row])):
                    run += load(table, np.intp(listed[np.uintp(i)]) * CHUNK)
                total += run
            out = scores[row]
            v.store(out, chunk * CHUNK, total)
            for at in range(chunk * CHUNK, (chunk + 1) * CHUNK, v.width(bias)):
                v.store(out, at, load(out, at) + load(bias, at))


@kernel
def saturating_scores(
    codes: Array,
    first_entry: Array,
    members: Array,
    bounds: Array,
    tables: Array,
    offsets: Array,
    weights: Array,
    bias: Array,
    work: Array,
    sums: Array,
    scores: Array,
) -> None:
    """bias + Σ over blocks of weight · clamp(offset + Σ T[entry], 0, LEVELS).

    Components run along the last axis of every array. `sums` gets what is clamped. One block's
    tables serve all rows while they are in cache, and `work` has room for a block's entries.
    """
    width = len(bias)
    for block in range(len(bounds) - 1):
        terms = members[bounds[block] : bounds[block + 1]]
        for row in range(len(codes)):
            code = codes[row]
            for i in range(len(terms)):
                term = np.uintp(terms[i])
                work[i] = (first_entry[term] + code[term]) * width
            so_far = scores[row]
            for lane in range(0, width, v.width(scores)):
                total = load(offsets, block * width + lane)
                for i in range(len(terms)):
                    total += v.load_as(total, tables, work[i] + lane)
                v.store(sums[row], block * width + lane, total)
                clamped = v.minimum(v.maximum(total, 0), LEVELS)
                score = load(so_far, lane) if block else load(bias, lane)
                v.store(so_far, lane, score + clamped * load(weights, block * width + lane))


@inlined
def places(first: int) -> Any:
    """A vector of the numbers from `first` on."""
    return load(_LANE_NUMBERS, 0) + first


@inlined
def _is_candidate(place: Any, candidates: Candidates) -> Any:
    start, stop, skip_from, skip_to = candidates
    return (place >= start) & (place < stop) & ((place < skip_from) | (place >= skip_to))


@routine
def best_in(scores: Array, candidates: Candidates) -> int:
    """The place of the first of the candidates with the highest score. There must be some."""
    start, stop, skip_from, skip_to = candidates
    best = v.full(scores, OUT)
    found_at = v.full(scores, skip_to if start == skip_from else start)
    for first in range(start & -LANES, stop, LANES):
        place = places(first)
        score = v.where(_is_candidate(place, candidates), load(scores, first), OUT)
        found_at = v.where(score > best, place, found_at)
        best = v.maximum(best, score)
    return v.lane_min(v.where(best == v.lane_max(best), found_at, _PAST_EVERY_PLACE))


@inlined
def between(start: int, stop: int) -> Candidates:
    """The candidates in a range, of which none is skipped."""
    return start, stop, stop, stop


@inlined
def within_reach(
    scores: Array,
    candidates: Candidates,
    level: int,
    reach: int,
    span: int,
    cached: Array,
    out: Array,
) -> int:
    """List the candidates whose score + reach · (span − cached) is at least `level`.

    Returns their number. The caller makes sure that `level` − reach · span fits in 32 bits.
    """
    count = 0
    for first in range(candidates[0] & -LANES, candidates[1], LANES):
        place = places(first)
        needed = v.load_as(scores, cached, first) * reach + (level - reach * span)
        near = _is_candidate(place, candidates) & (load(scores, first) >= needed)
        count = v.pack(out, count, place, near)
    return count


@inlined
def still_near(
    listed: Array,
    start: int,
    stop: int,
    done: int,
    scores: Array,
    cached: Array,
    limits: tuple[int, int, int],
) -> int:
    """Move to a list's front those of a stretch that `within_reach` would list, but for `done`.

    `limits` is that function's level, reach and span. Returns their number.
    """
    level, reach, span = limits
    count = 0
    for i in range(np.uintp(start), np.uintp(stop)):
        place = np.uintp(listed[i])
        past = scores[place] + reach * (span - cached[place]) - level
        if past >= 0 and listed[i] != done:
            listed[count] = listed[i]
            count += 1
    return count
