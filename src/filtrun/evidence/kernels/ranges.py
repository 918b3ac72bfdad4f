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
    for i in range(exposure.bounds[np.uintp(block)], exposure.bounds[np.uintp(block + 1)]):
        term = exposure.members[np.uintp(i)]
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
def _largest_sums(moves: Array, blocks: int, budget: int, bits: int) -> tuple[Any, Any]:
    """The sums of the `budget` largest falls and rises in each lane, as int32.

    With h the smallest of those, which is found bit by bit, a sum is budget·h + Σ(move − h)⁺.
    """
    falls, rises = moves[0], moves[1]
    lanes = v.width(moves)
    least_fall = least_rise = zero = v.full(moves, 0)
    for bit in range(bits - 1, -1, -1):
        fall, rise = least_fall | (1 << bit), least_rise | (1 << bit)
        falls_past = rises_past = zero
        for block in range(blocks):
            falls_past += v.ones(load(falls, block * lanes) >= fall)
            rises_past += v.ones(load(rises, block * lanes) >= rise)
        least_fall = v.where(falls_past >= budget, fall, least_fall)
        least_rise = v.where(rises_past >= budget, rise, least_rise)
    all_falls = v.cast(least_fall, np.int32) * budget
    all_rises = v.cast(least_rise, np.int32) * budget
    for block in range(blocks):
        all_falls += v.maximum(zero, load(falls, block * lanes) - least_fall)
        all_rises += v.maximum(zero, load(rises, block * lanes) - least_rise)
    return all_falls, all_rises


@kernel
def score_moves(
    rows: Scored,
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
                term = exposure.members[np.uintp(exposure.bounds[np.uintp(block)])]
                if states[np.uintp(term)] == LOST:
                    lost_falls += fall
                    lost_rises += rise
                    fall = rise = zero
                v.store(moves[0], block * lanes, fall)
                v.store(moves[1], block * lanes, rise)
            fall, rise = _largest_sums(moves, exposure.changeable, budget, extremes.bits)
            v.store(out[0, row], first, lost_falls + fall)
            v.store(out[1, row], first, lost_rises + rise)
