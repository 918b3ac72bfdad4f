"""From encoded rows to terms and their bins, and counting and varying the bins for training.

Terms come in chunks of `CHUNK`, and a chunk has a slab of `CHUNK` *slots* for each bin, up to the
most bins that one of its terms has. So term j's bin b is the slot first[j] + b·CHUNK, and one
vector holds the same bin of a whole chunk.
"""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel
from filtrun.simd.vectors import load

CHUNK = 32
# The multiplier of the 64-bit Fowler–Noll–Vo hash, and a shift that mixes its halves.
_HASH_FACTOR = np.uint64(0x100000001B3)
_HASH_SHIFT = np.uint64(32)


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
    width = X.shape[1]
    lanes = v.width(X)
    for row in range(len(X)):
        out = codes[row]
        present = v.full(X, 0) == 0
        for j in range(0, width, lanes):
            at = row * width + j
            v.prefetch(X, at + v.READ_AHEAD * lanes)
            x = load(X, at) if j + lanes <= width else v.load_first(X, X, at, width - j)
            present = present & (x == x)
            # Counting down from the bin for gaps leaves NaN there, since it is below no edge.
            below = v.ones(x == x)
            slot = layout.first[np.uintp(j)] + CHUNK
            gaps_slot = layout.starts[np.uintp(j // CHUNK + 1)] - CHUNK
            while slot < gaps_slot:
                below += v.ones(x < load(edges, slot))
                slot += CHUNK
            v.store(out, j, v.maximum(v.load_as(below, layout.missing, j) - below, 0))
        has_gap[row] = not v.lane_min(v.ones(present))
        for i in range(len(categorical)):
            term, start = categorical[i, 0], categorical[i, 1]
            if X[row, term] >= 0:
                out[term] = category_bins[start + int(X[row, term])]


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
