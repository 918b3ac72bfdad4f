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
from filtrun.simd.compilation import inlined, routine
from filtrun.simd.vectors import load

RIVALS = 3
# This many widths above the aim, the robust slope is under 1%, and is not worked out.
_FLAT_WIDTHS = 5
# exp of more than this could overflow in a sum.
_LARGEST_EXPONENT = 700.0
# Up to this many largest drops are quicker to take one by one than to find by halving.
_FEW_BLOCKS = 12
_KEY_LIMIT = 2**30
# The scores of this many rows stay in the nearest cache while their rivals are found.
_ROWS_AT_ONCE = 16


class Loss(NamedTuple):
    """The constants of the loss, in the units of a score."""

    budget: int
    clean_width: float
    robust_width: float
    aim: float
    hopeless: float
    negligible: float  # a duel whose slopes sum to less is given none


class Moment(NamedTuple):
    """Where in its run a step is."""

    pace: float  # the share of the full rates
    forgetting: float  # the step's weight in running means, which starts at 1


class Slopes(NamedTuple):
    """For each row of a batch, its duels, and how fast its loss falls as their margins rise."""

    pairs: Array  # (rows, 1 + RIVALS): p, and then its rivals
    clean: Array  # (rows, RIVALS): in the clean margins
    robust: Array  # (rows, RIVALS): in the margins under attack
    attacked: Array  # (rows, RIVALS): how many entries of `blocks` the worst attack has
    blocks: Array  # (rows, RIVALS, entries): the blocks that it changes
    moved: Array  # (rows, RIVALS): how many entries of `moves` it has, if tables are summed
    moves: Array  # (rows, RIVALS, entries, 2): each changed term's slot before and after
    right: Array  # (rows,): whether the row is classified correctly


def empty_slopes(rows: int, budget: int, most_moves: int) -> Slopes:
    """Room for the slopes of a batch."""
    return Slopes(
        pairs=np.zeros((rows, 1 + RIVALS), np.intp),
        clean=np.zeros((rows, RIVALS), np.float32),
        robust=np.zeros((rows, RIVALS), np.float32),
        attacked=np.zeros((rows, RIVALS), np.intp),
        blocks=np.zeros((rows, RIVALS, budget + LANES), np.int32),
        moved=np.zeros((rows, RIVALS), np.intp),
        moves=np.zeros((rows, RIVALS, most_moves, 2), np.int32),
        right=np.zeros(rows, bool),
    )


@inlined
def _find_own(
    scores: Array, ceilings: Array, label: int, components: Components, row: int, out: Slopes
) -> None:
    """Cap a row's scores, and write its own best component, which has no duels yet."""
    for first in range(0, len(components.owner), LANES):
        v.store(scores, first, v.minimum(load(scores, first), load(ceilings, first)))
    out.pairs[row, 0] = best_in(scores, own_components(components, label))
    for i in range(RIVALS):
        out.clean[row, i] = out.robust[row, i] = np.inf
        out.attacked[row, i] = out.moved[row, i] = 0


@inlined
def _find_rival(
    scores: Array, label: int, components: Components, row: int, i: int, out: Slopes
) -> None:
    """Take a row's next rival, if it has one, and write its margin in place of the clean slope."""
    start, stop, skip_from, skip_to = rival_components(components, label)
    # The first or the last class need not be read at all, which with two classes is half the work.
    start = skip_to if start == skip_from else start
    stop = skip_from if stop == skip_to else stop
    q = best_in(scores, (start, stop, skip_from, skip_to))
    if scores[q] != OUT:
        out.pairs[row, 1 + i] = q
        out.clean[row, i] = scores[out.pairs[row, 0]] - scores[q]
        scores[q] = OUT


@inlined
def _key_at_rank(keys: Array, count: int, top: int, rank: int) -> int:
    """A level that just the `rank` largest of some distinct keys reach."""
    if rank > _FEW_BLOCKS:
        return cutoff(keys, count, top, rank)[0] + 1
    level = top + 1
    for _ in range(rank):
        largest = v.full(keys, 0)
        for first in range(0, count, LANES):
            key = load(keys, first)
            largest = v.maximum(largest, v.where(key < level, key, 0))
        level = v.lane_max(largest)
    return level


@inlined
def _choose_blocks(
    drops: Array, blocks: int, top: int, budget: int, turn: int, keys: Array, chosen: Array
) -> tuple[int, int]:
    """List in `chosen` the `budget` blocks with the largest drops above 0.

    Returns their number, and the sum of their drops. A block's key is its drop, and then its place
    in an order that `turn` picks. So no keys tie, and training does not favour early columns.
    """
    orders = LANES
    while orders < blocks:
        orders *= 2
    scale = min(1.0, _KEY_LIMIT / (orders * top))
    for first in range(0, blocks, LANES):
        level = v.cast(v.cast(load(drops, first), np.float32) * scale, np.int32)
        order = (places(first) * (2 * turn + 1) + turn // orders) & (orders - 1)
        v.store(keys, first, level * orders + order)
    top_key = (int(top * scale) + 2) * orders
    least = v.larger(_key_at_rank(keys, blocks, top_key, budget), orders)
    count = 0
    cost = v.full(drops, 0)
    for first in range(0, blocks, LANES):
        is_chosen = load(keys, first) >= least
        count = v.pack(chosen, count, places(first), is_chosen)
        cost += v.where(is_chosen, load(drops, first), 0)
    return count, v.lane_sum(cost)


@inlined
def _odds(margin: float, width: float) -> float:
    return math.exp(min(-margin / width, _LARGEST_EXPONENT)) if margin < np.inf else 0.0


@inlined
def _to_slopes(margins: Array, width: float, weight: float, start: float, end: float) -> None:
    """Replace margins by the slopes of a ramp in their softmin. Its ends are given as `_odds`."""
    first = _odds(margins[0], width)
    second = _odds(margins[1], width)
    third = _odds(margins[2], width)
    total = first + second + third
    slope = weight / (start + total) - weight / (end + total)
    margins[0] = first * slope
    margins[1] = second * slope
    margins[2] = third * slope


@inlined
def _list_moves(
    codes: Array,
    row: int,
    i: int,
    tables: Array,
    layout: SlotLayout,
    exposure: Exposure,
    out: Slopes,
) -> None:
    """List where the worst attack on a duel of summed tables moves each term of its blocks."""
    mine, theirs = tables[out.pairs[row, 0]], tables[out.pairs[row, 1 + i]]
    moves = out.moves[row, i]
    count = 0
    for place in range(out.attacked[row, i]):
        block = np.uintp(out.blocks[row, i, place])
        for member in range(exposure.bounds[block], exposure.bounds[block + np.uintp(1)]):
            term = np.uintp(exposure.members[np.uintp(member)])
            code = np.intp(codes[row, term])
            bins = layout.missing[term] + 1
            worst = worst_bin(mine, theirs, layout, exposure.ways[term], term, code, bins)
            moves[count, 0] = layout.first[term] + code * CHUNK
            moves[count, 1] = layout.first[term] + worst * CHUNK
            count += 1
    out.moved[row, i] = count


@routine
def row_slopes(
    rows: Scored,
    start: int,
    stop: int,
    y: Array,
    clean_weight: Array,
    robust_weight: Array,
    turns: Array,
    ceilings: Array,
    loss: Loss,
    components: Components,
    layout: SlotLayout,
    exposure: Exposure,
    buffers: Array,
    out: Slopes,
) -> None:
    """Fill `out` for some rows of a batch, whose scores it uses up. The weights are by class.

    A component whose ceiling is `OUT` takes no part. Each stage has a loop of its own, in which
    the processor can overlap one row with the next.
    """
    for first in range(start, stop, _ROWS_AT_ONCE):
        last = v.smaller(first + _ROWS_AT_ONCE, stop)
        for row in range(first, last):
            _find_own(rows.scores[row], ceilings, y[row], components, row, out)
        for i in range(v.smaller(len(components.owner) - 1, RIVALS)):
            for row in range(first, last):
                _find_rival(rows.scores[row], y[row], components, row, i, out)

    flat = loss.aim + _FLAT_WIDTHS * loss.robust_width
    safe = flat + loss.budget * components.parts * components.span
    for row in range(start, stop):
        for i in range(RIVALS if loss.budget and robust_weight[y[row]] else 0):
            if out.clean[row, i] >= safe:
                break
            p, q = out.pairs[row, 0], out.pairs[row, 1 + i]
            top = drops_of(components)(rows, row, p, q, components, layout, exposure, buffers)[0]
            out.attacked[row, i], cost = _choose_blocks(
                buffers[DROPS],
                exposure.changeable,
                top,
                loss.budget,
                turns[row],
                buffers[WORK],
                out.blocks[row, i],
            )
            out.robust[row, i] = out.clean[row, i] - cost

    at_aim = _odds(loss.aim, loss.robust_width)
    at_hopeless = _odds(-loss.hopeless, loss.robust_width)
    for row in range(start, stop):
        out.right[row] = out.clean[row, 0] > 0
        _to_slopes(out.clean[row], loss.clean_width, clean_weight[y[row]], 1.0, np.inf)
        _to_slopes(out.robust[row], loss.robust_width, robust_weight[y[row]], at_aim, at_hopeless)

    for row in range(start, stop):
        for i in range(RIVALS):
            if out.clean[row, i] + out.robust[row, i] <= loss.negligible:
                out.clean[row, i] = out.robust[row, i] = 0
            elif not components.saturating:
                _list_moves(rows.codes, row, i, components.tables, layout, exposure, out)
