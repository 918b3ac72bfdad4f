"""How far a budget can lower and raise each component's own score, with a component in each lane.

A block's *fall* is the most that changing it can take from a score, and its *rise* the most that it
can add. The rows of the buffer `moves` hold a vector of falls and of rises for each block.
"""

from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.evidence.kernels.drops import LOST, Exposure, Scored, bins_in_reach
from filtrun.evidence.kernels.scores import CHUNK, LEVELS, SlotLayout
from filtrun.simd import vectors as v
from filtrun.simd.compilation import by_class, inlined, kernel
from filtrun.simd.vectors import load

# Moves are counted in runs of this many, so that one addition need not wait for the one before.
RUN = 8


class SummedExtremes(NamedTuple):
    """Summed tables, with the least and the most that each term can give."""

    by_slot: Array  # int16 (chunks, slots, CHUNK)
    floors: Array  # int16 (chunks, terms, CHUNK), as is the next
    ceilings: Array
    bits: int  # every fall and rise fits in so many


class SaturatingExtremes(NamedTuple):
    """Saturating blocks' weights, with the least and the most that each can give."""

    weights: Array  # int32 (blocks, components), as are the next two
    floors: Array
    ceilings: Array
    bits: int


Extremes = SummedExtremes | SaturatingExtremes


@inlined
def _summed_moves(
    rows: Scored,
    row: int,
    block: int,
    first: int,
    extremes: SummedExtremes,
    layout: SlotLayout,
    exposure: Exposure,
    zero: Any,
) -> tuple[Any, Any]:
    chunk, lane = np.uintp(first // CHUNK), first % CHUNK
    table, codes = extremes.by_slot[chunk], rows.codes[np.uintp(row)]
    fall = rise = zero
    i, end = exposure.bounds[np.uintp(block)], exposure.bounds[np.uintp(block + 1)]
    while i < end:
        term = exposure.members[np.uintp(i)]
        i += 1
        code, first_slot = codes[np.uintp(term)], layout.first[np.uintp(term)]
        lowest = highest = now = v.load_as(zero, table, (first_slot + code * CHUNK) * CHUNK + lane)
        if exposure.one_way:
            size = layout.missing[term]
            start, stop = bins_in_reach(exposure.ways[term], code, size, size + 1)
            for each in range(start, stop):
                other = v.load_as(zero, table, (first_slot + each * CHUNK) * CHUNK + lane)
                lowest, highest = v.minimum(lowest, other), v.maximum(highest, other)
        else:
            lowest = v.load_as(zero, extremes.floors[chunk], term * CHUNK + lane)
            highest = v.load_as(zero, extremes.ceilings[chunk], term * CHUNK + lane)
        fall += now - lowest
        rise += highest - now
    return fall, rise


@inlined
def _saturating_moves(
    rows: Scored,
    row: int,
    block: int,
    first: int,
    extremes: SaturatingExtremes,
    layout: SlotLayout,
    exposure: Exposure,
    zero: Any,
) -> tuple[Any, Any]:
    clamped = v.minimum(v.maximum(zero, load(rows.sums[row, block], first)), LEVELS)
    vote = clamped * load(extremes.weights[block], first)
    return vote - load(extremes.floors[block], first), load(extremes.ceilings[block], first) - vote


# `_moves_of(extremes)` gives a block's falls and rises in one row, for the components from `first`.
_moves_of = by_class({SummedExtremes: _summed_moves, SaturatingExtremes: _saturating_moves})


@inlined
def _largest_sum(moves: Array, blocks: int, budget: int, bits: int) -> Any:
    """The sum of the `budget` largest moves in each lane, as int32. It pads them to whole runs.

    With h the smallest of those, which is found bit by bit, the sum is budget·h + Σ(move − h)⁺.
    """
    lanes = v.width(moves)
    least = zero = v.full(moves, 0)
    for block in range(blocks, blocks + RUN):
        v.store(moves, block * lanes, zero)
    for bit in range(bits - 1, -1, -1):
        level = least | (1 << bit)
        # Each move adds `under`, and 1 more if it is past that. Sums may wrap around, since the
        # count is left in the end. This is quicker than adding a comparison's mask.
        under = level - 1
        past = under * (-blocks // RUN * RUN)
        for start in range(0, blocks, RUN):
            run = zero
            for step in range(RUN):
                run += v.minimum(v.maximum(load(moves, (start + step) * lanes), under), level)
            past += run
        least = v.where(past >= budget, level, least)
    total = v.cast(least, np.int32) * budget
    for block in range(blocks):
        total += v.maximum(zero, load(moves, block * lanes) - least)
    return total


@kernel
def score_moves(
    rows: Scored,
    any_lost: bool,
    budget: int,
    extremes: Extremes,
    layout: SlotLayout,
    exposure: Exposure,
    moves: Array,
    out: Array,
) -> None:
    """Write how far the lost blocks and `budget` others can lower each score, and raise it.

    The type of `moves` must hold any block's fall and rise, and the number of blocks.
    """
    block_moves = _moves_of(extremes)
    lanes = v.width(moves)
    zero = v.full(moves, 0)
    for first in range(0, rows.scores.shape[1], lanes):
        for row in range(len(rows.codes)):
            states = rows.states[v.smaller(row, len(rows.states) - 1)]
            lost_falls = lost_rises = v.cast(zero, np.int32)
            for block in range(len(exposure.bounds) - 1):
                fall, rise = block_moves(rows, row, block, first, extremes, layout, exposure, zero)
                if any_lost and states[exposure.members[exposure.bounds[block]]] == LOST:
                    lost_falls += fall
                    lost_rises += rise
                    fall = rise = zero
                v.store(moves[0], block * lanes, fall)
                v.store(moves[1], block * lanes, rise)
            for side, lost in enumerate((lost_falls, lost_rises)):
                largest = _largest_sum(moves[side], exposure.changeable, budget, extremes.bits)
                v.store(out[side, row], first, lost + largest)
