"""Delimited text as records and blocks.

Polars pads a short row and cannot name a line. So a kernel splits the records, and Polars parses
text that has been checked and has no quotes left in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from filtrun.files.blocks import Block, Parsed
from filtrun.kernels.compile import Array
from filtrun.kernels.records import CELL_END, RECORD_END, split_records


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
        """The cells of the first records."""
        rows = self.text.tobytes().split(bytes([RECORD_END]), most)[: min(most, len(self.widths))]
        return [row.decode().split(chr(CELL_END)) for row in rows]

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
        text = np.full((height, width), CELL_END, np.uint8)
        text[:, -1] = RECORD_END
        return cls(text.ravel(), np.arange(text.size).reshape(text.shape))

    def without_empty_end(self) -> "TextBlock":
        """The rows up to the last one that has anything in it."""
        filled = np.flatnonzero(np.diff(self.ends[:, -1], prepend=-1) > self.width)
        return TextBlock(self.text, self.ends[: filled[-1] + 1 if len(filled) else 0])

    def parse(self, numeric: Sequence[int], text: Sequence[int], mark: str = ".") -> Parsed:
        frame = self._frame(numeric, text, mark)
        numbers = np.empty((self.height, len(numeric)), order="F")
        for place, j in enumerate(numeric):
            numbers[:, place] = frame[str(j)].to_numpy()
        odd = np.isnan(numbers)
        if mark == ",":  # Polars takes a point for a decimal mark even then.
            pointed = np.zeros(self.ends.size, bool)
            pointed[np.searchsorted(self.ends.ravel(), np.flatnonzero(self.text == ord(".")))] = 1
            odd |= pointed.reshape(self.ends.shape)[:, numeric]
        places, rows = np.divmod(np.flatnonzero(odd.T), self.height)
        filled, cells = self._cells(rows * self.width + np.array(numeric, int)[places])
        return Parsed(numbers, [frame[str(j)] for j in text], rows[filled], places[filled], cells)

    def _frame(self, numeric: Sequence[int], text: Sequence[int], mark: str) -> pl.DataFrame:
        types: dict[str, type[pl.DataType]] = {str(j): pl.String for j in range(self.width)}
        types |= {str(j): pl.Float64 for j in numeric}
        # A first line of ours keeps Polars from taking a cell for a BOM or for compressed data.
        header = (chr(CELL_END).join(types) + chr(RECORD_END)).encode()
        return pl.read_csv(
            header + self.text.data,
            columns=sorted({*numeric, *text}) or None,
            schema=types,
            separator=chr(CELL_END),
            eol_char=chr(RECORD_END),
            quote_char=None,
            decimal_comma=mark == ",",
            ignore_errors=True,
        )

    def _cells(self, index: Array) -> tuple[Array, pl.Series]:
        """Which of some cells, counted along the rows, are not empty, and the text of those."""
        ends = self.ends.ravel()
        starts = np.where(index > 0, ends[index - 1] + 1, 0)
        filled = ends[index] > starts
        starts, sizes = starts[filled], (ends[index] - starts)[filled] + 1
        stops = np.cumsum(sizes, dtype=np.int32)
        at = np.repeat(starts + sizes - stops, sizes)
        at += np.arange(len(at), dtype=np.int32)
        joined = self.text[at]
        joined[stops - 1] = CELL_END
        cells = pl.Series([joined.tobytes().decode()]).str.split(chr(CELL_END))[0]
        return filled, cells.head(len(starts))
