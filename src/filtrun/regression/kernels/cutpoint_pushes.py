"""An ordinal model's attack on itself, and its account of a prediction.

An *aim* is a cutpoint that an attack attends to most. An *attempt* goes up or down, and has for
each aim an ideal row, whose blocks it may swap in. One vector holds all cutpoints, or all aims.
"""

from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.regression.kernels.cutpoints import (
    CUTPOINTS,
    Cutpoints,
    block_sum,
    clamped,
    height,
    rank,
)
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel
from filtrun.simd.vectors import load

NO_ATTEMPT = -1
NO_BLOCK = -1
_AIMS = np.arange(CUTPOINTS, dtype=np.int32)


class Attempts(NamedTuple):
    """What an attack tries, from the mildest on."""

    focus: Array  # float32 (cutpoints, aims): how much each cutpoint counts for each aim
    ways: Array  # float32, by attempt: 1 for up, and −1 for down
    codes: Array  # (attempts, aims, terms): the ideal rows
    worth: Array  # float32 (attempts, changeable blocks, aims): way · Σ focus · ideal vote


class Climb(NamedTuple):
    """From margins to a prediction: centre + scale · `height`."""

    width: int
    foot: float
    steps: Array
    centre: float
    scale: float


class PushWork(NamedTuple):
    """Work space. All but the last two have a vector for each of their entries, and some spare."""

    votes: Array  # int32, by block
    worth: Array  # float32, by block
    largest: Array  # float32, by place in the budget
    candidates: Array  # int32, by block
    margins: Array  # int32, by aim
    counts: Array  # by aim
    chosen: Array  # (aims, budget)


@inlined
def _vote(code: Array, cutpoints: Cutpoints, block: int) -> Any:
    return clamped(block_sum(code, cutpoints, block), cutpoints.level) * load(
        cutpoints.weights, block * CUTPOINTS
    )


@inlined
def _distance(margin: Any, climb: Climb, anchor: float) -> float:
    standard = height(margin, climb.width, climb.foot, climb.steps)
    return abs(climb.centre + climb.scale * standard - anchor)


@inlined
def _list_best(worth: Array, way: float, budget: int, work: PushWork) -> int:
    """List as block · CUTPOINTS + aim each aim's `budget` blocks that gain most, if they gain.

    Of the blocks that tie for the last places, the first are listed.
    """
    for place in range(budget):
        v.store(work.largest, place * CUTPOINTS, v.full(worth, 0))
    for at in range(0, worth.size, CUTPOINTS):
        rank(work.largest, budget, load(worth, at) - load(work.worth, at) * way)
    least = load(work.largest, (budget - 1) * CUTPOINTS)
    ties_left = v.full(work.candidates, 0)
    for place in range(budget):
        ties_left += v.ones(load(work.largest, place * CUTPOINTS) == least)
    count = 0
    for at in range(0, worth.size, CUTPOINTS):
        gain = load(worth, at) - load(work.worth, at) * way
        is_tie = (gain == least) & (gain > 0) & (ties_left > 0)
        ties_left = ties_left - v.ones(is_tie)
        count = v.pack(work.candidates, count, load(_AIMS, 0) + at, (gain > least) | is_tie)
    return count


@inlined
def _swap_in(margin: Any, listed: int, codes: Array, cutpoints: Cutpoints, work: PushWork) -> None:
    """For each aim, choose listed blocks up to the budget, and find the margins with them."""
    for aim in range(CUTPOINTS):
        v.store(work.margins, aim * CUTPOINTS, margin)
        work.counts[aim] = 0
    for candidate in work.candidates[:listed]:
        block, aim = candidate // CUTPOINTS, candidate % CUTPOINTS
        move = _vote(codes[aim], cutpoints, block) - load(work.votes, block * CUTPOINTS)
        # Rounding can show a gain in a block that is ideal already.
        if work.counts[aim] < work.chosen.shape[1] and v.lane_min(v.ones(move == 0)) == 0:
            work.chosen[aim, work.counts[aim]] = block
            work.counts[aim] += 1
            v.store(work.margins, aim * CUTPOINTS, load(work.margins, aim * CUTPOINTS) + move)


@kernel
def farthest_swaps(
    codes: Array,
    anchors: Array,
    cutpoints: Cutpoints,
    climb: Climb,
    attempts: Attempts,
    work: PushWork,
    ideal: Array,
    chosen: Array,
) -> None:
    """For each row, the first attempt and aim whose swaps end farthest from its anchor.

    `ideal` gets attempt · CUTPOINTS + aim, unless nothing gains, and `chosen` the blocks to swap.
    """
    for row in range(len(codes)):
        margin = load(cutpoints.bias, 0)
        for block in range(len(cutpoints.bounds) - 1):
            at = block * CUTPOINTS
            vote = _vote(codes[row], cutpoints, block)
            margin += vote
            v.store(work.votes, at, vote)
            worth = v.full(work.worth, 0)
            for cutpoint in range(CUTPOINTS):
                worth += (
                    load(attempts.focus, cutpoint * CUTPOINTS) * work.votes[np.uintp(at + cutpoint)]
                )
            v.store(work.worth, at, worth)
        farthest = _distance(margin, climb, anchors[row])
        for attempt in range(len(attempts.ways)):
            way = attempts.ways[attempt]
            listed = _list_best(attempts.worth[attempt], way, chosen.shape[1], work)
            _swap_in(margin, listed, attempts.codes[attempt], cutpoints, work)
            for aim in range(CUTPOINTS):
                distance = _distance(load(work.margins, aim * CUTPOINTS), climb, anchors[row])
                if distance > farthest:
                    farthest = distance
                    ideal[row] = attempt * CUTPOINTS + aim
                    for place in range(chosen.shape[1]):
                        is_used = place < work.counts[aim]
                        chosen[row, place] = work.chosen[aim, place] if is_used else NO_BLOCK


@kernel
def block_shares(
    codes: Array,
    cutpoints: Cutpoints,
    mean_votes: Array,
    passed_on: Array,
    shares: Array,
    cut: Array,
) -> None:
    """Write each block's Σ over cutpoints of `passed_on` · (vote − mean vote), and its clamping.

    A clamp counts only on a cutpoint that passes something on.
    """
    for row in range(len(codes)):
        factor = load(passed_on[row], 0)
        for block in range(len(cutpoints.bounds) - 1):
            total = block_sum(codes[row], cutpoints, block)
            say = clamped(total, cutpoints.level)
            vote = v.cast(say * load(cutpoints.weights, block * CUTPOINTS), np.float32)
            shares[row, block] = v.lane_sum((vote - load(mean_votes, block * CUTPOINTS)) * factor)
            is_cut = ((total > say) | (total < say)) & (factor > 0)
            cut[row, block] = v.lane_max(v.ones(is_cut))
