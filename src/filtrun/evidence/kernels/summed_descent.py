"""One step of descent for summed tables.

A component sums its rows in their order, so the result is the same for any number of threads.
Gradients are kept negated, so a step adds them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.evidence.kernels.loss import RIVALS, Slopes
from filtrun.evidence.kernels.scores import CHUNK, LEVELS, SlotLayout
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel, routine
from filtrun.simd.vectors import load


class SummedStep(NamedTuple):
    """How far one update moves."""

    table_rate: float
    height_rate: float
    longest: float  # no entry moves further
    damping: float  # a gradient much smaller than this moves little
    forgetting: float  # the weight of this step in the recent mean square gradient
    negligible: float  # a duel whose slopes sum to less is left out
    entries: float  # of a table


class SummedWeights(NamedTuple):
    """The trained numbers. A component scores height + Σ (T[bin] − its mean over `shares`)."""

    tables: Array  # (components, slots), between 0 and 1
    height: Array
    shares: Array  # (components, slots): the bin frequencies of the component's first cluster
    energy: Array  # (components, 2): the recent mean square gradient on a table and on a height
    links: Array  # (slots,): how much of its gradient a slot shares with the bin before
    real: Array  # (slots,): 1 where the slot is a bin that training rows can take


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
def _fill_usual(values: Array, total: float, layout: SlotLayout) -> None:
    """Add to each term's usual bin what makes its bins sum to `total`."""
    for j in range(0, len(layout.first), v.width(values)):
        stop = layout.starts[j // CHUNK + 1]
        rest = v.full(values, total)
        for slot in range(layout.first[j], stop, CHUNK):
            rest = rest - load(values, slot)
        usual = load(layout.usual, j)
        here = v.full(layout.usual, 0)
        for slot in range(layout.first[j], stop, CHUNK):
            v.store(values, slot, load(values, slot) + v.where(usual == here, rest, 0))
            here += 1


@routine
def _smooth(values: Array, links: Array, slots: int, work: Array) -> float:
    """Add to each slot its term's other bins, times the product of the links between.

    Returns the sum of the results' squares.
    """
    squares = v.full(values, 0)
    for half in range(0, CHUNK, v.width(values)):
        from_below = v.full(values, 0)
        for slot in range(half, slots, CHUNK):
            from_below = from_below * load(links, slot) + load(values, slot)
            v.store(work, slot, from_below)
        from_above = v.full(values, 0)
        for slot in range(slots - CHUNK + half, -1, -CHUNK):
            here = load(values, slot)
            result = load(work, slot) + from_above
            v.store(values, slot, result)
            squares += result * result
            from_above = (from_above + here) * load(links, slot)
    return v.lane_sum(squares)


@kernel
def cluster_shares(
    slots: Array,
    counts: Array,
    cluster: Array,
    sizes: Array,
    links: Array,
    layout: SlotLayout,
    work: Array,
    shares: Array,
    smooth: Array,
) -> None:
    """Write each cluster's bin frequencies to `shares`, which is 0, and smoothed to `smooth`."""
    for row in range(len(slots)):
        _add_at(shares[cluster[row]], slots[row], counts[row], 1 / sizes[cluster[row]])
    for each in range(len(shares)):
        _fill_usual(shares[each], 1.0, layout)
        for slot in range(shares.shape[1]):
            smooth[each, slot] = shares[each, slot]
        _smooth(smooth[each], links, shares.shape[1], work)


@routine
def _gather_gradient(
    component: int,
    slots: Array,
    counts: Array,
    slopes: Slopes,
    negligible: float,
    neg_gradient: Array,
) -> float:
    """Add to `neg_gradient` that on a component's unusual slots. Returns that on its score."""
    total = 0.0
    for row in range(len(slots)):
        on_score = 0.0
        for i in range(RIVALS):
            is_own = slopes.pairs[row, 0] == component
            is_rival = slopes.pairs[row, 1 + i] == component
            sign = np.float32(is_own - is_rival)
            if sign and slopes.clean[row, i] + slopes.robust[row, i] > negligible:
                robust = sign * slopes.robust[row, i]
                on_score += sign * slopes.clean[row, i] + robust
                # Under attack, a changed term is in its worst bin and not in its own.
                for move in range(slopes.moved[row, i]):
                    neg_gradient[np.uintp(slopes.moves[row, i, move, 0])] -= robust
                    neg_gradient[np.uintp(slopes.moves[row, i, move, 1])] += robust
        if on_score:
            total += on_score
            _add_at(neg_gradient, slots[row], counts[row], on_score)
    return total


@kernel
def descend_summed(
    slots: Array,
    counts: Array,
    slopes: Slopes,
    step: SummedStep,
    weights: SummedWeights,
    layout: SlotLayout,
    buffers: Array,
    start: int,
    stop: int,
    tables: Array,
    bias: Array,
) -> None:
    """Move some components along their gradients, and round them to `tables` and `bias`.

    A component's gradient is centred, so that only the height moves its mean score, then smoothed
    across bins, then divided by its recent size. One size for the whole table does as well as
    Adam's one for each entry, in a third of the memory.
    """
    neg_gradient, work = buffers[0], buffers[1]
    size = tables.shape[1]
    lanes = v.width(neg_gradient)
    for component in range(start, stop):
        table = weights.tables[component]
        shares = weights.shares[component]
        energy = weights.energy[component]
        for slot in range(0, size, lanes):
            v.store(neg_gradient, slot, v.full(neg_gradient, 0))
        on_score = _gather_gradient(component, slots, counts, slopes, step.negligible, neg_gradient)
        _fill_usual(neg_gradient, on_score, layout)
        for slot in range(0, size, lanes):
            v.store(neg_gradient, slot, load(neg_gradient, slot) - load(shares, slot) * on_score)
        squares = _smooth(neg_gradient, weights.links, size, work)
        energy[0] += step.forgetting * (squares / step.entries - energy[0])
        energy[1] += step.forgetting * (on_score * on_score - energy[1])
        rate = step.table_rate / (math.sqrt(energy[0]) + step.damping)
        for slot in range(0, size, lanes):
            move = v.minimum(
                v.maximum(load(neg_gradient, slot) * rate, -step.longest), step.longest
            )
            v.store(table, slot, v.minimum(v.maximum(load(table, slot) + move, 0), 1))
        rise = step.height_rate * on_score / (math.sqrt(energy[1]) + step.damping)
        weights.height[component] += rise
        mean = _rounded(table, shares, weights.real, layout, tables[component])
        bias[component] = LEVELS * weights.height[component] - mean


@routine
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


@kernel
def scores_by_component(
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
