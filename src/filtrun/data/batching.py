"""Splitting rows into blocks, and blocks among threads."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.kernels.column_passes import gather_rows

T = TypeVar("T")
R = TypeVar("R")

# A block is one thread's task. A tile is the part of it that is converted at a time, in cache.
BLOCK_CELLS = 2**22
TILE_CELLS = 2**15
_LARGEST_TILE = 2**20
# Less work than this does not repay starting threads.
_THREAD_WORK = 2**19
# Rows are gathered from columns in multiples of this many: a cache line of float32.
_LINE_ROWS = 16


@cache
def _cores() -> int:
    """The cores that this process may use, within the limits of its container."""
    import joblib  # It is slow to load, and a small job never asks.

    return int(joblib.cpu_count())


def thread_count(n_jobs: int | None) -> int:
    """Threads for `n_jobs`. None takes every core, or the OMP_NUM_THREADS that joblib sets."""
    if n_jobs is None:
        limit = os.environ.get("OMP_NUM_THREADS", "")
        if not limit.isdecimal():
            return _cores()
        return max(1, min(_cores(), int(limit)))
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a whole number other than 0, and is {n_jobs!r}.")
    if n_jobs < 0:  # As in joblib, −1 is every core and −2 is all but one.
        return max(1, _cores() + 1 + n_jobs)
    return int(n_jobs)


def in_threads(work: Callable[[T], R], items: Sequence[T], n_jobs: int | None) -> list[R]:
    """`work` of each item, in order. The pool does not outlive the call, so a fork is safe."""
    if len(items) < 2 or (threads := thread_count(n_jobs)) == 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(min(threads, len(items))) as pool:
        return list(pool.map(work, items))


def one_ahead(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`work` of each item, in order, done by a thread while the next item is being fetched.

    Items are fetched in the caller's thread, where Ctrl-C can stop a read that waits on a pipe.
    """
    with ThreadPoolExecutor(1) as pool:
        running = None
        for item in items:
            following = pool.submit(work, item)
            if running is not None:
                yield running.result()
            running = following
        if running is not None:
            yield running.result()


def blocks(rows: int, width: int, n_jobs: int | None = 1, effort: int = 1) -> list[slice]:
    """Equal runs of rows. `effort` is the work that a cell takes, against one multiplication."""
    if rows * width * effort <= _THREAD_WORK:
        return [slice(0, rows)]
    threads = thread_count(n_jobs)
    blocks_a_thread = math.ceil(rows * width / (BLOCK_CELLS * threads))
    return equal_runs(rows, blocks_a_thread * threads)


def equal_runs(rows: int, count: int) -> list[slice]:
    """`rows` cut into `count` runs, or into fewer if some would be empty."""
    count = max(1, min(count, rows))
    return [slice(i * rows // count, (i + 1) * rows // count) for i in range(count)]


@cache
def kernel_type(dtype: np.dtype[Any]) -> type:
    """float32 if it holds every value of `dtype` exactly, and otherwise float64."""
    widest = np.dtype(np.float32 if dtype.kind == "f" else np.int16)
    return np.float32 if dtype.itemsize <= widest.itemsize else np.float64


def tiles(X: Array, dtype: Any = None, least_rows: int = 1) -> Iterator[tuple[slice, Array]]:
    """Rows of X as kernels take them. A tile may be overwritten by the next one.

    A tile has `least_rows` if there are so many, and if that does not make it far too large.
    """
    n, d = X.shape
    dtype = dtype or kernel_type(X.dtype)
    ready = X.dtype == dtype and X.flags.aligned
    if ready and X.flags.c_contiguous:
        yield slice(0, n), frozen(X)
        return
    row_stride, column_stride = X.strides
    by_column = row_stride == X.itemsize
    step, uneven = divmod(column_stride, X.itemsize)
    columns = None
    # NumPy copies one tile's worth sooner than the gathering kernel could be loaded.
    if ready and by_column and step > 0 and not uneven and X.size > TILE_CELLS:
        span = (d - 1) * step + n
        columns = np.lib.stride_tricks.as_strided(X, (span,), (X.itemsize,), writeable=False)
    # The gathering kernel likes long runs of each column, in whole cache lines.
    tile_cells = TILE_CELLS if columns is None else 2 * TILE_CELLS
    size = max(tile_cells // d, min(least_rows, _LARGEST_TILE // d), 1)
    if by_column:
        size = _LINE_ROWS * max(size // _LINE_ROWS, 1)
    buffer = np.empty((min(size, n), d), dtype)
    for start in range(0, n, size):
        tile = buffer[: n - start]
        if columns is None:
            np.copyto(tile, X[start : start + size], casting="unsafe")
        else:
            gather_rows(columns, step, start, tile)
        yield slice(start, start + len(tile)), frozen(tile)
