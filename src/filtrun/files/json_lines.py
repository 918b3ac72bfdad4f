"""JSON Lines: an object on each line, whose keys name its cells.

Each value becomes the text that a CSV file would hold, so the same grammar reads both. A parser of
whole columns would not do, since it gives a column one type, and one cell could change that.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from filtrun.data import limits
from filtrun.files.sources import (
    BLOCK_CELLS,
    MalformedRow,
    Source,
    Wanted,
    folded,
    nearest,
    with_torn_marks,
)
from filtrun.files.text import BAD_BYTE, LINE, TextBuffer, end_of_lines
from filtrun.phrases import clipped, listed

SUFFIXES = {".jsonl", ".ndjson"}
# The lines whose keys are the columns of a file that is streamed.
KEY_LINES = 1000

_OPENING = re.compile(r'\{\s*(["}]|$)')
_KEY_CHARACTERS = 2**22
_ORDERS_KEPT = 256
_LATE_KEYS_KEPT = 20

Object = dict[str, Any]


class _Number(str):
    """A number's digits, which are written without quotes."""


# Numbers stay as they were typed, so that none is rounded and none is too long.
_AS_TEXT = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)
_AS_TYPED = json.JSONDecoder(
    parse_float=_Number, parse_int=_Number, parse_constant=_Number, strict=False
)


def starts_with_object(buffer: TextBuffer) -> bool:
    """Whether the first line is a JSON object, or one end of a torn one."""
    line = next((each[0].strip() for each in buffer.lines()), "")
    is_tail = line.endswith("}") and line.count("}") > line.count("{")
    return is_tail or _OPENING.match(line) is not None


def open_json_lines(buffer: TextBuffer, wanted: Wanted) -> Source:
    """The table in some text. Its columns are the keys of its first objects, and those wanted."""
    keys = _first_keys(buffer, wanted)
    present = set(map(folded, keys))
    absent = [name for name in wanted.names if folded(name) not in present]
    if len(absent) == len(wanted.names) and not buffer.live and (keys or not wanted.keep_going):
        raise ValueError(_no_keys(buffer.name, wanted.names, keys))
    keys = _one_for_each(keys, wanted.names)
    source = Source(buffer.name, [*keys, *absent], iter(()), padded=False, named=True)
    limits.require(len(source.columns), limits.COLUMNS, "columns", "Select fewer.")
    source.blocks = _blocks(buffer, source, wanted.keep_going)
    return source


def _first_keys(buffer: TextBuffer, wanted: Wanted) -> list[str]:
    """The keys of the first object of a live input, of a streamed file's first ones, or of all."""
    most = 1 if buffer.live else KEY_LINES if wanted.streamed else None
    if most is None:
        buffer.fill_all()
    keys: Object = {}
    objects = 0
    for line in buffer.lines():
        found = _object(line[0])
        if found is None and not wanted.keep_going:
            if not objects:
                raise _not_an_object(buffer, line)
            break
        keys |= found or {}
        objects += found is not None
        if objects == most or (most and objects and line.end() > _KEY_CHARACTERS):
            break
    return list(dict.fromkeys(map(_valid, keys)))


def _no_keys(source: str, names: Sequence[str], keys: list[str]) -> str:
    if not keys:
        return f"{source} is empty."
    problem = f"{source} has no key {listed([repr(name) for name in names])}."
    return f"{problem} {nearest(names[0], keys) or f'Its keys are {listed(keys)}.'}"


def _one_for_each(keys: list[str], names: Sequence[str]) -> list[str]:
    """The keys, in which all the spellings of a wanted name are that name."""
    exact = set(names)
    loose = {folded(name): name for name in names}
    return list(dict.fromkeys(key if key in exact else loose.get(folded(key), key) for key in keys))


def _blocks(buffer: TextBuffer, source: Source, keep_going: bool) -> Iterator[pa.RecordBatch]:
    """The rows, as they come."""
    columns = _Columns(source.columns)
    width = len(source.columns)
    # Objects may have few of the keys, so the length of the text does not bound that of a block.
    most_rows = max(1, BLOCK_CELLS // width)
    while True:
        buffer.fill_block(width)
        size = end_of_lines(buffer.text)
        if not size and buffer.ended:
            break
        if not size:
            yield from buffer.pause_and_grow()
            continue
        lines = (each for each in LINE.finditer(buffer.text, 0, size) if each[0].strip())
        while some := list(islice(lines, most_rows)):
            objects = [_object(line[0]) for line in some]
            torn = [row for row, found in enumerate(objects) if found is None]
            table = columns.table(objects if keep_going or not torn else objects[: torn[0]])
            yield from (with_torn_marks(table, torn) if keep_going else table).to_batches()
            if torn and not keep_going:
                raise _not_an_object(buffer, some[torn[0]])
        buffer.drop(size)
        source.bad_bytes = buffer.bad_bytes
    if columns.late:
        late = listed([clipped(key) for key in columns.late])
        source.remarks.append(f"Keys that the first rows did not have were left out: {late}.")


class _Columns:
    """Puts the values of objects in a table's columns.

    Attributes
    ----------
    late : list of str
        The first of the keys that had no column.
    """

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._exact = {name: place for place, name in enumerate(names)}
        self._loose = {folded(name): place for place, name in enumerate(names)}
        self._keys_in_order = lru_cache(_ORDERS_KEPT)(self._key_for_each)
        self.late: list[str] = []

    def table(self, objects: Iterable[Object | None]) -> pa.Table:
        """A row for each object, and an empty one for None."""
        rows = [self._row(each or {}) for each in objects]
        cells = list(chain.from_iterable(zip(*rows, strict=True)))
        try:
            stacked = pa.array(cells, pa.string())
        except UnicodeError:
            stacked = pa.array([cell and _valid(cell) for cell in cells], pa.string())
        places = range(len(self._names))
        columns = [stacked.slice(place * len(rows), len(rows)) for place in places]
        return pa.table(columns, list(map(str, places)))

    def _row(self, found: Object) -> list[str | None]:
        has_own_keys = found.keys() <= self._exact.keys()
        keys = self._names if has_own_keys else self._keys_in_order(tuple(found))
        return [cell or None for cell in map(found.get, keys)]  # type: ignore[arg-type]

    def _key_for_each(self, keys: tuple[str, ...]) -> list[str | None]:
        """The key that fills each column. An exact name comes before one in another case."""
        chosen: list[str | None] = [None] * len(self._names)
        for key in sorted(keys, key=lambda key: (key in self._exact, key)):
            name = _valid(key)
            place = self._exact.get(name, self._loose.get(folded(name)))
            if place is not None:
                chosen[place] = key
            elif name not in self.late and len(self.late) < _LATE_KEYS_KEPT:
                self.late.append(name)
        return chosen


def _object(line: str) -> Object | None:
    """A line's keys, each with text or None. It is None if the line is not one object."""
    try:
        found = _AS_TEXT.decode(line.removeprefix("\ufeff"))
        if not isinstance(found, dict):
            return None
        types = set(map(type, found.values()))
        if list in types or dict in types:
            found = _AS_TYPED.decode(line.removeprefix("\ufeff"))
        elif bool not in types:
            return found
        return {
            key: value if value is None or isinstance(value, str) else _spelled(value)
            for key, value in found.items()
        }
    except (ValueError, RecursionError):
        return None


def _spelled(value: Any) -> str:
    """A value in JSON, with its numbers as they were typed."""
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value))}]"
    if isinstance(value, dict):
        items = ", ".join(f"{_spelled(key)}: {_spelled(each)}" for key, each in value.items())
        return f"{{{items}}}"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)


def _valid(cell: str) -> str:
    """Text without the halves of characters that JSON's escapes can spell."""
    return BAD_BYTE.sub("\ufffd", cell)


def _not_an_object(buffer: TextBuffer, line: re.Match[str]) -> ValueError:
    if buffer.bad_line == buffer.line_at(line.start()):
        return MalformedRow(buffer.bad_bytes)
    problem = "is not a JSON object. Write each row as one object, on a line of its own."
    return buffer.malformed(line.start(), problem)
