"""Which columns of a training table can be features."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.files.headers import folded, nearest
from filtrun.phrases import listed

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
