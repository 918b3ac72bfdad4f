"""CSV and its kin: the header, the width of the rows, and the rows in blocks.

A file's first hundred rows show its width. A live input cannot wait for those, and goes by its
first row. Where lines may be torn, a width that a tear could explain needs a second row.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from filtrun.files import text
from filtrun.files.read_options import ReadOptions
from filtrun.files.records import Dialect, Record, Shape
from filtrun.files.sources import (
    TITLE_ROWS,
    MalformedRow,
    Source,
    Wanted,
    as_text,
    numbered,
    with_torn_marks,
)
from filtrun.files.text import TextBuffer, end_of_lines
from filtrun.phrases import counted

_ROW_NAME = "row_name"
_USUAL_SEPARATORS = "\t;,|"
_JSON_KEY = re.compile(r'\{\s*"[^"{]*"\s*:')
_NAMES_REMEDY = "If each row starts with its name, give the header a cell for that."


def open_delimited(buffer: TextBuffer, wanted: Wanted, options: ReadOptions) -> Source:
    """The table in some text."""
    while not buffer.live and buffer.line_at(len(buffer.text)) <= TITLE_ROWS:
        if buffer.ended or len(buffer.text) >= text.ROW_BYTES:
            break
        buffer.grow()
    if options.no_header:
        by_name = "\t" if buffer.name.lower().endswith(".tsv") else None
        separator = options.separator or by_name or wanted.separator or _splitting(buffer.text)
        header = None
    else:
        separator, header = _take_header(buffer, options.separator or _USUAL_SEPARATORS, wanted)
    body = _Body(buffer, Dialect(separator), wanted.keep_going, _Widths.of(header, wanted))
    source = Source(buffer.name, header or [], iter(()), separator=separator)
    source.padded = not buffer.live
    # The header of a live input is answered at once, unless the rows have a say in the columns.
    if not (buffer.live and body.widths.only_trail):
        _settle_columns(source, body, wanted)
    source.blocks = body.blocks(source)
    return source


@dataclass(frozen=True)
class _Widths:
    """The numbers of cells that the rows of a table may have."""

    expected: frozenset[int]
    shortened: int | None = None  # without the separator that ends the header
    trailing: int | None = None  # with a separator at the end, which the header does not have

    @classmethod
    def of(cls, header: list[str] | None, wanted: Wanted) -> "_Widths":
        if header is None:
            return cls(frozenset(wanted.widths))
        width = len(header)
        shortened = width - 1 if header[-1] == f"unnamed_{width}" else None
        return cls(frozenset({width, width + bool(wanted.row_names)}), shortened, width + 1)

    @property
    def only_trail(self) -> bool:
        """Whether all that the rows can show is a separator at their end."""
        return len(self.expected) == 1 and self.shortened is None and self.trailing is not None

    def allow(self, shape: Shape) -> bool:
        """Whether a record could be a row."""
        trails = shape.width == self.trailing and shape.ends_empty
        return trails or shape.width in self.expected or shape.width == self.shortened


class _Body:
    """The rows below a header.

    Attributes
    ----------
    trailing : bool or None
        Whether each row ends in a separator that the header does not have, once that is known.
    """

    def __init__(
        self, buffer: TextBuffer, dialect: Dialect, keep_going: bool, widths: _Widths
    ) -> None:
        self.buffer = buffer
        self.dialect = dialect
        self.keep_going = keep_going
        self.widths = widths
        self.trailing: bool | None = None

    def first_rows(self) -> list[list[str]] | None:
        """The rows that show the table's width, or None if they have not been read yet."""
        if self.keep_going:
            return self._first_sound_rows()
        records = self.dialect.records(self._whole_records())
        rows = [each.cells for each in islice(records, 1 if self.buffer.live else TITLE_ROWS)]
        if not rows:
            self._require_valid_quotes()
        return rows if rows or self.buffer.ended else None

    def _first_sound_rows(self) -> list[list[str]] | None:
        """The first row of the only width expected, or else of a width that a second row has."""
        buffer = self.buffer
        first: dict[int, list[str]] = {}
        lines = self.dialect.lines(buffer.text, self.widths.allow, buffer.ended)
        for count, (shape, start, end) in enumerate(lines):
            if shape:
                cells = next(self.dialect.records(buffer.text[start:end])).cells
                if shape.width in first or self.widths.expected == {shape.width}:
                    return [cells]
                first[shape.width] = cells
            elif count >= TITLE_ROWS and not self.widths.only_trail:
                break
        else:
            if not buffer.ended and len(buffer.text) < text.ROW_BYTES:
                return None
        if first:
            return [first[max(first)]]
        # Without a header, the width of a line that fits no table is for the error to name.
        return [] if self.widths.trailing else _first_rows(buffer.text, self.dialect)[:1]

    def blocks(self, source: Source) -> Iterator[pa.RecordBatch]:
        """The rows, as they come."""
        buffer = self.buffer
        width = len(source.columns)
        while True:
            buffer.fill_block(width)
            if self.trailing is None and (rows := self.first_rows()) is not None:
                self.trailing = any(Shape.of(row) == (width + 1, True) for row in rows)
            table, size = self._mended(width) if self.keep_going else self._even(width)
            if size:
                buffer.drop(size)
                source.bad_bytes = buffer.bad_bytes
                yield from table.combine_chunks().to_batches()
                continue
            if not self.keep_going:
                self._require_valid_quotes()
            if buffer.ended:
                return
            yield from buffer.pause_and_grow()

    def _whole_records(self) -> str:
        return self.buffer.text[: self.dialect.end_of_records(self.buffer.text)]

    def _require_valid_quotes(self) -> None:
        """Refuse the first record that is not whole, if no later text can make it so."""
        buffer = self.buffer
        start = self.dialect.end_of_records(buffer.text)
        lines = buffer.text[start : end_of_lines(buffer.text)]
        if lines and (buffer.ended or not self.dialect.is_open(lines)):
            raise buffer.malformed(
                start,
                "has a quote that never closes or text after a closing quote. "
                "Double any quote inside a quoted cell.",
            )

    def _even(self, width: int) -> tuple[pa.Table, int]:
        """The whole rows at the start of the buffer, down to a ragged one, and their length."""
        records = self._whole_records()
        if (table := self._split(records, width)) is not None:
            return table, len(records)
        ragged = self.first_ragged(records, width)
        if ragged is None:
            raise self.buffer.malformed(0, "or a line below it, cannot be split into cells.")
        if (table := self._split(records[: ragged.start], width)) is None or not ragged.start:
            raise self.refusal(ragged, width)
        return table, ragged.start

    def _mended(self, width: int) -> tuple[pa.Table, int]:
        """The rows at the start of the buffer, with empty ones for torn lines, and their length."""
        held = self.buffer.text
        size = end_of_lines(held)
        # In a single column, PyArrow would take a line of spaces for a row.
        is_plain = self.trailing is not None and width > 1
        if is_plain and self.dialect.end_of_records(held, one_line_each=True) == size:
            table = self._split(held[:size], width)
            if table is not None:
                return with_torn_marks(table, []), size

        def fits(shape: Shape) -> bool:
            return self.widths.allow(shape) if self.trailing is None else self._fits(shape, width)

        empty_row = '""' + self.dialect.separator * (width - 1 + bool(self.trailing)) + "\n"
        rows: list[str] = []
        torn = []
        size = 0
        for shape, start, end in self.dialect.lines(held, fits, self.buffer.ended):
            if shape and self.trailing is None:
                break
            if not shape:
                torn.append(len(rows))
            rows.append(held[start:end] if shape else empty_row)
            size = end
        table = self._split("".join(rows), width)
        if table is None:
            raise self.buffer.malformed(0, "or a line below it, cannot be split into cells.")
        return with_torn_marks(table, torn), size

    def _fits(self, shape: Shape, width: int) -> bool:
        return shape == (width + 1, True) if self.trailing else shape.width == width

    def _split(self, records: str, width: int) -> pa.Table | None:
        """Whole records as columns of text, or None if one of them does not fit the table."""
        if not width or not records:
            return pa.table({})
        table = self.dialect.split(records, width + bool(self.trailing))
        if table is None or not self.trailing:
            return table
        # Spaces after the last separator are no cell either.
        if as_text(table.column(width)).str.contains("[^ ]").any():
            return None
        return table.select(range(width))

    def first_ragged(self, records: str, width: int) -> Record | None:
        """The first record that does not fit the table."""
        every = self.dialect.records(records)
        return next((each for each in every if not self._fits(Shape.of(each.cells), width)), None)

    def refusal(self, ragged: Record, width: int) -> MalformedRow:
        """The error for a record that does not fit the table."""
        cells = len(ragged.cells)
        if self.trailing and cells == width:
            remedy = "The other rows end in a separator. Is it cut short?"
        elif cells == width + 1:
            remedy = f"Quote a cell that holds the separator. {_NAMES_REMEDY}"
        elif cells > width:
            remedy = "Quote a cell that holds the separator."
        else:
            remedy = "Is it a title, or cut short?"
        problem = f"has {counted(cells, 'cell')}, and the table has {counted(width, 'column')}."
        return self.buffer.malformed(ragged.start, f"{problem} {remedy}")


def _settle_columns(source: Source, body: _Body, wanted: Wanted) -> None:
    """Fit the columns to the first rows, whose widths show a separator too many or too few."""
    while (rows := body.first_rows()) is None:
        body.buffer.grow()
    width = _usual_width(rows, body.widths.expected)
    columns = source.columns = source.columns or numbered(width)
    if width == len(columns) + 1 and _have_names(rows, wanted):
        source.row_names = True
        source.columns = [_ROW_NAME, *columns]
        source.remarks.append("The header is one cell short, so each row starts with its name.")
    elif width == body.widths.shortened:
        source.columns = columns[:-1]
    too_wide = [row for row in rows if len(row) == width == len(source.columns) + 1]
    body.trailing = any(not row[-1] for row in too_wide)
    if body.trailing and any(row[-1] for row in too_wide):
        # Each row may start with its name, so even those above this one must not be answered.
        ragged = body.first_ragged(body.buffer.text, len(source.columns))
        assert ragged is not None
        raise ValueError(str(body.refusal(ragged, len(source.columns))))


def _first_rows(held: str, dialect: Dialect) -> list[list[str]]:
    return [record.cells for record in islice(dialect.records(held), TITLE_ROWS)]


def _usual_width(rows: list[list[str]], expected: frozenset[int] = frozenset()) -> int:
    """The commonest number of cells. A tie goes to an expected one, and then to the larger."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width in expected, width), default=0)


def _splitting(held: str) -> str:
    """The separator of a training file without a header: the first that splits most rows alike."""
    for separator in _USUAL_SEPARATORS:
        rows = _first_rows(held, Dialect(separator))
        width = _usual_width(rows)
        if width > 1 and 2 * sum(len(row) == width for row in rows) > len(rows):
            return separator
    return ","


def _take_header(buffer: TextBuffer, separators: str, wanted: Wanted) -> tuple[str, list[str]]:
    """The separator and the columns. The header that ends first wins, so no cell can forge one."""
    held = _down_to_header(buffer, separators, wanted) if buffer.live else buffer.text
    found = _headers(held, separators, wanted)
    end = min((header.end for header in found.values()), default=len(held))
    if buffer.bad_line and buffer.bad_line <= buffer.line_at(end - 1):
        raise ValueError(buffer.bad_bytes)
    if not found and _JSON_KEY.search(held):
        raise ValueError(
            f"{buffer.name} has no header, and seems to be JSON. Write an object on each line, "
            "from the first on, and end a file's name in .jsonl."
        )
    if not found:
        readings = [_first_rows(held, each) for each in _dialects(held, separators)]
        raise wanted.no_header(readings, buffer.name)
    earliest = [separator for separator, header in found.items() if header.end == end]
    separator = max(earliest, key=lambda each: (len(found[each].cells), each == ","))
    buffer.drop(end)
    return separator, wanted.columns(found[separator].cells)


def _down_to_header(buffer: TextBuffer, separators: str, wanted: Wanted) -> str:
    """The lines of a live input down to its header, or until it is clear that it has none."""
    held = ""
    for line in islice(buffer.lines(), TITLE_ROWS):
        held = buffer.text[: line.end()]
        # A header whose last quote is still open would take in the character after these lines.
        if any(each.end <= len(held) for each in _headers(f"{held}-", separators, wanted).values()):
            break
        if any(wanted.is_overdue(_first_rows(held, each)) for each in _dialects(held, separators)):
            break
    return held


def _dialects(held: str, separators: str) -> list[Dialect]:
    return [Dialect(each) for each in separators if each in (",", separators) or each in held]


def _headers(held: str, separators: str, wanted: Wanted) -> dict[str, Record]:
    """The header under each separator that gives one."""
    found = {}
    for dialect in _dialects(held, separators):
        rows = (record.cells for record in dialect.records(held))
        if (place := wanted.header_among(rows)) is not None:
            found[dialect.separator] = next(islice(dialect.records(held), place, None))
    return found


def _have_names(rows: list[list[str]], wanted: Wanted) -> bool:
    """Whether the rows' extra cell is a name at the start, and not an empty one at the end."""
    if wanted.row_names is not None:
        return wanted.row_names
    names = {row[0] for row in rows}
    return len(names) == len(rows) and any(row[-1].strip() for row in rows)
