"""Telling a *thin* table, which is wide and nearly all zeros, by its values alone.

Such a table is learned from its nonzero cells. Its container has no say in that, so an array and a
sparse matrix of the same values give the same model.
"""

import numpy as np
from scipy import sparse

from filtrun.arrays import Array
from filtrun.data.batching import Nonzero, column_counts, nonzero_hashes
from filtrun.data.schema import Schema
from filtrun.data.tables import SparseTable, Table
from filtrun.models.evidence.kernels.binning import hash_rows

# Up to this many columns cost little enough to read them all, however empty they are.
NARROW_COLUMNS = 1024
# A table is thin, and a column of it is *rare*, if less than this share of its cells are not 0.
_THIN_SHARE = 0.05


def cells_if_thin(table: Table, schema: Schema) -> Nonzero | None:
    """The encoded cells of the rows that gave this schema, or None if they are not thin."""
    if table.width <= NARROW_COLUMNS:
        return None
    too_many = _THIN_SHARE * len(table) * table.width
    if isinstance(table, SparseTable):
        cells = sparse.csr_array(schema.nonzero(table))
        return cells if cells.nnz < too_many else None
    count = 0
    for _, tile in schema.tiles(table):
        count += int(np.count_nonzero(tile))
        if count >= too_many:
            return None
    parts = [sparse.csr_array(tile, dtype=np.float64) for _, tile in schema.tiles(table)]
    return sparse.vstack(parts, format="csr")


def common_columns(cells: Nonzero) -> Array:
    """The columns of a thin table that are not rare."""
    return np.flatnonzero(column_counts(cells) >= _THIN_SHARE * cells.shape[0])


def row_hashes(table: Table, schema: Schema, cells: Nonzero | None, labels: Array) -> Array:
    """A hash of each row's cells and label. `cells` is what `cells_if_thin` gave."""
    # The low bits of a cell's float are mostly 0, so the label goes there.
    hashes = labels.astype(np.uint64) + np.uint64(1)
    if cells is not None:
        return hashes + nonzero_hashes(cells)
    for part, tile in schema.tiles(table):
        hash_rows(tile, hashes[part])
    return hashes
