"""The records of delimited text: where they end, which are torn, and their cells.

PyArrow checks no quotes: one that never closes would swallow the rows below it without a word. So
it gets the text in pieces, which end where a record does and have valid quoting (RFC 4180).
"""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from filtrun.files.text import LINE, ROW_BYTES, end_of_lines

# Where lines may be torn, a quote that is still open after so many is taken for a tear.
QUOTED_LINES = 100

_IN_QUOTES = '"(?:[^"]|"")*'
_IN_QUOTES_ON_A_LINE = '"(?:[^"\r\n]|"")*'
_LINE_OR_REST = re.compile(r"[^\r\n]*(?:\r\n?|\n|\Z)")

csv.field_size_limit(max(csv.field_size_limit(), 4 * ROW_BYTES))


class Record(NamedTuple):
    """A row of text, and its place."""

    cells: list[str]
    start: int
    end: int


class Shape(NamedTuple):
    """What shows whether a record belongs to a table."""

    width: int
    ends_empty: bool = False

    @classmethod
    def of(cls, cells: list[str]) -> "Shape":
        """The shape of a record's cells."""
        return cls(len(cells), not cells[-1])


class Line(NamedTuple):
    """A record of a table whose lines may be torn. A torn line has no shape."""

    shape: Shape | None
    start: int
    end: int


Fits = Callable[[Shape], bool]


class Dialect:
    """The grammar of records with one separator."""

    def __init__(self, separator: str) -> None:
        self.separator = separator
        self._mark = rf"\x{ord(separator):02x}"
        self._padding = "" if separator == " " else " *"
        self._unquoted = f'[^ "{self._mark}\r\n][^{self._mark}\r\n]*'
        # Python's own patterns must not backtrack, or a long line could take quadratic time.
        in_quotes = '"(?:[^"]++|"")*+'
        cell = f"(?>{self._cell(in_quotes)})"
        self._whole = re.compile(f"{cell}(?:{self._mark}{cell})*+[\r\n]*")
        self._open = re.compile(f"(?:{cell}{self._mark})*+{self._padding}{in_quotes}")

    def _cell(self, in_quotes: str) -> str:
        return f'{self._padding}(?:{in_quotes}"{self._padding}|{self._unquoted})?'

    def records(self, text: str) -> Iterator[Record]:
        """Each record of some text, however it is quoted. A blank line is none."""
        start = end = 0

        def lines() -> Iterator[str]:
            nonlocal end
            for line in _LINE_OR_REST.finditer(text):
                end = line.end()
                yield line[0]

        padded = self.separator != " "
        for cells in csv.reader(lines(), delimiter=self.separator, skipinitialspace=padded):
            if len(cells) > 1 or text[start:end].strip():
                yield Record(cells, start, end)
            start = end

    def end_of_records(self, text: str, one_line_each: bool = False) -> int:
        """Where the whole, validly quoted records at the start of some text end."""
        if '"' not in text:
            return end_of_lines(text)
        cell = self._cell(_IN_QUOTES_ON_A_LINE if one_line_each else _IN_QUOTES)
        records = f"^(?:{cell}(?:{self._mark}{cell})*[\r\n])*"
        # Polars matches a pattern in one pass, several times as fast as Python does.
        rest = pl.Series([text]).str.replace(records, "")
        return len(text) - rest.str.len_chars().item()

    def is_open(self, text: str) -> bool:
        """Whether some text is the start of a valid record, and ends between quotes."""
        return self._open.fullmatch(text) is not None

    def lines(self, text: str, fits: Fits, ended: bool) -> Iterator[Line]:
        """The records that fit and the torn lines, as far as later text cannot change them."""
        text = text[: end_of_lines(text)]
        torn_until = start = 0
        while line := LINE.match(text, start):
            end = line.end()
            if self.separator not in line[0] and not line[0].strip():
                start = end
                continue
            shape = None if start < torn_until else self._shape(line[0])
            if shape is None and start >= torn_until and self.is_open(line[0]):
                closed = self._closed(text, line, fits, ended)
                if closed is None:
                    return
                if closed.shape and fits(closed.shape):
                    shape, _, end = closed
                else:
                    torn_until = closed.end
            yield Line(shape if shape and fits(shape) else None, start, end)
            start = end

    def _closed(self, text: str, first: re.Match[str], fits: Fits, ended: bool) -> Line | None:
        """The record whose first line leaves a quote open, or None if it is too early to say.

        The quote never closes if a whole row comes first. Then the result is that line, torn.
        """
        torn = Line(None, *first.span())
        below = (each for each in LINE.finditer(text, first.end()) if each[0].strip("\r\n"))
        count = 0
        for line in islice(below, QUOTED_LINES):
            count += 1
            record = text[first.start() : line.end()]
            if shape := self._shape(record):
                return Line(shape, first.start(), line.end())
            alone = self._shape(line[0])
            if (alone and fits(alone)) or not self.is_open(record):
                return torn
        return torn if ended or count == QUOTED_LINES else None

    def _shape(self, record: str) -> Shape | None:
        """The shape of one whole record, or None if its quotes are not valid."""
        if '"' not in record:
            ends_empty = record.rstrip(f"\r\n{self._padding[:1]}").endswith(self.separator)
            return Shape(record.count(self.separator) + 1, ends_empty)
        if not self._whole.fullmatch(record):
            return None
        return Shape.of(next(self.records(record)).cells)

    def split(self, records: str, width: int) -> pa.Table | None:
        """Whole records as columns of text, or None if one of them has another width."""

        def skip_if_blank(row: arrow_csv.InvalidRow) -> str:
            return "skip" if row.actual_columns == 1 and not row.text.strip() else "error"

        # A first line of our own keeps PyArrow from taking the start of a cell for a BOM.
        data = f"\n{self._without_padding_before_quotes(records)}".encode()
        names = list(map(str, range(width)))
        reading = arrow_csv.ReadOptions(
            column_names=names, use_threads=False, block_size=len(data) + 1
        )
        parsing = arrow_csv.ParseOptions(
            delimiter=self.separator, newlines_in_values=True, invalid_row_handler=skip_if_blank
        )
        converting = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        )
        try:
            return arrow_csv.read_csv(pa.BufferReader(data), reading, parsing, converting)
        except pa.ArrowInvalid:
            return None

    def _without_padding_before_quotes(self, records: str) -> str:
        """Records in which `a, "b"` is `a,"b"`, since PyArrow would keep those quotes as text."""
        if self.separator == " " or '"' not in records or ' "' not in records:
            return records
        cell = f' *({_IN_QUOTES}")|( *{self._unquoted})'
        return pl.Series([records]).str.replace_all(cell, "${1}${2}").item()
