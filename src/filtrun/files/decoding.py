"""Reading cells by a model's schema. A cell's meaning depends on itself and the model alone."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any
from unicodedata import normalize

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.data.frames import PolarsTable
from filtrun.data.schema import Schema
from filtrun.data.tables import ArrayTable, Distinct, Edit
from filtrun.files.numbers import Readings
from filtrun.files.row_blocks import Parsed
from filtrun.files.tally import Tally
from filtrun.files.writing import defused


class DecodedTable(ArrayTable):
    """A model's columns in one array, in which a categorical cell is an index into `values`.

    A frame would cost some Python for each column of each block.
    """

    def __init__(self, data: Array, values: dict[int, list[Any]], schema: Schema) -> None:
        self.data, self.values, self.names, self.labels = data, values, schema.names, schema.labels
        self.declared, self.numeric = schema.categorical, ~schema.categorical

    def distinct(self, column: int) -> Distinct:
        if column not in self.values:
            return super().distinct(column)
        return self.data[:, column].astype(np.intp), self.values[column]

    def edited(self, edits: Iterable[Edit]) -> Any:
        return PolarsTable(self.frame()).edited(edits)

    def frame(self) -> pl.DataFrame:
        """The columns as Float64, or as String for categories."""
        text = (
            pl.Series(self.labels[j], values, pl.String).gather(self.distinct(j)[0])
            for j, values in self.values.items()
        )
        columns = np.ascontiguousarray(self.data.T)
        return pl.DataFrame(dict(zip(self.labels, columns, strict=True))).with_columns(text)


class Decoder:
    """Turns parsed blocks into a model's columns, and counts what it could not use."""

    def __init__(
        self, schema: Schema, notes: dict[str, Any], separator: str | None, stated: str | None
    ) -> None:
        self.schema, self.stated, self.tally = schema, stated is not None, Tally()
        self.numeric = np.flatnonzero(~schema.categorical)
        self.names = [schema.labels[j] for j in self.numeric]
        alike = "decimal" in notes and notes.get("separator") == separator
        self.mark: str = stated or (notes["decimal"] if alike else "," if separator == ";" else ".")
        english = separator == "," and self.mark == "."
        self.thousands = english or bool(alike and notes.get("grouped"))
        self._spellings = {j: _spellings(each) for j, each in schema.categories.items()}

    def table(self, parsed: Parsed) -> "DecodedTable":
        """The model's columns. The categorical ones come first in the block's text."""
        numbers = self._numbers(parsed)
        if not self.schema.categories:
            return DecodedTable(numbers, {}, self.schema)
        data, values = np.empty((len(numbers), self.schema.width), order="F"), {}
        data[:, self.numeric] = numbers
        for j, text in zip(self.schema.categories, parsed.text, strict=False):
            data[:, j], values[j] = self._categories(j, text)
        return DecodedTable(data, values, self.schema)

    def _numbers(self, parsed: Parsed) -> Array:
        """The numeric columns, with NaN for anything but a number."""
        numbers, columns = parsed.numbers, parsed.odd_columns
        words = np.zeros(len(self.names), int)
        if len(columns):
            readings = Readings.of(parsed.odd_text)
            numbers[parsed.odd_rows, columns] = self._settled(readings, parsed)
            words = self._count("words", parsed, readings.word)
        lost = np.count_nonzero(np.isnan(numbers), axis=0)
        self.tally.gaps.update(self._by_name(lost - words))
        self.tally.usable += numbers.size - int(lost.sum())
        self.tally.rows += len(numbers)
        return numbers

    def _categories(self, column: int, text: pl.Series) -> Distinct:
        """A categorical column's distinct cells, which the model will look up itself."""
        index, values = PolarsTable(text.to_frame()).distinct(0)
        known = self._spellings[column]
        values = [
            value and known.get(value, known.get(_composed(value), value)) for value in values
        ]
        name, sizes = self.schema.labels[column], np.bincount(index, minlength=len(values))
        unknown = np.isnan(self.schema.codes(column, values))
        self.tally.usable += int(sizes[~unknown].sum())
        for i in np.flatnonzero(unknown & (sizes > 0)):
            if cells.meaning(values[i]) is None:
                self.tally.gaps[name] += int(sizes[i])
            else:
                self.tally.unseen[name] += int(sizes[i])
                self.tally.examples.setdefault("unseen", values[i])
        return index, values

    def _settled(self, readings: Readings, parsed: Parsed) -> Array:
        """The odd cells. One like 1,234 is read as its training range suggests."""
        foreign = readings.foreign(self.mark)
        if self.stated or not foreign.any():
            return readings.under(self.mark)
        at = self.numeric[parsed.odd_columns]
        low, high, whole = self.schema.low[at], self.schema.high[at], self.schema.integer[at]
        with np.errstate(all="ignore"):
            small, large = (
                np.abs(np.arcsinh(each) - np.arcsinh(np.clip(each, low, high)))
                for each in (readings.value, readings.grouped)
            )
        tie = foreign & (small == large)
        fraction = whole & (readings.value != np.floor(readings.value))
        self._count("guessed", parsed, tie & ~fraction)
        grouped = np.where(tie, fraction | self.thousands, large < small)
        return np.where(foreign & grouped, readings.grouped, readings.value)

    def _count(self, kind: str, parsed: Parsed, mask: Array) -> Array:
        counts = np.bincount(parsed.odd_columns[mask], minlength=len(self.names))
        if mask.any():
            getattr(self.tally, kind).update(self._by_name(counts))
            self.tally.examples.setdefault(kind, parsed.odd_text[int(mask.argmax())])
        return counts

    def _by_name(self, counts: Array) -> Counter[str]:
        return Counter({self.names[j]: int(counts[j]) for j in np.flatnonzero(counts)})


def _composed(text: str) -> str:
    return normalize("NFC", text)


def _spellings(categories: Sequence[object]) -> dict[str, str]:
    """Each category by its other spellings: as `write_csv` writes it, and with joined accents."""
    text = [each for each in categories if isinstance(each, str)]
    written = dict(zip(defused(pl.Series(text, dtype=pl.String)), text, strict=True))
    return written | {_composed(each): each for each in text} | {each: each for each in text}
