"""CSV and its kin, a block at a time."""

import codecs
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from filtrun.data import cells, limits
from filtrun.files.headers import TITLE_ROWS, Wanted, numbered
from filtrun.files.read_options import ReadOptions
from filtrun.files.records import Records, TextBlock
from filtrun.files.row_blocks import Block, Source
from filtrun.phrases import counted

BLOCK_BYTES = 2**21
ROW_BYTES = 2**25
_SEPARATORS = "\t;,|"


class _Text:
    """The part of a file that has been read, as UTF-8, and not yet used."""

    def __init__(self, stream: BinaryIO, name: str, encoding: str, size: int) -> None:
        self.stream, self.name, self.encoding, self.size = stream, name, encoding, size
        self.decoder = codecs.getincrementaldecoder(encoding)()
        self.data, self.line, self.bytes_read, self.ended = b"", 1, 0, False
        self.read(max(BLOCK_BYTES, len(codecs.BOM_UTF8)))
        self.data = self.data.removeprefix(codecs.BOM_UTF8)

    def read(self, count: int) -> None:
        raw = self.stream.read(count)
        self.bytes_read, self.ended = self.bytes_read + len(raw), len(raw) < count
        try:
            self.data += self.decoder.decode(raw, self.ended).encode() + b"\n" * self.ended
        except UnicodeError as error:
            line = self.line + (self.data + raw[: getattr(error, "start", 0)]).count(b"\n")
            raise ValueError(
                f"{self.name}, line {line}, is not {self.encoding} text. "
                "Name its encoding, such as --encoding cp1252 or --encoding utf-16."
            ) from None

    def fill(self, separator: str) -> Records:
        """The whole records in hand. More is read until there is one, if there can be."""
        while not len((records := Records.split(self.data, separator)).widths):
            if self.ended or len(self.data) > ROW_BYTES:
                break
            self.read(max(BLOCK_BYTES, len(self.data)))
        return records

    def split(self, separator: str) -> Records:
        """As `fill`, but no records means the end of the file."""
        records = self.fill(separator)
        if not len(records.widths) and (not self.ended or records.bytes_done < len(self.data)):
            cause = "a quote" if self.ended else f"a row of over {ROW_BYTES >> 20} MB, or a quote"
            line = self.line + records.lines_done
            raise ValueError(f"{self.name}, line {line}, has {cause} that never closes.")
        return records

    def drop(self, size: int, lines: int) -> None:
        self.data, self.line = self.data[size:], self.line + lines


def open_delimited(
    stream: BinaryIO, name: str, size: int, wanted: Wanted, options: ReadOptions
) -> Source:
    """The table in a stream of `size` bytes, or 0 if that is not known."""
    text = _Text(stream, name, options.encoding, size)
    separators = options.separator or _SEPARATORS
    text.fill(options.separator or wanted.separator or ",")
    if options.no_header:
        separator = options.separator or _separator_of_rows(text, wanted)
        columns = numbered(int(np.abs(text.split(separator).widths[:1]).sum()))
    else:
        columns, (separator, stop) = wanted.header([_first_rows(text, separators)], name)
        text.drop(stop, len(text.data[:stop].splitlines()))
    remarks: list[str] = []
    blocks = _blocks(text, separator, len(columns), remarks)
    return Source(name, columns, blocks, separator, remarks=remarks)


def _first_rows(text: _Text, separators: str) -> Iterator[tuple[list[str], tuple[str, int]]]:
    """The first rows as each separator splits them, in order, with it and the row's end."""
    rows = []
    for separator in separators:
        if separator in (",", separators) or ord(separator) in text.data:
            records = Records.split(text.data, separator)
            places = zip(records.rows(TITLE_ROWS), records.lines, records.stops, strict=False)
            for row, line, stop in places:
                rows.append(((line, -len(row), separator != ","), row, (separator, int(stop))))
    return ((row, place) for _, row, place in sorted(rows))


def _separator_of_rows(text: _Text, wanted: Wanted) -> str:
    """The separator of a file that has no header.

    A cell can make a wrong separator fit, but cannot stop the right one from fitting. So where a
    certificate is at stake and two fit, the cells do not get to choose.
    """
    fitting = {}
    for separator in _SEPARATORS:
        records = Records.split(text.data, separator)
        widths = records.widths[:TITLE_ROWS].tolist()
        width, count = next(iter(Counter(widths).most_common(1)), (0, 0))
        if width >= max(2, min(wanted.widths, default=0)) and 2 * count > len(widths):
            fitting[separator] = records.rows(1)[0]
    if len(fitting) < 2 or not wanted.widths:
        return next(iter(fitting), wanted.separator or ",")
    if wanted.separator in fitting:
        row, others = fitting[wanted.separator], set(fitting) - {wanted.separator}
        words = [cell for cell in row if isinstance(cells.meaning(cell.replace(",", ".")), str)]
        if 2 * sum(not others.isdisjoint(cell) for cell in words) < len(row):
            return wanted.separator
    choices = " or ".join(map(repr, fitting))
    raise ValueError(f"The cells of {text.name} could end at {choices}. Say which: --separator.")


def _blocks(text: _Text, separator: str, width: int, remarks: list[str]) -> Iterator[Block]:
    """The rows. Empty ones at the very end are what a spreadsheet leaves behind, and no rows."""
    limits.require(width, limits.COLUMNS, "columns", "Select fewer.")
    empty = 0
    while len((records := text.split(separator)).widths):
        _check(records, text, width)
        text.drop(records.bytes_done, records.lines_done)
        block = records.block(width).without_empty_end()
        if block.height:
            step = max(1, BLOCK_BYTES // width)
            yield from (TextBlock.empty(min(step, empty - i), width) for i in range(0, empty, step))
            block.share, empty = text.bytes_read / text.size if text.size else None, 0
            yield block
        empty += len(records.widths) - block.height
        if not text.ended:
            text.read(BLOCK_BYTES)
    if empty:
        remarks.append(f"Skipped {counted(empty, 'empty row')} at the end.")


def _check(records: Records, text: _Text, width: int) -> None:
    for row in np.flatnonzero(records.widths != width)[:1]:
        where, found = f"{text.name}, line {text.line + records.lines[row]},", records.widths[row]
        if found < 0:
            raise ValueError(f"{where} has text after a closing quote. Double any inner quote.")
        remedy = "Quote a cell that holds the separator." if found > width else "Is it cut short?"
        has, needs = counted(found, "cell"), counted(width, "column")
        raise ValueError(f"{where} has {has}, and the table has {needs}. {remedy}")
