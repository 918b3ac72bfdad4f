"""The worst that a budget can do to a row: radii, bands and attacks.

`spans` remembers, for the first pairs of components, one more than the most that a part of a block
can drop in their duel, or 0 while that is unknown. It rules out rivals and changes no answer, so
threads may share it.
"""

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.kernels.coding import CHUNK, Layout
from filtrun.models.evidence.kernels.drops import (
    LOST,
    Components,
    Exposure,
    Scored,
    best_between,
    best_rival,
    block_drops,
    worst_bin,
)
from filtrun.simd.compilation import inlined, kernel, routine
from filtrun.simd.selection import affordable, trimmed_sum


@inlined
def _known_span(spans: Array, p: int, q: int, components: Components) -> int:
    if max(p, q) < len(spans) and spans[p, q]:
        return spans[p, q] - 1
    return components.span


@inlined
def _remember_span(spans: Array, p: int, q: int, span: int) -> None:
    if max(p, q) < len(spans):
        spans[p, q] = span + 1


@inlined
def _lost_terms(rows: Scored, row: int, any_lost: bool) -> int:
    count = 0
    if any_lost:
        for state in rows.states[row]:
            count += state == LOST
    return count


@kernel
def verdicts(
    rows: Scored,
    any_lost: bool,
    components: Components,
    layout: Layout,
    exposure: Exposure,
    spans: Array,
    buffers: Array,
    out: Array,
) -> None:
    """Write each row's best component, the rival that sets its radius, and the radius in blocks.

    The radius is −1 if the lost terms alone could move the label.
    The closest rival goes first, since a low radius rules out most others by their scores alone.
    """
    count = len(components.owner)
    drops, work = buffers[0], buffers[1]
    for row in range(len(rows.codes)):
        scores = rows.scores[row]
        p = best_between(scores, 0, count)
        label = components.owner[p]
        rival = closest = best_rival(scores, components, label)
        radius = exposure.changeable
        lost = _lost_terms(rows, row, any_lost)
        for step in range(-1, count):
            q = closest if step < 0 else step  # The closest has an extra step, before the others.
            slack = scores[p] - scores[q] - (p > q)  # A tie goes to the first component.
            most = (radius * components.parts + lost) * _known_span(spans, p, q, components)
            if slack >= most or components.owner[q] == label or step == closest:
                continue
            top, lost_drop, span = block_drops(
                rows, row, p, q, components, layout, exposure, buffers
            )
            _remember_span(spans, p, q, span)
            slack -= lost_drop
            if slack < 0:
                rival, radius = q, -1
                break
            if slack < radius * top:
                within = affordable(drops, exposure.changeable, float(slack), top, radius, work)
                if within < radius:
                    rival, radius = q, within
        out[0, row] = p
        out[1, row] = rival
        out[2, row] = radius


@routine
def _largest_drops(blocks: int, budget: int, buffers: Array) -> int:
    """The sum of the `budget` largest drops, which it reorders."""
    if budget == 0:
        return 0
    drops = buffers[0]
    total = 0
    for block in range(blocks):
        total += int(drops[block])
    if budget >= blocks:
        return total
    return total - int(trimmed_sum(drops, blocks, 0, budget, buffers[1]))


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
    spans: Array,
    buffers: Array,
    out: Array,
) -> None:
    """The least lead that `budget` changed blocks leave the best of `own` over all the `others`.

    Both are ranges of components, and either may be just the null one.
    """
    null = len(components.owner)
    for row in range(len(rows.codes)):
        scores = rows.scores[row]
        p = null if own[0] == null else best_between(scores, own[0], own[1])
        closest = null if others[0] == null else best_between(scores, others[0], others[1])
        reach = budget * components.parts + _lost_terms(rows, row, any_lost)
        lowest = np.iinfo(np.int64).max
        for step in range(others[0] - 1, others[1]):
            q = closest if step < others[0] else step  # The closest goes first, as in `verdicts`.
            lead = (0 if p == null else scores[p]) - (0 if q == null else scores[q])
            if step == closest or lead - reach * _known_span(spans, p, q, components) >= lowest:
                continue
            top, lost_drop, span = block_drops(
                rows, row, p, q, components, layout, exposure, buffers
            )
            _remember_span(spans, p, q, span)
            if lead - lost_drop - budget * top < lowest:
                worst = lead - lost_drop - _largest_drops(exposure.changeable, budget, buffers)
                lowest = min(lowest, worst)
        out[row] = lowest


@kernel
def greedy_attack(
    rows: Scored,
    rivals: Array,
    budget: int,
    bins: Array,
    components: Components,
    layout: Layout,
    exposure: Exposure,
    buffers: Array,
    taken: Array,
) -> None:
    """Change summed rows one block at a time, until the label moves or the budget is spent.

    Each change does the most for the row's rival against the label's best component at that time,
    which is the exact worst case when a class has one. A term may take its first `bins` bins.
    """
    count = len(components.owner)
    drops = buffers[0]
    for row in range(len(rows.codes)):
        scores = rows.scores[row]
        label = components.owner[best_between(scores, 0, count)]
        last = -1
        for step in range(budget):
            p = best_between(scores, 0, count)
            if components.owner[p] != label:
                break
            if p != last:
                block_drops(rows, row, p, rivals[row], components, layout, exposure, buffers)
                for i in range(step):
                    drops[taken[i]] = -1
                last = p
            block = best_between(drops, 0, exposure.changeable)
            if drops[block] <= 0:
                break
            taken[step] = block
            drops[block] = -1
            _ruin_block(rows, row, block, p, rivals[row], bins, components, layout, exposure)


@inlined
def _ruin_block(
    rows: Scored,
    row: int,
    block: int,
    p: int,
    q: int,
    bins: Array,
    components: Components,
    layout: Layout,
    exposure: Exposure,
) -> None:
    """Move each of a block's terms to its worst bin for p against q, and update the scores."""
    tables = components.tables
    codes = rows.codes[row]
    for i in range(exposure.bounds[block], exposure.bounds[block + 1]):
        term = exposure.members[i]
        way = exposure.ways[term]
        worst = worst_bin(tables[p], tables[q], layout, way, term, codes[term], bins[term])
        old = layout.first[term] + codes[term] * CHUNK
        new = layout.first[term] + worst * CHUNK
        if tables[p, new] - tables[q, new] < tables[p, old] - tables[q, old]:
            codes[term] = worst
            for component in range(len(components.owner)):
                rows.scores[row, component] += tables[component, new] - tables[component, old]
