"""What changing one block can take from one component's lead over another: its *drop*.

A block is the terms that one changed unit can touch. A block has *parts*: its terms if the score is
summed, and just itself if it saturates. A part's *span* is the most that it can drop in any row.

The rows of the int32 `buffers` are the drops, the spans, a list of components or blocks, and work
space. Drops lie between 0 and `top`, and have a sum that fits in 32 bits. Zeros follow them up to
a whole vector. The largest are found by halving a range of levels, and not by sorting.
"""

from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.evidence.kernels.scores import CHUNK, LEVELS, Candidates, SlotLayout, best_in, between
from filtrun.simd import vectors as v
from filtrun.simd.compilation import by_class, inlined, kernel, routine
from filtrun.simd.selection import affordable, sum_by_unit
from filtrun.simd.vectors import load

BUFFERS = 4
DROPS, SPANS, LISTED, WORK = range(BUFFERS)
# A term's state in a row. A lost term is at its worst, whatever the budget.
TRUSTED = 0
OPEN = 1
LOST = 2
_CODES = 256

# The drops that matter are mostly near the top, so the first level is only this part below it.
_FIRST_STEP = 8
# So many drops of single terms have a sum that fits in 16 bits.
_RUN = 64
_DROP_BITS = (2 * LEVELS).bit_length()


class Exposure(NamedTuple):
    """The threat, in terms. Each trusted term is a block of its own, after the changeable."""

    members: Array  # the terms, block by block
    bounds: Array  # (blocks + 1,): where each block starts in `members`
    changeable: int  # how many blocks can change
    grouped: bool  # some term is not the changeable block of its own number
    ways: Array  # int16, by term: 1 if it can only rise, −1 if it can only fall
    one_way: bool


class Components(NamedTuple):
    """Components in class order. After summed ones comes a *null* one, which always scores 0."""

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
def own_components(components: Components, label: int) -> Candidates:
    """The components of a class."""
    return between(components.starts[label], components.starts[label + 1])


@inlined
def rival_components(components: Components, label: int) -> Candidates:
    """The components outside a class."""
    return 0, len(components.owner), components.starts[label], components.starts[label + 1]


@inlined
def _summed_drops(
    rows: Scored,
    row: int,
    p: int,
    q: int,
    components: Components,
    layout: SlotLayout,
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
    code: Any, now: Any, mine: Array, theirs: Array, chunk: int, layout: SlotLayout, ways: Array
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
    layout: SlotLayout,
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
def bins_in_reach(way: int, code: int, size: int, bins: int) -> tuple[int, int]:
    """The range of a term's first `bins` bins that it can move to. `size` of them hold values."""
    start, stop = 0, bins
    if way > 0 and code < size:
        start, stop = code, size
    elif way < 0 and code < size:
        stop = code + 1
    return start, stop


@inlined
def worst_bin(
    mine: Array, theirs: Array, layout: SlotLayout, way: int, term: int, code: int, bins: int
) -> int:
    """Among a term's first `bins` bins, the first in reach at which mine − theirs is lowest."""
    start, stop = bins_in_reach(way, code, layout.missing[term], bins)
    lowest = 2 * LEVELS * _CODES + _CODES
    for each in range(start, stop):
        slot = np.uintp(layout.first[term] + each * CHUNK)
        # The bin rides in the low byte, so one minimum finds both the lead and its place.
        lowest = min(lowest, (mine[slot] - theirs[slot]) * _CODES + each)
    return lowest & (_CODES - 1)


@inlined
def _above(drops: Array, blocks: int, level: int) -> tuple[int, int]:
    """How many drops are above a level that is not negative, and their sum."""
    count = total = v.full(drops, 0)
    for first in range(0, blocks, v.width(drops)):
        drop = load(drops, first)
        count += v.ones(drop > level)
        total += v.where(drop > level, drop, 0)
    return v.lane_sum(count), v.lane_sum(total)


@inlined
def _next_level(low: int, high: int, top: int) -> int:
    """A level between two that are not neighbours. It leaves the top in steps that double."""
    return v.larger((low + high) >> 1, high - v.larger(top - high, top // _FIRST_STEP + 1))


@inlined
def affordable_blocks(drops: Array, blocks: int, top: int, slack: int, cap: int) -> int:
    """What `affordable` gives, or −1 if the slack is negative."""
    return affordable(drops, blocks, float(slack), float(top), cap) if slack >= 0 else -1


@inlined
def _sum_above(drops: Array, terms: int, level: int) -> int:
    """The sum of the int16 drops that are above a level."""
    total = v.cast(v.full(drops, 0), np.int32)
    first = 0
    while first < terms:
        run = other_run = v.full(drops, 0)
        stop = v.smaller(first + _RUN * CHUNK, terms)
        while first < stop:
            one, other = load(drops, first), load(drops, first + CHUNK)
            run += v.where(one > level, one, 0)
            other_run += v.where(other > level, other, 0)
            first += 2 * CHUNK
        total += run + other_run
    return v.lane_sum(total)


@inlined
def affordable_terms(drops: Array, terms: int, slacks: Array, cap: int, out: Array) -> None:
    """Write `affordable_blocks` for each of some rows of single terms' drops, which are int16.

    A row has whole chunks, and then one of zeros. The highest level at which not all its drops fit
    is found bit by bit. The rows take turns, so that no step has to wait for the one before it.
    """
    for row in range(len(out)):
        out[row] = 0
    for bit in range(_DROP_BITS - 1, -1, -1):
        for row in range(len(out)):
            too_much = _sum_above(drops[row], terms, out[row] + (1 << bit) - 1) > slacks[row]
            out[row] += np.intp(too_much) << bit
    for row in range(len(out)):
        level = out[row]
        above = v.full(drops, 0)
        for first in range(0, terms, CHUNK):
            above += v.ones(load(drops[row], first) > level)
        left = slacks[row] - _sum_above(drops[row], terms, level)
        taken = v.lane_sum(v.cast(above, np.int32)) + int(left / v.larger(level, 1))
        out[row] = -1 if slacks[row] < 0 else taken if level else cap


@routine
def cutoff(drops: Array, blocks: int, top: int, budget: int) -> tuple[int, int, int]:
    """A level such that the `budget` largest drops are all those above it, and some equal to it.

    Returns the level, how many of them are equal to it, and the sum of them all.
    """
    low, high = -1, top
    taken = spent = 0
    while taken < budget and high - low > 1:
        level = _next_level(low, high, top)
        count, total = _above(drops, blocks, level)
        if count <= budget:
            high, taken, spent = level, count, total
        else:
            low = level
    return high, budget - taken, spent + (budget - taken) * high


@kernel
def closest_duels(scores: Array, components: Components, out: Array) -> None:
    """Write each row's best component, the best outside its class, and the lead of the first."""
    for row in range(len(scores)):
        p = best_in(scores[row], between(0, len(components.owner)))
        q = best_in(scores[row], rival_components(components, components.owner[p]))
        out[0, row] = p
        out[1, row] = q
        out[2, row] = scores[row, p] - scores[row, q]


@kernel
def term_leads(
    codes: Array,
    p: Array,
    q: Array,
    tables: Array,
    usual_levels: Array,
    layout: SlotLayout,
    out: Array,
) -> None:
    """Write what each term of a summed model adds to the lead of each row's p over its q."""
    for row in range(len(codes)):
        code, leads = codes[row], out[row]
        mine, theirs = tables[p[row]], tables[q[row]]
        my_usual, their_usual = usual_levels[p[row]], usual_levels[q[row]]
        for term in range(len(leads)):
            slot = np.uintp(layout.first[term] + code[term] * CHUNK)
            leads[term] = mine[slot] - theirs[slot] + my_usual[term] - their_usual[term]
