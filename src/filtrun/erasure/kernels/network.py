"""The steps of the network and of its training that are not matrix products.

Every layer's width is a multiple of `LANES`.
"""

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import kernel

LANES = v.VECTOR_BYTES // np.dtype(np.float32).itemsize
# A float32 of this size has no fraction, so adding it to a smaller one rounds that.
_ROUNDER = np.float32(3 * 2**22)
_MOMENTUM = np.float32(0.9)
SQUARES_KEPT = np.float32(0.99)
# A gradient is raised by this much, since moments that decay to subnormal numbers are slow.
_LEAST_GRADIENT = np.float32(1e-15)
_ADAM_EPSILON = np.float32(1e-7)


@kernel
def code_cells(
    X: Array, knots: Array, scores: Array, starts: Array, sizes: Array, slots: Array, values: Array
) -> None:
    """Give each cell a slot, which is a row of the embedding, and a value to multiply that by.

    A column's first slot is for gaps. Then comes one for each of its `sizes` categories, or one for
    all its numbers, whose values are interpolated between the `scores` of its `knots`.
    """
    count = knots.shape[1]
    for row in range(X.shape[0]):
        for column in range(X.shape[1]):
            x = X[row, column]
            slot = starts[column]
            value = 1.0
            if sizes[column]:
                if 0 <= x < sizes[column] and x == np.floor(x):
                    slot += 1 + np.intp(x)
            elif x == x:
                slot += 1
                above = 0
                for knot in range(count):
                    above += knots[column, knot] <= x
                value = scores[column, v.larger(above - 1, 0)]
                if 0 < above < count:
                    low = knots[column, above - 1]
                    share = (x - low) / (knots[column, above] - low)
                    value += share * (scores[column, above] - value)
            slots[row, column] = slot
            values[row, column] = value


@kernel
def embed(slots: Array, values: Array, branch_of: Array, embedding: Array, sums: Array) -> None:
    """Add each cell's value times its row of the embedding to the sums of its branch."""
    rows, branches, width = sums.shape
    for row in range(rows):
        for column in range(slots.shape[1]):
            source = slots[row, column] * width
            target = (row * branches + branch_of[column]) * width
            value = values[row, column]
            for lane in range(0, width, LANES):
                term = v.load(embedding, source + lane) * value
                v.store(sums, target + lane, v.load(sums, target + lane) + term)


@kernel
def requantize(sums: Array, scale: float, bias: Array, low: float, high: float) -> None:
    """Replace each row of sums by round(clip(scale × sums + bias, low, high))."""
    rows, width = sums.shape
    for row in range(rows):
        for lane in range(0, width, LANES):
            at = row * width + lane
            scaled = v.load(sums, at) * scale + v.load(bias, lane)
            v.store(sums, at, v.minimum(v.maximum(scaled, low), high) + _ROUNDER - _ROUNDER)


@kernel
def erase(
    terms: Array, totals: Array, rows: Array, chosen: Array, sets: Array, high: float, out: Array
) -> None:
    """For each pair, the row's totals less its terms in the chosen set, clipped to [0, high]."""
    _, branches, width = terms.shape
    for pair in range(len(rows)):
        row = rows[pair]
        for lane in range(0, width, LANES):
            left = v.load(totals, row * width + lane)
            for place in range(sets.shape[1]):
                branch = sets[chosen[pair], place]
                left = left - v.load(terms, (row * branches + branch) * width + lane)
            v.store(out, pair * width + lane, v.minimum(v.maximum(left, 0), high))


@kernel
def softmax(sums: Array, scale: float, bias: Array, exponentials: Array, out: Array) -> None:
    """The softmax of scale × sums + bias, in whose units `exponentials[i]` is exp(−i)."""
    rows, classes = sums.shape
    last = len(exponentials) - 1
    for row in range(rows):
        top = -np.inf
        for label in range(classes):
            logit = scale * sums[row, label] + bias[label]
            out[row, label] = logit
            top = logit if logit > top else top
        total = 0.0
        for label in range(classes):
            steps = np.intp(np.ceil(top - out[row, label]))
            out[row, label] = exponentials[np.uintp(v.smaller(steps, last))]
            total += out[row, label]
        share = 1 / total
        for label in range(classes):
            out[row, label] *= share


@kernel
def gaussian_logits(
    terms: Array,
    totals: Array,
    rows: Array,
    chosen: Array,
    sets: Array,
    starts: Array,
    gains: Array,
    stride: int,
    offsets: Array,
    scale: float,
    out: Array,
) -> None:
    """Each pair's logits, as `erasure.gaussian` defines them. `out` has a vector to spare.

    A branch has a term for each class, and then one for each feature. `gains` is flat, and has
    `stride` numbers for each set: for each of its features in turn, one for each class.
    """
    _, branches, width = terms.shape
    classes = offsets.shape[1]
    for pair in range(len(rows)):
        row, erasure = rows[pair], chosen[pair]
        for lane in range(0, classes, LANES):
            left = v.load(totals, row * width + lane)
            for place in range(sets.shape[1]):
                left = left - v.load(terms, (row * branches + sets[erasure, place]) * width + lane)
            at = erasure * stride + lane
            for place in range(sets.shape[1]):
                block = sets[erasure, place]
                for term in range(classes + starts[block], classes + starts[block + 1]):
                    residual = totals[row, np.uintp(term)]
                    for other in range(sets.shape[1]):
                        residual -= terms[row, np.uintp(sets[erasure, other]), np.uintp(term)]
                    left = left - v.load(gains, at) * residual
                    at += classes
            offset = v.load_first(totals, offsets, erasure * classes + lane, classes - lane)
            v.store(out, pair * classes + lane, left * scale + offset)


@kernel
def embedding_gradient(
    slots: Array, values: Array, branch_of: Array, of_sums: Array, gradient: Array
) -> None:
    """The transpose of `embed`: from the gradient of its sums to that of the embedding."""
    rows, branches, width = of_sums.shape
    for row in range(rows):
        for column in range(slots.shape[1]):
            source = (row * branches + branch_of[column]) * width
            target = slots[row, column] * width
            value = values[row, column]
            for lane in range(0, width, LANES):
                term = v.load(of_sums, source + lane) * value
                v.store(gradient, target + lane, v.load(gradient, target + lane) + term)


@kernel
def erase_worst(terms: Array, blocks: int, slopes: Array, sums: Array, present: Array) -> None:
    """In each view of each row, erase the present block that most raises slopes · relu(sums)."""
    rows, views, width = sums.shape
    for row in range(rows):
        for view in range(views):
            at = (row * views + view) * width
            worst = 0
            highest = -np.inf
            for block in range(blocks):
                if present[row, view, block]:
                    term = (row * terms.shape[1] + block) * width
                    products = v.full(sums, 0)
                    for lane in range(0, width, LANES):
                        left = v.load(sums, at + lane) - v.load(terms, term + lane)
                        products += v.maximum(left, 0) * v.load(slopes, at + lane)
                    harm = v.lane_sum(products)
                    worst = block if harm > highest else worst
                    highest = harm if harm > highest else highest
            present[row, view, worst] = 0
            term = (row * terms.shape[1] + worst) * width
            for lane in range(0, width, LANES):
                v.store(sums, at + lane, v.load(sums, at + lane) - v.load(terms, term + lane))


@kernel
def adam_step(weights: Array, gradient: Array, moments: Array, rates: Array) -> None:
    """One step of AdamW. `moments` has its two moments, and then the weights' moving average.

    `rates` has the step's size, the weights' decay, and the newest weights' share of that average.
    """
    step, decay, share = rates[0], rates[1], rates[2]
    for i in range(len(weights)):
        slope = gradient[i] + _LEAST_GRADIENT
        mean = slope + _MOMENTUM * (moments[0, i] - slope)
        square = slope * slope + SQUARES_KEPT * (moments[1, i] - slope * slope)
        weight = weights[i] - decay * weights[i] - step * mean / (np.sqrt(square) + _ADAM_EPSILON)
        weights[i] = weight
        moments[0, i] = mean
        moments[1, i] = square
        moments[2, i] += share * (weight - moments[2, i])
