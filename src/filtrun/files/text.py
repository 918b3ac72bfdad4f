"""The text of a file or a pipe, a stretch at a time.

A *live* input is a pipe whose rows are answered as they come. Its reader takes what has arrived,
so its blocks are single lines while the writer is slow, and as long as a file's once it is fast.
"""

import codecs
import io
import os
import re
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

import pyarrow as pa

from filtrun.files.read_options import Place
from filtrun.files.sources import PAUSE, MalformedRow

BLOCK_BYTES = 2**21
ROW_BYTES = 2**25
# PyArrow pays for each column of each block, so a wide table needs longer blocks.
_BYTES_A_COLUMN = 1024
# What a pipe holds on Linux.
_PIPE_BYTES = 2**16

LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)")
_LINE_END = re.compile("\n|\r(?=[^\n])")
# What the decoder leaves for a byte that is not text.
BAD_BYTE = re.compile("[\ud800-\udfff]")
# Python's "replace" looks like a real U+FFFD, and its "surrogateescape" loses its place in UTF-16.
_MARK_BAD_BYTES = "filtrun.mark"

codecs.register_error(
    _MARK_BAD_BYTES, lambda error: ("\udcff", cast(UnicodeDecodeError, error).end)
)


def is_pipe(place: Place) -> bool:
    """Whether an input can keep its reader waiting, as a pipe, a terminal or a serial port can."""
    try:
        found = os.fstat(sys.stdin.fileno()) if str(place) == "-" else Path(place).stat()
    except io.UnsupportedOperation:  # Standard input is in memory.
        return False
    return not stat.S_ISREG(found.st_mode) and not stat.S_ISDIR(found.st_mode)


def end_of_lines(text: str) -> int:
    """Where the whole lines of some text end."""
    last_feed = text.rfind("\n")
    return max(last_feed, text.rfind("\r", last_feed + 1)) + 1


class Inflow:
    """The bytes that have come down a pipe. A thread gathers them, up to about a block.

    Only a thread can tell on every system whether a read would wait. This one uses a descriptor of
    its own and none of Python's streams, whose locks it would hold when the program ends.
    """

    def __init__(self, descriptor: int) -> None:
        self._gathered = bytearray()
        self._ended = False
        self._error: OSError | None = None
        self._change = threading.Condition()
        threading.Thread(target=self._gather, args=[os.dup(descriptor)], daemon=True).start()

    def is_ready(self) -> bool:
        """Whether `read` would return at once."""
        return bool(self._gathered) or self._ended

    def read(self) -> bytes:
        """All that has come, after a wait if nothing has. It is empty at the end."""
        with self._change:
            while not self._change.wait_for(self.is_ready, timeout=1):
                pass  # On Windows, Ctrl-C is heard only between waits.
            piece = bytes(self._gathered)
            self._gathered.clear()
            self._change.notify()
        if self._error and not piece:
            raise self._error
        return piece

    def close(self) -> None:
        """Stop gathering."""
        with self._change:
            self._ended = True
            self._change.notify()

    def _gather(self, descriptor: int) -> None:
        try:
            while not self._ended and (piece := os.read(descriptor, _PIPE_BYTES)):
                with self._change:
                    self._gathered += piece
                    self._change.notify()
                    self._change.wait_for(lambda: self._ended or len(self._gathered) < BLOCK_BYTES)
        except OSError as error:
            self._error = error
        finally:
            os.close(descriptor)
            self.close()


class TextBuffer:
    """The part of an input that has been read and not yet used: `text`, which starts on `line`."""

    def __init__(self, stream: BinaryIO | Inflow, name: str, encoding: str) -> None:
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder(encoding)(_MARK_BAD_BYTES)
        self._encoding = encoding
        self._line_end: str | None = None
        self._last = ""  # character that was read
        self.name = name
        self.live = isinstance(stream, Inflow)
        self.text = ""
        self.line = 1
        self.ended = False
        self.bad_line: int | None = None  # the first with a byte that is not text

    def fill_all(self) -> None:
        """Read to the end of the input."""
        while not self.ended:
            self._read_piece(-1)

    def fill_block(self, width: int) -> None:
        """Read a block of a table with so many columns, or as much of one as needs no wait."""
        size = min(max(BLOCK_BYTES, _BYTES_A_COLUMN * width), ROW_BYTES)
        while len(self.text) < size and not self.ended and not self._must_wait():
            self._read_piece(BLOCK_BYTES)

    def grow(self) -> None:
        """Read more, since `text` does not hold a whole row."""
        if len(self.text) > ROW_BYTES:
            raise self.malformed(
                0,
                f"has a row of over {ROW_BYTES >> 20} MB, or a quote that never closes. "
                "Double any quote inside a quoted cell.",
            )
        self._read_piece(max(BLOCK_BYTES, len(self.text)))

    def pause_and_grow(self) -> Iterator[pa.RecordBatch]:
        """`grow`, after a `PAUSE` if that has to wait."""
        if self._must_wait():
            yield PAUSE
        self.grow()

    def lines(self) -> Iterator[re.Match[str]]:
        """The lines of `text` that are not blank, and then later ones, each read when it is due."""
        start = 0
        while True:
            for line in LINE.finditer(self.text, start, end_of_lines(self.text)):
                start = line.end()
                if line[0].strip():
                    yield line
            if self.ended:
                return
            self.grow()

    def drop(self, size: int) -> None:
        """Forget the first `size` characters."""
        self.line = self.line_at(size)
        self.text = self.text[size:]

    def line_at(self, place: int) -> int:
        """The input's line at a place in `text`."""
        return self.line + self.text.count(self._line_end or "\n", 0, place)

    def malformed(self, place: int, problem: str) -> MalformedRow:
        """The error for the row at a place in `text`."""
        return MalformedRow(f"{self.name}, line {self.line_at(place)}, {problem}")

    @property
    def bad_bytes(self) -> str | None:
        """A sentence on the first byte that was not text, if there was one."""
        return self._not_text(self.bad_line) if self.bad_line else None

    def _must_wait(self) -> bool:
        return isinstance(self._stream, Inflow) and not self._stream.is_ready()

    def _read_piece(self, size: int) -> None:
        """Read so many bytes of a file, or what has come of a live input."""
        stream = self._stream
        raw = stream.read() if isinstance(stream, Inflow) else stream.read(size)
        self.ended = not raw
        try:
            piece = self._decoder.decode(raw, self.ended) + "\n" * self.ended
        except UnicodeError:
            raise ValueError(self._not_text(self.line_at(len(self.text)))) from None
        if not piece:
            return
        if self._line_end is None and (first := _LINE_END.search(self._last + piece)):
            self._line_end = first[0]
            # A CR that was dropped before it was known to end a line has not been counted.
            self.line += first[0] == self._last == "\r" and not self.text
        start = len(self.text)
        self.text += piece if self._last else piece.removeprefix("\ufeff")
        self._last = piece[-1]
        if not self.text.isascii() and (bad := BAD_BYTE.search(self.text, start)):
            self.bad_line = self.bad_line or self.line_at(bad.start())
            self.text = BAD_BYTE.sub("\ufffd", self.text)

    def _not_text(self, line: int) -> str:
        return (
            f"{self.name}, line {line}, is not {self._encoding} text. "
            "Name its encoding, such as --encoding cp1252 or --encoding utf-16."
        )


@contextmanager
def buffered(stream: BinaryIO, name: str, encoding: str, live: bool) -> Iterator[TextBuffer]:
    """The text of an open stream."""
    if not live:
        yield TextBuffer(stream, name, encoding)
        return
    inflow = Inflow(stream.fileno())
    try:
        yield TextBuffer(inflow, name, encoding)
    finally:
        inflow.close()
