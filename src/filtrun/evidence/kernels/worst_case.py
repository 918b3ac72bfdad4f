"""The worst that a budget can do to a row: radii, bands and the summed form's attack.

Most rivals can be ruled out by their scores alone: if 2ᵏ parts or more can change, they drop on
average by no more than the mean of the duel's 2ᵏ widest spans. That mean is the *pair bound*.
`bound_cache[k, p, q]` is how far it lies below `Components.span` + 1, and is 0 until p and q have
met. The last p stays 0, and stands for those that do not fit in the cache. The cache changes no
answer, so threads may share it.
"""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.evidence.kernels.drops import (
    DROPS,
    LISTED,
    LOST,
    OPEN,
    SPANS,
    Components,
    Exposure,
    Scored,
    affordable_blocks,
    affordable_terms,
    cutoff,
    drops_of,
    rival_components,
    worst_bin,
)
from filtrun.evidence.kernels.scores import (
    CHUNK,
    SlotLayout,
    best_in,
    between,
    still_near,
    within_reach,
)
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel
from filtrun.simd.vectors import load


@inlined
def _plane(bound_cache: Array, reach: int) -> int:
    """The last k that `bound_cache` has for which 2ᵏ is at most `reach`, or else 0."""
    plane = 0
    while plane + 1 < len(bound_cache) and reach >> (plane + 1):
        plane += 1
    return plane


@inlined
def _bounds_of(bound_cache: Array, p: int, reach: int) -> tuple[int, int]:
    """Where `bound_cache` has p's bounds against each component, when `reach` parts can change."""
    return _plane(bound_cache, reach), v.smaller(p, bound_cache.shape[1] - 1)


@inlined
def _cache_bound(
    bound_cache: Array, p: int, q: int, reach: int, components: Components, buffers: Array
) -> None:
    """Cache a pair's bound, from the spans that its duel has left in the buffers."""
    plane = _plane(bound_cache, reach)
    cached = bound_cache.shape[1] - 1
    if p < cached and not bound_cache[plane, p, q]:
        widest = cutoff(buffers[SPANS], components.all_parts, components.span, 1 << plane)[2]
        mean_rounded_up = -(-widest >> plane)
        bound_cache[plane, p, q] = components.span + 1 - mean_rounded_up
        if q < cached:
            bound_cache[plane, q, p] = bound_cache[plane, p, q]


@inlined
def _lost_terms(rows: Scored, row: int, any_lost: bool) -> int:
    count = 0
    if any_lost:
        for state in rows.states[row]:
            count += state == LOST
    return count


@inlined
def _parts_in_reach(blocks: int, lost_terms: int, components: Components) -> int:
    return v.smaller(blocks * components.parts + lost_terms, components.all_parts)


@kernel
def verdicts(
    rows: Scored,
    any_lost: bool,
    components: Components,
    layout: SlotLayout,
    exposure: Exposure,
    bound_cache: Array,
    buffers: Array,
    out: Array,
) -> None:
    """Write each row's best component, the rival that sets its radius, and the radius in blocks.

    The radius is −1 if the lost terms alone could move the label.
    The closest rival goes first, since a low radius rules out most others. The rest keep their
    order, so that the choice among them does not depend on what is cached.
    """
    drops, waiting = buffers[DROPS], buffers[LISTED]
    block_drops = drops_of(components)
    ceiling = components.span + 1
    for row in range(len(rows.codes)):
        scores = rows.scores[row]
        p = best_in(scores, between(0, len(components.owner)))
        rivals = rival_components(components, components.owner[p])
        rival = closest = q = best_in(scores, rivals)
        lost = _lost_terms(rows, row, any_lost)
        radius = exposure.changeable
        step = listed = np.intp(0)  # Numba would compile `still_near` again for a literal.
        while True:
            top, lost_drop = block_drops(rows, row, p, q, components, layout, exposure, buffers)
            slack = scores[p] - scores[q] - (p > q) - lost_drop  # A tie goes to the first.
            within = affordable_blocks(drops, exposure.changeable, top, slack, radius)
            fell = within < radius
            if fell:
                rival, radius = q, within
            if radius < 0:
                break
            reach = _parts_in_reach(radius, lost, components)
            bounds = bound_cache[_bounds_of(bound_cache, p, reach)]
            if q == closest:
                listed = within_reach(scores, rivals, scores[p], reach, ceiling, bounds, waiting)
            else:
                _cache_bound(bound_cache, p, q, reach, components, buffers)
            if fell or q == closest:
                limits = (scores[p], reach, ceiling)
                listed = still_near(waiting, step, listed, closest, scores, bounds, limits)
                step = np.intp(0)
            if step == listed:
                break
            q = waiting[step]
            step += 1
        out[0, row] = p
        out[1, row] = rival
        out[2, row] = radius


@kernel
def lowest_leads(
    rows: Scored,
    any_lost: bool,
    own: tuple[int, int],
    others: tuple[int, int],
    budget: int,
    components: Components,
    layout: SlotLayout,
    exposure: Exposure,
    bound_cache: Array,
    buffers: Array,
    out: Array,
) -> None:
    """The least lead that `budget` changed blocks leave the best of `own` over all the `others`.

    Both are ranges of components. In a summed model either may be just the null one.
    """
    block_drops = drops_of(components)
    null = len(components.owner)
    for row in range(len(rows.codes)):
        scores = rows.scores[row]
        p = null if own[0] == null else best_in(scores, between(own[0], own[1]))
        closest = null if others[0] == null else best_in(scores, between(others[0], others[1]))
        reach = _parts_in_reach(budget, _lost_terms(rows, row, any_lost), components)
        bounds = bound_cache[_bounds_of(bound_cache, p, reach)]
        lowest = np.iinfo(np.int64).max
        for step in range(others[0] - 1, others[1]):
            q = closest if step < others[0] else step  # The closest goes first, as in `verdicts`.
            lead = (0 if p == null else scores[p]) - (0 if q == null else scores[q])
            if step == closest or lead - reach * (components.span + 1 - bounds[q]) >= lowest:
                continue
            top, lost_drop = block_drops(rows, row, p, q, components, layout, exposure, buffers)
            if q != closest:
                _cache_bound(bound_cache, p, q, reach, components, buffers)
            if lead - lost_drop - budget * top < lowest:
                taken = cutoff(buffers[DROPS], exposure.changeable, top, budget)[2]
                lowest = v.smaller(lowest, lead - lost_drop - taken)
        out[row] = lowest


class Leads(NamedTuple):
    """The second component's lead over the first, in a summed model that has only those two.

    Each term is a block of its own there, so one table gives both the margin and the drops.
    """

    by_slot: Array  # int16: what a bin adds to the lead, beyond what its term's first bin does
    extremes: Array  # int16 (2, terms): the highest of those for each term, and the lowest
    start: int  # the lead with every term in its first bin
    changeable: int  # how many terms can change


@inlined
def _margin(codes: Array, leads: Leads, layout: SlotLayout, by_term: Array) -> int:
    """A row's lead. `by_term` gets what each term adds to it."""
    total = v.cast(v.full(by_term, 0), np.int32)
    slot = 0
    for chunk in range(len(layout.starts) - 1):
        code = v.load_as(by_term, codes, chunk * CHUNK)
        lead = here = v.full(by_term, 0)
        slot += CHUNK
        stop = layout.starts[chunk + 1]
        while slot < stop:
            here += 1
            lead += v.where(code == here, load(leads.by_slot, slot), 0)
            slot += CHUNK
        v.store(by_term, chunk * CHUNK, lead)
        total += lead
    return leads.start + v.lane_sum(total)


@inlined
def _drops(
    by_term: Array, leads: Leads, second: bool, states: Array, any_lost: bool, drops: Array
) -> tuple[int, int]:
    """Write what each term can take from the first or `second` component. A lost one gets 0.

    Returns the largest drop, and the sum of the lost terms' drops. `drops` may be `by_term`.
    """
    worst = leads.extremes[int(second)]
    sign = 1 if second else -1
    top = v.full(by_term, 0)
    lost_drop = v.cast(top, np.int32)
    for first in range(0, len(states), CHUNK):
        drop = (load(by_term, first) - load(worst, first)) * sign
        state = load(states, first)
        if any_lost:
            lost_drop += v.where(state == LOST, drop, 0)
        drop = v.where(state == OPEN, drop, 0)
        top = v.maximum(top, drop)
        v.store(drops, first, drop)
    return int(v.lane_max(top)), int(v.lane_sum(lost_drop))


@kernel
def duel_margins(
    codes: Array, leads: Leads, layout: SlotLayout, by_term: Array, out: Array
) -> None:
    """Write each row's margin."""
    for row in range(len(codes)):
        out[row] = _margin(codes[row], leads, layout, by_term[0])


@kernel
def duel_radii(
    codes: Array,
    states: Array,
    any_lost: bool,
    leads: Leads,
    layout: SlotLayout,
    by_term: Array,
    out: Array,
) -> None:
    """Write each row's margin, the slack that its lost terms leave, and its radius.

    The radius is −1 if the lost terms alone could move the label. As many rows are taken together
    as `by_term` has.
    """
    margins, slacks, radii = out[0], out[1], out[2]
    terms = codes.shape[1]
    for first in range(0, len(codes), len(by_term)):
        stop = v.smaller(first + len(by_term), len(codes))
        for row in range(first, stop):
            drops = by_term[row - first]
            margins[row] = margin = _margin(codes[row], leads, layout, drops)
            state = states[v.smaller(row, len(states) - 1)]
            lost_drop = _drops(drops, leads, margin > 0, state, any_lost, drops)[1]
            v.store(drops, terms, v.full(drops, 0))
            slacks[row] = abs(margin) - (margin > 0) - lost_drop  # A tie goes to the first.
        affordable_terms(by_term, terms, slacks[first:stop], leads.changeable, radii[first:stop])


@kernel
def duel_bands(
    codes: Array,
    states: Array,
    any_lost: bool,
    leads: Leads,
    layout: SlotLayout,
    by_term: Array,
    buffers: Array,
    budget: int,
    out: Array,
) -> None:
    """Write each row's margin, and how far `budget` changed terms can raise it and lower it."""
    drops = buffers[DROPS]
    for row in range(len(codes)):
        out[0, row] = _margin(codes[row], leads, layout, by_term[0])
        state = states[v.smaller(row, len(states) - 1)]
        for component in range(2):
            top, lost_drop = _drops(by_term[0], leads, component == 1, state, any_lost, drops)
            out[1 + component, row] = lost_drop + cutoff(drops, len(state), top, budget)[2]


@kernel
def greedy_attack(
    rows: Scored,
    rivals: Array,
    budget: int,
    bins: Array,
    components: Components,
    by_slot: Array,
    layout: SlotLayout,
    exposure: Exposure,
    buffers: Array,
    taken: Array,
) -> None:
    """Change summed rows one block at a time, until the label moves or the budget is spent.

    Each change does the most for the row's rival against the label's best component at that time,
    which is the exact worst case when a class has one. A term may take its first `bins` bins.
    """
    everyone = between(0, len(components.owner))
    block_drops = drops_of(components)
    drops = buffers[DROPS]
    for row in range(len(rows.codes)):
        scores = rows.scores[row]
        label = components.owner[best_in(scores, everyone)]
        q = rivals[row]
        last = -1
        for step in range(budget):
            p = best_in(scores, everyone)
            if components.owner[p] != label:
                break
            if p != last:
                block_drops(rows, row, p, q, components, layout, exposure, buffers)
                for i in range(step):
                    drops[taken[i]] = -1
                last = p
            block = best_in(drops, between(0, exposure.changeable))
            if drops[block] <= 0:
                break
            taken[step] = block
            drops[block] = -1
            mine, theirs = components.tables[p], components.tables[q]
            codes = rows.codes[row]
            for i in range(exposure.bounds[block], exposure.bounds[block + 1]):
                term = exposure.members[i]
                way = exposure.ways[term]
                worst = worst_bin(mine, theirs, layout, way, term, codes[term], bins[term])
                old = layout.first[term] + codes[term] * CHUNK
                new = layout.first[term] + worst * CHUNK
                if mine[new] - theirs[new] < mine[old] - theirs[old]:
                    codes[term] = worst
                    _move_scores(scores, by_slot, old, new)


@inlined
def _move_scores(scores: Array, by_slot: Array, old: int, new: int) -> None:
    """Update every component's score for a term that has gone from one slot to another."""
    for chunk in range(len(by_slot)):
        table = by_slot[chunk]
        for part in range(0, CHUNK, v.width(scores)):
            gained = v.load_as(scores, table, np.intp(new) * CHUNK + part)
            given_up = v.load_as(scores, table, np.intp(old) * CHUNK + part)
            at = chunk * CHUNK + part
            v.store(scores, at, load(scores, at) + gained - given_up)
