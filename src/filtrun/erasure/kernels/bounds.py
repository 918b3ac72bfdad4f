"""From a model's outputs to scores, and from the scores of erasures to bounds for each change."""

import numpy as np

from filtrun.arrays import Array
from filtrun.simd.compilation import inlined, kernel


# The built-in min and max look for NaN, which no output is.
@inlined
def _smaller(a: float, b: float) -> float:
    return a if a < b else b


@inlined
def _larger(a: float, b: float) -> float:
    return a if a > b else b


@inlined
def _score(outputs: Array, i: int, scores: Array) -> None:
    """A value, the second of two classes' margin, or each class's margin over the best other."""
    count = outputs.shape[1]
    if count <= 2:
        last = np.float64(outputs[i, count - 1])
        scores[0] = last - outputs[i, 0] if count == 2 else last
        return
    best = second = -np.inf
    for c in range(count):
        output = np.float64(outputs[i, c])
        second = _larger(second, _smaller(best, output))
        best = _larger(best, output)
    for c in range(count):
        scores[c] = outputs[i, c] - (second if outputs[i, c] == best else best)


@kernel
def write_scores(outputs: Array, scores: Array) -> None:
    """The scores of each row of outputs."""
    for i in range(len(outputs)):
        _score(outputs, i, scores[i])


@kernel
def widen_bounds(
    outputs: Array, rows: Array, sets: Array, subsets: Array, low: Array, high: Array, scores: Array
) -> None:
    """Take each erasure's scores into the range of every change that lies in it."""
    for i in range(len(rows)):
        _score(outputs, i, scores)
        row = rows[i]
        for j in range(subsets.shape[1]):
            change = subsets[sets[i], j]
            lows, highs = low[row, change], high[row, change]
            for c in range(len(scores)):
                lows[c] = _smaller(lows[c], scores[c])
                highs[c] = _larger(highs[c], scores[c])
