"""The first half of a training step: each row's duels, and the slopes of its loss."""

import math
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.kernels.lookup import CHUNK, LEVELS, Layout
from filtrun.models.evidence.kernels.worst_case import (
    Components,
    best_between,
    best_rival,
    unit_drops,
    worst_bin,
)
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel, routine
from filtrun.simd.selection import load, peel, window

RIVALS = 3
OUT = -(2**31)  # the score of a component that takes no part


class Loss(NamedTuple):
    """The loss of a row, in table levels. With m a margin and a its value under the worst attack,

    −slope = weight·σ(−m / clean_width) + σ((aim − a) / width)·σ((a + hopeless) / fade).
    """

    budget: int
    clean_width: float
    aim: float
    width: float
    hopeless: float
    fade: float


class Slopes(NamedTuple):
    """For each row of a batch, its duels and the slope of the loss in their margins."""

    pairs: Array  # (rows, 1 + RIVALS): the row's best own component, then its rivals
    clean: Array  # (rows, RIVALS)
    robust: Array  # (rows, RIVALS)
    moved: Array  # (rows, RIVALS): how many cells the worst attack changes
    moves: Array  # (rows, RIVALS, cells, 2): their slots before and after
    right: Array  # (rows,): whether the row is classified correctly


@inlined
def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


@routine
def _worst_attack(
    code: Array,
    mine: Array,
    theirs: Array,
    budget: int,
    turn: int,
    layout: Layout,
    buffers: Array,
    moves: Array,
) -> tuple[float, int]:
    """The sum of the largest drops, and how many cells it takes. Ties start at unit `turn`."""
    drops, work, copy, units = buffers[0], buffers[1], buffers[2], len(layout.bounds) - 1
    unit_drops(code, mine, theirs, layout, buffers)
    for i in range(0, units, v.width(drops)):
        v.store(copy, i, load(drops, i))
    left = peel(copy, units, 0, budget - 1, work)[1]
    least = window(copy, left, 0, budget - 1, work)[2]
    tied = budget
    for i in range(left):
        tied -= copy[i] > least
    chosen = 0
    for unit in range(units):
        work[np.uintp(chosen)] = unit
        chosen += drops[unit] >= max(least, 1)
    total, n = 0.0, 0
    for step in range(chosen):
        unit = int(work[(turn + step) % chosen])
        if drops[unit] == least:
            tied -= 1
            if tied < 0:
                continue
        total += drops[unit]
        for i in range(layout.bounds[unit], layout.bounds[unit + 1]):
            j = layout.members[i]
            worst = worst_bin(mine, theirs, layout, j, layout.missing[j] + 1)
            moves[n, 0] = layout.first[j] + code[j] * CHUNK
            moves[n, 1] = layout.first[j] + worst * CHUNK
            n += 1
    return total, n


@kernel
def row_slopes(
    codes: Array,
    scores: Array,
    y: Array,
    clean_weight: Array,
    turns: Array,
    loss: Loss,
    parts: Components,
    layout: Layout,
    buffers: Array,
    out: Slopes,
) -> None:
    """Set each row's best own component against its best rivals, clean and under attack."""
    widest = 2 * LEVELS * parts.group
    for row in range(len(codes)):
        own, label, clean, robust = scores[row], y[row], out.clean[row], out.robust[row]
        start, stop = parts.starts[label], parts.starts[label + 1]
        out.pairs[row, 0] = p = best_between(own, start, stop)
        for i in range(RIVALS):
            clean[i], robust[i], out.moved[row, i] = np.inf, np.inf, 0
        for i in range(RIVALS):
            q = best_rival(own, parts, label)
            if own[q] == OUT:
                break
            out.pairs[row, 1 + i], clean[i], own[q] = q, own[p] - own[q], OUT
            if loss.budget and clean[i] - loss.budget * widest < 5 * loss.width + loss.aim:
                mine, theirs, moves = parts.tables[p], parts.tables[q], out.moves[row, i]
                cost, out.moved[row, i] = _worst_attack(
                    codes[row], mine, theirs, loss.budget, turns[row], layout, buffers, moves
                )
                robust[i] = clean[i] - cost
        out.right[row] = clean[0] > 0
        lead = _soft_minimum(clean, loss.clean_width)
        clean_slope = clean_weight[label] * _sigmoid(-lead / loss.clean_width)
        lead = _soft_minimum(robust, loss.width)
        slope = _sigmoid((loss.aim - lead) / loss.width)
        slope *= _sigmoid((lead + loss.hopeless) / loss.fade)
        for i in range(RIVALS):
            clean[i] *= clean_slope
            robust[i] *= slope


@inlined
def _soft_minimum(margins: Array, width: float) -> float:
    """Replace margins by their softmin weights, and return the lowest."""
    lowest, total = np.inf, 0.0
    for margin in margins:
        lowest = min(lowest, margin)
    for i in range(len(margins)):
        margins[i] = math.exp((lowest - margins[i]) / width) if margins[i] < np.inf else 0
        total += margins[i]
    for i in range(len(margins)):
        margins[i] /= max(total, 1)
    return lowest
