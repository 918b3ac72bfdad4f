"""Rows as kernels take them: in blocks for threads, and in dense tiles or CSR batches.

The passes over a sparse matrix take a time that follows its stored values. None imports SciPy:
whoever has such a matrix has loaded it.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.tables import SparseTable
from filtrun.simd import vectors as v
from filtrun.simd.compilation import kernel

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

# A SciPy matrix of float64 in CSR form, in which no cell is stored twice and none that is 0.
Nonzero = Any

# The constants of the SplitMix64 generator, whose last step mixes all the bits of a number.
_COLUMN_STEP = np.uint64(0x9E3779B97F4A7C15)
_MIXING = [(30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB))]
_LAST_SHIFT = 31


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


def one_ahead(work: Callable[[T], R], items: Iterable[T | None]) -> Iterator[R | None]:
    """`work` of each item, in order, done by a thread while the next item is being fetched.

    None stands for a pause in the items. The result in hand is given at once, and then the None.
    Items are fetched in the caller's thread, where Ctrl-C can stop a read that waits on a pipe.
    """
    with ThreadPoolExecutor(1) as pool:
        running = None
        for item in items:
            following = None if item is None else pool.submit(work, item)
            if running is not None:
                yield running.result()
            if following is None:
                yield None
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
            _gather_rows(columns, step, start, tile)
        yield slice(start, start + len(tile)), frozen(tile)


@dataclass(frozen=True, eq=False)
class CsrBatch:
    """The stored cells of some rows, row after row. No cell is there twice, and the rest are 0."""

    starts: Array  # (rows + 1,): where each row starts in the two lists
    columns: Array
    values: Array  # float64

    def __len__(self) -> int:
        return len(self.starts) - 1

    def take(self, rows: Array) -> "CsrBatch":
        """Some of the rows, which are given in ascending order."""
        sizes = np.diff(self.starts)
        taken = np.zeros(len(self), bool)
        taken[rows] = True
        cells = taken.repeat(sizes)
        return CsrBatch(_starts(sizes[rows]), self.columns[cells], frozen(self.values[cells]))

    def edited(self, rows: Array, columns: Array, values: Array) -> "CsrBatch":
        """The rows with these cells set. No cell may be set twice."""
        own_rows = np.arange(len(self)).repeat(np.diff(self.starts))
        width = 1 + int(max(self.columns.max(initial=0), columns.max(initial=0)))
        # The new cells come first, so that they are the ones to stay.
        places = np.concatenate([rows * width + columns, own_rows * width + self.columns])
        places, first = np.unique(places, return_index=True)
        rows, columns = np.divmod(places, width)
        values = np.concatenate([values, self.values])[first]
        return CsrBatch(_starts(np.bincount(rows, minlength=len(self))), columns, frozen(values))

    def gaps(self) -> tuple[Array, Array]:
        """The rows and the columns of the cells that are NaN."""
        places = np.flatnonzero(np.isnan(self.values))
        return self.starts.searchsorted(places, side="right") - 1, self.columns[places]


def _starts(sizes: Array) -> Array:
    return frozen(np.append(0, sizes.cumsum()), np.intp)


def csr_batches(table: SparseTable, block: slice, step: int) -> Iterator[tuple[slice, CsrBatch]]:
    """A block of rows in batches of up to `step`, each with its place in the table."""
    matrix = nonzero_copy(table.data[block])
    for start in range(0, matrix.shape[0], step):
        starts = matrix.indptr[start : start + step + 1]
        cells = slice(starts[0], starts[-1])
        batch = CsrBatch(
            starts=frozen(starts - starts[0], np.intp),
            columns=matrix.indices[cells],
            values=frozen(matrix.data[cells]),
        )
        first_row = block.start + start
        yield slice(first_row, first_row + len(batch)), batch


def filled_tiles(table: SparseTable, block: slice, step: int) -> Iterator[tuple[slice, Array]]:
    """`csr_batches` as dense rows. They share one array, so each is overwritten by the next."""
    height = min(step, block.stop - block.start)
    dense = np.zeros((height, table.width), kernel_type(table.data.dtype))
    cells = dense.reshape(-1)
    row_starts = np.arange(height) * table.width
    for rows, batch in csr_batches(table, block, step):
        places = row_starts[: len(batch)].repeat(np.diff(batch.starts)) + batch.columns
        cells[places] = batch.values
        yield rows, frozen(dense[: len(batch)])
        cells[places] = 0


def nonzero_copy(matrix: Any) -> Nonzero:
    """A CSR matrix's cells, as `toarray` would give them. The matrix itself is left alone."""
    matrix = matrix.copy()
    matrix.sum_duplicates()  # In the matrix's own type, in which True and True are True.
    matrix = matrix.astype(np.float64, copy=False)
    matrix.eliminate_zeros()
    return matrix


def column_counts(cells: Nonzero) -> Array:
    """How many cells of each column are not 0."""
    return np.bincount(cells.indices, minlength=cells.shape[1])


def extend_nonzero_ranges(
    cells: Nonzero, low: Array, high: Array, fraction: Array, gaps: Array, missing: Array
) -> None:
    """Widen each column's finite range, note fractions and cells not finite, and count NaNs."""
    columns = cells.indices
    values = cells.data
    finite = np.isfinite(values)
    has_zero = column_counts(cells) < cells.shape[0]
    for extreme, bound in ((np.minimum, low), (np.maximum, high)):
        extreme(bound, 0, out=bound, where=has_zero)
        extreme.at(bound, columns[finite], values[finite])
    fraction[columns[finite & (values != np.floor(values))]] = True
    gaps[columns[~finite]] = True
    np.add.at(missing, columns[np.isnan(values)], 1)


def nonzero_hashes(cells: Nonzero) -> Array:
    """A hash of each row. All NaNs are one value."""
    bits = np.where(np.isnan(cells.data), np.nan, cells.data).view(np.uint64)
    by_cell = _mixed(_mixed(bits) + cells.indices.astype(np.uint64) * _COLUMN_STEP)
    running = np.zeros(len(by_cell) + 1, np.uint64)
    np.cumsum(by_cell, out=running[1:])
    return np.diff(running[cells.indptr])


def _mixed(bits: Array) -> Array:
    for shift, factor in _MIXING:
        bits = (bits ^ (bits >> shift)) * factor
    return bits ^ (bits >> _LAST_SHIFT)


@kernel
def _gather_rows(columns: Array, step: int, start: int, out: Array) -> None:
    """Copy rows from `start` on out of `columns`, a flat array with a column every `step`."""
    n, d = out.shape
    side = v.side(out)
    lanes = v.width(out)
    # Whole squares are transposed in registers, and the rest is copied cell by cell.
    square_rows = n - n % side
    square_columns = d - d % side
    for first in range(0, square_columns, lanes):  # A whole cache line of each row at once.
        for i in range(0, square_rows, side):
            for j in range(first, min(first + lanes, square_columns), side):
                for ahead in range(j + lanes, j + lanes + side):
                    v.prefetch(columns, ahead * step + start + i)
                v.transpose(columns, j * step + start + i, step, out, i * d + j, d)
    for j in range(d):
        copied = square_rows if j < square_columns else 0
        for i in range(copied, n):
            out[i, j] = columns[j * step + start + i]


@kernel
def extend_ranges(
    X: Array, low: Array, high: Array, fraction: Array, gaps: Array, missing: Array
) -> None:
    """Widen each column's finite range, note fractions and cells not finite, and count NaNs."""
    for row in range(X.shape[0]):
        for j in range(X.shape[1]):
            x = np.float64(X[row, j])
            finite = abs(x) < np.inf
            low[j] = x if finite & (x < low[j]) else low[j]
            high[j] = x if finite & (x > high[j]) else high[j]
            fraction[j] |= finite & (x != np.floor(x))
            gaps[j] |= not finite
            missing[j] += x != x
