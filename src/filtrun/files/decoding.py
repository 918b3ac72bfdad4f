"""Reading cells by a model's schema. A cell's meaning depends on itself and the model alone."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.data.cells import read_number
from filtrun.data.schema import Schema
from filtrun.data.tables import ArrayTable, Distinct, Edit, as_table
from filtrun.files.headers import normalized
from filtrun.files.numbers import Notation, without_codes, without_words
from filtrun.files.row_blocks import as_text, stacked
from filtrun.files.tally import Tally
from filtrun.files.writing import defused


class DecodedTable(ArrayTable):
    """A model's columns in one array, in which a categorical cell is an index into `values`.

    A frame would cost some Python for each column of each block.
    """

    def __init__(self, data: Array, values: dict[int, list[Any]], schema: Schema) -> None:
        self.data = data
        self.values = values
        self.names = schema.names
        self.keys = schema.keys
        self.labels = schema.labels
        self.declared = schema.categorical
        self.numeric = ~schema.categorical

    def distinct(self, column: int) -> Distinct:
        if column not in self.values:
            return super().distinct(column)
        return self.data[:, column].astype(np.intp), self.values[column]

    def edited(self, edits: Iterable[Edit]) -> Any:
        return as_table(self.frame()).edited(edits)

    def frame(self) -> pl.DataFrame:
        """The columns as Float64, or as String for categories."""
        text = (
            pl.Series(self.labels[j], values, pl.String).gather(self.distinct(j)[0])
            for j, values in self.values.items()
        )
        return pl.DataFrame(dict(zip(self.labels, self.data.T, strict=True))).with_columns(text)


class Decoder:
    """Turns blocks into a model's columns, and counts in `tally` what it could not use."""

    def __init__(self, schema: Schema, notation: Notation) -> None:
        self.schema = schema
        self.notation = notation
        self.tally = Tally()
        self._spellings = {j: _spellings(each) for j, each in schema.categories.items()}

    def table(self, block: pa.RecordBatch) -> DecodedTable:
        """A block that has the model's columns, in the model's order."""
        data = np.empty(block.shape, order="F")
        values = {}
        spelled = {}
        for j, column in enumerate(block.columns):
            if j in self._spellings:
                data[:, j], values[j] = self._categories(j, as_text(column))
            elif pa.types.is_string(column.type):
                spelled[j] = column
            else:
                data[:, j] = pl.Series(column).cast(pl.Float64).to_numpy()
        gaps = -self._read_numbers(spelled, data)
        if codes := self.schema.missing.numbers:
            data[np.isin(data, codes) & ~self.schema.categorical] = np.nan
        gaps += np.count_nonzero(np.isnan(data), axis=0)
        self.tally.gaps.add(self._by_name(gaps))
        self.tally.rows += block.num_rows
        return DecodedTable(data, values, self.schema)

    def _read_numbers(self, columns: dict[int, pa.Array], data: Array) -> Array:
        """Read numeric columns of text into `data`, and return each column's count of words."""
        height, width = data.shape
        if not columns:
            return np.zeros(width, int)
        text = without_words(stacked(columns.values()), self.schema.missing)
        places = np.array(list(columns))
        numbers = self.notation.read(text)
        data.T[places] = numbers.values.reshape(len(places), height)
        for trouble, at in ((self.tally.words, numbers.words), (self.tally.doubts, numbers.doubts)):
            if len(at):
                trouble.add(self._by_name(np.bincount(places[at // height])), text[int(at[0])])
        return np.bincount(places[numbers.words // max(1, height)], minlength=width)

    def _categories(self, column: int, text: pl.Series) -> Distinct:
        """A categorical column's distinct cells, as text, which the model will look up itself."""
        text = without_codes(text, self.schema.missing, self.notation)
        distinct = text.drop_nulls().unique(maintain_order=True)
        codes = text.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64)
        index = codes.fill_null(len(distinct)).to_numpy()
        values = [*(self._category(column, cell) for cell in distinct.to_list()), None]
        name = self.schema.labels[column]
        sizes = np.bincount(index, minlength=len(values))
        for i in np.flatnonzero(np.isnan(self.schema.codes(column, values)) & (sizes > 0)):
            trouble = self.tally.gaps if cells.meaning(values[i]) is None else self.tally.unseen
            trouble.add({name: int(sizes[i])}, values[i] or "")
        return index, values

    def _category(self, column: int, cell: str) -> str:
        """A cell as the model spells it, if it is another spelling of a category."""
        known = self._spellings[column]
        if found := known.get(cell) or known.get(normalized(cell)):
            return found
        # A tick box of 1 and blanks was read as numbers in training, perhaps from "1,0".
        ticked = self.schema.categories[column][0]
        if isinstance(ticked, float) and read_number(cell, self.notation.decimal) == ticked:
            return repr(ticked)
        return cell

    def _by_name(self, counts: Array) -> dict[str, int]:
        return {self.schema.labels[j]: int(counts[j]) for j in np.flatnonzero(counts)}


def _spellings(categories: Sequence[object]) -> dict[str, str]:
    """Each category by its other spellings: as `write_csv` writes it, and with joined accents."""
    text = [each for each in categories if isinstance(each, str)]
    written = dict(zip(defused(pl.Series(text, dtype=pl.String)), text, strict=True))
    composed = {normalized(each): each for each in text}
    return written | composed | {each: each for each in text}
