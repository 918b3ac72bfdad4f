"""Tiles of a sparse table, made in a time that follows its stored cells."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.batching import kernel_type
from filtrun.data.nonzero_cells import nonzero_copy
from filtrun.data.tables import SparseTable


@dataclass(frozen=True, eq=False)
class StoredTile:
    """The stored cells of some rows, row after row. No cell is there twice, and the rest are 0."""

    starts: Array  # (rows + 1,): where each row starts in the two lists
    columns: Array
    values: Array  # float64

    def __len__(self) -> int:
        return len(self.starts) - 1

    def take(self, rows: Array) -> "StoredTile":
        """Some of the rows, which are given in ascending order."""
        sizes = np.diff(self.starts)
        taken = np.zeros(len(self), bool)
        taken[rows] = True
        cells = taken.repeat(sizes)
        return StoredTile(_starts(sizes[rows]), self.columns[cells], frozen(self.values[cells]))

    def edited(self, rows: Array, columns: Array, values: Array) -> "StoredTile":
        """The rows with these cells set. No cell may be set twice."""
        own_rows = np.arange(len(self)).repeat(np.diff(self.starts))
        width = 1 + int(max(self.columns.max(initial=0), columns.max(initial=0)))
        # The new cells come first, so that they are the ones to stay.
        places = np.concatenate([rows * width + columns, own_rows * width + self.columns])
        places, first = np.unique(places, return_index=True)
        rows, columns = np.divmod(places, width)
        values = np.concatenate([values, self.values])[first]
        return StoredTile(_starts(np.bincount(rows, minlength=len(self))), columns, frozen(values))

    def gaps(self) -> tuple[Array, Array]:
        """The rows and the columns of the cells that are NaN."""
        places = np.flatnonzero(np.isnan(self.values))
        return self.starts.searchsorted(places, side="right") - 1, self.columns[places]


def _starts(sizes: Array) -> Array:
    return frozen(np.append(0, sizes.cumsum()), np.intp)


def stored_tiles(table: SparseTable, block: slice, step: int) -> Iterator[tuple[slice, StoredTile]]:
    """A block of rows in tiles of up to `step`, each with its place in the table."""
    matrix = nonzero_copy(table.data[block])
    for start in range(0, matrix.shape[0], step):
        starts = matrix.indptr[start : start + step + 1]
        cells = slice(starts[0], starts[-1])
        tile = StoredTile(
            starts=frozen(starts - starts[0], np.intp),
            columns=matrix.indices[cells],
            values=frozen(matrix.data[cells]),
        )
        first_row = block.start + start
        yield slice(first_row, first_row + len(tile)), tile


def filled_tiles(table: SparseTable, block: slice, step: int) -> Iterator[tuple[slice, Array]]:
    """`stored_tiles` as dense rows. They share one array, so each is overwritten by the next."""
    height = min(step, block.stop - block.start)
    dense = np.zeros((height, table.width), kernel_type(table.data.dtype))
    cells = dense.reshape(-1)
    row_starts = np.arange(height) * table.width
    for rows, tile in stored_tiles(table, block, step):
        places = row_starts[: len(tile)].repeat(np.diff(tile.starts)) + tile.columns
        cells[places] = tile.values
        yield rows, frozen(dense[: len(tile)])
        cells[places] = 0
