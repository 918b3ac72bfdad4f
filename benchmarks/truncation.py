"""`truncated_dot` beside NumPy, SciPy and the plain product, one core against one core.

python benchmarks/truncation.py
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.stats import trim_mean
from threadpoolctl import threadpool_limits
from timing import seconds

from filtrun import truncated_dot

CELLS = 2**23
WIDTHS = (32, 64, 128, 512, 1024, 4096, 65_536)
HEADER = (
    "Type",
    "d",
    "k",
    "ns a cell",
    "Times NumPy",
    "Times SciPy",
    "Time / X @ w",
    "Two cores",
)


def by_sort(X: np.ndarray, w: np.ndarray, k: int) -> np.ndarray:
    z = X * w
    z.sort(axis=1)
    return z[:, k:-k].sum(axis=1)


def by_partition(X: np.ndarray, w: np.ndarray, k: int) -> np.ndarray:
    """Two partitions, since NumPy vectorises only one rank at a time."""
    z = X * w
    z.partition(k, axis=1)
    z[:, k:].partition(X.shape[1] - 2 * k, axis=1)
    return z[:, k:-k].sum(axis=1)


def by_scipy(X: np.ndarray, w: np.ndarray, k: int) -> np.ndarray:
    return trim_mean(X * w, (k + 0.5) / X.shape[1], axis=1) * (X.shape[1] - 2 * k)


def compare(X: np.ndarray, w: np.ndarray, k: int) -> str:
    """One line of the table."""
    np.testing.assert_allclose(truncated_dot(X, w, k), by_sort(X, w, k), atol=0.01)

    def time_of(method: Callable[..., object], **options: int) -> float:
        return seconds(partial(method, X, w, k, **options), 0.1)

    one_core = time_of(truncated_dot, n_jobs=1)
    numpy = min(time_of(by_sort), time_of(by_partition))
    scipy = time_of(by_scipy)
    two_cores = time_of(truncated_dot, n_jobs=2)
    with threadpool_limits(1):
        plain_product = seconds(partial(np.matmul, X, w), 0.05)
    return (
        f"| {X.dtype} | {X.shape[1]} | {k} | {one_core / X.size * 1e9:.2f} "
        f"| {numpy / one_core:.1f} | {scipy / one_core:.1f} | {one_core / plain_product:.1f} "
        f"| {one_core / two_cores:.2f} |"
    )


def main() -> None:
    rng = np.random.default_rng(0)
    print("|", " | ".join(HEADER), "|")
    print("|---" * len(HEADER) + "|")
    for dtype in (np.float32, np.float64):
        for d in WIDTHS:
            X = rng.standard_normal((CELLS // d, d), dtype)
            w = rng.standard_normal(d, dtype)
            for k in sorted({1, max(d // 50, 1), d // 8}):
                print(compare(X, w, k), flush=True)


if __name__ == "__main__":
    main()
