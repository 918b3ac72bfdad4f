"""One step of descent for summed tables.

A component sums its rows in their order, so the result is the same for any number of threads.
Gradients are kept negated, so a step adds them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.evidence.kernels.drops import Exposure, Scored
from filtrun.evidence.kernels.loss import RIVALS, Moment, Slopes
from filtrun.evidence.kernels.scores import (
    CHUNK,
    LEVELS,
    SlotLayout,
    by_slot,
    summed_scores,
    unusual_slots,
)
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel, routine
from filtrun.simd.vectors import load

# A component has a *role* in a row: it is the row's own best, or one of its rivals.
ROLES = 1 + RIVALS
_NO_ROLE = -1


class SummedRates(NamedTuple):
    """How far an update at full pace moves."""

    table: float
    height: float
    longest: float  # no entry moves further than this many times `table`
    damping: float  # a gradient much smaller than this moves little
    entries: float  # of a table


class SummedWeights(NamedTuple):
    """The trained numbers. A component scores height + Σ (T[bin] − its mean over `shares`)."""

    tables: Array  # (components, slots), between 0 and 1
    height: Array
    shares: Array  # (components, slots): the bin frequencies of the component's first cluster
    energy: Array  # (components, 2): the recent mean square gradient on a table and on a height
    links: Array  # (slots,): how much of its gradient a slot shares with the bin before
    real: Array  # (slots,): 1 where the slot is a bin that training rows can take


class SummedState(NamedTuple):
    """All that a step reads and writes."""

    weights: SummedWeights
    rates: SummedRates
    tables: Array  # the scorer's, as are the next two
    by_slot: Array
    bias: Array
    one_by_one: bool  # whether to score from `tables`, and leave `by_slot` behind
    slots: Array  # the batch's unusual slots, and each row's number of them
    counts: Array


@inlined
def _four(places: Array, start: int) -> tuple[Any, ...]:
    """Four places from `start` on. They are unsigned, which spares a test for a negative index."""
    return (
        np.uint32(places[np.uintp(start)]),
        np.uint32(places[np.uintp(start + 1)]),
        np.uint32(places[np.uintp(start + 2)]),
        np.uint32(places[np.uintp(start + 3)]),
    )


@inlined
def _add_at(values: Array, places: Array, count: int, amount: float) -> None:
    """Add an amount to the values at the first `count` places.

    A processor may hold back a read until it knows where all earlier writes go. So eight places are
    read before any of their values is written, which is several times quicker there.
    """
    in_eights = count - count % 8
    for start in range(0, in_eights, 8):
        for place in _four(places, start) + _four(places, start + 4):
            values[place] += np.float32(amount)
    for place in places[in_eights:count]:
        values[np.uintp(place)] += np.float32(amount)


@routine
def _smooth(
    values: Array,
    total: float,
    shares: Array,
    centring: float,
    links: Array,
    layout: SlotLayout,
    out: Array,
) -> float:
    """Complete `values`, and write to `out` each one plus its term's others, times their links.

    Each term's usual bin gets what makes its bins sum to `total`, and then each bin loses
    `centring` times its share. Returns the sum of the squares in `out`.
    """
    zero = squares = v.full(values, 0)
    for j in range(0, len(layout.first), v.width(values)):
        first, stop = layout.first[j], layout.starts[j // CHUNK + 1]
        rest = v.full(values, total)
        for slot in range(first, stop, CHUNK):
            rest = rest - load(values, slot)
        usual = load(layout.usual, j)
        here = v.full(layout.usual, 0)
        from_below = from_above = zero
        for slot in range(first, stop, CHUNK):
            value = load(values, slot) + v.where(usual == here, rest, 0)
            value = value - load(shares, slot) * centring
            from_below = from_below * load(links, slot) + value
            v.store(values, slot, value)
            v.store(out, slot, from_below)
            here += 1
        for slot in range(stop - CHUNK + j % CHUNK, first - 1, -CHUNK):
            result = load(out, slot) + from_above
            v.store(out, slot, result)
            squares += result * result
            from_above = (from_above + load(values, slot)) * load(links, slot)
    return v.lane_sum(squares)


@kernel
def cluster_shares(
    slots: Array,
    counts: Array,
    cluster: Array,
    sizes: Array,
    links: Array,
    layout: SlotLayout,
    shares: Array,
    smooth: Array,
) -> None:
    """Write each cluster's bin frequencies to `shares`, which is 0, and smoothed to `smooth`."""
    for row in range(len(slots)):
        _add_at(shares[cluster[row]], slots[row], counts[row], 1 / sizes[cluster[row]])
    for each in range(len(shares)):
        _smooth(shares[each], 1.0, shares[each], 0.0, links, layout, smooth[each])


@inlined
def _link_roles(slopes: Slopes, first: Array, following: Array) -> None:
    """Chain each component's roles that have a slope. A role is numbered row · `ROLES` + place."""
    for each in range(len(first)):
        first[each] = _NO_ROLE
    for row in range(len(slopes.pairs) - 1, -1, -1):
        of_all = np.float32(0)
        for place in range(RIVALS, -1, -1):
            slope = (
                slopes.clean[row, place - 1] + slopes.robust[row, place - 1] if place else of_all
            )
            of_all += slope
            component = np.uintp(slopes.pairs[row, place])
            role = row * ROLES + place
            following[np.uintp(role)] = first[component]
            first[component] = role if slope > 0 else first[component]


@inlined
def _gather_gradient(
    role: int, following: Array, slots: Array, counts: Array, slopes: Slopes, neg_gradient: Array
) -> float:
    """Add up a chain of roles' gradients on unusual slots. Returns that on the score."""
    total = 0.0
    while role != _NO_ROLE:
        row, place = np.uintp(role // ROLES), role % ROLES
        sign = np.float32(-1 if place else 1)
        on_score = np.float32(0)
        for i in range(place - 1 if place else 0, place if place else RIVALS):
            robust = sign * slopes.robust[row, i]
            on_score += sign * slopes.clean[row, i] + robust
            # Under attack, a changed term is in its worst bin and not in its own.
            for move in range(slopes.moved[row, i]):
                neg_gradient[np.uintp(slopes.moves[row, i, move, 0])] -= robust
                neg_gradient[np.uintp(slopes.moves[row, i, move, 1])] += robust
        total += float(on_score)
        _add_at(neg_gradient, slots[row], counts[row], float(on_score))
        role = following[np.uintp(role)]
    return total


@routine
def descend_summed(
    state: SummedState,
    rows: Scored,
    slopes: Slopes,
    importance: Array,
    moment: Moment,
    start: int,
    stop: int,
    layout: SlotLayout,
    exposure: Exposure,
    work: Array,
    places: Array,
) -> None:
    """Move some chunks of components along their gradients, and round them to the scorer's.

    A component's gradient is centred, so that only the height moves its mean score, then smoothed
    across bins, then divided by its recent size. One size for the whole table does as well as
    Adam's one for each entry, in a third of the memory. `work` is 0 in its first row, and stays so.
    """
    weights, rates = state.weights, state.rates
    count = len(state.bias)
    first, following = places[:count], places[count:]
    _link_roles(slopes, first, following)
    neg_gradient, smooth = work[0], work[1]
    longest = rates.longest * rates.table * moment.pace
    last = v.smaller(stop * CHUNK, count)
    for component in range(start * CHUNK, last):
        energy = weights.energy[component]
        energy[0] *= 1 - moment.forgetting
        energy[1] *= 1 - moment.forgetting
        role = first[component]
        if role == _NO_ROLE:
            continue
        table, shares = weights.tables[component], weights.shares[component]
        on_score = _gather_gradient(
            role, following, state.slots, state.counts, slopes, neg_gradient
        )
        squares = _smooth(neg_gradient, on_score, shares, on_score, weights.links, layout, smooth)
        energy[0] += moment.forgetting * squares / rates.entries
        energy[1] += moment.forgetting * on_score * on_score
        rate = rates.table * moment.pace / (math.sqrt(energy[0]) + rates.damping)
        for slot in range(0, len(table), v.width(table)):
            move = v.minimum(v.maximum(load(smooth, slot) * rate, -longest), longest)
            v.store(table, slot, v.minimum(v.maximum(load(table, slot) + move, 0), 1))
            v.store(neg_gradient, slot, v.full(table, 0))
        rate = rates.height * moment.pace / (math.sqrt(energy[1]) + rates.damping)
        weights.height[component] += rate * on_score
        round_summed(weights, component, component + 1, layout, state.tables, state.bias)
    if not state.one_by_one:
        by_slot(state.tables[start * CHUNK :], last - start * CHUNK, state.by_slot[start:stop])


@kernel
def round_summed(
    weights: SummedWeights, start: int, stop: int, layout: SlotLayout, tables: Array, bias: Array
) -> None:
    """Write some components to a scorer's `tables` and `bias`."""
    for each in range(start, stop):
        table, shares = weights.tables[each], weights.shares[each]
        mean = _rounded(table, shares, weights.real, layout, tables[each])
        bias[each] = LEVELS * weights.height[each] - mean


@inlined
def _rounded(table: Array, shares: Array, real: Array, layout: SlotLayout, out: Array) -> float:
    """Write a table in levels, less its usual bins, and return its mean score over `shares`."""
    mean = v.full(table, 0)
    for j in range(0, len(layout.first), v.width(table)):
        stop = layout.starts[j // CHUNK + 1]
        usual = load(layout.usual, j)
        here = v.full(layout.usual, 0)
        base = v.full(table, 0)
        for slot in range(layout.first[j], stop, CHUNK):
            base += v.where(usual == here, load(table, slot), 0)
            here += 1
        base_level = v.cast(base * LEVELS + 0.5, np.int32)
        for slot in range(layout.first[j], stop, CHUNK):
            level = v.cast(load(table, slot) * LEVELS + 0.5, np.int32) - base_level
            level = v.where(load(real, slot) > 0, level, 0)
            v.store(out, slot, level)
            mean += load(shares, slot) * level
    return v.lane_sum(mean)


@inlined
def _scores_by_component(
    codes: Array, chunk_starts: Array, tables: Array, bias: Array, scores: Array
) -> None:
    """bias + Σ T[bin], by reading each component's whole table for each row.

    A vector of a table holds one bin of each term of a chunk.
    """
    lanes = v.width(tables)
    zero = v.full(tables, 0)
    for component in range(len(bias)):
        table = tables[component]
        for row in range(len(codes)):
            total = v.cast(zero, np.int32)
            for chunk in range(len(chunk_starts) - 1):
                code = v.load_as(table, codes[row], chunk * lanes)
                level = here = zero
                for slot in range(chunk_starts[chunk], chunk_starts[chunk + 1], lanes):
                    level += v.where(code == here, load(table, slot), 0)
                    here += 1
                total += level
            scores[row, component] = bias[component] + v.lane_sum(total)


@routine
def score_summed(
    state: SummedState,
    rows: Scored,
    start: int,
    stop: int,
    layout: SlotLayout,
    exposure: Exposure,
    places: Array,
) -> None:
    """Score some rows of a batch, and list their unusual slots."""
    codes, scores = rows.codes[start:stop], rows.scores[start:stop]
    slots, counts = state.slots[start:stop], state.counts[start:stop]
    unusual_slots(codes, layout, slots, counts)
    if state.one_by_one:
        _scores_by_component(codes, layout.starts, state.tables, state.bias, scores)
    else:
        summed_scores(slots, counts, state.by_slot, state.bias, scores)


@inlined
def settle_summed(state: SummedState, slopes: Slopes, moment: Moment) -> None:
    """Summed components share nothing, so nothing is left to do once each has moved."""
