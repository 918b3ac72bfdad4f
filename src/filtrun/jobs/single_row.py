"""One row of a table: finding it, spelling its cells, and typing others in their place."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.data.schema import Schema
from filtrun.files.decoding import DecodedTable
from filtrun.files.numbers import Notation
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import ModelReader
from filtrun.models.predictor import Predictor
from filtrun.phrases import counted
from filtrun.threat.changes import Changes

# New text for some cells, by column. None empties a cell.
Typed = Mapping[int, str | None]


@dataclass(frozen=True, eq=False)
class SingleRow:
    """One row, as a model reads it.

    Attributes
    ----------
    source : str
        What to call the table.
    number : int
        The row's place in it, from 0.
    table : DecodedTable
        Its features.
    others : dict of str to str
        Its cells that are no features, such as an ID, as text. Empty ones are left out.
    schema : Schema
        The model's columns.
    notation : Notation
        How the table writes its numbers.
    """

    source: str
    number: int
    table: DecodedTable
    others: dict[str, str]
    schema: Schema
    notation: Notation

    @cached_property
    def encoded(self) -> Array:
        """Each feature as a number."""
        return self.schema.sample(self.table, slice(None))[0]

    def reading(self, column: int) -> str | None:
        """A feature as text, or None if it is empty or is a word where a number belongs."""
        if column not in self.schema.categories:
            return self.spelled(column, self.encoded[column])
        code = self.encoded[column]
        if not np.isnan(code):
            return self.spelled(column, code)
        index, values = self.table.distinct(column)
        unknown = values[index[0]]
        return None if cells.meaning(unknown) is None else unknown

    def spelled(self, column: int, value: float) -> str | None:
        """An encoded value as one would type it in this table, with all of its digits."""
        text = cells.spelled(self.schema.decode(column, np.array([value])).tolist()[0])
        if text is None or column in self.schema.categories:
            return text
        return text.replace(".", self.notation.decimal)

    def as_typed(self, changes: Changes) -> Typed:
        """Some changes to this row, as text."""
        new = zip(changes.columns.tolist(), changes.values.tolist(), strict=True)
        return {column: self.spelled(column, value) for column, value in new}

    def retyped(self, typed: Typed) -> DecodedTable:
        """The features with new text in some cells, which is read as the table's own would be."""
        data = self.table.data.copy()
        values = dict(self.table.values)
        numeric = {column: text for column, text in typed.items() if column not in values}
        text = pl.Series(list(numeric.values()), dtype=pl.String)
        data[0, list(numeric)] = self.notation.read(text).values
        for column in typed.keys() & values.keys():
            values[column] = [typed[column]]
            data[0, column] = 0
        return DecodedTable(data, values, self.schema)


def read_row(
    model: Predictor, data: Place, number: int, options: ReadOptions | None = None
) -> SingleRow:
    """The row at a place in a table, counted from 0. No batch after its own is read."""
    reader = ModelReader(model, data, options)
    passed = 0
    for batch in reader:
        place = number - passed
        if place < len(batch.table):
            table = batch.table.take(np.array([place]))
            typed = {column.name: (column[place] or "").strip() for column in batch.others}
            others = {name: text for name, text in typed.items() if text}
            row_only = _without_other_rows(table, model.schema_)
            return SingleRow(reader.name, number, row_only, others, model.schema_, reader.notation)
        passed += len(batch.table)
    if not passed:
        raise ValueError(f"{reader.name} has no rows.")
    raise ValueError(
        f"There is no row {number}: {reader.name} has {counted(passed, 'row')}, which are counted "
        f"from 0. The last is --row {passed - 1}."
    )


def _without_other_rows(row: DecodedTable, schema: Schema) -> DecodedTable:
    """A row without its batch's other categories, which each answer would look up again."""
    data = row.data.copy()
    values = {column: [each[int(data[0, column])]] for column, each in row.values.items()}
    data[0, list(values)] = 0
    return DecodedTable(data, values, schema)
