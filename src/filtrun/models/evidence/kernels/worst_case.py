"""The worst that a budget can do to a row: radii and bands.

Most rivals can be ruled out by their scores alone: if 2ᵏ parts or more can change, they drop on
average by no more than the mean of the duel's 2ᵏ widest spans. `narrowing[k, p, q]` remembers how
far that mean is below `Components.span` + 1, and is 0 until p and q have met. Its last p stays 0,
and stands for those that it has no room for. It changes no answer, so threads may share it.
"""

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.kernels.coding import Layout
from filtrun.models.evidence.kernels.drops import (
    DROPS,
    LISTED,
    LOST,
    SPANS,
    Components,
    Exposure,
    Scored,
    drops_of,
    rival_field,
)
from filtrun.models.evidence.kernels.largest_drops import affordable_blocks, cutoff
from filtrun.models.evidence.kernels.ranking import best_in, between, still_near, within_reach
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel


@inlined
def _plane(narrowing: Array, reach: int) -> int:
    """The last k that `narrowing` has for which 2ᵏ is at most `reach`, or else 0."""
    plane = 0
    while plane + 1 < len(narrowing) and reach >> (plane + 1):
        plane += 1
    return plane


@inlined
def _duels_of(narrowing: Array, p: int, reach: int) -> tuple[int, int]:
    """Where `narrowing` has p's duels with each component, when `reach` parts can change."""
    return _plane(narrowing, reach), v.smaller(p, narrowing.shape[1] - 1)


@inlined
def _remember(
    narrowing: Array, p: int, q: int, reach: int, components: Components, buffers: Array
) -> None:
    """Learn from the spans that a duel has left in the buffers."""
    plane = _plane(narrowing, reach)
    remembered = narrowing.shape[1] - 1
    if p < remembered and not narrowing[plane, p, q]:
        widest = cutoff(buffers[SPANS], components.all_parts, components.span, 1 << plane)[2]
        mean_rounded_up = -(-widest >> plane)
        narrowing[plane, p, q] = components.span + 1 - mean_rounded_up
        if q < remembered:
            narrowing[plane, q, p] = narrowing[plane, p, q]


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
    any_rival: bool,
    components: Components,
    layout: Layout,
    exposure: Exposure,
    narrowing: Array,
    buffers: Array,
    out: Array,
) -> None:
    """Write each row's best component, the rival that sets its radius, and the radius in blocks.

    The radius is −1 if the lost terms alone could move the label.
    The closest rival goes first, since a low radius rules out most others. Then come the likeliest
    to lower it, if `any_rival` that sets the radius will do. Otherwise they keep their order, so
    that the choice does not depend on what is remembered.
    """
    drops, waiting = buffers[DROPS], buffers[LISTED]
    block_drops = drops_of(components)
    ceiling = components.span + 1
    for row in range(len(rows.codes)):
        scores = rows.scores[row]
        p = best_in(scores, between(0, len(components.owner)))
        rivals = rival_field(components, components.owner[p])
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
            known = narrowing[_duels_of(narrowing, p, reach)]
            if q == closest:
                listed = within_reach(scores, rivals, scores[p], reach, ceiling, known, waiting)
            else:
                _remember(narrowing, p, q, reach, components, buffers)
            if fell or q == closest:
                threat = (scores[p], reach, ceiling)
                listed = still_near(
                    waiting, step, listed, closest, scores, known, threat, any_rival
                )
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
    layout: Layout,
    exposure: Exposure,
    narrowing: Array,
    buffers: Array,
    out: Array,
) -> None:
    """The least lead that `budget` changed blocks leave the best of `own` over all the `others`.

    Both are ranges of components, and either may be just the null one.
    """
    block_drops = drops_of(components)
    null = len(components.owner)
    for row in range(len(rows.codes)):
        scores = rows.scores[row]
        p = null if own[0] == null else best_in(scores, between(own[0], own[1]))
        closest = null if others[0] == null else best_in(scores, between(others[0], others[1]))
        reach = _parts_in_reach(budget, _lost_terms(rows, row, any_lost), components)
        known = narrowing[_duels_of(narrowing, p, reach)]
        lowest = np.iinfo(np.int64).max
        for step in range(others[0] - 1, others[1]):
            q = closest if step < others[0] else step  # The closest goes first, as in `verdicts`.
            lead = (0 if p == null else scores[p]) - (0 if q == null else scores[q])
            if step == closest or lead - reach * (components.span + 1 - known[q]) >= lowest:
                continue
            top, lost_drop = block_drops(rows, row, p, q, components, layout, exposure, buffers)
            if q != closest:
                _remember(narrowing, p, q, reach, components, buffers)
            if lead - lost_drop - budget * top < lowest:
                taken = cutoff(buffers[DROPS], exposure.changeable, top, budget)[2]
                lowest = v.smaller(lowest, lead - lost_drop - taken)
        out[row] = lowest
