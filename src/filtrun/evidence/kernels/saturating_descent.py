"""One step of descent for saturating tables.

A block's sum is trained as a logit z, and stored as LEVELS/2 + `LOGIT`·z. The clamp has no slope
outside its range, so training pretends that its slope is exp(−|z|/2) of the slope inside.

Each block is also trained as a classifier of its own. That adds

    solo weight · (log Σ over components c of exp(z_c) − z_p)

to a row's loss, where p is the best component of the row's class. Without it, a block that the
others make unnecessary would learn nothing, and be of no use once they are corrupted.

Components run along the last axis of every array. Gradients are kept negated, so a step adds them.
"""

from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.evidence.kernels.drops import Exposure, Scored
from filtrun.evidence.kernels.loss import RIVALS, Moment, Slopes
from filtrun.evidence.kernels.scores import ENTRY_LIMIT, LEVELS, SlotLayout, saturating_scores
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel, routine
from filtrun.simd.vectors import load

# The levels in one logit, so that the clamp's range is five logits wide.
LOGIT = LEVELS // 5
# exp(x) is taken as (1 + x/256)²⁵⁶, which needs only multiplications.
_SQUARINGS = 8
# A vote's slope in its logit, by its sum's distance from the middle. Further out it is nearly 0.
_VOTE_SLOPES = np.exp(-np.arange(0.5, 2**10, dtype=np.float32) / (2 * LOGIT)) * LOGIT / LEVELS


class SaturatingRates(NamedTuple):
    """How far an update at full pace moves, and the scale of the blocks' weights."""

    table: float  # in logits, as is the next
    offset: float
    strength: float
    bias: float
    solo_weight: float
    momentum: float
    damping: float  # a gradient much smaller than this moves little
    usual_weight: int  # that of a strength of 1
    most_weight: int


class SaturatingWeights(NamedTuple):
    """The trained tables, in logits."""

    tables: Array  # (entries, components), as are the next two
    neg_gradient: Array  # 0 between steps
    velocity: Array
    energy: Array  # (terms, components): the recent mean square gradient
    shares: Array  # (entries,): each bin's frequency
    links: Array  # (entries,): how much of its gradient an entry shares with the one before


class Adam(NamedTuple):
    """Numbers that follow their gradients, with Adam's momentum and step size for each."""

    values: Array
    neg_gradient: Array  # 0 between steps
    velocity: Array
    energy: Array


class Rounded(NamedTuple):
    """The arrays of a `SaturatingScorer`."""

    tables: Array
    offsets: Array
    weights: Array
    ceilings: Array
    bias: Array


class SaturatingState(NamedTuple):
    """All that a step reads and writes."""

    weights: SaturatingWeights
    offsets: Adam  # (blocks, components), in logits
    strengths: Adam  # (blocks, components): the blocks' weights, which are 1 on average
    bias: Adam  # (1, components), in ordinary votes
    rates: SaturatingRates
    rounded: Rounded
    real: int  # the components that are not padding
    first_entry: Array  # by term
    sizes: Array  # by term: its bins of values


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
    distance = v.smaller(abs(2 * level - LEVELS) >> 1, len(_VOTE_SLOPES) - 1)
    on_logits[component] += neg_gradient * strengths[component] * _VOTE_SLOPES[np.uintp(distance)]


@routine
def _gather_gradients(
    state: SaturatingState,
    rows: Scored,
    slopes: Slopes,
    importance: Array,
    block: int,
    terms: Array,
    on_logits: Array,
) -> None:
    """Add up a batch's gradients on one block, which has these terms."""
    strengths, on_strengths = state.strengths.values[block], state.strengths.neg_gradient[block]
    on_tables, on_offsets = state.weights.neg_gradient, state.offsets.neg_gradient[block]
    width = len(strengths)
    lanes = v.width(on_logits)
    for row in range(len(rows.codes)):
        sums = rows.sums[row, block]
        p = slopes.pairs[row, 0]
        _solo_gradient(sums, p, state.rates.solo_weight * importance[row], on_logits)
        on_own = np.float32(0)
        for i in range(RIVALS):
            if slopes.clean[row, i] + slopes.robust[row, i] <= 0:
                continue
            # Under attack, a changed block gives p nothing and q all that it can.
            changed = False
            for place in range(slopes.attacked[row, i]):
                changed |= slopes.blocks[row, i, place] == block
            lost = slopes.robust[row, i] * np.float32(changed)
            on_vote = slopes.clean[row, i] + slopes.robust[row, i] - lost
            q = slopes.pairs[row, 1 + i]
            on_strengths[q] -= lost
            _backpropagate_vote(sums, strengths, q, -on_vote, on_logits, on_strengths)
            on_own += on_vote
        _backpropagate_vote(sums, strengths, p, on_own, on_logits, on_strengths)
        for lane in range(0, width, lanes):
            v.store(on_offsets, lane, load(on_offsets, lane) + load(on_logits, lane))
        codes = rows.codes[row]
        for term in terms:
            at = (state.first_entry[np.uintp(term)] + codes[np.uintp(term)]) * width
            for lane in range(0, width, lanes):
                v.store(on_tables, at + lane, load(on_tables, at + lane) + load(on_logits, lane))


@inlined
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


@routine
def _move_table(state: SaturatingState, term: int, moment: Moment, work: Array) -> None:
    """Move a term's table along its gradient, which is cleared, and round it to the scorer's.

    The gradient is centred, so that only the offset moves a block's mean, then smoothed across
    bins, then divided by its recent size for that term and component.
    """
    weights, rates = state.weights, state.rates
    width = weights.tables.shape[1]
    limit = ENTRY_LIMIT // LOGIT
    first = state.first_entry[term]
    stop = first + state.sizes[term] + 1
    for lane in range(0, width, v.width(work)):
        squares = _centre_and_smooth(weights, first, stop, lane, work)
        energy = load(weights.energy[term], lane)
        energy += (squares - energy) * moment.forgetting
        v.store(weights.energy[term], lane, energy)
        rate = v.full(work, rates.table * moment.pace) / (v.sqrt(energy) + rates.damping)
        for entry in range(first, stop):
            at = entry * width + lane
            velocity = load(weights.velocity, at) * rates.momentum
            velocity += load(weights.neg_gradient, at) * (1 - rates.momentum)
            logit = load(weights.tables, at) + velocity * rate
            logit = v.minimum(v.maximum(logit, -limit), limit)
            v.store(weights.velocity, at, velocity)
            v.store(weights.tables, at, logit)
            v.store(weights.neg_gradient, at, v.full(work, 0))
            # A cast rounds towards 0, so the number is made positive first.
            level = v.cast(logit * LOGIT + (ENTRY_LIMIT + 0.5), np.int32) - ENTRY_LIMIT
            v.store(state.rounded.tables, at, level)


@routine
def _move(adam: Adam, row: int, rate: float, rates: SaturatingRates, moment: Moment) -> None:
    """Move one row of some numbers along its gradient, which is cleared."""
    width = adam.values.shape[1]
    for at in range(row * width, (row + 1) * width, v.width(adam.values)):
        neg_gradient = load(adam.neg_gradient, at)
        velocity = load(adam.velocity, at) * rates.momentum + neg_gradient * (1 - rates.momentum)
        energy = load(adam.energy, at)
        energy += (neg_gradient * neg_gradient - energy) * moment.forgetting
        move = velocity * (rate * moment.pace) / (v.sqrt(energy) + rates.damping)
        v.store(adam.values, at, load(adam.values, at) + move)
        v.store(adam.velocity, at, velocity)
        v.store(adam.energy, at, energy)
        v.store(adam.neg_gradient, at, v.full(adam.values, 0))


@routine
def descend_saturating(
    state: SaturatingState,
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
    """Move some blocks along their gradients. Each row counts for its `importance`."""
    rates = state.rates
    for block in range(start, stop):
        terms = exposure.members[exposure.bounds[block] : exposure.bounds[block + 1]]
        _gather_gradients(state, rows, slopes, importance, block, terms, work[0])
        for term in terms:
            _move_table(state, term, moment, work[1])
        _move(state.offsets, block, rates.offset, rates, moment)
        _move(state.strengths, block, rates.strength, rates, moment)


@routine
def settle_saturating(state: SaturatingState, slopes: Slopes, moment: Moment) -> None:
    """Once every block has moved, move the biases and rescale the strengths."""
    on_bias = state.bias.neg_gradient[0]
    for row in range(len(slopes.pairs)):
        for i in range(RIVALS):
            on_margin = slopes.clean[row, i] + slopes.robust[row, i]
            on_bias[slopes.pairs[row, 0]] += on_margin
            on_bias[slopes.pairs[row, 1 + i]] -= on_margin
    _move(state.bias, 0, state.rates.bias, state.rates, moment)
    round_saturating(state)


@kernel
def round_saturating(state: SaturatingState) -> None:
    """Write all but the tables to the scorer. Training takes every vote to be in reach."""
    strengths, rounded = state.strengths.values, state.rounded
    usual = state.rates.usual_weight
    total = 0.0
    for block in range(len(strengths)):
        for each in range(state.real):
            total += strengths[block, each]
    # The margins' scale is fixed, or the loss could be lowered by stretching it.
    scale = usual / max(total / (len(strengths) * state.real), 1 / usual)
    for block in range(len(strengths)):
        for each in range(state.real):
            weight = min(max(strengths[block, each] * scale, 0.0), float(state.rates.most_weight))
            strengths[block, each] = weight / usual
            rounded.weights[block, each] = np.rint(weight)
            rounded.ceilings[block, each] = LEVELS * rounded.weights[block, each]
            offset = LEVELS / 2 + LOGIT * state.offsets.values[block, each]
            rounded.offsets[block, each] = np.rint(offset)
    for each in range(state.real):
        rounded.bias[each] = np.rint(usual * LEVELS * state.bias.values[0, each])


@routine
def score_saturating(
    state: SaturatingState,
    rows: Scored,
    start: int,
    stop: int,
    layout: SlotLayout,
    exposure: Exposure,
    places: Array,
) -> None:
    """Score some rows of a batch, and keep their blocks' sums."""
    rounded = state.rounded
    saturating_scores(
        rows.codes[start:stop],
        state.first_entry,
        exposure.members,
        exposure.bounds,
        rounded.tables,
        rounded.offsets,
        rounded.weights,
        rounded.bias,
        places,
        rows.sums[start:stop],
        rows.scores[start:stop],
    )
