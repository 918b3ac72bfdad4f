"""An open table of any format: its header, and its rows in blocks.

The header is the first row that has the wanted names, so no cell below it has a say.

A block is an Arrow record batch. Its columns are known by position, and each holds either numbers
or valid text, with null for an empty cell. A column of nothing but nulls may have the null type.

A reader that asks for it gets two more things. `PAUSE` comes between blocks before a wait for
input. And a torn line comes as an empty row, which is marked in a column after the table's own.
"""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import islice
from typing import Literal

import numpy as np
import polars as pl
import pyarrow as pa

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.data.cells import read_number
from filtrun.phrases import counted, listed

# Enough to hide the cost of each block, and little enough to stay in the processor's cache.
BLOCK_CELLS = 2**19

Row = Sequence[str]

TITLE_ROWS = 100
# Above a header there can be short lines such as "Rate,50,Hz", and two rows of ranges or offsets.
_TITLE_CELLS = 3
_NUMERIC_TITLES = 2
# A live input that has had so many rows of numbers and no header is not waited for any longer.
_OVERDUE_ROWS = 10
# Looking for a near miss is slow, and only improves a message.
_NAMES_SEARCHED = 5000
_LIKENESS = 0.7
# Python sorts a run of accents in quadratic time. Polars does not, but each call costs more.
_SHORT_TEXT = 256

PAUSE = pa.record_batch([])


class MalformedRow(ValueError):
    """A row that cannot be split into cells. All the rows above it have been given."""


@dataclass
class Source:
    """An open table, whose blocks can be read once."""

    name: str
    columns: list[str]
    blocks: Iterator[pa.RecordBatch]
    share: Callable[[], float | None] = lambda: None  # of the file that has been read
    separator: str | None = None
    row_names: bool = False  # the first column holds names of rows, and had none itself
    categorical: frozenset[int] = frozenset()  # the columns whose type says so
    temporal: frozenset[int] = frozenset()
    pandas_index: frozenset[int] = frozenset()  # the columns that pandas saved its index in
    exact_width: bool = True  # a sheet cannot show that it ends in an empty column
    named: bool = False  # the cells come with their names, whatever --no-header says
    padded: bool = True  # a spreadsheet may have left empty rows at the end
    remarks: list[str] = field(default_factory=list)
    bad_bytes: str | None = None  # a sentence on text that is not in the stated encoding


@dataclass(frozen=True)
class Wanted:
    """What a reader expects of a table. None leaves a choice to the cells, as only `fit` may."""

    names: Sequence[str]  # that the header must have
    known: Sequence[str] = ()  # the training file's columns
    separator: str | None = None  # of a file without a header
    row_names: bool | None = None
    widths: Collection[int] = ()  # that a table without a header may have
    streamed: bool = False  # the table may not fit in memory
    live: bool = False  # the rows of a pipe are wanted as they come
    keep_going: bool = False  # a torn line is no error

    def columns(self, header: Row) -> list[str]:
        """A header's names. A blank or a repeat has the name that it had in training, if any."""
        names = column_names(header)
        if len(set(names)) == len(names) and _filled(header) == len(header):
            return names
        # A file's reader may drop the spaces of a name that has nothing else.
        known = {name if name.strip() else "": name for name in self.known}
        known_loosely = set(map(folded, self.known))
        for place, (ours, theirs) in enumerate(
            zip(distinct_names(names), _names_in_frames(header), strict=True)
        ):
            if matches := [known[name] for name in theirs if name in known]:
                names[place] = matches[0]
            elif folded(ours) in known_loosely:
                names[place] = ours
        return names

    def header_among(self, rows: Iterable[Row]) -> int | None:
        """The place of the header in the first rows of a table, if it is there."""
        needed = len(set(map(folded, self.names)))
        for place, (hits, row) in enumerate(self._with_hits(rows)):
            if hits == needed and _filled(row) > min(len(row) / 2, _TITLE_CELLS - 1):
                return place
        return None

    def is_overdue(self, rows: Iterable[Row]) -> bool:
        """Whether these first rows, which have no header, are too many and too full for titles."""
        least = max(_TITLE_CELLS, len(self.names) / 2)
        data = (row for row in rows if _filled(row) > least and any(True for _ in _numbers(row)))
        return sum(1 for _ in data) >= _OVERDUE_ROWS

    def no_header(self, readings: Iterable[Iterable[Row]], source: str) -> ValueError:
        """The error for a table without the header, from each separator's or sheet's first rows."""
        rows = [each for reading in readings for each in self._with_hits(reading)]
        if not rows:
            return ValueError(f"{source} is empty.")
        if self._by_place:
            return ValueError(
                f"The model was fitted on a table without a header. Give {source} the same "
                "columns and no header, and add --no-header."
            )
        _, likeliest = max(rows, key=lambda each: (each[0], len(each[1]), _filled(each[1]) > 1))
        locate(self.names, self.columns(likeliest), source)
        return ValueError(f"{source} seems to have no header. If so, add --no-header.")

    @property
    def _by_place(self) -> bool:
        return bool(self.known) and list(self.known) == numbered(len(self.known))

    def _with_hits(self, rows: Iterable[Row]) -> Iterator[tuple[int, Row]]:
        """Each row after its count of wanted names, which is 0 if the row must be data."""
        keys = set(map(folded, self.names))
        # A row of small numbers can hold names such as "3" by chance.
        by_number = self._by_place or (len(keys) == 1 and self.names[0].isdecimal())
        data_rows: Counter[int] = Counter()  # by width
        for row in islice(rows, TITLE_ROWS):
            if len(row) > limits.COLUMNS:  # One cell can be that many, under another separator.
                yield 0, row
                continue
            is_data = data_rows[len(row)] > (0 if by_number else _NUMERIC_TITLES)
            if by_number and not is_data:
                numbers = list(_numbers(row))
                is_data = numbers != sorted(set(filter(float.is_integer, numbers)))
            yield (0 if is_data else len(keys.intersection(map(folded, self.columns(row))))), row
            full = by_number or _filled(row) > max(_TITLE_CELLS, len(row) / 2)
            data_rows[len(row)] += full and next(_numbers(row), None) is not None


def as_text(column: pa.Array | pa.ChunkedArray) -> pl.Series:
    """A column of a block, as text."""
    cells = pl.Series(column)
    return cells if cells.dtype == pl.String else cells.cast(pl.String)


def stacked(columns: Iterable[pa.Array | pa.ChunkedArray]) -> pl.Series:
    """Columns of text, end to end. As one long column, they cost the same however many they are."""
    parts = [part for column in columns for part in getattr(column, "chunks", [column])]
    return pl.Series(pa.concat_arrays(parts)) if parts else pl.Series(dtype=pl.String)


def empty_block(height: int, width: int) -> pa.RecordBatch:
    """Rows of empty cells."""
    return pa.record_batch([pa.nulls(height, pa.string())] * width, list(map(str, range(width))))


def with_torn_marks(table: pa.Table, torn: list[int]) -> pa.Table:
    """A table with a last column that is filled in these rows, which stand for torn lines."""
    marks = pl.Series(dtype=pl.Boolean).extend_constant(None, table.num_rows).scatter(torn, True)
    return table.append_column("torn", marks.to_arrow())


def torn_rows(block: pa.RecordBatch, width: int) -> Array:
    """The mask of the rows that stand for torn lines, in a block of a table of that width."""
    if block.num_columns == width:
        return np.zeros(block.num_rows, bool)
    return pl.Series(block.column(width)).is_not_null().to_numpy()


def without_padding(source: Source) -> Iterator[pa.RecordBatch]:
    """The blocks, up to the last row that has anything in it."""
    if not source.padded:
        yield from source.blocks
        return
    width = len(source.columns)
    empty_rows = 0
    try:
        for block in source.blocks:
            height = _filled_height(block)
            if height:
                yield from _empty_blocks(empty_rows, width)
                empty_rows = 0
                yield block.slice(0, height)
            empty_rows += block.num_rows - height
    except MalformedRow:
        yield from _empty_blocks(empty_rows, width)
        raise
    if empty_rows:
        source.remarks.append(f"Skipped {counted(empty_rows, 'empty row')} at the end.")


def _empty_blocks(height: int, width: int) -> Iterator[pa.RecordBatch]:
    step = max(1, BLOCK_CELLS // max(1, width))
    return (empty_block(min(step, height - done), width) for done in range(0, height, step))


def _filled_height(block: pa.RecordBatch) -> int:
    height = 0
    for column in map(block.column, range(block.num_columns)):
        if column.null_count < len(column):
            height = max(height, pl.Series(column).is_not_null().arg_true()[-1] + 1)
        if height == block.num_rows:
            break
    return height


def normalized(text: str, form: Literal["NFC", "NFKC"] = "NFC") -> str:
    """Text in a Unicode normal form, in about linear time however many accents it has."""
    if len(text) <= _SHORT_TEXT or text.isascii():
        return unicodedata.normalize(form, text)
    return pl.Series([text]).str.normalize(form).item()


def folded(name: str) -> str:
    """A name without its case, its padding or the apostrophe that keeps it from being a formula."""
    return " ".join(normalized(name, "NFKC").casefold().split()).lstrip("'\ufeff")


def numbered(width: int) -> list[str]:
    """The names of columns without a header: 1, 2, …"""
    limits.require(width, limits.COLUMNS, "columns", "Select fewer.")
    return [str(place + 1) for place in range(width)]


def column_names(header: Row) -> list[str]:
    """A header's names without padding. A column without one is called by its place."""
    places = numbered(len(header))
    return [name.strip() or f"unnamed_{place}" for name, place in zip(header, places, strict=True)]


def _names_in_frames(header: Row) -> Iterator[list[str]]:
    """What pandas and Polars call each column, and so what a model fitted in Python may."""
    earlier: Counter[str] = Counter()
    for place, cell in enumerate(header):
        name = cell if cell.strip() else ""
        repeats = earlier[name]
        earlier[name] += 1
        in_polars = f"{name}_duplicated_{repeats - 1}" if repeats else name
        in_pandas = f"{name}.{repeats}" if repeats else name
        yield [in_polars, in_pandas if name else f"Unnamed: {place}"]


def distinct_names(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """The names, with _2, _3, … after each that has been used or is `taken`."""
    uses = Counter(taken)
    distinct = []
    for name in names:
        new = name
        while uses[new]:
            uses[name] += 1
            new = f"{name}_{uses[name]}"
        uses[new] = 1
        distinct.append(new)
    return distinct


def locate(wanted: Sequence[str], columns: Sequence[str], source: str) -> list[int]:
    """The place of each wanted column. An exact name comes before one in another case."""
    exact: dict[str, list[int]] = {name: [] for name in wanted}
    loose: dict[str, list[int]] = {}
    for place, name in enumerate(columns):
        (exact[name] if name in exact else loose.setdefault(folded(name), [])).append(place)
    found = {name: exact[name] or loose.pop(folded(name), []) for name in wanted}
    if absent := [name for name, places in found.items() if not places]:
        raise ValueError(_absence(absent, columns, wanted, source))
    for name, places in found.items():
        if len(places) > 1:
            raise ValueError(f"{source} has {len(places)} columns named {name!r}. Keep one.")
    return [places[0] for places in found.values()]


def nearest(name: str, columns: Sequence[str]) -> str:
    """A sentence on the column that was probably meant, or nothing."""
    close = get_close_matches(name, columns[:_NAMES_SEARCHED], n=1, cutoff=_LIKENESS)
    return f"The nearest is {close[0]!r}." if close else ""


def _numbers(row: Row) -> Iterator[float]:
    return (number for number in map(read_number, row) if number is not None)


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _absence(absent: list[str], columns: Sequence[str], wanted: Sequence[str], source: str) -> str:
    problem = f"{source} has no column {listed([repr(name) for name in absent])}."
    if hint := nearest(absent[0], sorted(set(columns).difference(wanted))):
        return f"{problem} {hint}"
    if len(absent) < len(wanted):
        return f"{problem} If its readings are lost, add it as an empty column."
    if any("\0" in name for name in columns):
        return f"{source} is not text in this encoding. Try --encoding utf-16."
    remedy = "If those are data, add --no-header." if len(columns) > 1 else "See --separator."
    return f"{problem} Its columns are {listed(columns)}. {remedy}"
