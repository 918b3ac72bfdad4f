"""Which columns of a training table hold numbers, and with which decimal mark."""

from collections import Counter
from collections.abc import Iterator, Set

import numpy as np
import polars as pl
import pyarrow as pa

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.data.column_kinds import are_codes, is_numeric
from filtrun.data.schema import MissingCodes
from filtrun.files.numbers import Notation, Numbers, without_codes
from filtrun.files.row_blocks import BLOCK_CELLS, Source, as_text, stacked
from filtrun.phrases import clipped

# One cell can move the vote on the decimal mark by two, which must not settle it.
_LEAD = 3
# The vote counts up to about this many of the first cells that have a mark.
_VOTERS = 20_000
_FEWEST_ROWS = 64
# A cell shows the mark that comes last in it, or the other if that is there twice: 1,234,567.
_SHOWS_COMMA = r"^[^,]*,[^.,]*$|\..*\."


class TrainingColumns:
    """The columns that might be features, to be read once, in order.

    Attributes
    ----------
    notation : Notation
        It has the decimal mark that was stated, or else the one that the cells show.
    grouped : bool
        Whether a cell like 1,234 was read as thousands, in the columns read so far.
    words : dict
        The count of stray words in each numeric column of those.
    """

    def __init__(
        self,
        table: pa.Table,
        source: Source,
        places: dict[str, int],
        decimal: str | None,
        categorical: Set[str],
    ) -> None:
        self._source = source
        self._height = table.num_rows
        self._columns = {name: table.column(place) for name, place in places.items()}
        self._declared = {name for name, place in places.items() if place in source.categorical}
        self._declared |= categorical
        self.notation = Notation.of(decimal or self._vote(), source.separator)
        self.grouped = False
        self.words: dict[str, int] = {}

    def read(self, rows: Array, codes: MissingCodes) -> Iterator[tuple[str, Array | pl.Series]]:
        """Each name, with the numbers or else the categories' text in the rows of a mask."""
        notation = self.notation
        names = list(self._columns)
        height = int(rows.sum())
        mask = None if height == self._height else pl.Series(rows).to_arrow()
        step = max(1, BLOCK_CELLS // height)
        for start in range(0, len(names), step):
            some = {name: self._cells(name, mask, codes) for name in names[start : start + step]}
            spelled = list(filter(self._is_spelled, some))
            read = notation.read(stacked(some[name] for name in spelled))
            numbers = dict(zip(spelled, read.by_column(height), strict=True))
            for name, column in some.items():
                if name in numbers and _holds_numbers(column, numbers[name]):
                    self.words[name] = len(numbers[name].words)
                    self.grouped |= notation.thousands and len(numbers[name].doubts) > 0
                    yield name, numbers[name].values
                elif name in numbers or name in self._declared:
                    yield name, _categories(column)
                else:
                    yield name, pl.Series(column).cast(pl.Float64).to_numpy()

    def _cells(self, name: str, mask: pa.Array | None, codes: MissingCodes) -> pa.ChunkedArray:
        """Some rows of a column, with gaps in place of its missing codes."""
        column = self._columns[name] if mask is None else self._columns[name].filter(mask)
        if not codes:
            return column
        series = pl.Series(column)
        if series.dtype == pl.String:
            series = without_codes(series, codes, self.notation)
        else:
            coded = np.isin(series.cast(pl.Float64).to_numpy(), codes.numbers)
            series = series.set(pl.Series(coded), None)
        return pa.chunked_array([series.to_arrow().cast(column.type)])

    def _is_spelled(self, name: str) -> bool:
        """Whether a column is text that may hold numbers."""
        return pa.types.is_string(self._columns[name].type) and name not in self._declared

    def _vote(self) -> str:
        """The decimal mark that the numbers with only one reading show."""
        european = self._source.separator == ";"
        text, owners = self._voters()
        as_point, as_comma = (Notation(mark).read(text) for mark in ".,")
        # Only a file with semicolons is likely to write a thousand as 1.234.
        doubtful = np.union1d(as_point.doubts, as_comma.doubts) if european else as_point.doubts
        votes = np.where(text.str.contains(_SHOWS_COMMA).to_numpy(), -1, 1)
        votes[np.isnan(as_point.values)] = 0
        votes[doubtful] = 0
        if abs(votes.sum()) >= _LEAD:
            return "." if votes.sum() > 0 else ","
        if len(doubtful) < _LEAD:
            return "," if european else "."
        first = int(doubtful[0])
        raise ValueError(
            f"{clipped(text[first])} in column {owners[first]!r} of {self._source.name} could have "
            "decimals or thousands, and the other cells do not tell. Say which mark is the decimal "
            "one: --decimal point or comma."
        )

    def _voters(self) -> tuple[pl.Series, list[str]]:
        """Cells that have a point or a comma, and the column of each."""
        names = list(filter(self._is_spelled, self._columns))
        step = max(_FEWEST_ROWS, BLOCK_CELLS // max(1, len(names)))
        voters = [pl.Series(dtype=pl.String)]
        owners: list[str] = []
        for start in range(0, self._height, step):
            text = stacked(self._columns[name].slice(start, step) for name in names)
            marked = text.str.contains("[.,]").arg_true()
            marked = marked.gather_every(1 + len(marked) // _VOTERS)
            voters.append(text.gather(marked))
            owners += [names[place * len(names) // len(text)] for place in marked.to_list()]
            if 2 * len(owners) > _VOTERS:
                break
        return pl.concat(voters), owners


def _holds_numbers(column: pa.ChunkedArray, numbers: Numbers) -> bool:
    """Whether a column of text is numeric, by the rules that hold for one in Python."""
    # Codes are few, so the first cells of most columns spare the search for all the distinct ones.
    if len(np.unique(numbers.values[:_FEWEST_ROWS])) < _FEWEST_ROWS / 2:
        literals = (cells.literal(cell.as_py()) for cell in column.unique())
        if are_codes(literals):
            return False
    if not len(numbers.words):
        return True
    meanings: Counter[cells.Meaning] = Counter(as_text(column).gather(numbers.words).to_list())
    values, counts = np.unique(numbers.values[~np.isnan(numbers.values)], return_counts=True)
    meanings.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
    return is_numeric(meanings)


def _categories(column: pa.ChunkedArray) -> pl.Series:
    text = as_text(column).str.strip_chars().str.normalize("NFC")
    if pa.types.is_floating(column.type):
        text = text.str.strip_suffix(".0")
    return text.set(text.str.to_lowercase().is_in(list(cells.MISSING)), None)
