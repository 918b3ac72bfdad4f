"""What changes can cost one component against another: labels, radii and attacks.

`owner` is each component's class, and `starts` is where each class's components start. `buffers`
has the float32 rows drops, work and by-column drops. Every drop is a whole number below 2²⁴, and
so is exact.
"""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.kernels.lookup import CHUNK, LEVELS, Layout
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel, routine
from filtrun.simd.segments import sum_by_unit
from filtrun.simd.selection import affordable, load

BUFFERS = 3


class Components(NamedTuple):
    """Components in class order."""

    tables: Array  # int16 (components, slots)
    owner: Array
    starts: Array  # (classes + 1,)
    group: int  # the most columns in a unit


@inlined
def best_between(scores: Array, start: int, stop: int) -> int:
    """The first of the highest scores in a range."""
    top = scores[start]
    for c in range(start, stop):
        top = max(top, scores[np.uintp(c)])
    while scores[start] < top:
        start += 1
    return start


@inlined
def best_rival(scores: Array, parts: Components, label: int) -> int:
    """The first of the highest scores outside a class."""
    start, stop, end = parts.starts[label], parts.starts[label + 1], len(parts.owner)
    if start == 0:
        return best_between(scores, stop, end)
    before = best_between(scores, 0, start)
    after = best_between(scores, stop, end) if stop < end else before
    return after if scores[after] > scores[before] else before


@routine
def unit_drops(
    codes: Array, mine: Array, theirs: Array, layout: Layout, buffers: Array
) -> tuple[float, int]:
    """Write each unit's Σ (D[bin] − min D) for D = mine − theirs.

    Returns the largest, and the most that one column could drop in any row.
    """
    drops = buffers[0]
    columns = buffers[2] if layout.grouped else drops
    top = span = zero = v.full(mine, 0)
    for chunk in range(len(layout.starts) - 1):
        code = v.load_as(mine, codes, chunk * CHUNK)
        now = lowest = highest = here = zero
        for slot in range(layout.starts[chunk], layout.starts[chunk + 1], CHUNK):
            lead = load(mine, slot) - load(theirs, slot)
            lowest, highest = v.minimum(lowest, lead), v.maximum(highest, lead)
            now += v.where(code == here, lead, 0)
            here += 1
        drop = (now - lowest) * load(layout.open, chunk * CHUNK)
        top, span = v.maximum(top, drop), v.maximum(span, highest - lowest)
        v.store(columns, chunk * CHUNK, drop)
    if layout.grouped:
        return float(sum_by_unit(columns, layout.members, layout.bounds, drops)), v.lane_max(span)
    return float(v.lane_max(top)), v.lane_max(span)


@inlined
def worst_bin(mine: Array, theirs: Array, layout: Layout, column: int, bins: int) -> int:
    """The first of a column's `bins` bins at which mine − theirs is lowest."""
    lowest = 2**30
    for b in range(bins):
        slot = np.uintp(layout.first[column] + b * CHUNK)
        lowest = min(lowest, (mine[slot] - theirs[slot]) * 256 + b)
    return lowest & 255


@kernel
def verdicts(
    codes: Array,
    scores: Array,
    parts: Components,
    layout: Layout,
    spans: Array,
    buffers: Array,
    out: Array,
) -> None:
    """Write each row's best component, the rival that sets its radius, and the radius.

    The closest rival goes first, since a low radius rules out most others by their scores alone.
    `spans` remembers, for the first pairs of components, how far under 2·LEVELS their columns'
    drops stay. That rules out more, and changes no answer, so threads may share it.
    """
    count, units = len(parts.owner), len(layout.bounds) - 1
    drops, work = buffers[0], buffers[1]
    for row in range(len(codes)):
        own, code = scores[row], codes[row]
        p = best_between(own, 0, count)
        label = parts.owner[p]
        closest = best_rival(own, parts, label)
        rival, radius = closest, units
        for step in range(-1, count):
            q = closest if step < 0 else step
            slack = own[p] - own[q] - (p > q)  # A tie goes to the first component.
            known = max(p, q) < len(spans)
            span = 2 * LEVELS - (spans[p, q] if known else 0)
            if slack < radius * span * parts.group and parts.owner[q] != label and step != closest:
                top, span = unit_drops(code, parts.tables[p], parts.tables[q], layout, buffers)
                if known:
                    spans[p, q] = 2 * LEVELS - span
                if slack < radius * top:
                    r = affordable(drops, units, float(slack), top, radius, work)
                    rival, radius = q if r < radius else rival, r
        out[0, row], out[1, row], out[2, row] = p, rival, radius


@kernel
def greedy_attack(
    codes: Array,
    scores: Array,
    rivals: Array,
    budget: int,
    bins: Array,
    parts: Components,
    layout: Layout,
    buffers: Array,
    taken: Array,
) -> None:
    """Change `codes` and `scores` one unit at a time, until the label moves or the budget is spent.

    Each change does the most for the row's rival against the label's best component at that time,
    which is the exact worst case when a class has one. A column may take its first `bins` bins.
    """
    count, drops = len(parts.owner), buffers[0]
    for row in range(len(codes)):
        own, code, theirs = scores[row], codes[row], parts.tables[rivals[row]]
        label, last = parts.owner[best_between(own, 0, count)], -1
        for step in range(budget):
            p = best_between(own, 0, count)
            if parts.owner[p] != label:
                break
            if p != last:
                unit_drops(code, parts.tables[p], theirs, layout, buffers)
                for i in range(step):
                    drops[taken[i]] = -1
            unit, last = best_between(drops, 0, len(layout.bounds) - 1), p
            if drops[unit] <= 0:
                break
            taken[step], drops[unit] = unit, -1
            for i in range(layout.bounds[unit], layout.bounds[unit + 1]):
                j = layout.members[i]
                worst = worst_bin(parts.tables[p], theirs, layout, j, bins[j])
                old, new = layout.first[j] + code[j] * CHUNK, layout.first[j] + worst * CHUNK
                if parts.tables[p, new] - theirs[new] < parts.tables[p, old] - theirs[old]:
                    code[j] = worst
                    for c in range(count):
                        own[c] += parts.tables[c, new] - parts.tables[c, old]
