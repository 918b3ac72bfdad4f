"""One row of a table: finding it, spelling its cells, and typing others in their place."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.data.schema import Schema
from filtrun.files.decoding import DecodedTable
from filtrun.files.numbers import Notation, without_words
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import ModelReader
from filtrun.files.row_blocks import stacked
from filtrun.models.predictor import Predictor
from filtrun.phrases import counted
from filtrun.threat.enforcement import Changes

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
    unreadable : dict of int to str
        By column, the text of each feature that is neither missing nor a number or known category.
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
    unreadable: dict[int, str]
    others: dict[str, str]
    schema: Schema
    notation: Notation

    @cached_property
    def encoded(self) -> Array:
        """Each feature as a number."""
        return self.schema.sample(self.table, slice(None))[0]

    def reading(self, column: int) -> str | None:
        """A feature as text, or None if it is missing or unreadable."""
        return self.spelled(column, self.encoded[column])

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
    reader = ModelReader(model, data, options, read_ahead=False)
    schema = model.schema_
    passed = 0
    for batch in reader:
        place = number - passed
        if place < len(batch.table):
            table = _without_other_rows(batch.table.take(np.array([place])), schema)
            words = _words(batch.undecoded.slice(place, 1), schema, reader.notation)
            unreadable = words | _unknown_categories(table, schema)
            typed = {column.name: (column[place] or "").strip() for column in batch.others}
            others = {name: text for name, text in typed.items() if text}
            return SingleRow(
                reader.name, number, table, unreadable, others, schema, reader.notation
            )
        passed += len(batch.table)
    if not passed:
        raise ValueError(f"{reader.name} has no rows.")
    raise ValueError(
        f"There is no row {number}: {reader.name} has {counted(passed, 'row')}, which are counted "
        f"from 0. The last is --row {passed - 1}."
    )


def _words(row: pa.RecordBatch, schema: Schema, notation: Notation) -> dict[int, str]:
    """By column, the words that one row has where numbers belong."""
    spelled = {
        column: cell
        for column, cell in enumerate(row.columns)
        if column not in schema.categories and pa.types.is_string(cell.type)
    }
    columns = list(spelled)
    text = without_words(stacked(spelled.values()), schema.missing)
    return {columns[place]: text[place].strip() for place in notation.read(text).words.tolist()}


def _unknown_categories(row: DecodedTable, schema: Schema) -> dict[int, str]:
    """By column, the text that one row has where the model knows no such category."""
    return {
        column: text
        for column, (text,) in row.values.items()
        if cells.meaning(text) is not None and np.isnan(schema.codes(column, [text])[0])
    }


def _without_other_rows(row: DecodedTable, schema: Schema) -> DecodedTable:
    """A row without its batch's other categories, which each answer would look up again."""
    data = row.data.copy()
    values = {column: [each[int(data[0, column])]] for column, each in row.values.items()}
    data[0, list(values)] = 0
    return DecodedTable(data, values, schema)
