"""An ordinal model's margins, worst cases, gradients, attack on itself and explanation.

A cutpoint's margin is bias + Σ over blocks of weight · clamp(Σ T[entry], −level, level), and each
addend is a block's *vote*. Training runs these kernels on float32, and a fitted rule on int32.

An *aim* is a cutpoint that an attack attends to most. An *attempt* goes up or down, and has for
each aim an ideal row, whose blocks it may swap in. One vector holds all cutpoints, or all aims.
"""

from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel
from filtrun.simd.vectors import load

CUTPOINTS = 16
# What `margins` writes for each row: the margins as they are, at their lowest and at their
# highest, and then the least fall and the least rise of a block that the attacker picks.
CLEAN, LOWEST, HIGHEST, _LEAST_FALL, _LEAST_RISE = range(5)
FIELDS = 5
# Past this budget, it pays to ask whether a block is among the worst before ranking it.
_SHORT_LIST = 8

NO_ATTEMPT = -1
NO_BLOCK = -1
_AIMS = np.arange(CUTPOINTS, dtype=np.int32)


class Cutpoints(NamedTuple):
    """An ordinal model as the kernels take it. The last axis of the last five has the cutpoints."""

    first_entry: Array  # by term
    members: Array  # the terms, block by block
    bounds: Array  # (blocks + 1,): where each block starts in `members`
    level: int
    tables: Array  # by entry
    weights: Array  # by block, as are the next two
    floors: Array  # the lowest vote that a block can give
    ceilings: Array
    bias: Array


@inlined
def _block_sum(code: Array, cutpoints: Cutpoints, block: int) -> Any:
    """Σ T[entry] over a block's terms, for each cutpoint."""
    total = v.full(cutpoints.tables, 0)
    for i in range(np.uintp(cutpoints.bounds[block]), np.uintp(cutpoints.bounds[block + 1])):
        term = np.uintp(cutpoints.members[i])
        total += load(cutpoints.tables, (cutpoints.first_entry[term] + code[term]) * CUTPOINTS)
    return total


@inlined
def _clamped(total: Any, level: int) -> Any:
    """A block's sums, limited to ±level."""
    return v.minimum(v.maximum(total, -level), level)


@inlined
def _vote(code: Array, cutpoints: Cutpoints, block: int) -> Any:
    """A block's vote on each cutpoint."""
    weights = load(cutpoints.weights, block * CUTPOINTS)
    return _clamped(_block_sum(code, cutpoints, block), cutpoints.level) * weights


@inlined
def _rank(largest: Array, budget: int, move: Any) -> None:
    """Enter a move in each cutpoint's list of its `budget` largest, from the top down."""
    if budget > _SHORT_LIST and v.lane_max(move - load(largest, (budget - 1) * CUTPOINTS)) <= 0:
        return
    for place in range(budget):
        held = load(largest, place * CUTPOINTS)
        # Without the 0, LLVM makes this a masked store of floats, which is six times as slow.
        v.store(largest, place * CUTPOINTS, v.maximum(held, move) + 0)
        move = v.minimum(held, move)


@kernel
def margins(
    codes: Array,
    states: Array,
    open_and_lost: tuple[int, int],
    cutpoints: Cutpoints,
    budget: int,
    work: Array,
    out: Array,
) -> None:
    """Each cutpoint's margin, and how far lost blocks and `budget` changed ones can move it.

    `states` has each term's state in each row, or one row for all. `open_and_lost` is the values of
    two of those states, which a kernel may not import from another folder. `work` has two buffers.
    """
    is_open, is_lost = open_and_lost
    falls = work[0]
    rises = work[1]
    zero = v.full(cutpoints.tables, 0)
    for row in range(len(codes)):
        code = codes[row]
        state = states[min(row, len(states) - 1)]
        for place in range(0, budget * CUTPOINTS, CUTPOINTS):
            v.store(falls, place, zero)
            v.store(rises, place, zero)
        margin = load(cutpoints.bias, 0)
        fall = rise = least_fall = least_rise = zero
        for block in range(len(cutpoints.bounds) - 1):
            at = block * CUTPOINTS
            vote = _vote(code, cutpoints, block)
            margin += vote
            own_state = state[np.uintp(cutpoints.members[cutpoints.bounds[block]])]
            if own_state == is_open:
                _rank(falls, budget, vote - load(cutpoints.floors, at))
                _rank(rises, budget, load(cutpoints.ceilings, at) - vote)
            elif own_state == is_lost:
                fall += vote - load(cutpoints.floors, at)
                rise += load(cutpoints.ceilings, at) - vote
        for place in range(0, budget * CUTPOINTS, CUTPOINTS):
            least_fall = load(falls, place)
            least_rise = load(rises, place)
            fall += least_fall
            rise += least_rise
        found = out[row]
        v.store(found, CLEAN * CUTPOINTS, margin)
        v.store(found, LOWEST * CUTPOINTS, margin - fall)
        v.store(found, HIGHEST * CUTPOINTS, margin + rise)
        v.store(found, _LEAST_FALL * CUTPOINTS, least_fall)
        v.store(found, _LEAST_RISE * CUTPOINTS, least_rise)


@inlined
def _height(margin: Any, width: int, foot: float, steps: Array) -> float:
    """foot + Σ over cutpoints of step · clamp(margin, 0, width).

    Steps are not negative and the order of the sum is fixed, so even after rounding a higher
    margin never gives a lower height.
    """
    climbed = v.cast(v.minimum(v.maximum(margin, 0), width), np.float64)
    return foot + v.lane_sum(climbed * v.cast(load(steps, 0), np.float64))


@kernel
def heights(found: Array, width: int, foot: float, steps: Array, out: Array) -> None:
    """Each row's `_height` for the first fields of `margins`."""
    for row in range(len(found)):
        for field in range(len(out)):
            out[field, row] = _height(load(found[row], field * CUTPOINTS), width, foot, steps)


@kernel
def backpropagate(
    codes: Array,
    cutpoints: Cutpoints,
    attacked_blocks: int,
    found: Array,
    on_margins: Array,
    on_tables: Array,
    on_weights: Array,
) -> None:
    """Add to the negative gradients on the tables and weights, from those on each row's margins.

    The ordinal model has the level 1, and its votes reach their weights. A table's gradient is for
    a weight of 1, so a block without weight still learns.
    """
    zero = v.full(cutpoints.tables, 0)
    for row in range(len(codes)):
        code = codes[row]
        on_lowest = load(on_margins[row], LOWEST * CUTPOINTS)
        on_highest = load(on_margins[row], HIGHEST * CUTPOINTS)
        on_all = load(on_margins[row], CLEAN * CUTPOINTS) + on_lowest + on_highest
        least_fall = load(found[row], _LEAST_FALL * CUTPOINTS)
        least_rise = load(found[row], _LEAST_RISE * CUTPOINTS)
        for block in range(len(cutpoints.bounds) - 1):
            at = block * CUTPOINTS
            total = _block_sum(code, cutpoints, block)
            say = _clamped(total, 1)
            vote = say * load(cutpoints.weights, at)
            on_floor = on_ceiling = zero
            if block < attacked_blocks:
                on_floor = v.where(vote - load(cutpoints.floors, at) >= least_fall, on_lowest, 0)
                on_ceiling = v.where(
                    load(cutpoints.ceilings, at) - vote >= least_rise, on_highest, 0
                )
            on_vote = on_all - on_floor - on_ceiling
            v.store(on_weights, at, load(on_weights, at) + on_vote * say - on_floor + on_ceiling)
            # A sum that is past its clamp can only be moved back.
            on_sum = v.where((total - say) * on_vote > 0, zero, on_vote)
            for i in range(
                np.uintp(cutpoints.bounds[block]), np.uintp(cutpoints.bounds[block + 1])
            ):
                term = np.uintp(cutpoints.members[i])
                entry = (cutpoints.first_entry[term] + code[term]) * CUTPOINTS
                v.store(on_tables, entry, load(on_tables, entry) + on_sum)


@kernel
def smooth_entries(values: Array, links: Array, out: Array) -> None:
    """Add to each entry its term's other bins, times the product of the links between them."""
    carried = v.full(values, 0)
    for entry in range(len(links)):
        carried = carried * links[entry] + load(values, entry * CUTPOINTS)
        v.store(out, entry * CUTPOINTS, carried)
    carried = v.full(values, 0)
    for entry in range(len(links) - 1, -1, -1):
        v.store(out, entry * CUTPOINTS, load(out, entry * CUTPOINTS) + carried)
        carried = (carried + load(values, entry * CUTPOINTS)) * links[entry]


class Attempts(NamedTuple):
    """What an attack tries, from the mildest on."""

    focus: Array  # float32 (cutpoints, aims): how much each cutpoint counts for each aim
    ways: Array  # float32, by attempt: 1 for up, and −1 for down
    codes: Array  # (attempts, aims, terms): the ideal rows
    score: Array  # float32 (attempts, changeable blocks, aims): way · Σ focus · ideal vote


class Link(NamedTuple):
    """From margins to a prediction: centre + scale · `_height`."""

    width: int
    foot: float
    steps: Array
    centre: float
    scale: float


class AttackWork(NamedTuple):
    """Work space. All but the last two have a vector for each of their entries, and some spare."""

    votes: Array  # int32, by block
    score: Array  # float32, by block
    largest: Array  # float32, by place in the budget
    candidates: Array  # int32, by block
    margins: Array  # int32, by aim
    counts: Array  # by aim
    chosen: Array  # (aims, budget)


@inlined
def _distance(margin: Any, link: Link, anchor: float) -> float:
    standard = _height(margin, link.width, link.foot, link.steps)
    return abs(link.centre + link.scale * standard - anchor)


@inlined
def _list_best(score: Array, way: float, budget: int, work: AttackWork) -> int:
    """List as block · CUTPOINTS + aim each aim's `budget` blocks that gain most, if they gain.

    Of the blocks that tie for the last places, the first are listed.
    """
    for place in range(budget):
        v.store(work.largest, place * CUTPOINTS, v.full(score, 0))
    for at in range(0, score.size, CUTPOINTS):
        _rank(work.largest, budget, load(score, at) - load(work.score, at) * way)
    least = load(work.largest, (budget - 1) * CUTPOINTS)
    ties_left = v.full(work.candidates, 0)
    for place in range(budget):
        ties_left += v.ones(load(work.largest, place * CUTPOINTS) == least)
    count = 0
    for at in range(0, score.size, CUTPOINTS):
        gain = load(score, at) - load(work.score, at) * way
        is_tie = (gain == least) & (gain > 0) & (ties_left > 0)
        ties_left = ties_left - v.ones(is_tie)
        count = v.pack(work.candidates, count, load(_AIMS, 0) + at, (gain > least) | is_tie)
    return count


@inlined
def _swap_in(
    margin: Any, listed: int, codes: Array, cutpoints: Cutpoints, work: AttackWork
) -> None:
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
    link: Link,
    attempts: Attempts,
    work: AttackWork,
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
            score = v.full(work.score, 0)
            for cutpoint in range(CUTPOINTS):
                score += (
                    load(attempts.focus, cutpoint * CUTPOINTS) * work.votes[np.uintp(at + cutpoint)]
                )
            v.store(work.score, at, score)
        farthest = _distance(margin, link, anchors[row])
        for attempt in range(len(attempts.ways)):
            way = attempts.ways[attempt]
            listed = _list_best(attempts.score[attempt], way, chosen.shape[1], work)
            _swap_in(margin, listed, attempts.codes[attempt], cutpoints, work)
            for aim in range(CUTPOINTS):
                distance = _distance(load(work.margins, aim * CUTPOINTS), link, anchors[row])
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
            total = _block_sum(codes[row], cutpoints, block)
            say = _clamped(total, cutpoints.level)
            vote = v.cast(say * load(cutpoints.weights, block * CUTPOINTS), np.float32)
            shares[row, block] = v.lane_sum((vote - load(mean_votes, block * CUTPOINTS)) * factor)
            is_cut = ((total > say) | (total < say)) & (factor > 0)
            cut[row, block] = v.lane_max(v.ones(is_cut))
