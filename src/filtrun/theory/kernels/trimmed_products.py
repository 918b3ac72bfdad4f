"""The truncated inner product, (3.1)."""

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import kernel
from filtrun.simd.selection import load, trimmed_sum


@kernel
def trimmed_dots(X: Array, w: Array, below: int, above: int, buffers: Array, out: Array) -> None:
    """Each row's sum of w·x without its lowest and highest products. A NaN product counts as 0."""
    n, d = X.shape
    products = buffers[0]
    work = buffers[1]
    lanes = v.width(X)
    whole = d - d % lanes
    for row in range(n):
        for i in range(0, whole, lanes):
            v.prefetch(X, row * d + i + v.READ_AHEAD * lanes)
            product = load(X, row * d + i) * load(w, i)
            v.store(products, i, v.where(product == product, product, 0))
        # The last columns fill only part of a vector.
        product = v.load_first(X, X, row * d + whole, d - whole)
        product = product * v.load_first(w, w, whole, d - whole)
        v.store(products, whole, v.where(product == product, product, 0))
        out[row] = trimmed_sum(products, d, below, above, work)
