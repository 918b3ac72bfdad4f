"""Changes to single cells: reading what they replace, and writing them to a table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.data.nonzero_cells import nonzero_copy
from filtrun.data.schema import Schema
from filtrun.data.tables import SparseTable, Table, fitted_values
from filtrun.threat.units import Units


class Changes(NamedTuple):
    """New encoded values for single cells."""

    rows: Array
    columns: Array
    values: Array

    @classmethod
    def none(cls) -> "Changes":
        """No change at all."""
        return cls(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))

    @classmethod
    def join(cls, parts: Sequence["Changes"]) -> "Changes":
        """The changes of all the parts, in their order."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def where(self, mask: Array) -> "Changes":
        """The changes that a mask selects."""
        # Three look-ups by position are several times as quick as three by a scattered mask.
        (places,) = mask.nonzero()
        if len(places) == len(self.rows):
            return self
        return Changes(self.rows[places], self.columns[places], self.values[places])

    def units_touched(self, units: Units) -> tuple[Array, Array]:
        """The distinct (row, unit) pairs, as two arrays. A trusted cell has unit `len(units)`."""
        count = len(units) + 1
        pairs = self.rows.astype(np.int64, copy=False) * count + units.slots[self.columns]
        # A unit's cells mostly come together, which leaves few pairs to sort. On many distinct
        # numbers, sorting is ten times as quick as np.unique.
        pairs = np.sort(pairs[run_starts(pairs)])
        return np.divmod(pairs[run_starts(pairs)], count)


def run_starts(numbers: Array) -> Array:
    """Where each run of equal numbers starts."""
    is_start = np.ones(len(numbers), bool)
    np.not_equal(numbers[1:], numbers[:-1], out=is_start[1:])
    return is_start.nonzero()[0]


def differ(old: Array, new: Array) -> Array:
    """Where two sets of encoded values are not the same. Two missing cells are the same."""
    return (old != new) & ~(np.isnan(old) & np.isnan(new))


def stays_sparse(table: Table, schema: Schema) -> bool:
    """Whether a table is a sparse matrix that holds its own encoded values."""
    return isinstance(table, SparseTable) and schema.keeps_numbers


def encoded_cells(table: Table, schema: Schema) -> Any:
    """A table's encoded values as a new float64 matrix, which is sparse if the table is."""
    if not stays_sparse(table, schema):
        return schema.sample(table, slice(None))
    from scipy import sparse  # It is slow to load, and only a sparse table needs it.

    return sparse.csr_array(nonzero_copy(table.data))


def values_at(cells: Any, rows: Array, columns: Array) -> Array:
    """Some cells of what `encoded_cells` gave."""
    # SciPy answers an empty index with a matrix.
    return cells[rows, columns] if len(rows) else np.zeros(0)


def edited(table: Table, schema: Schema, changes: Changes) -> Any:
    """A copy of the table's container, with the changes made."""
    if stays_sparse(table, schema):
        return _edited_matrix(table.data, changes)
    if not schema.categories and (copy := table.with_numbers(*changes)) is not None:
        return copy
    return table.edited(schema.edits(*changes))


def _edited_matrix(matrix: Any, changes: Changes) -> Any:
    """A CSR matrix with the changes merged into its stored values, whatever its width."""
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    height, width = matrix.shape
    # A cell's key is its place in the dense matrix, so stored keys are in rising order.
    row_keys = np.arange(height + 1, dtype=np.int64) * width
    keys = np.repeat(row_keys[:-1], np.diff(matrix.indptr)) + matrix.indices
    new_keys, order = np.unique(row_keys[changes.rows] + changes.columns, return_index=True)
    new_values = fitted_values(changes.values[order], matrix.dtype)

    places = keys.searchsorted(new_keys)
    replaced = places[keys.searchsorted(new_keys, side="right") > places]
    keys = np.delete(keys, replaced)
    values = np.delete(matrix.data, replaced).astype(np.result_type(matrix.dtype, new_values))

    stored = new_values != 0
    places = keys.searchsorted(new_keys[stored])
    keys = np.insert(keys, places, new_keys[stored])
    values = np.insert(values, places, new_values[stored])

    # scikit-learn's trees refuse indices of a wider type.
    columns = (keys % width).astype(matrix.indices.dtype)
    starts = keys.searchsorted(row_keys).astype(matrix.indptr.dtype)
    return type(matrix)((values, columns, starts), shape=matrix.shape)
