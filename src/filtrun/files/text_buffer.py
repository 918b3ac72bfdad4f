"""A text file, cut into pieces that end where a record does.

PyArrow splits the pieces into cells. It checks no quotes: one that never closes would swallow the
rows below it without a word. So a piece is only as long as its quoting is valid (RFC 4180).
"""

import codecs
import re
from functools import partial
from typing import BinaryIO, cast

import polars as pl

BLOCK_BYTES = 2**21
ROW_BYTES = 2**25
_QUOTED = '"(?:[^"]|"")*"'
_LINE_END = re.compile("\n|\r(?=[^\n])")
# What the decoder leaves for a byte that is not text.
_BAD_BYTE = re.compile("[\ud800-\udfff]")
# Python's "replace" looks like a real U+FFFD, and its "surrogateescape" loses its place in UTF-16.
_MARK_BAD_BYTES = "filtrun.mark"

codecs.register_error(
    _MARK_BAD_BYTES, lambda error: ("\udcff", cast(UnicodeDecodeError, error).end)
)


class TextBuffer:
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


def without_padding_before_quotes(records: str, separator: str) -> str:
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
