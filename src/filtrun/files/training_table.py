"""Reading a labelled table for fitting. This is the one time that cells decide a column's kind."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.data.schema import is_numeric
from filtrun.files.features import matching, unfit_numbers, unfit_text
from filtrun.files.headers import Wanted, locate, numbered
from filtrun.files.numbers import Readings
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.row_blocks import Block, Source
from filtrun.files.sources import open_table
from filtrun.files.target_column import lookalikes, training_labels
from filtrun.phrases import clipped, listed

# One cell can move the vote on the decimal mark by two, which must not settle it.
_LEAD = 3


@dataclass(frozen=True, eq=False, repr=False)
class TrainingTable:
    """The labelled rows of a file, and how they were read."""

    features: pl.DataFrame  # Float64 and Categorical columns
    labels: Array
    left_out: dict[str, str]  # column → reason
    words: dict[str, int]  # numeric column → its stray words, which are now missing cells
    unlabelled: int
    notes: dict[str, Any]  # for `model.notes_`: what `ModelReader` needs to read more such files
    remarks: list[str]

    def __repr__(self) -> str:
        return f"TrainingTable({self.features.height} rows, {self.features.width} features)"


def read_training(
    place: Place,
    target: str,
    options: ReadOptions | None = None,
    ignore: Sequence[str] = (),
    use: Sequence[str] = (),
) -> TrainingTable:
    """Read a table's features and labels. `ignore` and `use` hold names or patterns."""
    options = options or ReadOptions()
    with open_table(place, Wanted([target]), options) as source:
        blocks = list(source.blocks)
    if not blocks:
        raise ValueError(f"{source.name} has no rows.")
    names, (at,) = source.columns, locate([target], source.columns, source.name)
    used = set(matching(use, names, "--use"))
    ignored = set(matching(ignore, names, "--ignore")) - used - {names[at]}
    places = [j for j, name in enumerate(names) if j != at and name not in ignored]
    locate([names[j] for j in places], names, source.name)
    labelled, labels = training_labels(_target(blocks, names, at), names[at])
    columns = _Columns(source, blocks, places, labelled, options.decimal)
    features, left_out = [], {name: "--ignore" for name in names if name in ignored}
    for j in places:
        column, reason = columns.feature(j)
        if reason and names[j] not in used:
            left_out[names[j]] = reason
        else:
            features.append(column.alias(names[j]))
    if not features:
        reasons = [f"{name} ({reason})" for name, reason in left_out.items()]
        why = listed(reasons, 3) or "it has none"
        raise ValueError(f"No column of {source.name} can be a feature: {why}. See --use.")
    words = {names[j]: n for j, n in columns.words.items() if n and names[j] not in left_out}
    notes: dict[str, Any] = {"target": names[at], "columns": names, "separator": source.separator}
    notes |= {"decimal": columns.mark, "grouped": columns.grouped}
    unlabelled = len(labelled) - len(labels)
    frame, remarks = pl.DataFrame(features), source.remarks + lookalikes(labels)
    return TrainingTable(frame, labels, left_out, words, unlabelled, notes, remarks)


def _text(blocks: list[Block], places: list[int]) -> dict[int, pl.Series]:
    parts = zip(*(block.parse([], places).text for block in blocks if places), strict=True)
    return {j: pl.concat(part, rechunk=True) for j, part in zip(places, parts, strict=True)}


def _target(blocks: list[Block], names: list[str], at: int) -> pl.Series:
    """The target's cells. Joined files repeat their header, and such a row has no label."""
    labels = _text(blocks, [at])[at]
    repeated = labels.str.strip_chars().eq_missing(names[at])
    if repeated.any() and names != numbered(len(names)):
        # A class can have its column's name, as in spam: the cell beside it must be a name too.
        j = (at - 1) % len(names)
        repeated &= _text(blocks, [j])[j].str.strip_chars().eq_missing(names[j])
        return labels.set(repeated, None)
    return labels


def _holds_numbers(text: pl.Series, readings: Readings) -> bool:
    if not readings.word.any():
        return True
    meanings: Counter[cells.Meaning] = Counter(text.filter(readings.word))
    values, counts = np.unique(readings.value[~np.isnan(readings.value)], return_counts=True)
    meanings.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
    return is_numeric(meanings)


class _Columns:
    """The labelled rows of the columns that might be features, as numbers or as text."""

    def __init__(
        self, source: Source, blocks: list[Block], places: list[int], rows: Array, mark: str | None
    ) -> None:
        self.source, self.blocks, self.rows = source, blocks, rows
        self.numbers: dict[int, Array] = {}
        self.text: dict[int, pl.Series] = {}
        self.spelled: dict[int, tuple[pl.Series, Readings]] = {}  # numeric, but not all plain
        # Where a point may stand between thousands, even a plain number has to be read as text.
        if not source.separator or mark == "." or (mark is None and source.separator != ";"):
            self._read_plain([j for j in places if j not in source.declared])
        self._read_text([j for j in places if j not in self.numbers])
        self.mark = mark or self._vote()
        if self.mark == "," and source.separator:
            self._read_text(list(self.numbers))
        self.grouped = any(each.foreign(self.mark).any() for _, each in self.spelled.values())
        self.words = {j: int(each.word.sum()) for j, (_, each) in self.spelled.items()}
        self.numbers |= {j: each.under(self.mark) for j, (_, each) in self.spelled.items()}

    def feature(self, j: int) -> tuple[pl.Series, str | None]:
        """A column as a model takes it, and the reason to leave it out, if there is one."""
        if j in self.numbers:
            name, values = self.source.columns[j], self.numbers.pop(j)
            return pl.Series(values, nan_to_null=True), unfit_numbers(name, values)
        text = self.text[j].str.strip_chars().str.normalize("NFC")
        text = text.set(text.str.to_lowercase().is_in(list(cells.MISSING)), None)
        reason = unfit_text(text.drop_nulls()) if text.count() else "empty"
        return text.cast(pl.Categorical), reason

    def _read_plain(self, places: list[int]) -> None:
        """Keep the columns that hold only plain numbers and gaps."""
        numbers = np.empty((len(places), np.count_nonzero(self.rows)))
        plain, start, filled = np.ones(len(places), bool), 0, 0
        for block in self.blocks:
            live = np.flatnonzero(plain)
            parsed = block.parse([places[i] for i in live], [])
            gap = parsed.odd_text.str.to_lowercase().is_in(list(cells.MISSING)).to_numpy()
            plain[live[parsed.odd_columns[~gap]]] = False
            part = parsed.numbers.T[:, self.rows[start : start + block.height]]
            numbers[live, filled : filled + part.shape[1]] = part
            start, filled = start + block.height, filled + part.shape[1]
        self.numbers = {places[i]: numbers[i] for i in np.flatnonzero(plain)}

    def _read_text(self, places: list[int]) -> None:
        for j, column in _text(self.blocks, places).items():
            text = column.filter(self.rows)
            readings = Readings.of(text)
            if j not in self.source.declared and _holds_numbers(text, readings):
                self.spelled[j] = text, readings
            else:
                self.text[j] = text

    def _vote(self) -> str:
        """The decimal mark that the cells with only one reading show."""
        european = self.source.separator == ";"
        lead = sum(int(np.sum(each > np.floor(each))) for each in self.numbers.values())
        doubtful, example = 0, ""
        for j, (text, each) in self.spelled.items():
            doubt = each.two_ways & (each.comma | european)
            lead += int(np.sum(each.point & ~doubt)) - int(np.sum(each.comma & ~doubt))
            if doubt.any():
                doubtful += int(doubt.sum())
                example = f"{clipped(text.filter(doubt)[0])} in column {self.source.columns[j]!r}"
        if abs(lead) >= _LEAD:
            return "." if lead > 0 else ","
        if doubtful < _LEAD:
            return "," if european else "."
        raise ValueError(
            f"{example} of {self.source.name} could have decimals or thousands, and the other "
            "cells do not tell. Say which mark is the decimal one: --decimal point or comma."
        )
