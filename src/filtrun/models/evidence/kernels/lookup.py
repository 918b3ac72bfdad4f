"""Bins and scores of the evidence model, in integers.

Columns come in chunks of `CHUNK`, and a chunk has a slab of `CHUNK` *slots* for each bin, up to the
most bins that one of its columns has. So column j's bin b is the slot first[j] + b·CHUNK, and one
vector holds the same bin of a whole chunk.

Tables hold T less its value in the column's most usual bin. A score then only needs the columns
that are in another bin, and a spare slot, at 0, repeats the usual bin.
"""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import kernel
from filtrun.simd.selection import load

CHUNK = 32
LEVELS = 255
# This many table entries have a sum that fits in 16 bits.
_RUN = 128


class Layout(NamedTuple):
    """Where each column's bins are. The arrays by column are padded to whole chunks."""

    starts: Array  # (chunks + 1,): each chunk's first slot
    first: Array  # int32: the slot of bin 0
    usual: Array  # int32: the most usual bin
    missing: Array  # int32: the last bin, for missing and unseen values
    open: Array  # int16: 1 for a column that can be changed
    members: Array  # the columns, unit by unit
    bounds: Array  # (units + 1,): where each unit starts in `members`
    grouped: bool


@kernel
def bin_rows(
    X: Array, edges: Array, layout: Layout, categorical: Array, lookup: Array, codes: Array
) -> None:
    """Each cell's bin: the number of its column's edges that it reaches, or its category's bin.

    `edges` is by slot, NaN where there is none. `categorical` has each such column and its place
    in `lookup`.
    """
    d, lanes = X.shape[1], v.width(X)
    for row in range(len(X)):
        out = codes[row]
        for j in range(0, d, lanes):
            v.prefetch(X, row * d + j + v.READ_AHEAD * lanes)
            x = v.load_first(X, X, row * d + j, d - j)
            code = v.ones(x < x)
            for slot in range(layout.first[j] + CHUNK, layout.starts[j // CHUNK + 1], CHUNK):
                code += v.ones(x >= load(edges, slot))
            v.store(out, j, v.where(x == x, code, v.load_as(code, layout.missing, j)))
        for i in range(len(categorical)):
            column, start = categorical[i, 0], categorical[i, 1]
            if X[row, column] >= 0:
                out[column] = lookup[start + int(X[row, column])]


@kernel
def unusual_slots(codes: Array, layout: Layout, slots: Array, counts: Array) -> None:
    """List each row's slots, leaving out the columns that are in their usual bin."""
    for row in range(len(codes)):
        out, n = slots[row], 0
        for j in range(0, codes.shape[1], v.width(slots)):
            code, usual = v.load_as(slots, codes[row], j), load(layout.usual, j)
            n = v.pack(
                out, n, load(layout.first, j) + code * CHUNK, (code < usual) | (code > usual)
            )
        counts[row] = n


@kernel
def by_slot(tables: Array, count: int, out: Array) -> None:
    """Transpose the first `count` components to (chunks, slots, CHUNK), for `add_scores`."""
    slots = tables.shape[1]
    for c in range(0, count, v.side(tables)):
        for s in range(0, slots, v.side(tables)):
            to = (c // CHUNK * slots + s) * CHUNK + c % CHUNK
            v.transpose(tables, c * slots + s, slots, out, to, CHUNK)


@kernel
def add_scores(slots: Array, counts: Array, tables: Array, bias: Array, scores: Array) -> None:
    """Every component's score. One chunk of components serves all rows while it is in cache."""
    for chunk in range(len(tables)):
        table = tables[chunk]
        for row in range(len(slots)):
            listed, n = slots[row], counts[row]
            total = v.cast(v.full(table, 0), np.int32)
            for start in range(0, n, _RUN):
                run = v.full(table, 0)
                for i in range(start, min(start + _RUN, n)):
                    run += load(table, np.intp(listed[np.uintp(i)]) * CHUNK)
                total += run
            v.store(scores[row], chunk * CHUNK, total)
    for row in range(len(slots)):
        for c in range(len(bias)):
            scores[row, c] += bias[c]
