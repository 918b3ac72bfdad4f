"""CSV and its kin. Python's `csv` reads the first rows, to find the table, and PyArrow the rest.

PyArrow checks no quotes: one that never closes would swallow the rows below it without a word. So
it gets the file in pieces, which end where a record does and have valid quoting (RFC 4180).
"""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import BinaryIO, NamedTuple, cast

import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from filtrun.files.read_options import ReadOptions
from filtrun.files.sources import TITLE_ROWS, Source, Wanted, numbered
from filtrun.phrases import counted

BLOCK_BYTES = 2**21
ROW_BYTES = 2**25
_QUOTED = '"(?:[^"]|"")*"'
_LINE_END = re.compile("\n|\r(?=[^\n])")
# What the decoder leaves for a byte that is not text.
_BAD_BYTE = re.compile("[\ud800-\udfff]")
# Python's "replace" looks like a real U+FFFD, and its "surrogateescape" loses its place in UTF-16.
_MARK_BAD_BYTES = "filtrun.mark"

_ROW_NAME = "row_name"
_USUAL_SEPARATORS = "\t;,|"
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|\Z)")
# PyArrow pays for each column of each block, so a wide table needs longer blocks.
_BYTES_A_COLUMN = 1024


codecs.register_error(
    _MARK_BAD_BYTES, lambda error: ("\udcff", cast(UnicodeDecodeError, error).end)
)


def open_delimited(
    stream: BinaryIO, name: str, size: int, wanted: Wanted, options: ReadOptions
) -> Source:
    """The table in a stream of `size` bytes, or of 0 if that is not known."""
    buffer = _TextBuffer(stream, name, options.encoding)
    while buffer.line_at(len(buffer.text)) <= TITLE_ROWS:
        if buffer.ended or len(buffer.text) >= ROW_BYTES:
            break
        buffer.fill(2 * len(buffer.text) + 1)
    if options.no_header:
        by_name = "\t" if name.lower().endswith(".tsv") else None
        separator = options.separator or by_name or wanted.separator or _splitting(buffer.text)
        columns = None
    else:
        separator, columns = _take_header(buffer, options.separator or _USUAL_SEPARATORS, wanted)
    # The widths of whole records show a separator too many or too few. No cell can change those.
    rows = _first_rows(buffer.whole_records(separator, 1), separator)
    width = _usual_width(rows)
    columns = numbered(width) if columns is None else columns
    source = Source(name, columns, iter(()), separator=separator)
    if width == len(columns) + 1 and _have_names(rows, wanted):
        source.row_names = True
        source.columns = [_ROW_NAME, *columns]
        source.remarks.append("The header is one cell short, so each row starts with its name.")
    elif width == len(columns) - 1 and columns[-1] == f"unnamed_{len(columns)}":
        source.columns = columns[:-1]
    trailing = width == len(source.columns) + 1
    source.blocks = _blocks(buffer, source, separator, trailing)
    if size:
        source.share = lambda: stream.tell() / size
    return source


class _TextBuffer:
    """The part of a file that has been read and not yet used: `text`, which starts on `line`."""

    def __init__(self, stream: BinaryIO, name: str, encoding: str) -> None:
        raw = iter(partial(stream.read, BLOCK_BYTES), b"")
        self._pieces = codecs.iterdecode(raw, encoding, _MARK_BAD_BYTES)
        self._encoding = encoding
        self._line_end: str | None = None
        self.name = name
        self.text = ""
        self.line = 1
        self.ended = False
        self.bad_line: int | None = None  # the first with a byte that is not text
        self.fill(1)
        self.text = self.text.removeprefix("\ufeff")

    def fill(self, size: int) -> None:
        """Read until `text` has that many characters, or the file ends."""
        while len(self.text) < size and not self.ended:
            try:
                piece = next(self._pieces, None)
            except UnicodeError:
                raise ValueError(self.not_text(self.line_at(len(self.text)))) from None
            self.ended = piece is None
            start = len(self.text)
            self.text += "\n" if piece is None else piece
            if not self.text.isascii() and (bad := _BAD_BYTE.search(self.text, start)):
                self.bad_line = self.bad_line or self.line_at(bad.start())
                self.text = _BAD_BYTE.sub("\ufffd", self.text)

    def whole_records(self, separator: str, size: int) -> str:
        """The records in about `size` characters of `text`. None are left if this is empty."""
        self.fill(size)
        while self.text and not (end := _end_of_records(self.text, separator)):
            if self.ended or len(self.text) > ROW_BYTES:
                long_row = "" if self.ended else f"a row of over {ROW_BYTES >> 20} MB, "
                raise ValueError(
                    f"{self.name}, line {self.line}, has {long_row}a quote that never closes or "
                    "text after a closing quote. Double any quote inside a quoted cell."
                )
            self.fill(2 * len(self.text))
        return self.text and self.text[:end]

    def drop(self, size: int) -> None:
        """Forget the first `size` characters."""
        self.line = self.line_at(size)
        self.text = self.text[size:]

    def line_at(self, place: int) -> int:
        """The file's line at a place in `text`."""
        if self._line_end is None and (first := _LINE_END.search(self.text)):
            self._line_end = first[0]
        return self.line + self.text.count(self._line_end or "\n", 0, place)

    def not_text(self, line: int) -> str:
        """A message on a line that cannot be decoded."""
        return (
            f"{self.name}, line {line}, is not {self._encoding} text. "
            "Name its encoding, such as --encoding cp1252 or --encoding utf-16."
        )


def _end_of_records(text: str, separator: str) -> int:
    """Where the whole, validly quoted records at the start of some text end."""
    if '"' not in text:
        last_feed = text.rfind("\n")
        return max(last_feed, text.rfind("\r", last_feed + 1)) + 1
    padding = "" if separator == " " else " *"
    cell = f"{padding}(?:{_QUOTED}{padding}|{_unquoted(separator)})?"
    records = f"^(?:{cell}(?:{_escaped(separator)}{cell})*[\r\n])*"
    # Polars matches a pattern in one pass, several times as fast as Python does.
    rest = pl.Series([text]).str.replace(records, "")
    return len(text) - rest.str.len_chars().item()


def _without_padding_before_quotes(records: str, separator: str) -> str:
    """Records in which `a, "b"` is `a,"b"`, since PyArrow would keep those quotes as text."""
    if separator == " " or '"' not in records or ' "' not in records:
        return records
    cell = f" *({_QUOTED})|( *{_unquoted(separator)})"
    return pl.Series([records]).str.replace_all(cell, "${1}${2}").item()


def _unquoted(separator: str) -> str:
    ends = f"{_escaped(separator)}\r\n"
    return f'[^ "{ends}][^{ends}]*'


def _escaped(separator: str) -> str:
    return rf"\x{ord(separator):02x}"


csv.field_size_limit(max(csv.field_size_limit(), 4 * ROW_BYTES))


class _Record(NamedTuple):
    cells: list[str]
    start: int
    end: int


def _records(text: str, separator: str) -> Iterator[_Record]:
    """Each record of some text, with its place. A blank line is none."""
    start = end = 0

    def lines() -> Iterator[str]:
        nonlocal end
        for line in _LINE.finditer(text):
            end = line.end()
            yield line[0]

    for cells in csv.reader(lines(), delimiter=separator, skipinitialspace=separator != " "):
        if len(cells) > 1 or text[start:end].strip():
            yield _Record(cells, start, end)
        start = end


def _first_rows(text: str, separator: str) -> list[list[str]]:
    return [record.cells for record in islice(_records(text, separator), TITLE_ROWS)]


def _usual_width(rows: list[list[str]]) -> int:
    """The commonest number of cells. The larger wins a tie, since a title is short."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _splitting(text: str) -> str:
    """The separator of a training file without a header: the first that splits most rows alike."""
    for separator in _USUAL_SEPARATORS:
        rows = _first_rows(text, separator)
        width = _usual_width(rows)
        if width > 1 and 2 * sum(len(row) == width for row in rows) > len(rows):
            return separator
    return ","


def _take_header(buffer: _TextBuffer, separators: str, wanted: Wanted) -> tuple[str, list[str]]:
    """The separator and the columns. The header that ends first wins, so no cell can forge one."""
    present = [each for each in separators if each in (",", separators) or each in buffer.text]
    found = {}
    for separator in present:
        rows = (record.cells for record in _records(buffer.text, separator))
        if (place := wanted.header_among(rows)) is not None:
            header = next(islice(_records(buffer.text, separator), place, None))
            found[separator] = header
    end = min((header.end for header in found.values()), default=len(buffer.text))
    if buffer.bad_line and buffer.bad_line <= buffer.line_at(end - 1):
        raise ValueError(buffer.not_text(buffer.bad_line))
    if not found:
        raise wanted.no_header([_first_rows(buffer.text, each) for each in present], buffer.name)
    earliest = [separator for separator, header in found.items() if header.end == end]
    separator = max(earliest, key=lambda each: (len(found[each].cells), each == ","))
    buffer.drop(end)
    return separator, wanted.columns(found[separator].cells)


def _have_names(rows: list[list[str]], wanted: Wanted) -> bool:
    """Whether the rows' extra cell is a name at the start, and not an empty one at the end."""
    if wanted.row_names is not None:
        return wanted.row_names
    names = {row[0] for row in rows}
    return len(names) == len(rows) and any(row[-1].strip() for row in rows)


def _blocks(
    buffer: _TextBuffer, source: Source, separator: str, trailing: bool
) -> Iterator[pa.RecordBatch]:
    """The rows. With `trailing`, each ends in a separator that the header does not have."""
    width = len(source.columns)
    size = min(max(BLOCK_BYTES, _BYTES_A_COLUMN * width), ROW_BYTES)
    while records := buffer.whole_records(separator, size):
        table = _split_evenly(records, separator, width, trailing)
        # The rows above a ragged one come first, for a reader that needs no more. With `trailing`
        # they do not, since it may show that each of them starts with its name.
        if table is None and not trailing and (even := _above_ragged(records, separator, width)):
            records = even
            table = _split_evenly(records, separator, width, trailing)
        if table is None:
            raise _ragged(buffer, records, separator, width, trailing)
        buffer.drop(len(records))
        source.bad_bytes = buffer.not_text(buffer.bad_line) if buffer.bad_line else None
        yield from table.select(range(width)).combine_chunks().to_batches()


def _split_evenly(records: str, separator: str, width: int, trailing: bool) -> pa.Table | None:
    """Whole records as columns of text, or None if one of them does not fit the table."""
    try:
        table = _split(records, separator, width + trailing) if width else pa.table({})
    except pa.ArrowInvalid:
        return None
    if trailing and table.column(width).null_count < table.num_rows:
        return None
    return table


def _above_ragged(records: str, separator: str, width: int) -> str:
    """The records above the first that has too few or too many cells."""
    ragged = (each.start for each in _records(records, separator) if len(each.cells) != width)
    return records[: next(ragged, 0)]


def _split(records: str, separator: str, width: int) -> pa.Table:
    """Whole records, as columns of text."""

    def skip_if_blank(row: arrow_csv.InvalidRow) -> str:
        return "skip" if row.actual_columns == 1 and not row.text.strip() else "error"

    # A first line of our own keeps PyArrow from taking the start of a cell for a BOM.
    data = f"\n{_without_padding_before_quotes(records, separator)}".encode()
    names = list(map(str, range(width)))
    return arrow_csv.read_csv(
        pa.BufferReader(data),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        arrow_csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )


def _ragged(
    buffer: _TextBuffer, records: str, separator: str, width: int, trailing: bool
) -> ValueError:
    """The error for the first record that does not fit the table."""
    for cells, start, _ in _records(records, separator):
        if len(cells) == width + trailing and not (trailing and cells[-1]):
            continue
        if trailing and len(cells) == width:
            remedy = "The other rows end in a separator. Is it cut short?"
        elif trailing:
            remedy = "If each row starts with its name, give the header a cell for that."
        elif len(cells) > width:
            remedy = "Quote a cell that holds the separator."
        else:
            remedy = "Is it a title, or cut short?"
        return ValueError(
            f"{buffer.name}, line {buffer.line_at(start)}, has {counted(len(cells), 'cell')}, "
            f"and the table has {counted(width, 'column')}. {remedy}"
        )
    return ValueError(f"{buffer.name} cannot be split into cells below line {buffer.line}.")
