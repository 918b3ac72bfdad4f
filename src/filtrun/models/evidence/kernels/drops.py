"""What changing one block can take from one component's lead over another: its *drop*.

A block is the terms that one changed unit can touch. A block has *parts*: its terms if the score is
summed, and just itself if it saturates. A part's *span* is the most that it can drop in any row.

The rows of the int32 `buffers` are the drops, the spans, a list of components or blocks, and work
space.
"""

from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.kernels.coding import CHUNK, Layout
from filtrun.models.evidence.kernels.ranking import Field, between
from filtrun.models.evidence.kernels.table_sums import LEVELS
from filtrun.simd import vectors as v
from filtrun.simd.compilation import by_class, inlined
from filtrun.simd.selection import sum_by_unit
from filtrun.simd.vectors import load

BUFFERS = 4
DROPS, SPANS, LISTED, WORK = range(BUFFERS)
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
    span: int  # no part's span is wider
    parts: int  # the most parts in a block
    all_parts: int  # in all the blocks


class SummedComponents(Components):
    """Components of the summed form. A kernel is compiled for one form only."""


class SaturatingComponents(Components):
    """Components of the saturating form."""


class Scored(NamedTuple):
    """Rows as the components see them."""

    codes: Array
    scores: Array  # int32 (rows, components)
    sums: Array  # if saturating: int32 (rows, blocks, components), before the clamp
    states: Array  # int16 (rows, terms), or one row that stands for all


@inlined
def own_field(components: Components, label: int) -> Field:
    """The components of a class."""
    return between(components.starts[label], components.starts[label + 1])


@inlined
def rival_field(components: Components, label: int) -> Field:
    """The components outside a class."""
    return 0, len(components.owner), components.starts[label], components.starts[label + 1]


@inlined
def _summed_drops(
    rows: Scored,
    row: int,
    p: int,
    q: int,
    components: Components,
    layout: Layout,
    exposure: Exposure,
    buffers: Array,
) -> tuple[int, int]:
    """Σ (D[bin] − min D) over a block's terms, for D = T[p] − T[q] and the bins in reach."""
    codes = rows.codes[row]
    states = rows.states[v.smaller(row, len(rows.states) - 1)]
    mine, theirs = components.tables[p], components.tables[q]
    drops = buffers[DROPS]
    by_term = buffers[WORK] if exposure.grouped else drops
    top = zero = v.full(mine, 0)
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
        v.store(buffers[SPANS], chunk * CHUNK, highest - lowest)
        if exposure.one_way:
            lowest = _lowest_in_reach(code, now, mine, theirs, chunk, layout, exposure.ways)
        state = load(states, chunk * CHUNK)
        lost_drop += v.where(state == LOST, now - lowest, 0)
        drop = v.where(state == OPEN, now - lowest, 0)
        top = v.maximum(top, drop)
        v.store(by_term, chunk * CHUNK, drop)
    largest = int(v.lane_max(top))
    if exposure.grouped:
        bounds = exposure.bounds[: exposure.changeable + 1]
        largest = int(sum_by_unit(by_term, exposure.members, bounds, drops))
        v.store(drops, exposure.changeable, v.full(drops, 0))
    return largest, int(v.lane_sum(lost_drop))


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
    clamped = v.smaller(v.larger(sums[block, component], 0), LEVELS)
    return components.weights[block, component] * clamped


@inlined
def _saturating_drops(
    rows: Scored,
    row: int,
    p: int,
    q: int,
    components: Components,
    layout: Layout,
    exposure: Exposure,
    buffers: Array,
) -> tuple[int, int]:
    """What a block can take from p, plus what it can give to q."""
    sums = rows.sums[row]
    states = rows.states[v.smaller(row, len(rows.states) - 1)]
    drops, spans = buffers[DROPS], buffers[SPANS]
    top = lost_drop = 0
    for block in range(len(sums)):
        fall = vote(sums, components, block, p) - components.floors[block, p]
        rise = components.ceilings[block, q] - vote(sums, components, block, q)
        state = states[exposure.members[exposure.bounds[block]]]
        drop = fall + rise if state == OPEN else 0
        lost_drop += fall + rise if state == LOST else 0
        drops[block] = drop
        top = v.larger(top, drop)
        mine = components.ceilings[block, p] - components.floors[block, p]
        theirs = components.ceilings[block, q] - components.floors[block, q]
        spans[block] = mine + theirs
    v.store(drops, len(sums), v.full(drops, 0))
    v.store(spans, len(sums), v.full(spans, 0))
    return top, lost_drop


# `drops_of(components)` writes each changeable block's drop in a row's duel of p and q, with 0 for
# a lost one, and each part's span. It returns the largest drop, and the sum of the lost blocks'.
drops_of = by_class({SummedComponents: _summed_drops, SaturatingComponents: _saturating_drops})


@inlined
def worst_bin(
    mine: Array, theirs: Array, layout: Layout, way: int, term: int, code: int, bins: int
) -> int:
    """Among a term's first `bins` bins, the first in reach at which mine − theirs is lowest."""
    size = layout.missing[term]
    start, stop = 0, bins
    if way > 0 and code < size:
        start, stop = code, size
    elif way < 0 and code < size:
        stop = code + 1
    lowest = 2 * LEVELS * _CODES + _CODES
    for each in range(start, stop):
        slot = np.uintp(layout.first[term] + each * CHUNK)
        # The bin rides in the low byte, so one minimum finds both the lead and its place.
        lowest = min(lowest, (mine[slot] - theirs[slot]) * _CODES + each)
    return lowest & (_CODES - 1)
