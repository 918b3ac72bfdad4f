"""What one cell means. No other cell has a say, so a corrupt cell cannot spoil its neighbours."""

import math
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

# In lower case, without padding. "<na>" and "nat" are how pandas spells its own gaps.
MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat"})
TRUTH = {"true": 1.0, "false": 0.0}

Meaning = float | str | None


def meaning(cell: object) -> Meaning:
    """A cell's number, or else its text without padding, or None if it is missing.

    So 1, 1.0, "1" and True mean the same, as they must: one bad cell makes pandas respell the rest.
    """
    if isinstance(cell, float | int | Real | Decimal | np.bool_):
        try:
            return None if math.isnan(number := float(cell)) else number
        except (OverflowError, ValueError):
            return None
    if cell is None:
        return None
    text = (cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)).strip()
    if (lower := text.lower()) in MISSING:
        return None
    if lower in TRUTH:
        return TRUTH[lower]
    try:
        return text if "_" in text else meaning(float(text))
    except ValueError:
        return text


def is_gap(value: object) -> bool:
    """Whether a label is None, NaN or the like. Text never is: a class may be called "NA"."""
    return not isinstance(value, str | bytes) and meaning(value) is None


def unmasked(X: Any) -> Any:
    """X, with NaN for the cells that a masked array hides."""
    if not isinstance(X, np.ma.MaskedArray) or not X.mask.any():
        return X
    return np.where(X.mask, np.nan, X.data if X.dtype.kind in "biuf" else X.data.astype(object))


def number(cell: object) -> float:
    """A cell of a numeric column: NaN for anything but a number."""
    value = meaning(cell)
    return value if isinstance(value, float) else math.nan


def spelled(cell: object) -> str | None:
    """A value as a text column would hold it: 3.0 is "3", and NaN is missing."""
    if isinstance(cell, float):
        return None if math.isnan(cell) else repr(float(cell)).removesuffix(".0")
    return None if cell is None else str(cell)
