"""One step of descent for saturating tables.

A block's sum is trained as a logit z, and stored as LEVELS/2 + `LOGIT`·z. The clamp has no slope
outside its range, so training pretends that its slope is exp(−|z|/2) of the slope inside.

Each block is also trained as a classifier of its own. That adds

    solo weight · (log Σ over components c of exp(z_c) − z_p)

to a row's loss, where p is the best component of the row's class. Without it, a block that the
others make unnecessary would learn nothing, and be of no use once they are corrupted.

Components run along the last axis of every array. Gradients are kept negated, so a step adds them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.evidence.kernels.drops import Exposure, Scored
from filtrun.evidence.kernels.loss import RIVALS, Slopes
from filtrun.evidence.kernels.scores import ENTRY_LIMIT, LEVELS
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel, routine
from filtrun.simd.vectors import load

# The levels in one logit, so that the clamp's range is five logits wide.
LOGIT = LEVELS // 5
# exp(x) is taken as (1 + x/256)²⁵⁶, which needs only multiplications.
_SQUARINGS = 8


class SaturatingStep(NamedTuple):
    """How far one update moves."""

    rate: float  # in logits
    momentum: float
    damping: float  # a gradient much smaller than this moves little
    forgetting: float  # the weight of this step in the recent mean square gradient


class SaturatingWeights(NamedTuple):
    """The trained tables, in logits."""

    tables: Array  # (entries, components), as are the next two
    neg_gradient: Array  # 0 between steps
    velocity: Array
    energy: Array  # (terms, components): the recent mean square gradient
    shares: Array  # (entries,): each bin's frequency
    links: Array  # (entries,): how much of its gradient an entry shares with the one before


class BlockGradients(NamedTuple):
    """The gradients on what each block has besides tables, as arrays of (blocks, components)."""

    offsets: Array  # on a logit
    strengths: Array  # on the block's weight, where 1 is a weight whose vote spans one unit


@inlined
def _exponential(x: Any) -> Any:
    """Nearly exp(x), for a vector that is not positive."""
    power = v.maximum(x * 2.0**-_SQUARINGS + 1, 0.5)
    for _ in range(_SQUARINGS - 2):
        power = power * power
    # The last two squarings would reach numbers so small that arithmetic on them is slow.
    power = v.where(power > 1e-3, power, 0)
    power = power * power
    return power * power


@inlined
def _solo_gradient(sums: Array, p: int, weight: float, on_logits: Array) -> None:
    """Write the gradient of a block's own cross-entropy on its logits."""
    lanes = v.width(on_logits)
    highest = load(sums, 0)
    for lane in range(0, len(sums), lanes):
        highest = v.maximum(highest, load(sums, lane))
    top = v.lane_max(highest)
    total = v.full(on_logits, 0)
    for lane in range(0, len(sums), lanes):
        odds = _exponential(v.cast(load(sums, lane) - top, np.float32) * (1 / LOGIT))
        v.store(on_logits, lane, odds)
        total += odds
    scale = -weight / v.lane_sum(total)
    for lane in range(0, len(sums), lanes):
        v.store(on_logits, lane, load(on_logits, lane) * scale)
    on_logits[p] += weight


@inlined
def _backpropagate_vote(
    sums: Array,
    strengths: Array,
    component: int,
    neg_gradient: float,
    on_logits: Array,
    on_strengths: Array,
) -> None:
    """Pass a gradient on a block's vote back to the block's logit and strength."""
    level = sums[component]
    on_strengths[component] += neg_gradient * min(max(level, 0), LEVELS) / LEVELS
    slope = math.exp(-abs(level - LEVELS / 2) / (2 * LOGIT)) * LOGIT / LEVELS
    on_logits[component] += neg_gradient * strengths[component] * slope


@kernel
def gather_gradients(
    rows: Scored,
    slopes: Slopes,
    solo_weight: Array,
    negligible: float,
    strengths: Array,
    first_entry: Array,
    exposure: Exposure,
    start: int,
    stop: int,
    on_logits: Array,
    on_tables: Array,
    out: BlockGradients,
) -> None:
    """Add a batch's gradients on some blocks to `on_tables` and `out`. `solo_weight` is by row."""
    width = strengths.shape[1]
    for block in range(start, stop):
        strength, on_strengths = strengths[block], out.strengths[block]
        for row in range(len(rows.codes)):
            sums = rows.sums[row, block]
            p = slopes.pairs[row, 0]
            _solo_gradient(sums, p, solo_weight[row], on_logits)
            for i in range(RIVALS):
                q = slopes.pairs[row, 1 + i]
                neg_gradient = slopes.clean[row, i] + slopes.robust[row, i]
                if neg_gradient <= negligible:
                    continue
                # Under attack, a changed block gives p nothing and q all that it can.
                for move in range(slopes.moved[row, i]):
                    if slopes.moves[row, i, move, 0] == block:
                        neg_gradient = slopes.clean[row, i]
                        on_strengths[q] -= slopes.robust[row, i]
                _backpropagate_vote(sums, strength, p, neg_gradient, on_logits, on_strengths)
                _backpropagate_vote(sums, strength, q, -neg_gradient, on_logits, on_strengths)
            for lane in range(0, width, v.width(on_logits)):
                part = load(on_logits, lane)
                at = block * width + lane
                v.store(out.offsets, at, load(out.offsets, at) + part)
                for i in range(exposure.bounds[block], exposure.bounds[block + 1]):
                    term = np.uintp(exposure.members[np.uintp(i)])
                    at = (first_entry[term] + rows.codes[row, term]) * width + lane
                    v.store(on_tables, at, load(on_tables, at) + part)


@routine
def _centre_and_smooth(
    weights: SaturatingWeights, first: int, stop: int, lane: int, work: Array
) -> Any:
    """Centre and smooth one term's gradient. Returns its mean square over the rows."""
    neg_gradient = weights.neg_gradient
    width = neg_gradient.shape[1]
    lanes = v.width(neg_gradient)
    total = from_below = from_above = squares = v.full(neg_gradient, 0)
    for entry in range(first, stop):
        total += load(neg_gradient, entry * width + lane)
    for entry in range(first, stop):
        centred = load(neg_gradient, entry * width + lane) - total * weights.shares[entry]
        from_below = from_below * weights.links[entry] + centred
        v.store(neg_gradient, entry * width + lane, centred)
        v.store(work, (entry - first) * lanes, from_below)
    for entry in range(stop - 1, first - 1, -1):
        centred = load(neg_gradient, entry * width + lane)
        smooth = load(work, (entry - first) * lanes) + from_above
        v.store(neg_gradient, entry * width + lane, smooth)
        squares += smooth * smooth * weights.shares[entry]
        from_above = (from_above + centred) * weights.links[entry]
    return squares


@kernel
def descend_saturating(
    terms: Array,
    step: SaturatingStep,
    weights: SaturatingWeights,
    first_entry: Array,
    sizes: Array,
    work: Array,
    tables: Array,
) -> None:
    """Move some terms' tables along their gradients, which are cleared, and round them to `tables`.

    A term's gradient is centred, so that only the offset moves a block's mean, then smoothed across
    bins, then divided by its recent size for that term and component.
    """
    width = tables.shape[1]
    lanes = v.width(work)
    rates = work[len(work) - lanes :]
    limit = ENTRY_LIMIT // LOGIT
    for term in terms:
        first = first_entry[term]
        stop = first + sizes[term] + 1
        for lane in range(0, width, lanes):
            squares = _centre_and_smooth(weights, first, stop, lane, work)
            energy = load(weights.energy[term], lane)
            v.store(weights.energy[term], lane, energy + (squares - energy) * step.forgetting)
            for i in range(lanes):
                rates[i] = step.rate / (np.sqrt(weights.energy[term, lane + i]) + step.damping)
            rate = load(rates, 0)
            for entry in range(first, stop):
                at = entry * width + lane
                velocity = load(weights.velocity, at) * step.momentum
                velocity += load(weights.neg_gradient, at) * (1 - step.momentum)
                logit = load(weights.tables, at) + velocity * rate
                logit = v.minimum(v.maximum(logit, -limit), limit)
                v.store(weights.velocity, at, velocity)
                v.store(weights.tables, at, logit)
                v.store(weights.neg_gradient, at, v.full(work, 0))
                # A cast rounds towards 0, so the number is made positive first.
                level = v.cast(logit * LOGIT + (ENTRY_LIMIT + 0.5), np.int32) - ENTRY_LIMIT
                v.store(tables, at, level)
