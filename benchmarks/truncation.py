"""`truncated_dot` beside NumPy, SciPy and the plain product, one core against one core.

python benchmarks/truncation.py
"""

from functools import partial

import numpy as np
from scipy.stats import trim_mean
from threadpoolctl import threadpool_limits
from timing import seconds

from filtrun import truncated_dot

CELLS = 2**23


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


def main() -> None:
    rng, ours = np.random.default_rng(0), partial(truncated_dot, n_jobs=1)
    print("| Type | d | k | ns a cell | Times NumPy | Times SciPy | Time / X @ w | Two cores |")
    print("|---" * 8 + "|")
    for dtype in (np.float32, np.float64):
        for d in (32, 64, 128, 512, 4096, 65_536):
            X, w = rng.standard_normal((CELLS // d, d), dtype), rng.standard_normal(d, dtype)
            for k in sorted({1, max(d // 50, 1), d // 8}):
                np.testing.assert_allclose(ours(X, w, k), by_sort(X, w, k), atol=0.01)
                jobs = (ours, by_sort, by_partition, by_scipy, partial(truncated_dot, n_jobs=2))
                one, sort, part, scipy, two = (seconds(partial(j, X, w, k), 0.1) for j in jobs)
                with threadpool_limits(1):
                    limit = seconds(partial(np.matmul, X, w), 0.05)
                print(
                    f"| {dtype.__name__} | {d} | {k} | {one / X.size * 1e9:.2f} "
                    f"| {min(sort, part) / one:.1f} | {scipy / one:.1f} | {one / limit:.1f} "
                    f"| {one / two:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
