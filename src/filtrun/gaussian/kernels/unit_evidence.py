"""What each unit adds to one duel of each row, and what an attacker gains by changing it.

A row's duel is that of its `label` against its `rival`, and terms are signed to favour the label.
"""

from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.gaussian.kernels.margins import clip_terms
from filtrun.gaussian.kernels.terms import (
    CELLS,
    TERMS,
    WORK,
    Duels,
    kept_terms,
    pair_of,
    unit_terms,
)
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel, routine
from filtrun.simd.selection import peel, top_places, window
from filtrun.simd.vectors import load

# Many clipped terms gain the same. With more than two classes, those that fall furthest before
# clipping also do most in the other duels, so this share of a fall is added to its gain.
_TIE_BREAK = 2.0**-40
# In clip levels. A longer fall would no longer only break ties.
_LONGEST_FALL = 2.0**10


class Contests(NamedTuple):
    """The two classes of each row's duel."""

    label: Array
    rival: Array


class Accounts(NamedTuple):
    """The arrays for each row's explanation, without the threshold."""

    margin: Array  # (rows,)
    base: Array  # (rows,)
    evidence: Array  # (rows, units)
    cut: Array  # (rows, units)


@inlined
def _duel_of(contests: Contests, row: int, classes: int) -> tuple[int, float]:
    """A row's duel, and the sign that makes its margin favour the label."""
    label = contests.label[row]
    rival = contests.rival[row]
    return pair_of(label, rival, classes), 1.0 if label > rival else -1.0


@kernel
def terms_by_unit(X: Array, duels: Duels, contests: Contests, buffers: Array, out: Array) -> None:
    """Write each row's unit terms."""
    for row in range(len(X)):
        pair, sign = _duel_of(contests, row, duels.classes)
        unit_terms(X, row, duels, pair, buffers)
        for unit in range(out.shape[1]):
            out[row, unit] = sign * buffers[TERMS, unit]


@inlined
def _clip(z: Array, sign: float, level: float, evidence: Array, cut: Array) -> float:
    """Write the clipped terms and which were clipped, and return their sum."""
    for unit in range(len(evidence)):
        term = sign * z[unit]
        evidence[unit] = max(min(term, level), -level)
        cut[unit] = abs(term) > level
    return clip_terms(z, len(evidence), level, sign)


@routine
def _cut_ties(edge: float, count: int, kept: Array, evidence: Array, cut: Array) -> None:
    """Cut the first `count` terms that equal `edge` and still count."""
    for unit in range(len(evidence)):
        if count == 0:
            break
        if evidence[unit] == edge and kept[unit] and not cut[unit]:
            evidence[unit] = 0.0
            cut[unit] = True
            count -= 1


@inlined
def _truncate(
    duels: Duels, pair: int, sign: float, buffers: Array, evidence: Array, cut: Array
) -> float:
    """Write the terms with 0 for the t lowest and highest and which those are. Return their sum."""
    z = buffers[TERMS]
    kept = duels.kept[pair]
    for unit in range(len(evidence)):
        evidence[unit] = sign * z[unit]
    n = kept_terms(z, duels, pair)
    if n == 0:
        for unit in range(len(cut)):
            cut[unit] = False
        return 0.0
    t = int(duels.limits[pair])
    inner, n = peel(z, n, t, t, buffers[WORK])
    rest, low, high = window(z, n, t, t, buffers[WORK])
    if sign < 0:
        low, high = -high, -low
    under = over = 0
    for unit in range(len(evidence)):
        term = evidence[unit]
        is_under = (term < low) & (kept[unit] != 0)
        is_over = (term > high) & (kept[unit] != 0)
        under += is_under
        over += is_over
        cut[unit] = is_under | is_over
        evidence[unit] = term * (0.0 if is_under | is_over else 1.0) + 0.0  # The sum has no −0.
    _cut_ties(low, t - under, kept, evidence, cut)
    _cut_ties(high, t - over, kept, evidence, cut)
    return sign * (inner + rest)


@kernel
def accounts(X: Array, duels: Duels, contests: Contests, buffers: Array, out: Accounts) -> None:
    """Write each row's margin, the part of it that no change can move, and its units' parts."""
    for row in range(len(X)):
        pair, sign = _duel_of(contests, row, duels.classes)
        base = sign * unit_terms(X, row, duels, pair, buffers)
        evidence = out.evidence[row]
        if duels.clipped:
            total = _clip(buffers[TERMS], sign, duels.limits[pair], evidence, out.cut[row])
        else:
            total = _truncate(duels, pair, sign, buffers, evidence, out.cut[row])
        out.base[row] = base
        out.margin[row] = base + total


@inlined
def _between(terms: Any, low: float, high: float) -> Any:
    return v.maximum(v.minimum(terms, high), low)


@inlined
def _lowest_kept(z: Array, n: int, sign: float, floors: Array) -> float:
    lowest = v.full(z, np.inf)
    for i in range(0, n, v.width(z)):
        floor = load(floors, i)
        lowest = v.minimum(lowest, v.where(floor == floor, load(z, i) * sign, np.inf))
    return v.lane_min(lowest)


@kernel
def best_targets(
    X: Array,
    duels: Duels,
    contests: Contests,
    floors: Array,
    floors_of_row: Array,
    budget: int,
    buffers: Array,
    out: Array,
) -> int:
    """List the `budget` units of each row that gain most by falling to their floors, if they gain.

    `floors` comes from `scratch`, and has NaN outside F and past the last unit. The two rows of
    `out` take the rows and the units, and their number is returned.
    """
    z = buffers[TERMS]
    places = buffers[CELLS]
    n = duels.kept.shape[1]
    listed = 0
    for row in range(len(X)):
        pair, sign = _duel_of(contests, row, duels.classes)
        unit_terms(X, row, duels, pair, buffers)
        own_floors = floors[floors_of_row[row]]
        # A term counts only between these.
        low = -np.inf
        high = np.inf
        if duels.clipped:
            high = duels.limits[pair]
            low = -high
        elif budget <= duels.limits[pair]:
            # Up to t changes gain nothing by going below the row's lowest term. More do.
            low = _lowest_kept(z, n, sign, own_floors)
        zero = v.full(z, 0)
        breaks_ties = duels.clipped and duels.classes > 2
        for i in range(0, n, v.width(z)):
            term = load(z, i) * sign
            floor = load(own_floors, i)
            gain = _between(term, low, high) - _between(floor, low, high)
            if breaks_ties:
                fall = v.minimum(term - floor, _LONGEST_FALL * high)
                gain += v.where(gain > 0, fall * _TIE_BREAK, 0)
            v.store(z, i, v.maximum(zero, gain))
        for i in range(top_places(z, n, budget, buffers[WORK], places)):
            out[0, listed] = row
            out[1, listed] = int(places[i])
            listed += 1
    return listed
