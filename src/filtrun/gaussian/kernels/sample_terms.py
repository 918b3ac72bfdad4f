"""The terms of the rows on which a duel is tuned."""

import numpy as np

from filtrun.arrays import Array
from filtrun.simd.compilation import kernel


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
