"""Splitting delimited text into records and cells."""

import numpy as np

from filtrun.arrays import Array
from filtrun.simd.compilation import kernel, routine

# ASCII's unit separator ends each cell of the output. Inside a cell it becomes a space.
CELL_END = 0x1F
_TAB, _LF, _CR, _SPACE, _QUOTE = 9, 10, 13, 32, 34


@routine
def _is_padding(text: Array, start: int, stop: int) -> bool:
    while start < stop and (text[stop - 1] == _SPACE or text[stop - 1] == _TAB):
        stop -= 1
    return start == stop


@routine
def _unquote(data: Array, i: int, out: Array, o: int) -> tuple[int, int, int]:
    """Copy a cell from just inside its quote. Returns where both ended, and its line breaks."""
    breaks = 0
    while i < len(data):
        byte = data[i]
        i += 1
        if byte == _QUOTE:
            if i == len(data) or data[i] != _QUOTE:
                break
            i += 1
        breaks += byte == _LF
        out[o] = _SPACE if byte == CELL_END else byte
        o += 1
    return i, o, breaks


@kernel
def split_records(
    data: Array, separator: int, out: Array, ends: Array, records: Array
) -> tuple[int, int, int]:
    """Copy the whole records of `data` to `out`, without quotes or blank lines (RFC 4180).

    `ends` gets each cell's end in `out`. A row of `records` gets a record's number of cells
    (negated if text follows a closing quote), its line, counted from 0, and its end in `data`.
    Returns the number of records, and the bytes and lines that are done with.
    """
    size = len(data)
    i = o = cells = count = line = done = done_lines = first_cell = 0
    quoted = broken = False
    while i < size:
        # Unsigned indices spare the test for a negative one, and a separator takes no branch.
        byte = data[np.uintp(i)]
        i += 1
        if (byte > _QUOTE) | (byte == separator) | (byte == _SPACE):
            out[np.uintp(o)] = CELL_END if byte == separator else byte
            ends[np.uintp(cells)] = o
            cells += byte == separator
            o += 1
            continue
        start = ends[cells - 1] + 1 if cells else 0
        if byte == _QUOTE and _is_padding(out, start, o):
            i, o, breaks = _unquote(data, i, out, start)
            line += breaks
            while i < size and data[i] == _SPACE and separator != _SPACE:
                i += 1
            quoted = True
            if i < size and data[i] != separator and data[i] != _LF and data[i] != _CR:
                broken = True
                out[o] = _QUOTE
                o += 1
        elif byte != _LF and byte != _CR:
            out[o] = _SPACE if byte == CELL_END else byte
            o += 1
        elif byte == _LF or i < size:  # A last CR may be half of a line's end.
            i += byte == _CR and data[i] == _LF
            if cells == first_cell and not quoted and _is_padding(out, start, o):
                o = start
            else:
                out[o], ends[cells] = CELL_END, o
                o, cells = o + 1, cells + 1
                records[count, 0] = first_cell - cells if broken else cells - first_cell
                records[count, 1], records[count, 2] = done_lines, i
                count += 1
            line += 1
            done, done_lines, first_cell, quoted, broken = i, line, cells, False, False
    return count, done, done_lines


@kernel
def gather_cells(text: Array, ends: Array, cells: Array, out: Array) -> int:
    """Copy some cells, with their ends, from the output of `split_records`. Returns their size."""
    o = 0
    for cell in cells:
        for i in range(ends[cell - 1] + 1 if cell else 0, ends[cell] + 1):
            out[np.uintp(o)] = text[np.uintp(i)]
            o += 1
    return o
