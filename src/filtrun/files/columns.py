"""Columns of text as numbers or categories, and which of a training table's can be features.

Polars casts the plain numbers, and the grammar of `data.cells` reads the others.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import pyarrow as pa

from filtrun.arrays import Array
from filtrun.data import cells, limits
from filtrun.data.cells import read_number
from filtrun.data.column_kinds import are_codes, is_numeric
from filtrun.data.schema import MissingCodes
from filtrun.data.tables import factorize_text
from filtrun.files.sources import BLOCK_CELLS, Source, as_text, folded, nearest, stacked
from filtrun.phrases import clipped, listed

_OTHER_MARK = {".": ",", ",": "."}

# One cell can move the vote on the decimal mark by two, which must not settle it.
_LEAD = 3
# The vote counts up to about this many of the first cells that have a mark.
_VOTERS = 20_000
_FEWEST_ROWS = 64
# A cell shows the mark that comes last in it, or the other if that is there twice: 1,234,567.
_SHOWS_COMMA = r"^[^,]*,[^.,]*$|\..*\."

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIMESTAMP = (
    r"(?i)^\s*([0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}|[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2,4}"
    rf"|[0-9]{{1,2}}:[0-9]{{2}}(:[0-9.]+)?|[0-9]{{1,2}}[- ]{_MONTH}[-, ]+[0-9]{{2,4}}"
    rf"|{_MONTH} [0-9]{{1,2}},? [0-9]{{4}})([ TZ+].*)?$"
)
_WITH_UNIT = r"^\s*[+-]?[0-9][0-9.,]*\s*[^0-9\s]{1,6}\s*$"
_ID_NAME = re.compile(r"\b(id|uuid|guid|rowid)\b|^(index|idx|serial|unnamed|index level)$")
_COUNTER_NAME = re.compile(r"\b(no|nr|num|number|key|row|case|record|sample|serial|index)\b")
_TIME_NAME = re.compile(r"\b(time|timestamp|date|datetime|epoch|ts)\b")
# With fewer rows, distinct or rising values are no sign of anything.
_ENOUGH = 12
# Nearly all cells, since a real column has a few faults.
_NEARLY_ALL = 0.95
_MOST = 0.9
# A text column may have this many values, however short the table.
_FEW_CATEGORIES = 50
_WORDS_IN_A_NAME = 4
_UNIX_TIME_IN_1985 = 5e8
# From 1968 to 2064 as a spreadsheet counts days, and from 1900 to 2100 as in 20240131.
_DATE_RANGES = ((25_000, 60_000), (19e6, 21e6))
# A clock rises in over a tenth of its steps, and falls in under a hundredth.
_CLOCK_RISES = 0.1
_CLOCK_FALLS = 0.01
# A value is far if the gap beside it is this many times the span of its neighbours. Those are the
# nearest tenth of the distinct values, or this many if that is more.
_FAR_SPANS = 4
_NEIGHBOURS = 10
_FEWEST_REPEATS = 3


class Numbers(NamedTuple):
    """Some cells, read as numbers."""

    values: Array  # NaN for anything but a number
    words: Array  # the places of the cells that are neither numbers nor missing
    ambiguous: Array  # the places of the cells like 1,234 whose mark is not the decimal one

    def by_column(self, height: int) -> Iterator["Numbers"]:
        """The parts of columns of that height, which were read end to end."""
        for start in range(0, len(self.values), height):
            words, ambiguous = (
                places[slice(*places.searchsorted([start, start + height]))] - start
                for places in (self.words, self.ambiguous)
            )
            yield Numbers(self.values[start : start + height], words, ambiguous)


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
        return Numbers(values, places[rest.words], places[rest.ambiguous])

    def _read_odd(self, text: pl.Series) -> Numbers:
        """Cells that have padding or the other mark, or that only the grammar can read."""
        text = text.str.strip_chars()
        cast = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        values = cast.to_numpy(writable=True)
        two_readings = rf"^[+-]?[1-9][0-9]{{0,2}}[{_OTHER_MARK[self.decimal]}][0-9]{{3}}$"
        ambiguous = text.str.contains(two_readings).to_numpy(writable=True)
        left = cast.is_null().to_numpy()
        places = np.flatnonzero(left | ambiguous if self.thousands else left)
        if not len(places):
            return Numbers(values, places, np.flatnonzero(ambiguous))
        index, distinct = factorize_text(text.gather(places))
        readings = np.array([self._read_cell(cell) for cell in distinct], float)
        values[places], is_word, ambiguous[places] = readings[index].T
        return Numbers(values, places[is_word > 0], np.flatnonzero(ambiguous))

    def _read_cell(self, cell: str) -> tuple[float, bool, bool]:
        """A cell's value, whether it is a word, and whether it has two readings."""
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
                    self.grouped |= notation.thousands and len(numbers[name].ambiguous) > 0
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
        ambiguous = (
            np.union1d(as_point.ambiguous, as_comma.ambiguous) if european else as_point.ambiguous
        )
        votes = np.where(text.str.contains(_SHOWS_COMMA).to_numpy(), -1, 1)
        votes[np.isnan(as_point.values)] = 0
        votes[ambiguous] = 0
        if abs(votes.sum()) >= _LEAD:
            return "." if votes.sum() > 0 else ","
        if len(ambiguous) < _LEAD:
            return "," if european else "."
        first = int(ambiguous[0])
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


def matching(patterns: Iterable[str], columns: Sequence[str], option: str) -> list[str]:
    """The columns that names or patterns such as s1_* stand for. Commas separate several."""
    found = []
    for given in patterns:
        is_one = "," not in given or folded(given) in map(folded, columns)
        for pattern in [given] if is_one else given.split(","):
            found += [pattern] if pattern in columns else _matches(pattern, columns, option)
    return list(dict.fromkeys(found))


def _matches(pattern: str, columns: Sequence[str], option: str) -> list[str]:
    key = folded(pattern)
    same = [name for name in columns if folded(name) == key]
    if hits := same or [name for name in columns if fnmatchcase(folded(name), key)]:
        return hits
    hint = nearest(pattern, columns) or f"The columns are {listed(columns)}."
    raise ValueError(f"{option} {pattern!r} matches no column. {hint}")


def unfit_numbers(name: str, values: Array) -> str | None:
    """Why a numeric column cannot be a feature, or None if it can."""
    values = values[np.isfinite(values)]
    if len(values) < 2:
        return None if len(values) else "empty"
    without_camel_case = re.sub("([a-z])([A-Z])", r"\1 \2", name)
    words = " ".join(re.findall("[a-z]+", without_camel_case.lower()))
    if _TIME_NAME.search(words) and _are_times(values, dated="date" in words):
        return "timestamps"
    if _are_ids(values, words):
        return "row IDs"
    # With no name to go by, a few steps are not enough: a table may be sorted by its classes.
    if _keeps_rising(values, fewest_rises=_ENOUGH):
        return "only rises, like a clock"
    if _keeps_rising(values[::-1], fewest_rises=_ENOUGH):
        return "only falls, like a countdown"
    return None


def _are_ids(values: Array, words: str) -> bool:
    if np.mean(values == np.floor(values)) < _NEARLY_ALL:
        return False
    if _ID_NAME.search(words) and len(np.unique(values)) > _NEARLY_ALL * len(values):
        return True
    return len(values) >= _ENOUGH and _counts_rows(values, words)


def _are_times(values: Array, dated: bool) -> bool:
    """Whether numbers only rise, or are Unix times, a spreadsheet's days or like 20240131."""
    middle = np.quantile(values, 0.5, method="higher")
    if middle > _UNIX_TIME_IN_1985:
        return True
    if dated and any(low < middle < high for low, high in _DATE_RANGES):
        return True
    return len(values) >= _ENOUGH and _keeps_rising(values, fewest_rises=1)


def _keeps_rising(values: Array, fewest_rises: int) -> bool:
    """Whether numbers rise as a clock's do, which may repeat a value and is seldom set back."""
    steps = len(values) - 1
    rises = np.count_nonzero(values[1:] > values[:-1])
    falls = np.count_nonzero(values[1:] < values[:-1])
    return bool(
        rises >= fewest_rises and rises > _CLOCK_RISES * steps and falls < _CLOCK_FALLS * steps
    )


def _counts_rows(values: Array, words: str) -> bool:
    """Whether whole numbers count the rows, in their order or shuffled."""
    if values.max() < len(values) - 1:
        return False
    if np.mean(values[1:] > values[:-1]) > _NEARLY_ALL:
        steps = np.diff(values / 2)  # Halves cannot overflow.
        mostly_even = np.mean(steps == np.median(steps)) > 1 / 2
        return bool(_COUNTER_NAME.search(words) or mostly_even)
    ordered = np.sort(values)
    return bool(np.mean(ordered[1:] == ordered[:-1] + 1) > _NEARLY_ALL)


def likely_code(values: Array) -> float | None:
    """The lowest or highest of some numbers, if it is repeated and far from the rest and from 0.

    A value at or near 0, or between 0 and the rest, is how an idle machine reads.

    Examples
    --------
    >>> readings = np.arange(50.0, 150.0)
    >>> [likely_code(np.append(readings, [each] * 5)) for each in (-999, 9999, 0, 5, 160)]
    [-999.0, 9999.0, None, None, None]
    """
    values = values[np.isfinite(values)]
    for sign in (-1, 1):
        outward = sign * values
        end = float(outward.max(initial=0))
        if not end or np.count_nonzero(outward == end) < _FEWEST_REPEATS:
            continue
        rest = np.unique(outward[outward < end])
        neighbours = rest[-max(_NEIGHBOURS, len(rest) // _NEIGHBOURS) :].tolist()
        if len(neighbours) > 1:
            gap = end - max(neighbours[-1], 0)
            if gap > _FAR_SPANS * (neighbours[-1] - neighbours[0]):
                return sign * end
    return None


def unfit_text(text: pl.Series) -> str | None:
    """Why a text column, without its gaps, cannot be a feature, or None if it can."""
    rows = len(text)
    if not rows:
        return "empty"
    if 2 * text.str.contains(_TIMESTAMP).sum() > rows:
        return "timestamps"
    distinct = text.n_unique()
    unique = distinct >= max(_ENOUGH, _MOST * rows) or distinct > max(_FEW_CATEGORIES, rows / 2)
    if distinct > _FEW_CATEGORIES or unique:
        if text.str.contains(_WITH_UNIT).sum() > _MOST * rows:
            return "numbers with units: put the unit in the header"
        if text.str.count_matches(r"\S+").sum() > _WORDS_IN_A_NAME * rows:
            return "free text"
    return "IDs or free text" if unique or distinct > limits.CATEGORIES else None
