"""Margins, radii and bands for a summed model of two components, in which each term is a block.

Such a model has only one duel, so one table of leads gives both its margin and its drops.
"""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.kernels.coding import CHUNK, Layout
from filtrun.models.evidence.kernels.drops import DROPS, LOST, OPEN
from filtrun.models.evidence.kernels.largest_drops import affordable_blocks, cutoff
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel
from filtrun.simd.vectors import load


class Leads(NamedTuple):
    """The second component's lead over the first."""

    by_slot: Array  # int16: what a bin adds to the lead, beyond what its term's first bin does
    extremes: Array  # int16 (2, terms): the highest of those for each term, and the lowest
    start: int  # the lead with every term in its first bin
    changeable: int  # how many terms can change


@inlined
def _margin(codes: Array, leads: Leads, layout: Layout, by_term: Array) -> int:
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

    Returns the largest drop, and the sum of the lost terms' drops.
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
def duel_rows(
    codes: Array,
    states: Array,
    any_lost: bool,
    leads: Leads,
    layout: Layout,
    by_term: Array,
    buffers: Array,
    out: Array,
) -> None:
    """Write each row's margin and, if `out` has room, its radius: −1 if lost terms undo it."""
    drops = buffers[DROPS]
    for row in range(len(codes)):
        margin = _margin(codes[row], leads, layout, by_term)
        out[0, row] = margin
        if len(out) > 1:
            state = states[v.smaller(row, len(states) - 1)]
            top, lost_drop = _drops(by_term, leads, margin > 0, state, any_lost, drops)
            slack = abs(margin) - (margin > 0) - lost_drop  # A tie goes to the first component.
            out[1, row] = affordable_blocks(drops, len(state), top, slack, leads.changeable)


@kernel
def duel_bands(
    codes: Array,
    states: Array,
    any_lost: bool,
    leads: Leads,
    layout: Layout,
    by_term: Array,
    buffers: Array,
    budget: int,
    out: Array,
) -> None:
    """Write each row's margin, and how far `budget` changed terms can raise it and lower it."""
    drops = buffers[DROPS]
    for row in range(len(codes)):
        out[0, row] = _margin(codes[row], leads, layout, by_term)
        state = states[v.smaller(row, len(states) - 1)]
        for component in range(2):
            top, lost_drop = _drops(by_term, leads, component == 1, state, any_lost, drops)
            out[1 + component, row] = lost_drop + cutoff(drops, len(state), top, budget)[2]
