"""Columns of text as numbers. Polars casts the plain ones, and the grammar reads the others."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.data.cells import read_number
from filtrun.data.schema import MissingCodes

_OTHER_MARK = {".": ",", ",": "."}


class Numbers(NamedTuple):
    """Some cells, read as numbers."""

    values: Array  # NaN for anything but a number
    words: Array  # the places of the cells that are neither numbers nor missing
    doubts: Array  # the places of the cells like 1,234 whose mark is not the decimal one

    def by_column(self, height: int) -> Iterator["Numbers"]:
        """The parts of columns of that height, which were read end to end."""
        for start in range(0, len(self.values), height):
            words, doubts = (
                places[slice(*places.searchsorted([start, start + height]))] - start
                for places in (self.words, self.doubts)
            )
            yield Numbers(self.values[start : start + height], words, doubts)


@dataclass(frozen=True)
class Notation:
    """How one file writes its numbers.

    Attributes
    ----------
    decimal : {".", ","}
        The decimal mark.
    thousands : bool
        Whether the other mark, in a cell like 1,234, stands between thousands. If not, it is a
        decimal mark too.

    Examples
    --------
    >>> Notation(",").read(pl.Series(["1,5", "1.234", "<5", "ERR"])).values.tolist()
    [1.5, 1234.0, 5.0, nan]
    """

    decimal: str = "."
    thousands: bool = True

    @classmethod
    def of(cls, decimal: str, separator: str | None) -> Self:
        """With a known mark. A workbook or a Parquet file has no separator, and writes 1.234."""
        return cls(decimal, thousands=decimal == "." or separator is not None)

    def read(self, text: pl.Series) -> Numbers:
        """Each cell by itself, as `read_number` would read it."""
        with_points = text if self.decimal == "." else text.str.replace(",", ".", literal=True)
        plain = with_points.cast(pl.Float64, strict=False)
        odd = plain.is_null() & text.is_not_null()
        if self.decimal == ",":
            odd |= text.str.contains(".", literal=True)
        values = plain.to_numpy(writable=True)
        places = odd.arg_true().to_numpy().astype(int) if odd.any() else np.zeros(0, int)
        if not len(places):
            return Numbers(values, places, places)
        rest = self._read_odd(text.gather(places))
        values[places] = rest.values
        return Numbers(values, places[rest.words], places[rest.doubts])

    def _read_odd(self, text: pl.Series) -> Numbers:
        """Cells that have padding or the other mark, or that only the grammar can read."""
        text = text.str.strip_chars()
        cast = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        values = cast.to_numpy(writable=True)
        two_readings = rf"^[+-]?[1-9][0-9]{{0,2}}[{_OTHER_MARK[self.decimal]}][0-9]{{3}}$"
        doubts = text.str.contains(two_readings).to_numpy(writable=True)
        left = cast.is_null().to_numpy()
        places = np.flatnonzero(left | doubts if self.thousands else left)
        if not len(places):
            return Numbers(values, places, np.flatnonzero(doubts))
        leftovers = text.gather(places)
        distinct = leftovers.unique()
        index = leftovers.cast(pl.Enum(distinct)).to_physical().to_numpy()
        readings = np.array([self._read_cell(cell) for cell in distinct.to_list()], float)
        values[places], is_word, doubts[places] = readings[index].T
        return Numbers(values, places[is_word > 0], np.flatnonzero(doubts))

    def _read_cell(self, cell: str) -> tuple[float, bool, bool]:
        """A cell's value, whether it is a word, and whether it is in doubt."""
        value = read_number(cell, self.decimal)
        if value is None:
            return np.nan, cell.strip().lower() not in cells.MISSING, False
        other_mark = _OTHER_MARK[self.decimal]
        as_fraction = read_number(cell, other_mark) if other_mark in cell else None
        if as_fraction is None or as_fraction == value:
            return value, False, False
        return (value if self.thousands else as_fraction), False, True


def without_words(text: pl.Series, codes: MissingCodes) -> pl.Series:
    """Text in which the cells that are words for a missing one are empty."""
    if not codes.words:
        return text
    return text.set(text.str.strip_chars().str.to_lowercase().is_in(codes.words), None)


def without_codes(text: pl.Series, codes: MissingCodes, notation: Notation) -> pl.Series:
    """Text in which the cells that are words or numbers for a missing one are empty."""
    if codes.numbers:
        text = text.set(pl.Series(np.isin(notation.read(text).values, codes.numbers)), None)
    return without_words(text, codes)
