"""Changes to single cells, and the one wrapper around every attack.

An attack only proposes changes. `carry_out` checks them, makes them and decides what happened.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.data.batching import blocks, nonzero_copy
from filtrun.data.schema import Schema, stays_sparse
from filtrun.data.tables import Table, fitted_values
from filtrun.threat.threat_model import Threat, Units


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


@dataclass(frozen=True, eq=False, repr=False)
class Attack:
    """Rows after an attack, with the model's answer to them.

    Attributes
    ----------
    X : array, sparse matrix or data frame
        The changed rows, in the container that the original rows came in.
    changed : ndarray of bool, shape (rows, columns)
        The cells that differ from the original.
    changes : Changes
        The same cells as two lists, `.rows` and `.columns`, which stay small for a wide table.
    label : ndarray, shape (rows,)
        The model's labels for `X`.
    success : ndarray of bool, shape (rows,)
        Where `label` is not what the model gave the original row.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from filtrun import ClippedClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> attack = ClippedClassifier(budget=1).fit(X, y).attack(X, budget=2)
    >>> int(attack.changed.sum(axis=1).max())
    2
    """

    X: Any
    changes: Changes
    label: Array
    success: Array

    @cached_property
    def changed(self) -> Array:
        mask = np.zeros(self.X.shape, bool)
        mask[self.changes.rows, self.changes.columns] = True
        return mask

    def __repr__(self) -> str:
        return f"Attack({len(self.label)} rows, {self.success.sum()} labels moved)"


@dataclass(frozen=True, eq=False)
class Prepared:
    """A table that is attacked many times, with the work that each time would repeat done once.

    Attributes
    ----------
    cells : ndarray or sparse array
        Its encoded values.
    copies : callable
        From some of its rows, and changes that index them, to changed copies of those rows.
    """

    cells: Any
    copies: Callable[[Array, Changes], Any]

    def take(self, rows: Array) -> "Prepared":
        """The same for some of the rows."""
        return Prepared(self.cells[rows], lambda at, changes: self.copies(rows[at], changes))


def carry_out(
    changes: Changes,
    predict: Callable[[Any], Any],
    table: Table,
    schema: Schema,
    threat: Threat,
    label_before: Array | None = None,
    prepared: Prepared | None = None,
) -> Attack:
    """Make the proposed changes, and ask `predict` about the table before and after.

    Cells that already hold the proposed value stay as they are. A proposal that the threat does
    not allow is a bug in the attack, and raises. `label_before` saves the first question.
    """
    if prepared is None:
        old = _present_values(changes, table, schema)
    else:
        old = values_at(prepared.cells, changes.rows, changes.columns)
    new = differ(old, changes.values)
    changes = changes.where(new)
    _require_allowed(changes, old[new], threat)
    if prepared is None:
        attacked = edited(table, schema, changes)
    else:
        attacked = prepared.copies(np.arange(len(table)), changes)
    label = np.asarray(predict(attacked))
    if label_before is None:
        label_before = np.asarray(predict(table.data))
    return Attack(attacked, changes, label, label != label_before)


def run_starts(numbers: Array) -> Array:
    """Where each run of equal numbers starts."""
    is_start = np.ones(len(numbers), bool)
    np.not_equal(numbers[1:], numbers[:-1], out=is_start[1:])
    return is_start.nonzero()[0]


def differ(old: Array, new: Array) -> Array:
    """Where two sets of encoded values are not the same. Two missing cells are the same."""
    return (old != new) & ~(np.isnan(old) & np.isnan(new))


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


def _require_allowed(changes: Changes, old: Array, threat: Threat) -> None:
    if not threat.permits(changes.columns, old, changes.values).all():
        raise RuntimeError("An attack changed a trusted column, or went against a direction.")
    # A row with no more changed cells than the budget has no more changed units either.
    if _most_repeats(changes.rows) <= threat.budget:
        return
    rows, _ = changes.units_touched(threat.units)
    if _most_repeats(rows) > threat.budget:
        raise RuntimeError("An attack went past its budget.")


def _most_repeats(rows: Array) -> int:
    return int(np.bincount(rows).max(initial=0))


def _present_values(changes: Changes, table: Table, schema: Schema) -> Array:
    """The encoded value that each of the cells holds now."""
    if stays_sparse(table, schema):
        return values_at(encoded_cells(table, schema), changes.rows, changes.columns)
    if isinstance(table.data, np.ndarray) and table.numeric.all() and schema.keeps_numbers:
        return table.data[changes.rows, changes.columns].astype(np.float64, copy=False)
    values = np.empty(len(changes.rows))
    order = np.argsort(changes.rows, kind="stable")
    rows = changes.rows[order]
    for block in blocks(len(table), table.width):
        start, stop = np.searchsorted(rows, [block.start, block.stop])
        inside = order[start:stop]
        cells = schema.encode(table.take(block))
        values[inside] = cells[rows[start:stop] - block.start, changes.columns[inside]]
    return values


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
