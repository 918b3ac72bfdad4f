"""Each component's score, in integers.

Summed tables hold T less its value in the term's most usual bin. A score then only needs the terms
that are in another bin, and a spare slot, at 0, repeats the usual bin.
"""

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.kernels.coding import CHUNK
from filtrun.simd import vectors as v
from filtrun.simd.compilation import kernel
from filtrun.simd.vectors import load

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
