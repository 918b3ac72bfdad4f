"""The one wrapper around every attack. An attack only proposes; this decides what happened."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.threat.units import Units


@dataclass(frozen=True, eq=False, repr=False)
class Attack:
    """Rows after an attack, with the model's answer to them.

    `X` has the input's container, `changed` marks the cells that differ, `label` is what `predict`
    returns for `X`, and `success` is where that is not what it returned for the original row.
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
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def where(self, mask: Array) -> "Changes":
        return Changes(*(field[mask] for field in self))


def carry_out(
    changes: Changes,
    predict: Callable[[Any], Any],
    table: Table,
    schema: Schema,
    units: Units,
    budget: int,
) -> Attack:
    """Make the proposed changes within the rules, and ask `predict` about both tables.

    Cells that already hold the proposed value stay as they are. A proposal that touches a trusted
    column, or more than `budget` units of a row, is a bug in the attack and raises.
    """
    changes = changes.where(~_held_already(changes, table, schema))
    touched = units.of_column[changes.columns]
    pairs = np.unique(changes.rows * units.of_column.size + touched)
    if (touched < 0).any() or np.bincount(pairs // units.of_column.size).max(initial=0) > budget:
        raise RuntimeError("An attack went past its budget or changed a trusted column.")
    changed = np.zeros((len(table), table.width), bool)
    changed[changes.rows, changes.columns] = True
    attacked = table.edited(schema.edits(*changes))
    label = np.asarray(predict(attacked))
    return Attack(attacked, changed, label, label != np.asarray(predict(table.data)))


def _held_already(changes: Changes, table: Table, schema: Schema) -> Array:
    order = np.argsort(changes.rows, kind="stable")
    rows, old = changes.rows[order], np.empty(len(order))
    for part, tile in schema.tiles(table):
        inside = order[slice(*np.searchsorted(rows, [part.start, part.stop]))]
        old[inside] = tile[changes.rows[inside] - part.start, changes.columns[inside]]
    return (old == changes.values) | (np.isnan(old) & np.isnan(changes.values))
