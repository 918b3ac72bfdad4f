"""A sample's terms in one duel, and their sums under every setting that a search tries.

The sums work on *bundles*: float32 terms as (bundles, units, lanes), where each lane is one row.
Their results are (settings, rows), with room for the rows of whole bundles.
"""

from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel
from filtrun.simd.selection import load, no_sums

# This many terms are summed in float32 before they join the sum in float64.
_RUN = 32
# Keeps the smoothing from dividing by 0 where all margins are equal.
_TINY = 1e-30


class Judge(NamedTuple):
    """What it takes to rank settings by their sums, as `theory.tuning.most_robust` does."""

    base: Array  # of each row's margin
    side: Array
    weight: Array
    smoothing: float
    useful: float


@kernel
def signed_terms(X: Array, centre: Array, weights: Array, signs: Array, out: Array) -> None:
    """Write each sign·w(x − m) in float32, with 0 where that is not finite."""
    for row in range(len(X)):
        cells = X[row]
        terms = out[row]
        sign = signs[row]
        for j in range(len(cells)):
            term = np.float32((cells[j] - centre[j]) * weights[j] * sign)
            terms[j] = term if abs(term) < np.float32(np.inf) else np.float32(0)


@kernel
def bundle(terms: Array, order: Array, bundles: Array) -> None:
    """Write the terms of these units as bundles. The last row fills the lanes that are left."""
    for index in range(len(bundles)):
        out = bundles[index]
        for lane in range(v.width(bundles)):
            row = terms[min(index * v.width(bundles) + lane, len(terms) - 1)]
            for i in range(len(order)):
                out[i, lane] = row[np.uintp(order[i])]


@inlined
def _clear(ranking: Array, count: int) -> None:
    for i in range(count):
        v.store(ranking, i * v.width(ranking), v.full(ranking, -np.inf))


@inlined
def _insert(ranking: Array, count: int, newcomer: Any) -> None:
    """Keep each lane's `count` highest so far in `ranking`, which is vectors in falling order."""
    higher = v.full(ranking, np.inf)
    for i in range(count):
        holder = load(ranking, i * v.width(ranking))
        v.store(ranking, i * v.width(ranking), v.minimum(higher, v.maximum(holder, newcomer)))
        higher = holder


@inlined
def _clipped_sum(vectors: Array, count: int, level: float) -> Any:
    """The sum of the first `count` vectors, each clipped to ±level."""
    high = v.full(vectors, level)
    low = v.full(vectors, -level)
    total = no_sums(vectors)
    for run in range(0, count, _RUN):
        run_sum = v.full(vectors, 0)
        for i in range(run, min(run + _RUN, count)):
            run_sum += v.maximum(v.minimum(load(vectors, i * v.width(vectors)), high), low)
        total += run_sum
    return total


@inlined
def _sum(vectors: Array, count: int) -> Any:
    total = no_sums(vectors)
    for i in range(count):
        total += load(vectors, i * v.width(vectors))
    return total


@kernel
def sums_by_level(
    bundles: Array, changed: int, levels: Array, highest: Array, clean: Array, worst: Array
) -> None:
    """Write each row's clipped sum, and that sum with its `changed` highest terms at −level.

    Clipping keeps the terms' order, so they are ranked once. `highest` has room for that.
    """
    units = bundles.shape[1]
    lanes = v.width(bundles)
    for index in range(len(bundles)):
        terms = bundles[index]
        _clear(highest, changed)
        for unit in range(units):
            _insert(highest, changed, load(terms, unit * lanes))
        for i in range(len(levels)):
            total = _clipped_sum(terms, units, levels[i])
            lost = _clipped_sum(highest, changed, levels[i]) + changed * levels[i]
            v.store(clean[i], index * lanes, total)
            v.store(worst[i], index * lanes, total - lost)


@kernel
def sums_by_size(
    bundles: Array, t: int, sizes: Array, rankings: Array, clean: Array, worst: Array
) -> None:
    """Write each row's sum of its first terms without t at each end, and without the 2t highest.

    `sizes` rise, and each is above 2t. `rankings` has two buffers of 2t vectors.
    """
    lanes = v.width(bundles)
    highest = rankings[0]
    lowest_negated = rankings[1]
    for index in range(len(bundles)):
        _clear(highest, 2 * t)
        _clear(lowest_negated, t)
        total = no_sums(bundles)
        for i in range(len(sizes)):
            for unit in range(sizes[i - 1] if i else 0, sizes[i]):
                terms = load(bundles[index], unit * lanes)
                total += terms
                _insert(highest, 2 * t, terms)
                _insert(lowest_negated, t, terms * -1)
            ends = _sum(highest, t) - _sum(lowest_negated, t)
            v.store(clean[i], index * lanes, total - ends)
            v.store(worst[i], index * lanes, total - _sum(highest, 2 * t))


@inlined
def _smoothed_error(worst: Array, judge: Judge) -> float:
    rows = len(judge.base)
    mean = 0.0
    for row in range(rows):
        mean += judge.base[row] + worst[row]
    mean /= rows
    squares = 0.0
    for row in range(rows):
        deviation = judge.base[row] + worst[row] - mean
        squares += deviation * deviation
    width = judge.smoothing * np.sqrt(squares / rows) + _TINY
    error = 0.0
    for row in range(rows):
        error += judge.weight[row] / (1 + np.exp((judge.base[row] + worst[row]) / width))
    return error


@inlined
def _lead_over_guessing(clean: Array, judge: Judge) -> float:
    """The clean accuracy with the two sides weighted alike, less a half."""
    rows = len(judge.base)
    higher = right = higher_and_right = 0
    for row in range(rows):
        is_right = judge.base[row] + clean[row] > 0
        higher += judge.side[row]
        right += is_right
        higher_and_right += is_right * judge.side[row]
    return ((right - higher_and_right) / (rows - higher) + higher_and_right / higher - 1) / 2


@kernel
def most_robust_setting(clean: Array, worst: Array, judge: Judge, leads: Array) -> int:
    """The first of the useful settings with the lowest smoothed robust error.

    `leads` is room for a number for each setting.
    """
    best_lead = -np.inf
    for i in range(len(leads)):
        leads[i] = _lead_over_guessing(clean[i], judge)
        best_lead = max(best_lead, leads[i])
    least_lead = min(judge.useful * best_lead, best_lead)
    best = 0
    least_error = np.inf
    for i in range(len(leads)):
        error = _smoothed_error(worst[i], judge) if leads[i] >= least_lead else np.inf
        if error < least_error:
            least_error = error
            best = i
    return best
