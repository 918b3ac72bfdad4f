"""A target column that holds a quantity."""

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.files.numbers import Notation
from filtrun.files.target_column import BOUNDS
from filtrun.models.quantities import LARGEST_TARGET, is_quantity
from filtrun.phrases import clipped

# A number with a zero in front, such as 020, is a code.
_CODE = r"^0[0-9]"


def holds_quantity(text: pl.Series) -> bool:
    """Whether most of a column's cells are numbers, which look like measurements."""
    filled = _filled(text)
    numbers = _under_either_mark(filled.filter(~filled.str.contains_any(list(BOUNDS))))
    numbers = numbers[np.isfinite(numbers)]
    if 2 * len(numbers) <= len(filled) or filled.str.contains(_CODE).any():
        return False
    return is_quantity(numbers)


def rows_with_numbers(text: pl.Series, name: str) -> Array:
    """The mask of the cells that are finite numbers, if most of those that are not empty are."""
    present = np.isfinite(_under_either_mark(text))
    if 2 * present.sum() <= len(_filled(text)):
        words = _filled(text.filter(~present))
        found = f"cells such as {clipped(words[0])!r}" if len(words) else "no cells"
        raise ValueError(f"Column {name!r} has {found}, and a regressor's target must be numbers.")
    return present


def target_numbers(text: pl.Series, notation: Notation, name: str) -> Array:
    """The cells that `rows_with_numbers` selected, as the file writes its numbers."""
    numbers = notation.read(text).values
    unfit = np.flatnonzero(~(np.abs(numbers) <= LARGEST_TARGET))
    if not len(unfit):
        return numbers
    cell = clipped(text[int(unfit[0])])
    if np.isnan(numbers[unfit[0]]):
        problem = f"is no number with the decimal mark {notation.decimal!r}. See --decimal"
    else:
        problem = f"is past the limit of {LARGEST_TARGET:g} for a target. Remove that row"
    raise ValueError(f"{cell!r} in column {name!r} {problem}.")


def _filled(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars().drop_nulls()
    return text.filter(~text.str.to_lowercase().is_in(list(cells.MISSING)))


def _under_either_mark(text: pl.Series) -> Array:
    """The cells as numbers, before the file's decimal mark is known."""
    numbers = Notation().read(text)
    if len(numbers.words):
        numbers.values[numbers.words] = Notation(",").read(text.gather(numbers.words)).values
    return numbers.values
