"""The values that stand in for erased cells. `erasure.imputation` has the formulas.

A tree's answer can turn on the last bit of a cell, so every sum here has one fixed order.
"""

import math
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.simd.compilation import inlined, kernel, routine

# A feature is a whole number of these steps, up to this size.
STEPS = 256.0
LARGEST = 8 * STEPS


class Features(NamedTuple):
    """What each feature reads. Those of one column are together, and the columns go by block."""

    column: Array
    category: Array  # the one that it indicates, or NaN for a number
    knots: Array  # features × knots: values that training saw, in order
    scores: Array  # features × knots: the feature at each of those
    starts: Array  # where each block's features start, and then where the last block's end


class Mixture(NamedTuple):
    """A mixture of Gaussians with one precision P, and what each erasure T needs of it."""

    precision: Array
    shifts: Array  # features × components: P times each mean
    owner: Array  # each component's class
    sets: Array  # erasures × blocks
    inverses: Array  # erasures × size × size: the inverse of P within T
    offsets: Array  # erasures × components: the part of a log weight that no row changes
    temperature: float


@inlined
def _rank(ordered: Array, value: float) -> int:
    """The place of the last entry that is below the value, but not the last of all, or else 0."""
    low, high = 0, len(ordered) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if ordered[middle] < value:
            low = middle
        else:
            high = middle
    return low


@kernel
def code_features(X: Array, features: Features, out: Array) -> None:
    """Each feature of each row, in whole steps. That of a gap is 0, which is the mean."""
    for f in range(len(features.column)):
        knots, scores, category = features.knots[f], features.scores[f], features.category[f]
        for row in range(len(X)):
            cell = np.float64(X[row, features.column[f]])
            if math.isnan(cell):
                out[row, f] = 0
                continue
            if not math.isnan(category):
                cell = np.float64(cell == category)
            k = _rank(knots, cell)
            span = knots[k + 1] / 2 - knots[k] / 2
            share = (cell / 2 - knots[k] / 2) / span if span else 0.0
            score = scores[k] + min(max(share, 0.0), 1.0) * (scores[k + 1] - scores[k])
            out[row, f] = min(max(np.rint(STEPS * score), -LARGEST), LARGEST)


@routine
def _subtract_product(matrix: Array, rows: Array, factors: Array, size: int, out: Array) -> None:
    """out −= Σᵢ factors[i] · matrix[rows[i]]."""
    for i in range(size):
        row, factor = matrix[rows[i]], factors[i]
        for j in range(len(out)):
            out[j] -= factor * row[j]


@routine
def _write_cells(features: Features, erased: Array, means: Array, size: int, cells: Array) -> None:
    """Give each erased column the seen value nearest to its mean, or its likeliest category."""
    best_chance = -np.inf
    for i in range(size):
        f = erased[i]
        column, scores = features.column[f], features.scores[f]
        if i == 0 or column != features.column[erased[i - 1]]:
            best_chance = -np.inf
        if math.isnan(features.category[f]):
            k = _rank(scores, means[i])
            cells[column] = features.knots[f, k + (2 * means[i] > scores[k] + scores[k + 1])]
            continue
        span = scores[-1] - scores[0]
        chance = (means[i] - scores[0]) / span if span else 0.0
        if best_chance == -np.inf or chance > best_chance:
            best_chance = chance
            cells[column] = features.category[f]


@kernel
def fill(
    X: Array,
    coded: Array,
    products: Array,
    rows: Array,
    sets: Array,
    features: Features,
    mixture: Mixture,
    erased: Array,
    order: Array,
    work: Array,
    weights: Array,
    out: Array,
    chances: Array,
) -> None:
    """Write each pair's row with its erased cells filled in, and add up its classes' chances.

    `products` has each row's features times the precision, and then times the shifts. Those sums
    are exact, so taking the erased features out again leaves no trace of them. `order` counts up
    from 0, and `erased`, `work` and `weights` are scratch.
    """
    count = len(features.column)
    own, residuals, solved, means = work[0], work[1], work[2], work[3]
    for pair in range(len(rows)):
        row, erasure = rows[pair], sets[pair]
        inverse = mixture.inverses[erasure]
        size = 0
        for block in mixture.sets[erasure]:
            for f in range(features.starts[block], features.starts[block + 1]):
                erased[size] = f
                own[size] = coded[row, f]
                size += 1

        for i in range(size):
            precision = mixture.precision[erased[i]]
            total = products[row, erased[i]]
            for j in range(size):
                total -= precision[erased[j]] * own[j]
            residuals[i] = -total / STEPS
            solved[i] = means[i] = 0
        _subtract_product(inverse, order, residuals, size, solved[:size])

        for c in range(len(weights)):
            weights[c] = products[row, count + c]
        _subtract_product(mixture.shifts, erased, own, size, weights)
        for c in range(len(weights)):
            weights[c] /= STEPS
        _subtract_product(mixture.shifts, erased, solved, size, weights)
        top = -np.inf
        for c in range(len(weights)):
            weights[c] = weights[c] / mixture.temperature + mixture.offsets[erasure, c]
            top = max(top, weights[c])
        total = 0.0
        for c in range(len(weights)):
            weights[c] = math.exp(weights[c] - top)
            total += weights[c]
        for c in range(len(weights)):
            chances[pair, mixture.owner[c]] += weights[c] / total

        for i in range(size):
            shifts = mixture.shifts[erased[i]]
            shift = 0.0
            for c in range(len(weights)):
                shift += weights[c] * shifts[c]
            residuals[i] = -(shift / total + residuals[i])
        _subtract_product(inverse, order, residuals, size, means[:size])

        for j in range(X.shape[1]):
            out[pair, j] = X[row, j]
        _write_cells(features, erased, means, size, out[pair])
