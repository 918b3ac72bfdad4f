"""A sample's margins under all the settings that a search tries, and the settings' scores.

The sums work on *batches*: float32 terms as (batches, units, lanes), where each lane is one row.
Their results are (settings, rows), with room for the rows of whole batches.
"""

from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel
from filtrun.simd.selection import no_sums
from filtrun.simd.vectors import load

# This many terms are summed in float32 before they join the sum in float64.
_RUN = 32


# A margin counts as partly wrong within about this share of the margins' standard deviation, so
# that a small sample can rank settings.
_SMOOTHING = 0.15
# Keeps the smoothing from dividing by 0 where all margins are equal.
_TINY = 1e-30


@kernel
def transpose_to_batches(terms: Array, order: Array, batches: Array) -> None:
    """Write the terms of these units as batches. The last row fills the lanes that are left."""
    for index in range(len(batches)):
        out = batches[index]
        for lane in range(v.width(batches)):
            row = terms[min(index * v.width(batches) + lane, len(terms) - 1)]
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
    batches: Array, changed: int, levels: Array, highest: Array, clean: Array, worst: Array
) -> None:
    """Write each row's clipped sum, and that sum with its `changed` highest terms at −level.

    Clipping keeps the terms' order, so they are ranked once. `highest` has room for that.
    """
    units = batches.shape[1]
    lanes = v.width(batches)
    for index in range(len(batches)):
        terms = batches[index]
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
    batches: Array, t: int, sizes: Array, rankings: Array, clean: Array, worst: Array
) -> None:
    """Write each row's sum of its first terms without t at each end, and without the 2t highest.

    `sizes` rise, and each is above 2t. `rankings` has two buffers of 2t vectors.
    """
    lanes = v.width(batches)
    highest = rankings[0]
    lowest_negated = rankings[1]
    for index in range(len(batches)):
        _clear(highest, 2 * t)
        _clear(lowest_negated, t)
        total = no_sums(batches)
        for i in range(len(sizes)):
            for unit in range(sizes[i - 1] if i else 0, sizes[i]):
                terms = load(batches[index], unit * lanes)
                total += terms
                _insert(highest, 2 * t, terms)
                _insert(lowest_negated, t, terms * -1)
            ends = _sum(highest, t) - _sum(lowest_negated, t)
            v.store(clean[i], index * lanes, total - ends)
            v.store(worst[i], index * lanes, total - _sum(highest, 2 * t))


@inlined
def _deviation(margins: Array) -> float:
    mean = 0.0
    for row in range(len(margins)):
        mean += margins[row]
    mean /= len(margins)
    squares = 0.0
    for row in range(len(margins)):
        squares += (margins[row] - mean) * (margins[row] - mean)
    return np.sqrt(squares / len(margins))


@kernel
def smoothed_errors(worst: Array, weight: Array, errors: Array) -> None:
    """Write each setting's Σ weight / (1 + exp(margin / width)), from its row of `worst`."""
    for setting in range(len(worst)):
        margins = worst[setting]
        width = _SMOOTHING * _deviation(margins) + _TINY
        error = 0.0
        for row in range(len(margins)):
            error += weight[row] / (1 + np.exp(margins[row] / width))
        errors[setting] = error


@kernel
def leads_over_guessing(clean: Array, side: Array, leads: Array) -> None:
    """Write each setting's accuracy less a half, with the two sides weighted alike."""
    rows = len(side)
    for setting in range(len(clean)):
        higher = right = higher_and_right = 0
        for row in range(rows):
            is_right = clean[setting, row] > 0
            higher += side[row]
            right += is_right
            higher_and_right += is_right * side[row]
        of_higher = higher_and_right / max(higher, 1)
        of_lower = (right - higher_and_right) / max(rows - higher, 1)
        leads[setting] = (of_lower + of_higher - 1) / 2
