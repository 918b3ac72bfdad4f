"""A list of rows as an array in which every cell keeps its own value.

NumPy would choose one type for all the cells, so a single word would turn every number into text.
"""

import struct
from collections.abc import Collection, Mapping, Sequence, Set
from contextlib import suppress
from itertools import chain, starmap
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.data import cells

_NOT_ROWS = (str, bytes, Mapping, Set)


def array_of_rows(rows: Sequence[Any]) -> Array:
    """An array of numbers if that changes no cell, and otherwise an array of the cells."""
    row_types = set(map(type, rows))
    if row_types == {np.ndarray} and len({(row.dtype, row.shape) for row in rows}) == 1:
        _require_rows(rows[:1])
        return np.array(rows)
    width = _width(rows, row_types)
    types = set(map(type, chain.from_iterable(rows)))
    if types and types <= cells.NUMBER_TYPES:
        one_type = len(types) == 1
        with suppress(OverflowError, struct.error):  # A whole number is too long for the type.
            numbers = _packed(rows, width, np.dtype(types.pop() if one_type else np.float64))
            if one_type or not cells.has_long_numbers(numbers):
                return numbers
    flat = np.fromiter(chain.from_iterable(rows), object, len(rows) * width)
    return flat.reshape(len(rows), width)


def _packed(rows: Sequence[Any], width: int, dtype: np.dtype[Any]) -> Array:
    """Rows of numbers as an array. `struct` converts them several times as fast as NumPy does."""
    pack_row = struct.Struct(f"{width}{dtype.char}").pack
    content = bytearray().join(starmap(pack_row, rows))
    return np.frombuffer(content, dtype).reshape(len(rows), width)


def _width(rows: Sequence[Any], row_types: set[type]) -> int:
    """The length of each row."""
    if not row_types <= {list, tuple}:
        _require_rows(rows)
    if len(set(map(len, rows))) > 1:
        at = next(i for i, row in enumerate(rows) if len(row) != len(rows[0]))
        raise ValueError(
            f"Row {at} of X has {len(rows[at])} cells, and row 0 has {len(rows[0])}. Write None "
            "for a cell that is missing."
        )
    return len(rows[0]) if rows else 0


def _require_rows(rows: Sequence[Any]) -> None:
    for at, row in enumerate(rows):
        is_list = isinstance(row, Collection) and not isinstance(row, _NOT_ROWS)
        if not is_list or getattr(row, "ndim", 1) != 1:
            raise ValueError(
                f"X must be a list of rows, each a list of cells, and its item {at} is of type "
                f"{type(row).__name__}. Reshape your data: one row alone is [row], and dicts "
                "belong in a data frame."
            )
