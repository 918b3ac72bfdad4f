"""Numbers as people write them. Each cell is read by itself.

1,5 and 1.5 are the same number in any file, and so are 1,234.5 and 1.234,5. Only a cell like 1,234
has two readings.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.data import cells

MARK_NAMES = {".": "point", ",": "comma"}
_TWO_WAYS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_COMMA_GROUPS = r"^[+-]?[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}(\.[0-9]*)?$"
_POINT_GROUPS = r"^[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]*)?$"
_SPACE_GROUPS = r"^[+-]?[0-9]{1,3}([ '’][0-9]{3})+([.,][0-9]*)?$"


@dataclass(frozen=True)
class Readings:
    """What each of some cells can mean."""

    value: Array  # NaN for a gap or a word. 1,234 and 1.234 both give 1.234.
    grouped: Array  # the other reading, 1234, or NaN if there is none
    comma: Array  # the decimal mark is a comma, or would be
    point: Array
    word: Array  # neither a number nor a way to say "missing"

    @classmethod
    def of(cls, text: pl.Series) -> Self:
        distinct = text.unique().drop_nulls().rename("cell")
        index = text.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64).fill_null(len(distinct))
        found = _readings(distinct.extend_constant(None, 1).to_frame().lazy()).collect()
        return cls(*(column.to_numpy()[index.to_numpy()] for column in found))

    @property
    def two_ways(self) -> Array:
        return ~np.isnan(self.grouped)

    def foreign(self, mark: str) -> Array:
        """The cells with two readings whose mark is not this decimal mark."""
        return self.two_ways & (self.comma if mark == "." else self.point)

    def under(self, mark: str) -> Array:
        """The numbers, when the decimal mark is known."""
        return np.where(self.foreign(mark), self.grouped, self.value)


def _readings(frame: pl.LazyFrame) -> pl.LazyFrame:
    cell = pl.col("cell")
    tidy = (
        cell.str.normalize("NFKC")
        .str.replace_all("[−–]", "-")
        .str.replace(r"^\s*(-?)\p{Sc}\s*([0-9.,-])", "${1}${2}")
        .str.replace(r"([0-9])\s*\p{Sc}\s*$", "${1}")
        .str.strip_chars()
        .str.replace(r"^\(([0-9][0-9.,]*)\)$|^([0-9][0-9.,]*)-$", "-${1}${2}")
    )
    closed = pl.when(cell.str.contains(_SPACE_GROUPS)).then(cell.str.replace_all("[ '’]", ""))
    two_ways = cell.str.contains(_TWO_WAYS)
    commas = cell.str.contains(_COMMA_GROUPS) & ~two_ways
    points = cell.str.contains(_POINT_GROUPS) & ~two_ways
    digits = (
        pl.when(commas)
        .then(cell.str.replace_all(",", "", literal=True))
        .when(points)
        .then(cell.str.replace_all(".", "", literal=True))
        .otherwise(cell)
        .str.replace(",", ".", literal=True)
    )
    lower, value = cell.str.to_lowercase(), pl.col("value")
    truth = lower.replace_strict(cells.TRUTH, default=None, return_dtype=pl.Float64)
    comma = points | (cell.str.contains(",", literal=True) & ~commas)
    return (
        frame.select(tidy)
        .select(closed.otherwise(cell))
        .with_columns(value=digits.cast(pl.Float64, strict=False).fill_null(truth))
        .select(
            value,
            grouped=pl.when(two_ways).then((1000 * value).round()),
            comma=value.is_not_null() & comma,
            point=value.is_not_null() & cell.str.contains("[.,]") & ~comma,
            word=value.is_null() & cell.is_not_null() & ~lower.is_in(list(cells.MISSING)),
        )
    )
