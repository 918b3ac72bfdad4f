"""Reading cells by a model's schema. A cell's meaning depends on itself and the model alone."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from filtrun.core import cells
from filtrun.core.schema import Schema
from filtrun.files.blocks import Parsed
from filtrun.files.numbers import Readings
from filtrun.files.tally import Tally
from filtrun.files.writing import defused
from filtrun.kernels.compile import Array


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
        self.thousands = bool(alike and notes.get("grouped")) or (separator, self.mark) == (
            ",",
            ".",
        )
        self._escaped = {j: _escaped(each) for j, each in schema.categories.items()}

    def numbers(self, parsed: Parsed) -> Array:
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

    def categories(self, column: int, text: pl.Series) -> pl.Series:
        """A categorical column, which the model will look up itself."""
        if self._escaped[column]:
            text = text.replace(self._escaped[column])
        values, counts = text.rename("cell").value_counts()
        name, sizes = self.schema.labels[column], counts.to_numpy()
        unknown = np.isnan(self.schema.codes(column, values.to_list()))
        lower = values.filter(unknown).fill_null("").str.strip_chars().str.to_lowercase()
        gap = lower.is_in(list(cells.MISSING)).to_numpy()
        self.tally.usable += int(sizes[~unknown].sum())
        self.tally.gaps[name] += int(sizes[unknown][gap].sum())
        self.tally.unseen[name] += int(sizes[unknown][~gap].sum())
        if not gap.all():
            self.tally.examples.setdefault("unseen", values.filter(unknown).filter(~gap).sort()[0])
        return text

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


def _escaped(categories: Sequence[object]) -> dict[str, str]:
    """The categories that `write_csv` would change, by what it writes."""
    text = [each for each in categories if isinstance(each, str)]
    written, known = defused(pl.Series(text, dtype=pl.String)), set(text)
    return {new: old for new, old in zip(written, text, strict=True) if new not in known}
