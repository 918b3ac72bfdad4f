"""The second half of a training step: each component's update.

A component sums its rows in their order, so the result is the same for any number of threads.
"""

import math
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.kernels.lookup import CHUNK, LEVELS, Layout
from filtrun.models.evidence.kernels.loss import RIVALS, Slopes
from filtrun.simd import vectors as v
from filtrun.simd.compilation import kernel, routine
from filtrun.simd.selection import load

_NEGLIGIBLE = 0.01
_FORGETTING = 0.01


class Step(NamedTuple):
    """How far one update moves."""

    number: int
    table: float
    height: float
    damping: float  # a gradient much smaller than this moves little
    entries: float  # of a table


class Weights(NamedTuple):
    """The trained numbers. A component scores height + Σ (T[bin] − its mean over `shares`)."""

    tables: Array  # (components, slots), between 0 and 1
    height: Array
    shares: Array  # (components, slots): the bin frequencies of the component's first cluster
    energy: Array  # (components, 2): the recent mean square gradient of a table and a height
    links: Array  # (slots,): how much of its gradient a slot shares with the bin before
    real: Array  # (slots,): 1 where the slot is a bin that training rows can take


@routine
def _fill_usual(values: Array, total: float, layout: Layout) -> None:
    """Add to each column's usual bin what makes its bins sum to `total`."""
    lanes = v.width(values)
    for j in range(0, len(layout.first), lanes):
        rest, usual, here = v.full(values, total), load(layout.usual, j), v.full(layout.usual, 0)
        for slot in range(layout.first[j], layout.starts[j // CHUNK + 1], CHUNK):
            rest = rest - load(values, slot)
        for slot in range(layout.first[j], layout.starts[j // CHUNK + 1], CHUNK):
            v.store(values, slot, load(values, slot) + v.where(usual == here, rest, 0))
            here += 1


@routine
def _smooth(values: Array, links: Array, n: int, work: Array) -> float:
    """Add to each of n slots its column's other bins, times the product of the links between.

    Returns the sum of the results' squares.
    """
    squares = v.full(values, 0)
    for half in range(0, CHUNK, v.width(values)):
        carry = v.full(values, 0)
        for slot in range(half, n, CHUNK):
            carry = carry * load(links, slot) + load(values, slot)
            v.store(work, slot, carry)
        carry = v.full(values, 0)
        for slot in range(n - CHUNK + half, -1, -CHUNK):
            here = load(values, slot)
            result = load(work, slot) + carry
            v.store(values, slot, result)
            squares += result * result
            carry = (carry + here) * load(links, slot)
    return v.lane_sum(squares)


@kernel
def cluster_shares(
    slots: Array,
    counts: Array,
    cluster: Array,
    sizes: Array,
    links: Array,
    layout: Layout,
    work: Array,
    shares: Array,
    smooth: Array,
) -> None:
    """Write each cluster's bin frequencies to `shares`, which is 0, and smoothed to `smooth`."""
    for row in range(len(slots)):
        for i in range(counts[row]):
            shares[cluster[row], np.uintp(slots[row, i])] += np.float32(1 / sizes[cluster[row]])
    for c in range(len(shares)):
        _fill_usual(shares[c], 1.0, layout)
        for slot in range(shares.shape[1]):
            smooth[c, slot] = shares[c, slot]
        _smooth(smooth[c], links, shares.shape[1], work)


@routine
def _gradient(c: int, slots: Array, counts: Array, slopes: Slopes, gradient: Array) -> float:
    """Add the pull on component c's unusual slots to `gradient`, and return that on its score."""
    total = 0.0
    for row in range(len(slots)):
        pull = 0.0
        for i in range(RIVALS):
            sign = np.float32((slopes.pairs[row, 0] == c) - (slopes.pairs[row, 1 + i] == c))
            if sign and slopes.clean[row, i] + slopes.robust[row, i] > _NEGLIGIBLE:
                robust = sign * slopes.robust[row, i]
                pull += sign * slopes.clean[row, i] + robust
                for m in range(slopes.moved[row, i]):
                    gradient[np.uintp(slopes.moves[row, i, m, 0])] -= robust
                    gradient[np.uintp(slopes.moves[row, i, m, 1])] += robust
        if pull:
            total += pull
            for i in range(counts[row]):
                gradient[np.uintp(slots[row, i])] += np.float32(pull)
    return total


@kernel
def update(
    slots: Array,
    counts: Array,
    slopes: Slopes,
    step: Step,
    weights: Weights,
    layout: Layout,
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
    gradient, work, n = buffers[0], buffers[1], tables.shape[1]
    for c in range(start, stop):
        table, shares, energy = weights.tables[c], weights.shares[c], weights.energy[c]
        for s in range(0, n, v.width(gradient)):
            v.store(gradient, s, v.full(gradient, 0))
        pull = _gradient(c, slots, counts, slopes, gradient)
        _fill_usual(gradient, pull, layout)
        for s in range(0, n, v.width(gradient)):
            v.store(gradient, s, load(gradient, s) - load(shares, s) * pull)
        squares = _smooth(gradient, weights.links, n, work)
        energy[0] += _FORGETTING * (squares / step.entries - energy[0])
        energy[1] += _FORGETTING * (pull * pull - energy[1])
        seen = 1 - (1 - _FORGETTING) ** float(step.number)
        rate = step.table / (math.sqrt(energy[0] / seen) + step.damping)
        for s in range(0, n, v.width(gradient)):
            move = v.minimum(v.maximum(load(gradient, s) * rate, -10 * step.table), 10 * step.table)
            v.store(table, s, v.minimum(v.maximum(load(table, s) + move, 0), 1))
        weights.height[c] += step.height * pull / (math.sqrt(energy[1] / seen) + step.damping)
        mean = _rounded(table, shares, weights.real, layout, tables[c])
        bias[c] = LEVELS * weights.height[c] - mean


@routine
def _rounded(table: Array, shares: Array, real: Array, layout: Layout, out: Array) -> float:
    """Write a table in levels, less its usual bins, and return its mean score over `shares`."""
    mean = v.full(table, 0)
    for j in range(0, len(layout.first), v.width(table)):
        base, usual, here = v.full(table, 0), load(layout.usual, j), v.full(layout.usual, 0)
        for slot in range(layout.first[j], layout.starts[j // CHUNK + 1], CHUNK):
            base += v.where(usual == here, load(table, slot), 0)
            here += 1
        for slot in range(layout.first[j], layout.starts[j // CHUNK + 1], CHUNK):
            level = v.cast(load(table, slot) * LEVELS + 0.5, np.int32)
            level = level - v.cast(base * LEVELS + 0.5, np.int32)
            level = v.where(load(real, slot) > 0, level, 0)
            v.store(out, slot, level)
            mean += load(shares, slot) * level
    return v.lane_sum(mean)
