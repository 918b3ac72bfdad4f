"""A run of a file's rows, before anything is known of what its cells mean."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from filtrun.arrays import Array


@dataclass(frozen=True)
class Parsed:
    """Some columns as numbers and others as text.

    The *odd* cells are those of `numbers` that are neither empty nor plain numbers. They are still
    to be read, from `odd_text`.
    """

    numbers: Array  # float64, with NaN for a gap
    text: list[pl.Series]
    odd_rows: Array
    odd_columns: Array
    odd_text: pl.Series


class Block(ABC):
    """Rows, with columns that are known by position."""

    height: int
    share: float | None = None  # of the file, up to the end of this block

    @abstractmethod
    def parse(self, numeric: Sequence[int], text: Sequence[int], mark: str | None = None) -> Parsed:
        """The `numeric` columns as numbers, and the `text` ones as typed.

        With the file's decimal `mark`, a number that has one reading need not be left as odd.
        """


@dataclass
class Source:
    """An open table."""

    name: str
    columns: list[str]
    blocks: Iterator[Block]
    separator: str | None = None
    declared: frozenset[int] = frozenset()  # columns whose type says that they are categorical
    exact_width: bool = True  # a sheet cannot show that it ends in an empty column
    remarks: list[str] = field(default_factory=list)


class FrameBlock(Block):
    """Rows of a Parquet file or a sheet."""

    def __init__(self, frame: pl.DataFrame, share: float = 1.0) -> None:
        self.frame, self.height, self.share = frame, frame.height, share

    def parse(self, numeric: Sequence[int], text: Sequence[int], mark: str | None = None) -> Parsed:
        columns = self.frame.get_columns()
        numbers = np.empty((self.height, len(numeric)), order="F")
        rows, places, odd = [np.empty(0, int)], [np.empty(0, int)], [pl.Series(dtype=pl.String)]
        for place, column in enumerate(columns[j] for j in numeric):
            if column.dtype.is_numeric() or column.dtype == pl.Boolean:
                numbers[:, place] = column.cast(pl.Float64).to_numpy()
                continue
            cells = as_text(column)
            values = cells.cast(pl.Float64, strict=False)
            numbers[:, place] = values.to_numpy()
            rows.append((values.is_null() & (cells != "")).arg_true().to_numpy())
            places.append(np.full(len(rows[-1]), place))
            odd.append(cells.gather(rows[-1]))
        words = [as_text(columns[j]) for j in text]
        return Parsed(numbers, words, np.concatenate(rows), np.concatenate(places), pl.concat(odd))


def as_text(column: pl.Series) -> pl.Series:
    """A column of any type, as text."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        cells = [None if cell is None else str(cell) for cell in column.to_list()]
        return pl.Series(column.name, cells, pl.String)
    return column.dt.to_string() if column.dtype == pl.Duration else column.cast(pl.String)
