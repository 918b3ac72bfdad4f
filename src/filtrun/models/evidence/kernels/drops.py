"""What changing one block can take from one component's lead over another: its *drop*.

A block is the terms that one changed unit can touch. Every drop is a whole number below 2²⁴, and
so is exact in the float32 `buffers`, whose rows are the drops, work space, and the drops by term.
"""

from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.kernels.coding import CHUNK, Layout
from filtrun.models.evidence.kernels.table_sums import LEVELS
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, routine
from filtrun.simd.segments import sum_by_unit
from filtrun.simd.selection import load

BUFFERS = 3
# A term's state in a row. A lost term is at its worst, whatever the budget.
TRUSTED = 0
OPEN = 1
LOST = 2
_CODES = 256


class Exposure(NamedTuple):
    """The threat, in terms. Each trusted term is a block of its own, after the changeable."""

    members: Array  # the terms, block by block
    bounds: Array  # (blocks + 1,): where each block starts in `members`
    changeable: int  # how many blocks can change
    grouped: bool  # some term is not the changeable block of its own number
    ways: Array  # int16, by term: 1 if it can only rise, −1 if it can only fall
    one_way: bool


class Components(NamedTuple):
    """Components in class order. After the last comes a *null* one, which scores 0 for any row."""

    owner: Array  # each component's class
    starts: Array  # (classes + 1,): where each class's components start
    saturating: bool
    tables: Array  # if summed: int16 (components, slots)
    weights: Array  # if saturating: int32 (blocks, components), as are the next two
    floors: Array  # the least that a block can give a component
    ceilings: Array
    span: int  # no part of a block can drop further
    parts: int  # the most parts in a block: its terms if summed, and 1 if saturating


class Scored(NamedTuple):
    """Rows as the components see them."""

    codes: Array
    scores: Array  # int32 (rows, components)
    sums: Array  # if saturating: int32 (rows, blocks, components), before the clamp
    states: Array  # int16 (rows, terms), or one row that stands for all


@inlined
def best_between(scores: Array, start: int, stop: int) -> int:
    """The first of the highest scores in a range."""
    top = scores[start]
    for component in range(start, stop):
        top = max(top, scores[np.uintp(component)])
    while scores[start] < top:
        start += 1
    return start


@inlined
def best_rival(scores: Array, components: Components, label: int) -> int:
    """The first of the highest scores outside a class."""
    start, stop = components.starts[label], components.starts[label + 1]
    end = len(components.owner)
    if start == 0:
        return best_between(scores, stop, end)
    before = best_between(scores, 0, start)
    after = best_between(scores, stop, end) if stop < end else before
    return after if scores[after] > scores[before] else before


@routine
def block_drops(
    rows: Scored,
    row: int,
    p: int,
    q: int,
    components: Components,
    layout: Layout,
    exposure: Exposure,
    buffers: Array,
) -> tuple[float, int, int]:
    """Write each changeable block's drop in the duel of components p and q. A lost one gets 0.

    Returns the largest drop, the sum of the lost blocks' drops, and the most that one part of a
    block could drop in any row.
    """
    states = rows.states[min(row, len(rows.states) - 1)]
    if components.saturating:
        return _saturating_drops(rows.sums[row], states, p, q, components, exposure, buffers[0])
    mine, theirs = components.tables[p], components.tables[q]
    return _summed_drops(rows.codes[row], states, mine, theirs, layout, exposure, buffers)


@inlined
def _summed_drops(
    codes: Array,
    states: Array,
    mine: Array,
    theirs: Array,
    layout: Layout,
    exposure: Exposure,
    buffers: Array,
) -> tuple[float, int, int]:
    """Σ (D[bin] − min D) over a block's terms, for D = mine − theirs and the bins in reach."""
    drops = buffers[0]
    by_term = buffers[2] if exposure.grouped else drops
    top = span = zero = v.full(mine, 0)
    lost_drop = v.cast(zero, np.int32)
    for chunk in range(len(layout.starts) - 1):
        code = v.load_as(mine, codes, chunk * CHUNK)
        now = lowest = highest = here = zero
        for slot in range(layout.starts[chunk], layout.starts[chunk + 1], CHUNK):
            lead = load(mine, slot) - load(theirs, slot)
            lowest = v.minimum(lowest, lead)
            highest = v.maximum(highest, lead)
            now += v.where(code == here, lead, 0)
            here += 1
        span = v.maximum(span, highest - lowest)
        if exposure.one_way:
            lowest = _lowest_in_reach(code, now, mine, theirs, chunk, layout, exposure.ways)
        state = load(states, chunk * CHUNK)
        lost_drop += v.where(state == LOST, now - lowest, 0)
        drop = v.where(state == OPEN, now - lowest, 0)
        top = v.maximum(top, drop)
        v.store(by_term, chunk * CHUNK, drop)
    largest = float(v.lane_max(top))
    if exposure.grouped:
        bounds = exposure.bounds[: exposure.changeable + 1]
        largest = float(sum_by_unit(by_term, exposure.members, bounds, drops))
    return largest, int(v.lane_sum(lost_drop)), int(v.lane_max(span))


@inlined
def _lowest_in_reach(
    code: Any, now: Any, mine: Array, theirs: Array, chunk: int, layout: Layout, ways: Array
) -> Any:
    """For a chunk of terms, the lowest of mine − theirs in the bins that their directions allow.

    `code` is the vector of their bins, and `now` that of the leads there.
    """
    missing = v.load_as(mine, layout.missing, chunk * CHUNK)
    # A missing value can become anything, and a one-way value cannot go missing.
    way = v.where(code < missing, load(ways, chunk * CHUNK), 0)
    first_bin = v.where(way > 0, code, 0)
    last_bin = v.where(way < 0, code, v.where(way > 0, missing - 1, missing))
    lowest = now
    here = v.full(mine, 0)
    for slot in range(layout.starts[chunk], layout.starts[chunk + 1], CHUNK):
        lower = v.minimum(lowest, load(mine, slot) - load(theirs, slot))
        lowest = v.where((here >= first_bin) & (here <= last_bin), lower, lowest)
        here += 1
    return lowest


@inlined
def vote(sums: Array, components: Components, block: int, component: int) -> int:
    """What a block gives a saturating component."""
    return components.weights[block, component] * min(max(sums[block, component], 0), LEVELS)


@inlined
def _saturating_drops(
    sums: Array,
    states: Array,
    p: int,
    q: int,
    components: Components,
    exposure: Exposure,
    drops: Array,
) -> tuple[float, int, int]:
    """What a block can take from p, plus what it can give to q."""
    top = lost_drop = 0
    for block in range(len(sums)):
        fall = vote(sums, components, block, p) - components.floors[block, p]
        rise = components.ceilings[block, q] - vote(sums, components, block, q)
        state = states[exposure.members[exposure.bounds[block]]]
        drop = fall + rise if state == OPEN else 0
        lost_drop += fall + rise if state == LOST else 0
        drops[block] = drop
        top = max(top, drop)
    return float(top), lost_drop, components.span


@inlined
def worst_bin(
    mine: Array, theirs: Array, layout: Layout, way: int, term: int, code: int, bins: int
) -> int:
    """Among a term's first `bins` bins, the first in reach at which mine − theirs is lowest."""
    start, stop = 0, bins
    if way > 0 and code < layout.missing[term]:
        start, stop = code, layout.missing[term]
    elif way < 0 and code < layout.missing[term]:
        stop = code + 1
    lowest = 2 * LEVELS * _CODES + _CODES
    for each in range(start, stop):
        slot = np.uintp(layout.first[term] + each * CHUNK)
        # The bin rides in the low byte, so one minimum finds both the lead and its place.
        lowest = min(lowest, (mine[slot] - theirs[slot]) * _CODES + each)
    return lowest & (_CODES - 1)
