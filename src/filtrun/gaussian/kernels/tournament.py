"""Labels, scores, radii and bands of a block of rows, from the duels between all pairs of classes.

A class's score is its margin in its worst duel, and the class with the best score wins.

The *plain* kernels serve one clipped duel in which each column is numeric and is its own unit. That
is so cheap that calls would take most of its time. They leave rows with lost cells to the others.
"""

from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.gaussian.kernels.margins import (
    EXACT,
    SIGN_ONLY,
    Form,
    bounds_of,
    clip_terms,
    clipped_bounds,
    clipped_radius,
    clipped_rounding,
    count_saturated,
    lead_of,
    radius_of,
)
from filtrun.gaussian.kernels.terms import (
    SATURATION,
    TERMS,
    WORK,
    Duels,
    Lost,
    Watch,
    beyond_threshold,
    cell_terms,
    column_terms,
    list_lost,
    may_have_lost,
    pair_of,
    sum_worst_units,
)
from filtrun.simd.compilation import inlined, kernel

# A bound past this rests on a saturated term, which stands for an infinite one.
_UNBOUNDED = SATURATION / 2

VERDICT_FIELDS = 4
LABEL, RIVAL, RADIUS, LOST = range(VERDICT_FIELDS)
# How much of a verdict is wanted. Each includes those before it.
UP_TO_LABEL, UP_TO_RIVAL, UP_TO_RADIUS = range(3)
# These rows meet a duel together, so that its weights come from memory once for all of them.
_ROWS_TO_A_DUEL = 32

UNANSWERED = -1


@inlined
def _winner(
    X: Array, row: int, form: Form, duels: Duels, wanted: int, buffers: Array
) -> tuple[int, int]:
    """The class whose worst duel is best and, if that is wanted, its opponent in that duel.

    A knockout finds the likely winner. Any other class is dropped at its first duel that is worse
    than the best class's worst, which is usually its duel with that class.
    """
    lead = lead_of(form)
    best: Any = np.intp(0)  # Not a literal, for which Numba would compile `lead` again.
    rival = best
    for other in range(1, duels.classes):
        if lead(X, row, duels, other, best, SIGN_ONLY, buffers) > 0:
            rival = best
            best = other
    if wanted == UP_TO_LABEL:
        # The favourite lost to no later class. It wins if it also beats every earlier one.
        for other in range(best):
            if other != rival and lead(X, row, duels, best, other, SIGN_ONLY, buffers) <= 0:
                break
        else:
            return best, rival
    favourite = best
    score = -np.inf
    for turn in range(duels.classes):
        a = against = (favourite + turn) % duels.classes
        worst = np.inf
        for step in range(duels.classes):
            b = (best + step) % duels.classes
            if b == a:
                continue
            margin = lead(X, row, duels, a, b, EXACT, buffers)
            if margin < worst:
                worst = margin
                against = b
                if worst < score:
                    break
        if worst > score or (worst == score and a < best):
            best = a
            score = worst
            rival = against
        if score > 0:
            break
    return best, rival


@kernel
def verdicts(
    X: Array, form: Form, duels: Duels, wanted: int, watch: Watch, buffers: Array, out: Array
) -> None:
    """Write to `out` what is wanted of each row's label, its rival, and its radius and lost units.

    The rival is the one in the closest duel or, with a radius, the one that sets it.
    """
    lead = lead_of(form)
    radius = radius_of(form)
    for row in range(len(X)):
        if duels.classes == 2:
            margin = lead(X, row, duels, np.intp(1), np.intp(0), SIGN_ONLY, buffers)
            label = np.intp(margin > 0)
            closest = 1 - label
        else:
            label, closest = _winner(X, row, form, duels, wanted, buffers)
        out[LABEL, row] = label
        out[RIVAL, row] = closest
        if wanted != UP_TO_RADIUS:
            continue
        lost = Lost(0, 0, 0)
        least = duels.kept.shape[1]
        for step in range(duels.classes):
            other = (closest + step) % duels.classes
            if other == label:
                continue
            pair = pair_of(label, other, duels.classes)
            has_gaps = column_terms(X, row, duels, pair, buffers)
            if step == 0 and has_gaps and may_have_lost(X, row, watch.watched):
                lost = list_lost(X[row], duels.members, duels.bounds, watch)
                least -= lost.units
            if least > 0:
                sign = 1.0 if label > other else -1.0
                base = sum_worst_units(duels, pair, sign, watch, lost, buffers)
                survived = radius(form, duels, pair, sign, base, least, buffers)
                if survived < least:
                    least = survived
                    out[RIVAL, row] = other
            if least == 0:
                break
        out[RADIUS, row] = least
        out[LOST, row] = lost.units + lost.trusted


@inlined
def _record(scores: Array, row: int, a: int, b: int, for_a: float, for_b: float) -> None:
    """Lower the scores of two classes to their margins in their duel."""
    scores[row, a] = min(scores[row, a], for_a)
    scores[row, b] = min(scores[row, b], for_b)


@kernel
def worst_duels(X: Array, form: Form, duels: Duels, buffers: Array, scores: Array) -> None:
    """Lower each class's score to its worst margin."""
    lead = lead_of(form)
    for first in range(0, len(X), _ROWS_TO_A_DUEL):
        for a in range(duels.classes):
            for b in range(a):
                for row in range(first, min(first + _ROWS_TO_A_DUEL, len(X))):
                    margin = lead(X, row, duels, a, b, EXACT, buffers)
                    _record(scores, row, a, b, margin, -margin)


@inlined
def record_band(
    X: Array,
    row: int,
    a: int,
    b: int,
    form: Form,
    duels: Duels,
    budget: int,
    watch: Watch,
    lost: Lost,
    buffers: Array,
    out: Array,
) -> None:
    """Lower the scores of classes a > b to their duel's, and their bounds if `out` has those."""
    bounds = bounds_of(form)
    pair = pair_of(a, b, duels.classes)
    low = high = margin = lead_of(form)(X, row, duels, a, b, EXACT, buffers)
    _record(out[0], row, a, b, margin, -margin)
    if len(out) == 1:
        return
    if budget or lost.columns:
        column_terms(X, row, duels, pair, buffers)
        base = sum_worst_units(duels, pair, 1.0, watch, lost, buffers)
        low, high = bounds(form, duels, pair, base, budget, buffers)
    if lost.columns:
        column_terms(X, row, duels, pair, buffers)
        base = sum_worst_units(duels, pair, -1.0, watch, lost, buffers)
        _, high = bounds(form, duels, pair, base, budget, buffers)
    if low < -_UNBOUNDED:
        low = -np.inf
    if high > _UNBOUNDED:
        high = np.inf
    _record(out[1], row, a, b, low, -high)
    _record(out[2], row, a, b, high, -low)


@kernel
def bands(
    X: Array, form: Form, duels: Duels, budget: int, watch: Watch, buffers: Array, out: Array
) -> None:
    """Lower the three arrays of `out` to each class's score, and to its two bounds."""
    for row in range(len(X)):
        lost = Lost(0, 0, 0)
        if may_have_lost(X, row, watch.watched):
            lost = list_lost(X[row], duels.members, duels.bounds, watch)
        for a in range(duels.classes):
            for b in range(a):
                record_band(X, row, a, b, form, duels, budget, watch, lost, buffers, out)


@kernel
def plain_margins(X: Array, duels: Duels, buffers: Array, margins: Array) -> None:
    """Write each row's margin."""
    z = buffers[TERMS]
    level = duels.limits[0]
    offset = duels.offsets[0]
    for row in range(len(X)):
        total, _ = cell_terms(X, row, duels.weights, duels.centres, 0, level, z)
        margins[row] = offset + total


@inlined
def _plain_radius(z: Array, n: int, margin: float, level: float, sign: float) -> int:
    # Usually enough terms are at the level for every change to cost exactly twice that.
    steps = (margin - clipped_rounding(n, level, margin)) / (2 * level)
    if steps < count_saturated(z, n, level, sign):
        return int(max(steps, 0))
    clip_terms(z, n, level, sign)
    return clipped_radius(z, n, margin, level, -level, n)


@kernel
def plain_verdicts(X: Array, duels: Duels, watched: Array, buffers: Array, out: Array) -> bool:
    """Write each row's label and its radius, or `UNANSWERED`, and say whether all have a radius.

    Every column must be in F.
    """
    all_answered = True
    z = buffers[TERMS]
    level = duels.limits[0]
    offset = duels.offsets[0]
    for row in range(len(X)):
        total, has_gaps = cell_terms(X, row, duels.weights, duels.centres, 0, level, z)
        label = offset + total > duels.threshold
        out[0, row] = label
        if has_gaps and may_have_lost(X, row, watched):
            out[1, row] = UNANSWERED
            all_answered = False
        else:
            sign = 1.0 if label else -1.0
            margin = beyond_threshold(offset + total, duels.threshold, sign)
            out[1, row] = _plain_radius(z, X.shape[1], margin, level, sign)
    return all_answered


@kernel
def plain_bands(
    X: Array, duels: Duels, budget: int, watched: Array, buffers: Array, out: Array
) -> None:
    """Write each row's margin and its two bounds, or NaN for those. Every column must be in F."""
    z = buffers[TERMS]
    work = buffers[WORK]
    level = duels.limits[0]
    offset = duels.offsets[0]
    for row in range(len(X)):
        total, has_gaps = cell_terms(X, row, duels.weights, duels.centres, 0, level, z)
        out[0, row] = offset + total
        if has_gaps and may_have_lost(X, row, watched):
            out[1, row] = out[2, row] = np.nan
        else:
            low, high = clipped_bounds(z, X.shape[1], offset, total, level, budget, work)
            out[1, row] = low
            out[2, row] = high
