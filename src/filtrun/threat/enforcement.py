"""The one wrapper around every attack. An attack only proposes; this decides what happened."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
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
    label : ndarray, shape (rows,)
        What the model's `predict` returns for `X`.
    success : ndarray of bool, shape (rows,)
        Where `label` is not what the model returned for the original row.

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
    changed: Array
    label: Array
    success: Array

    def __repr__(self) -> str:
        return f"Attack({len(self.label)} rows, {self.success.sum()} labels moved)"


class Changes(NamedTuple):
    """New encoded values for single cells."""

    rows: Array
    columns: Array
    values: Array

    @classmethod
    def join(cls, parts: Sequence["Changes"]) -> "Changes":
        """The changes of all the parts, in their order."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def where(self, mask: Array) -> "Changes":
        """The changes that a mask selects."""
        return Changes(*(field[mask] for field in self))


def carry_out(
    changes: Changes, predict: Callable[[Any], Any], table: Table, schema: Schema, threat: Threat
) -> Attack:
    """Make the proposed changes, and ask `predict` about the table before and after.

    Cells that already hold the proposed value stay as they are. A proposal that the threat does
    not allow is a bug in the attack, and raises.
    """
    old = _present_values(changes, table, schema)
    same = (old == changes.values) | (np.isnan(old) & np.isnan(changes.values))
    changes = changes.where(~same)
    _require_allowed(changes, old[~same], threat)
    changed = np.zeros((len(table), table.width), bool)
    changed[changes.rows, changes.columns] = True
    attacked = table.edited(schema.edits(*changes))
    label = np.asarray(predict(attacked))
    original = np.asarray(predict(table.data))
    return Attack(attacked, changed, label, label != original)


def _require_allowed(changes: Changes, old: Array, threat: Threat) -> None:
    if not threat.permits(changes.columns, old, changes.values).all():
        raise RuntimeError("An attack changed a trusted column, or went against a direction.")
    width = len(threat.units.of_column)
    rows_and_units = np.unique(changes.rows * width + threat.units.of_column[changes.columns])
    if np.bincount(rows_and_units // width).max(initial=0) > threat.budget:
        raise RuntimeError("An attack went past its budget.")


def _present_values(changes: Changes, table: Table, schema: Schema) -> Array:
    """The encoded value that each of the cells holds now."""
    order = np.argsort(changes.rows, kind="stable")
    rows = changes.rows[order]
    values = np.empty(len(order))
    for part, tile in schema.tiles(table):
        start, stop = np.searchsorted(rows, [part.start, part.stop])
        inside = order[start:stop]
        values[inside] = tile[changes.rows[inside] - part.start, changes.columns[inside]]
    return values
