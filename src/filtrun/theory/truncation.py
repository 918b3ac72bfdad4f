"""The paper's truncated inner product."""

from typing import Any

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.batching import blocks, in_threads, kernel_type, tiles
from filtrun.data.cells import unmasked
from filtrun.data.limits import whole_number
from filtrun.simd.selection import scratch
from filtrun.simd.vectors import VECTOR_BYTES
from filtrun.theory.kernels.trimmed_products import (
    RUN_SIZES,
    STRIP_COLUMNS,
    trimmed_dots,
    trimmed_dots_by_lane,
)

# NumPy's kinds of booleans, integers and floats.
_REAL_KINDS = "biuf"
# From this size on, a row repays a search for its cuts, and is not batched with others.
_LONG_ROW_BYTES = 4096


def truncated_dot(X: Any, w: Any, k: int, *, n_jobs: int | None = None) -> Any:
    """⟨w, x⟩_k of (3.1): the sum of the products wᵢxᵢ without the k largest and k smallest.

    Products are float32 if X and w both fit in it, and float64 otherwise. Sums are float64. A NaN
    product counts as 0, and infinite ones are cut like any other.

    Parameters
    ----------
    X : array of shape (d,) or (rows, d)
        One row, or a matrix of rows.
    w : array of shape (d,)
        The weights.
    k : int
        How many products are cut from each end. It must be below d / 2.
    n_jobs : int or None
        The number of threads that share the rows. None takes every core.

    Returns
    -------
    float or ndarray of shape (rows,)
        The truncated sum of each row.

    Examples
    --------
    >>> from filtrun import truncated_dot
    >>> truncated_dot([1.0, 2.0, 3.0, 4.0, 1e9], np.ones(5), k=1)
    9.0
    """
    X = np.asarray(unmasked(X))
    w = np.asarray(w)
    k = whole_number(k, "k")
    if X.dtype.kind not in _REAL_KINDS or w.dtype.kind not in _REAL_KINDS:
        raise ValueError(f"X and w must hold real numbers, and hold {X.dtype} and {w.dtype}.")
    if X.ndim not in (1, 2) or w.shape != X.shape[-1:]:
        raise ValueError(
            f"X must be a row or a matrix, with one weight in w for each column. "
            f"Their shapes are {X.shape} and {w.shape}."
        )
    if 2 * k >= len(w):
        advice = f" Use k={(len(w) - 1) // 2} or less." if len(w) else ""
        raise ValueError(f"k={k} needs at least {2 * k + 1} columns and X has {len(w)}.{advice}")
    sums = trimmed_sums(np.atleast_2d(X), k, k, w, n_jobs)
    return sums if X.ndim == 2 else float(sums[0])


def trimmed_sums(
    X: Array, below: int, above: int, w: Array | None = None, n_jobs: int | None = 1
) -> Array:
    """Each row's sum of wᵢxᵢ (or xᵢ) without its `below` lowest and `above` highest terms."""
    n, d = X.shape
    if w is None:
        w = np.ones(d, X.dtype)
    dtype = np.result_type(kernel_type(X.dtype), kernel_type(w.dtype))
    weights = frozen(w, dtype)
    sums = np.empty(n)

    def work(rows: slice) -> None:
        for part, tile in tiles(X[rows], dtype):
            sums[rows][part] = _tile_sums(tile, weights, below, above)

    in_threads(work, blocks(n, d, n_jobs, effort=2), n_jobs)
    return sums


def _tile_sums(X: Array, w: Array, below: int, above: int) -> Array:
    """Give each row a lane if rows are short, and if some size of run suits the cuts."""
    sizes = [size for size in RUN_SIZES if max(below, above) <= size <= len(w) // 2]
    if not sizes or w.nbytes >= _LONG_ROW_BYTES:
        return _one_by_one(X, w, below, above)
    lanes = VECTOR_BYTES // X.itemsize
    (strip,) = scratch(1, STRIP_COLUMNS * lanes, X.dtype)
    padded = np.empty(len(X) + lanes)
    trimmed_dots_by_lane(X, w, below, above, (0,) * min(sizes), strip, padded)
    sums = padded[: len(X)]
    unsettled = np.isnan(sums)
    if unsettled.any():
        sums[unsettled] = _one_by_one(frozen(X[unsettled]), w, below, above)
    return sums


def _one_by_one(X: Array, w: Array, below: int, above: int) -> Array:
    sums = np.empty(len(X))
    trimmed_dots(X, w, below, above, scratch(2, len(w), X.dtype), sums)
    return sums
