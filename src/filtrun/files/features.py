"""Which columns of a training table can be features."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from filtrun.core import limits
from filtrun.files.headers import folded, locate
from filtrun.kernels.compile import Array

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIMESTAMP = (
    r"(?i)^\s*([0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}|[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2,4}"
    rf"|[0-9]{{1,2}}:[0-9]{{2}}(:[0-9.]+)?|[0-9]{{1,2}}[- ]{_MONTH}[-, ]+[0-9]{{2,4}}"
    rf"|{_MONTH} [0-9]{{1,2}},? [0-9]{{4}})([ TZ+].*)?$"
)
_WITH_UNIT = r"^\s*[+-]?[0-9][0-9.,]*\s*[^0-9\s]{1,6}\s*$"
_ID_WORDS = {"id", "uuid", "guid", "index", "idx", "rowid", "serial"}
_TIME_WORDS = {"time", "timestamp", "date", "datetime", "epoch", "ts"}
# With fewer rows, distinct or rising values are no sign of anything.
_ENOUGH = 12


def matching(patterns: Iterable[str], columns: Sequence[str], option: str) -> list[str]:
    """The columns that names or patterns such as s1_* stand for. Commas separate several."""
    keys, found = [folded(name) for name in columns], []
    for given in patterns:
        for pattern in [given] if folded(given) in keys else given.split(","):
            key = folded(pattern)
            hits = [name for name, own in zip(columns, keys, strict=True) if fnmatchcase(own, key)]
            if key in keys or not hits:
                try:
                    hits = [columns[j] for j in locate([pattern.strip()], columns, "the table")]
                except ValueError as error:
                    raise ValueError(f"{option}: {str(error).partition(' If those')[0]}") from None
            found += hits
    return list(dict.fromkeys(found))


def unfit_numbers(name: str, values: Array) -> str | None:
    """Why a numeric column cannot be a feature, or None if it can."""
    values = values[~np.isnan(values)]
    if not len(values):
        return "empty"
    words = set(re.split("[^a-z]+", re.sub("([a-z])([A-Z])", r"\1 \2", name).lower()))
    if len(values) < _ENOUGH and not words & _ID_WORDS:
        return None
    rising = np.mean(values[1:] > values[:-1]) if len(values) > 1 else 0
    if words & _TIME_WORDS and (rising > 0.95 or np.median(values) > 5e8 or _dates(values, words)):
        return "timestamps"
    if np.mean(values == np.floor(values)) < 0.95:
        return None
    if rising > 0.95:
        return "row IDs"
    if values.max() < len(values) - 1 and not words & _ID_WORDS:
        return None
    distinct = np.unique(values)
    counting = np.mean(distinct[1:] == distinct[:-1] + 1) > 0.95 if len(distinct) > 1 else False
    named = bool(words & _ID_WORDS) or name == "unnamed_1"
    return "row IDs" if len(distinct) > 0.95 * len(values) and (named or counting) else None


def _dates(values: Array, words: set[str]) -> bool:
    """Whether numbers are days as a spreadsheet counts them, or are written like 20240131."""
    middle = np.median(values)
    return "date" in words and (25_000 < middle < 60_000 or 19e6 < middle < 21e6)


def unfit_text(text: pl.Series) -> str | None:
    """Why a text column, without its gaps, cannot be a feature, or None if it can."""
    rows, distinct = len(text), text.n_unique()
    if 2 * text.str.contains(_TIMESTAMP).sum() > rows:
        return "timestamps"
    unique = distinct >= max(_ENOUGH, 0.9 * rows) or distinct > max(50, rows / 2)
    if distinct > 50 or unique:
        if text.str.contains(_WITH_UNIT).sum() > 0.9 * rows:
            return "numbers with units: put the unit in the header"
        if text.str.count_matches(r"\S+").sum() > 4 * rows:
            return "free text"
    return "IDs or free text" if unique or distinct > limits.CATEGORIES else None
