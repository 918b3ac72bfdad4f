"""Steps of training, for both forms of the score.

A step has three phases. It finds the slopes of a batch's rows, moves each *piece* of the model, and
then settles what the pieces share. A piece is a chunk of summed components, or a saturating block.
Threads can share out the rows, and then the pieces. One thread takes many steps in a single call.
"""

import math
from typing import NamedTuple

from filtrun.arrays import Array
from filtrun.evidence.kernels.drops import Components, Exposure, Scored
from filtrun.evidence.kernels.loss import Loss, Moment, Slopes, row_slopes
from filtrun.evidence.kernels.saturating_descent import (
    SaturatingState,
    descend_saturating,
    score_saturating,
    settle_saturating,
)
from filtrun.evidence.kernels.scores import LANES, SlotLayout, move_rows, places
from filtrun.evidence.kernels.summed_descent import (
    SummedState,
    descend_summed,
    score_summed,
    settle_summed,
)
from filtrun.simd import vectors as v
from filtrun.simd.compilation import by_class, inlined, kernel

_score = by_class({SummedState: score_summed, SaturatingState: score_saturating})
_descend = by_class({SummedState: descend_summed, SaturatingState: descend_saturating})
_settle = by_class({SummedState: settle_summed, SaturatingState: settle_saturating})


class Batches(NamedTuple):
    """The rows of some steps."""

    all_codes: Array
    ordered_bins: Array  # as `move_rows` takes it
    rows: Array  # (steps, batch): places in `all_codes`
    ends: Array  # (steps, 2, batch): the rows along whose difference each one moves
    lengths: Array  # (steps, batch), or (steps, 0) if rows are not augmented


class Draws(NamedTuple):
    """All else that differs from step to step. The first axis has the steps."""

    y: Array  # (steps, batch), as are the next two
    importance: Array  # what each row counts for
    turns: Array  # each picks an order among equal drops
    ceilings: Array  # on the scores: `OUT` for a component that sits the step out
    pace: Array
    forgetting: Array


class ClassWeights(NamedTuple):
    """The weights of each class's two losses. The clean one is steered like a Lagrange multiplier.

    At each step its log rises by `rate` · (the class's error − `allowed`), and by 1 at most.
    """

    clean: Array
    robust: Array
    lowest: Array  # of `clean`, as is the next
    highest: Array
    rate: Array
    allowed: Array
    tally: Array  # (2, classes): a batch's rows and errors, which are 0 between steps


class Share(NamedTuple):
    """One caller's part of each phase, and its work space."""

    rows: tuple[int, int]
    pieces: tuple[int, int]
    settles: bool
    buffers: Array
    work: Array
    places: Array


@inlined
def _fetch_rows(batches: Batches, step: int, start: int, stop: int, codes: Array) -> None:
    width = codes.shape[1]
    like = places(0)
    for row in range(start, stop):
        source = batches.all_codes[batches.rows[step, row]]
        for term in range(0, width, LANES):
            v.store(codes[row], term, v.load_as(like, source, term))
    if batches.lengths.shape[1]:
        ends, lengths = batches.ends[step, :, start:stop], batches.lengths[step, start:stop]
        move_rows(codes[start:stop], batches.all_codes, ends, lengths, batches.ordered_bins)


@inlined
def _steer(weights: ClassWeights, y: Array, right: Array) -> None:
    rows, errors = weights.tally[0], weights.tally[1]
    for row in range(len(y)):
        rows[y[row]] += 1
        errors[y[row]] += not right[row]
    for each in range(len(rows)):
        if rows[each]:
            rise = weights.rate[each] * (errors[each] / rows[each] - weights.allowed[each])
            raised = weights.clean[each] * math.exp(min(rise, 1.0))
            weights.clean[each] = min(max(raised, weights.lowest[each]), weights.highest[each])
        rows[each] = errors[each] = 0


@kernel
def take_steps(
    first: int,
    last: int,
    share: Share,
    batches: Batches,
    draws: Draws,
    weights: ClassWeights,
    state: SummedState | SaturatingState,
    loss: Loss,
    components: Components,
    layout: SlotLayout,
    exposure: Exposure,
    rows: Scored,
    slopes: Slopes,
) -> None:
    """Do a share of the steps from `first` up to `last`. `rows` and `slopes` hold the batch."""
    start, stop = share.rows
    for step in range(first, last):
        y = draws.y[step]
        moment = Moment(draws.pace[step], draws.forgetting[step])
        if start < stop:
            _fetch_rows(batches, step, start, stop, rows.codes)
            _score(state)(state, rows, start, stop, layout, exposure, share.places)
            row_slopes(
                rows,
                start,
                stop,
                y,
                weights.clean,
                weights.robust,
                draws.turns[step],
                draws.ceilings[step],
                loss,
                components,
                layout,
                exposure,
                share.buffers,
                slopes,
            )
        if share.pieces[0] < share.pieces[1]:
            _descend(state)(
                state,
                rows,
                slopes,
                draws.importance[step],
                moment,
                share.pieces[0],
                share.pieces[1],
                layout,
                exposure,
                share.work,
                share.places,
            )
        if share.settles:
            _settle(state)(state, slopes, moment)
            _steer(weights, y, slopes.right)
