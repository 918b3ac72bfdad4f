"""From a row's cells to the codes of their bins, and from those to its components' scores.

Terms come in chunks of `CHUNK`, and a chunk has a slab of `CHUNK` *slots* for each bin, up to the
most bins that one of its terms has. So term j's bin b is the slot first[j] + b·CHUNK, and one
vector holds the same bin of a whole chunk.

A row's scores are int32, and are followed by padding up to a whole vector. Summed tables hold T
less its value in the term's most usual bin. A score then only needs the terms that are in another
bin, and a spare slot, at 0, repeats the usual bin.
"""

from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel, routine
from filtrun.simd.vectors import load

CHUNK = 32
# The multiplier of the 64-bit Fowler–Noll–Vo hash, and a shift that mixes its halves.
_HASH_FACTOR = np.uint64(0x100000001B3)
_HASH_SHIFT = np.uint64(32)

# The highest entry of a summed table, and the level at which a block's sum saturates.
LEVELS = 255
# No entry of a saturating table is larger. The sum of a block's 2¹⁶ terms then fits in 32 bits.
ENTRY_LIMIT = 2**11
# This many entries of a summed table have a sum that fits in 16 bits.
_RUN = 128
_ROWS_TO_AN_EDGE = 4

OUT = -(2**31)  # the score of a component that takes no part
LANES = v.VECTOR_BYTES // np.int32().nbytes
_LANE_NUMBERS = np.arange(LANES, dtype=np.int32)
_PAST_EVERY_PLACE = 2**31 - 1

# The places from `start` to `stop`, but for those from `skip_from` to `skip_to`.
Candidates = tuple[int, int, int, int]


class SlotLayout(NamedTuple):
    """Where each term's bins are. The arrays by term are padded to whole chunks."""

    starts: Array  # (chunks + 1,): each chunk's first slot
    first: Array  # int32: the slot of bin 0
    usual: Array  # int32: the most usual bin
    missing: Array  # int32: the last bin, for missing and unseen values


@kernel
def combine_columns(X: Array, starts: Array, columns: Array, weights: Array, out: Array) -> None:
    """Each term's weighted sum of columns, added in a fixed order."""
    for row in range(len(X)):
        cells = X[row]
        for term in range(len(starts) - 1):
            total = 0.0
            for i in range(np.uintp(starts[term]), np.uintp(starts[term + 1])):
                total += weights[i] * cells[np.uintp(columns[i])]
            out[row, term] = total


@inlined
def _cells(X: Array, row: int, j: int) -> Any:
    """The vector of a row's cells from column j on, with 0 past the last."""
    width = X.shape[1]
    at = row * width + j
    v.prefetch(X, at + _ROWS_TO_AN_EDGE * width)
    return load(X, at) if j + v.width(X) <= width else v.load_first(X, X, at, width - j)


@inlined
def _bin_together(
    X: Array, rows: tuple[int, ...], edges: Array, layout: SlotLayout, codes: Array, has_gap: Array
) -> None:
    """Bin four rows by their edges, each of which is loaded once for them all."""
    a, b, c, d = rows
    whole_a = whole_b = whole_c = whole_d = one = v.ones(v.full(X, 0) == 0)
    for j in range(0, X.shape[1], v.width(X)):
        x_a, x_b, x_c, x_d = _cells(X, a, j), _cells(X, b, j), _cells(X, c, j), _cells(X, d, j)
        # Counting down from the bin for gaps leaves NaN there, since it is below no edge.
        missing = v.load_as(one, layout.missing, j)
        bin_a = v.where(x_a == x_a, missing - 1, missing)
        bin_b = v.where(x_b == x_b, missing - 1, missing)
        bin_c = v.where(x_c == x_c, missing - 1, missing)
        bin_d = v.where(x_d == x_d, missing - 1, missing)
        whole_a = v.where(x_a == x_a, whole_a, 0)
        whole_b = v.where(x_b == x_b, whole_b, 0)
        whole_c = v.where(x_c == x_c, whole_c, 0)
        whole_d = v.where(x_d == x_d, whole_d, 0)
        slot = layout.first[np.uintp(j)] + CHUNK
        gaps_slot = layout.starts[np.uintp(j // CHUNK + 1)] - CHUNK
        while slot < gaps_slot:
            edge = load(edges, slot)
            bin_a = bin_a - v.ones(x_a < edge)
            bin_b = bin_b - v.ones(x_b < edge)
            bin_c = bin_c - v.ones(x_c < edge)
            bin_d = bin_d - v.ones(x_d < edge)
            slot += CHUNK
        v.store(codes[a], j, v.maximum(bin_a, 0))
        v.store(codes[b], j, v.maximum(bin_b, 0))
        v.store(codes[c], j, v.maximum(bin_c, 0))
        v.store(codes[d], j, v.maximum(bin_d, 0))
    has_gap[a] = not v.lane_min(whole_a)
    has_gap[b] = not v.lane_min(whole_b)
    has_gap[c] = not v.lane_min(whole_c)
    has_gap[d] = not v.lane_min(whole_d)


@kernel
def bin_rows(
    X: Array,
    edges: Array,
    layout: SlotLayout,
    categorical: Array,
    category_bins: Array,
    codes: Array,
    has_gap: Array,
) -> None:
    """Each value's bin: the number of its term's edges that it reaches, or its category's bin.

    `edges` is by slot, NaN where there is none. `categorical` has each categorical term and its
    place in `category_bins`. `has_gap` marks the rows with a NaN.
    """
    last = len(X) - 1
    for first in range(0, len(X), _ROWS_TO_AN_EDGE):
        rows = (
            first,
            v.smaller(first + 1, last),
            v.smaller(first + 2, last),
            v.smaller(first + 3, last),
        )
        _bin_together(X, rows, edges, layout, codes, has_gap)
    for row in range(len(X)):
        for i in range(len(categorical)):
            term, start = categorical[i, 0], categorical[i, 1]
            if X[row, term] >= 0:
                codes[row, term] = category_bins[start + int(X[row, term])]


@inlined
def _bin_of(value: float, term: int, edges: Array, layout: SlotLayout) -> int:
    """The bin that `bin_rows` gives one value of a numeric term."""
    code = layout.missing[term] - (value == value)
    for edge in range(1, layout.missing[term]):
        code -= value < edges[np.uintp(layout.first[term] + edge * CHUNK)]
    return code


@kernel
def bin_csr(
    starts: Array, terms: Array, values: Array, edges: Array, layout: SlotLayout, codes: Array
) -> None:
    """Write the bins of the values of CSR rows over those of zeros. A term of −1 is not read."""
    for row in range(len(codes)):
        for i in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            if terms[i] >= 0:
                term = np.uintp(terms[i])
                codes[row, term] = _bin_of(values[i], term, edges, layout)


@kernel
def unusual_slots(codes: Array, layout: SlotLayout, slots: Array, counts: Array) -> None:
    """List each row's slots, leaving out the terms that are in their usual bin."""
    for row in range(len(codes)):
        count = 0
        for j in range(0, codes.shape[1], v.width(slots)):
            code = v.load_as(slots, codes[row], j)
            usual = load(layout.usual, j)
            slot = load(layout.first, j) + code * CHUNK
            count = v.pack(slots[row], count, slot, (code < usual) | (code > usual))
        counts[row] = count


@kernel
def count_bins(
    codes: Array, rows: Array, y: Array, weight: Array, layout: SlotLayout, counts: Array
) -> None:
    """Add the weight of some rows to `counts`, by class and slot."""
    for row in rows:
        of_class = counts[y[row]]
        for j in range(codes.shape[1]):
            of_class[np.uintp(layout.first[j] + codes[row, j] * CHUNK)] += weight[row]


@kernel
def hash_rows(X: Array, hashes: Array) -> None:
    """Mix each row's cells into its hash. All NaNs are one value, and so are 0 and −0."""
    for row in range(len(X)):
        for j in range(X.shape[1]):
            x = np.float64(X[row, j]) + 0.0
            bits = np.float64(x if x == x else np.nan).view(np.uint64)
            mixed = (hashes[row] ^ bits) * _HASH_FACTOR
            hashes[row] = mixed ^ (mixed >> _HASH_SHIFT)


@kernel
def move_rows(
    codes: Array, all_codes: Array, ends: Array, lengths: Array, ordered_bins: Array
) -> None:
    """Add to each row its length times the difference of its two `ends`, to the nearest bin.

    `ordered_bins` is each term's number of bins of values, or 0 if they have no order. A term
    stays as it is if one of the three rows is not in such a bin.
    """
    for row in range(len(codes)):
        for term in range(0, codes.shape[1], v.width(lengths)):
            code = v.load_as(lengths, codes[row], term)
            to = v.load_as(lengths, all_codes[ends[0, row]], term)
            away = v.load_as(lengths, all_codes[ends[1, row]], term)
            bins = load(ordered_bins, term)
            moved = code + (to - away) * lengths[row] + 0.5
            moved = v.maximum(v.minimum(moved, bins - 1), 0)
            movable = v.maximum(v.maximum(to, away), code) < bins
            v.store(codes[row], term, v.cast(v.where(movable, moved, code), np.int32))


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
