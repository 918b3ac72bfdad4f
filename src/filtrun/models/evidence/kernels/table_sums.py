"""Each component's score, in integers.

Summed tables hold T less its value in the term's most usual bin. A score then only needs the terms
that are in another bin, and a spare slot, at 0, repeats the usual bin.
"""

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.kernels.coding import CHUNK
from filtrun.simd import vectors as v
from filtrun.simd.compilation import kernel
from filtrun.simd.selection import load

# The highest entry of a summed table, and the level at which a block's sum saturates.
LEVELS = 255
# This many entries of a summed table have a sum that fits in 16 bits.
_RUN = 128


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
                for i in range(start, min(start + _RUN, counts[row])):
                    run += load(table, np.intp(listed[np.uintp(i)]) * CHUNK)
                total += run
            v.store(scores[row], chunk * CHUNK, total)
    for row in range(len(slots)):
        for component in range(len(bias)):
            scores[row, component] += bias[component]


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
    sums: Array,
    scores: Array,
) -> None:
    """bias + Σ over blocks of weight · clamp(offset + Σ T[entry], 0, LEVELS).

    Components run along the last axis of every array. `sums` gets what is clamped.
    """
    width = len(bias)
    for row in range(len(codes)):
        code = codes[row]
        for lane in range(0, width, v.width(scores)):
            score = load(bias, lane)
            for block in range(len(bounds) - 1):
                total = load(offsets, block * width + lane)
                for i in range(np.uintp(bounds[block]), np.uintp(bounds[block + 1])):
                    term = np.uintp(members[i])
                    entry = first_entry[term] + code[term]
                    total += v.load_as(total, tables, entry * width + lane)
                v.store(sums[row], block * width + lane, total)
                clamped = v.minimum(v.maximum(total, 0), LEVELS)
                score += clamped * load(weights, block * width + lane)
            v.store(scores[row], lane, score)
