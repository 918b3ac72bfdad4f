"""Delimited text as records and blocks.

Polars pads a short row and cannot name a line. So a kernel splits the records, and Polars parses
all their cells as one long column, which costs the same however wide the table is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.files.kernels.tokenizer import CELL_END, gather_cells, split_records
from filtrun.files.row_blocks import Block, Parsed

_END = chr(CELL_END)


@dataclass(frozen=True)
class Records:
    """The whole records at the start of some text. See `split_records`."""

    text: Array
    ends: Array
    widths: Array
    lines: Array
    stops: Array
    bytes_done: int
    lines_done: int

    @classmethod
    def split(cls, data: bytes, separator: str) -> Self:
        size = len(data) + 1
        text, ends = np.empty(size, np.uint8), np.empty(size, np.int32)
        records = np.empty((size // 2, 3), np.int32)
        source = np.frombuffer(data, np.uint8)
        count, done, lines = split_records(source, ord(separator), text, ends, records)
        widths, starts, stops = records[:count].T.copy()
        return cls(text, ends, widths, starts, stops, done, lines)

    def rows(self, most: int) -> list[list[str]]:
        """The cells of the first records. A broken record has none."""
        stops = np.cumsum(np.abs(self.widths[:most])).tolist()
        cells = self.text[: self.ends[stops[-1] - 1] if stops else 0].tobytes().decode().split(_END)
        widths = self.widths.tolist()
        return [cells[stop - width : stop] for stop, width in zip(stops, widths, strict=False)]

    def block(self, width: int) -> "TextBlock":
        """The records, which must all be that wide."""
        ends = self.ends[: len(self.widths) * width].reshape(-1, width)
        return TextBlock(self.text, ends)


class TextBlock(Block):
    """Unquoted text, and the end in it of each row's cells."""

    def __init__(self, text: Array, ends: Array) -> None:
        self.text = text[: ends[-1, -1] + 1 if len(ends) else 0]
        self.ends = ends
        self.height, self.width = ends.shape

    @classmethod
    def empty(cls, height: int, width: int) -> Self:
        """Rows of empty cells."""
        size = height * width
        ends = np.arange(size, dtype=np.int32).reshape(height, width)
        return cls(np.full(size, CELL_END, np.uint8), ends)

    def without_empty_end(self) -> "TextBlock":
        """The rows up to the last one that has anything in it."""
        filled = np.flatnonzero(np.diff(self.ends[:, -1], prepend=-1) > self.width)
        return TextBlock(self.text, self.ends[: filled[-1] + 1 if len(filled) else 0])

    def parse(self, numeric: Sequence[int], text: Sequence[int], mark: str | None = None) -> Parsed:
        columns = np.array(numeric, np.intp)
        numbers = (
            self._numbers(mark).take(columns, 1) if len(columns) else np.empty((self.height, 0))
        )
        rows, places = np.divmod(np.flatnonzero(np.isnan(numbers)), max(1, len(columns)))
        gaps, ends = rows * self.width + columns[places], self.ends.ravel()
        odd = ends[gaps] > np.where(gaps, ends[gaps - 1] + 1, 0)
        words = self._cells(
            np.add.outer(np.array(text, np.intp), self.width * np.arange(self.height))
        )
        words = words.set(words.str.len_bytes() == 0, None) if len(words) else words
        parts = [words.slice(place * self.height, self.height) for place in range(len(text))]
        return Parsed(numbers, parts, rows[odd], places[odd], self._cells(gaps[odd]))

    def _numbers(self, mark: str | None) -> Array:
        # A first line of ours keeps Polars from taking a cell for a BOM or for compressed data.
        lines = f"cell{_END}".encode() + self.text.data
        cells = pl.read_csv(
            lines.replace(b",", b".") if mark else lines,
            schema={"cell": pl.Float64},
            eol_char=_END,
            separator="\x1e",
            truncate_ragged_lines=True,
            quote_char=None,
            ignore_errors=True,
        )
        numbers = cells.to_series().to_numpy().reshape(self.ends.shape)
        if mark and (foreign := ord("," if mark == "." else ".")) in lines:
            # The other mark before three last digits may stand between thousands.
            return np.where(self.text.take(self.ends - 4, mode="clip") == foreign, np.nan, numbers)
        return numbers

    def _cells(self, index: Array) -> pl.Series:
        """The text of some cells, which are counted along the rows."""
        if not index.size:
            return pl.Series(dtype=pl.String)
        out = np.empty_like(self.text)
        size = gather_cells(self.text, self.ends.ravel(), index.ravel(), out)
        return pl.Series([str(out[: size - 1].data, "utf-8")]).str.split(_END)[0]
