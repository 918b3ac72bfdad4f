"""The loss of a row, as its slopes in the margins of the row's duels.

Let p be the best component of the row's class, and q₁ … q₃ the best of the other classes. Let mᵢ be
p's lead over qᵢ, and aᵢ that lead less the `budget` largest drops. With softplus(x) = log(1 + eˣ)
and softmin(m; w) = −w·log Σ exp(−mᵢ/w), put m = softmin(m; c) and a = softmin(a; r). The loss is

    clean weight · c · softplus(−m / c)
    + robust weight · r · [softplus((aim − a) / r) − softplus((−hopeless − a) / r)],

where c is `clean_width` and r is `robust_width`. The first part is cross-entropy. The second is a
smooth ramp: it pushes a worst-case margin up towards `aim`, and lets go of a row whose margin is
far below −`hopeless`, so that rows which cannot be certified do not spoil the rest.
"""

import math
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.evidence.kernels.drops import (
    DROPS,
    LISTED,
    WORK,
    Components,
    Exposure,
    Scored,
    cutoff,
    drops_of,
    own_components,
    rival_components,
    worst_bin,
)
from filtrun.evidence.kernels.scores import CHUNK, LANES, OUT, SlotLayout, best_in, places
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel, routine
from filtrun.simd.vectors import load

RIVALS = 3
# This many widths above the aim, the robust slope is under 1%, and is not worked out.
_FLAT_WIDTHS = 5


class Loss(NamedTuple):
    """The constants of the loss, in the units of a score."""

    budget: int
    clean_width: float
    robust_width: float
    aim: float
    hopeless: float


class Slopes(NamedTuple):
    """For each row of a batch, its duels, and how fast its loss falls as their margins rise."""

    pairs: Array  # (rows, 1 + RIVALS): p, and then its rivals
    clean: Array  # (rows, RIVALS): in the clean margins
    robust: Array  # (rows, RIVALS): in the margins under attack
    moved: Array  # (rows, RIVALS): how many entries of `moves` the worst attack has
    # (rows, RIVALS, entries, 2): for summed tables each changed term's slot before and after, and
    # for saturating ones each changed block
    moves: Array
    right: Array  # (rows,): whether the row is classified correctly


def empty_slopes(rows: int, most_moves: int) -> Slopes:
    """Room for the slopes of a batch."""
    return Slopes(
        pairs=np.zeros((rows, 1 + RIVALS), np.intp),
        clean=np.zeros((rows, RIVALS), np.float32),
        robust=np.zeros((rows, RIVALS), np.float32),
        moved=np.zeros((rows, RIVALS), np.intp),
        moves=np.zeros((rows, RIVALS, max(most_moves, 1), 2), np.int32),
        right=np.zeros(rows, bool),
    )


@inlined
def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


@inlined
def _soft_minimum(margins: Array, width: float) -> float:
    """Return the softmin of the finite margins, and replace each by its share of the slope."""
    lowest = np.inf
    for margin in margins:
        lowest = min(lowest, margin)
    total = 0.0
    for i in range(len(margins)):
        margins[i] = math.exp((lowest - margins[i]) / width) if margins[i] < np.inf else 0
        total += margins[i]
    total = max(total, 1)
    for i in range(len(margins)):
        margins[i] /= total
    return lowest - width * math.log(total)


@routine
def _choose_blocks(
    drops: Array, blocks: int, top: int, budget: int, turn: int, candidates: Array, chosen: Array
) -> int:
    """List in `chosen` the `budget` blocks with the largest drops above 0, and count them.

    Among equal drops the choice starts at `turn`, so that training does not favour early columns.
    `candidates` is work space.
    """
    least, tied_places, _ = cutoff(drops, blocks, top, budget)
    listed = 0
    for first in range(0, blocks, LANES):
        listed = v.pack(candidates, listed, places(first), load(drops, first) >= max(least, 1))
    count = 0
    for step in range(listed):
        block = candidates[(turn + step) % listed]
        tied_places -= drops[block] == least
        if drops[block] > least or tied_places >= 0:
            chosen[count] = block
            count += 1
    return count


@inlined
def _worst_attack(
    rows: Scored,
    row: int,
    p: int,
    q: int,
    budget: int,
    turn: int,
    components: Components,
    layout: SlotLayout,
    exposure: Exposure,
    buffers: Array,
    moves: Array,
) -> tuple[float, int]:
    """List the moves of the worst attack on a duel. Returns their cost, and their number."""
    top = drops_of(components)(rows, row, p, q, components, layout, exposure, buffers)[0]
    drops, work, chosen = buffers[DROPS], buffers[LISTED], buffers[WORK]
    cost = 0.0
    count = 0
    for place in range(_choose_blocks(drops, exposure.changeable, top, budget, turn, work, chosen)):
        block = chosen[place]
        cost += drops[block]
        if components.saturating:
            moves[count, 0] = block
            count += 1
            continue
        mine, theirs = components.tables[p], components.tables[q]
        for i in range(exposure.bounds[block], exposure.bounds[block + 1]):
            term = exposure.members[i]
            code = rows.codes[row, term]
            bins = layout.missing[term] + 1
            worst = worst_bin(mine, theirs, layout, exposure.ways[term], term, code, bins)
            moves[count, 0] = layout.first[term] + code * CHUNK
            moves[count, 1] = layout.first[term] + worst * CHUNK
            count += 1
    return cost, count


@kernel
def row_slopes(
    rows: Scored,
    y: Array,
    clean_weight: Array,
    robust_weight: Array,
    turns: Array,
    loss: Loss,
    components: Components,
    layout: SlotLayout,
    exposure: Exposure,
    buffers: Array,
    out: Slopes,
) -> None:
    """Fill `out` for a batch, whose scores it uses up. The two weights are by class."""
    flat = loss.aim + _FLAT_WIDTHS * loss.robust_width
    safe = flat + loss.budget * components.parts * components.span
    for row in range(len(y)):
        label = y[row]
        scores = rows.scores[row]
        clean, robust = out.clean[row], out.robust[row]
        attacked = loss.budget > 0 and robust_weight[label] > 0
        p = best_in(scores, own_components(components, label))
        out.pairs[row, 0] = p
        for i in range(RIVALS):
            clean[i] = robust[i] = np.inf
            out.moved[row, i] = 0
        for i in range(RIVALS):
            q = best_in(scores, rival_components(components, label))
            if scores[q] == OUT:
                break
            out.pairs[row, 1 + i] = q
            clean[i] = scores[p] - scores[q]
            scores[q] = OUT
            if attacked and clean[i] < safe:
                cost, out.moved[row, i] = _worst_attack(
                    rows,
                    row,
                    p,
                    q,
                    loss.budget,
                    turns[row],
                    components,
                    layout,
                    exposure,
                    buffers,
                    out.moves[row, i],
                )
                robust[i] = clean[i] - cost
        out.right[row] = clean[0] > 0
        margin = _soft_minimum(clean, loss.clean_width)
        clean_slope = _sigmoid(-margin / loss.clean_width)
        margin = _soft_minimum(robust, loss.robust_width)
        robust_slope = _sigmoid((loss.aim - margin) / loss.robust_width)
        robust_slope -= _sigmoid((-loss.hopeless - margin) / loss.robust_width)
        for i in range(RIVALS):
            clean[i] *= clean_weight[label] * clean_slope
            robust[i] *= robust_weight[label] * robust_slope
