"""The summed model's search for the changes that hurt a row most."""

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.kernels.coding import CHUNK, Layout
from filtrun.models.evidence.kernels.drops import (
    DROPS,
    Components,
    Exposure,
    Scored,
    drops_of,
    worst_bin,
)
from filtrun.models.evidence.kernels.ranking import best_in, between
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel
from filtrun.simd.vectors import load


@kernel
def greedy_attack(
    rows: Scored,
    rivals: Array,
    budget: int,
    bins: Array,
    components: Components,
    by_slot: Array,
    layout: Layout,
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
