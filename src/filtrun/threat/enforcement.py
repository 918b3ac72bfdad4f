"""The one wrapper around every attack. An attack only proposes; this decides what happened."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.data.batching import blocks
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.threat.changes import Changes, differ, edited, encoded_cells, stays_sparse, values_at
from filtrun.threat.threat_model import Threat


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
