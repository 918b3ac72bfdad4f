"""A target column that holds a quantity."""

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.data.limits import LARGEST_TARGET
from filtrun.data.schema import MissingCodes
from filtrun.data.targets import is_quantity
from filtrun.files.features import likely_code
from filtrun.files.numbers import Notation, without_codes
from filtrun.phrases import clipped, counted

# A number with a zero in front, such as 020, is a code.
_CODE = r"^0[0-9]"
_PERCENT_SIGN = r"\s*[%％](\)?)\s*$"
# A spreadsheet's accounting format writes 0 as a dash beside the currency sign.
_ACCOUNTING_ZERO = r"^\s*(\p{Sc}\s*[-−–—]|[-−–—]\s*\p{Sc})\s*$"
# More classes than this that are numbers may well be a quantity.
_FEW_CLASSES = 10


def holds_quantity(text: pl.Series, codes: MissingCodes) -> bool:
    """Whether most of a column's cells are numbers, which look like measurements."""
    filled = _filled(_plain(text, codes, Notation()))
    numbers = Notation().read(filled).values
    numbers = numbers[np.isfinite(numbers)]
    if 2 * len(numbers) <= len(filled) or filled.str.contains(_CODE).any():
        return False
    return is_quantity(numbers)


def could_be_quantity(labels: Array) -> bool:
    """Whether many of the classes are numbers."""
    classes = pl.Series(list(map(str, set(labels.tolist()))))
    numbers = Notation().read(_plain(classes, MissingCodes(), Notation())).values
    return bool(np.isfinite(numbers).sum() > _FEW_CLASSES)


def target_numbers(
    text: pl.Series, name: str, codes: MissingCodes, notation: Notation
) -> tuple[Array, Array]:
    """The mask of the cells that are finite numbers, and those. Most filled cells must be."""
    plain = _plain(text, codes, notation)
    numbers = notation.read(plain).values
    present = np.isfinite(numbers)
    if 2 * present.sum() <= len(_filled(plain)):
        words = _filled(plain.filter(~present))
        found = f"cells such as {clipped(words[0])!r}" if len(words) else "no cells"
        raise ValueError(f"Column {name!r} has {found}, and a regressor's target must be numbers.")
    if len(huge := np.flatnonzero(present & (np.abs(numbers) > LARGEST_TARGET))):
        raise ValueError(
            f"{clipped(text[int(huge[0])])!r} in column {name!r} is past the limit of "
            f"{LARGEST_TARGET:g} for a target. Remove that row."
        )
    return present, numbers[present]


def far_target(targets: Array) -> list[str]:
    """A remark on a value that looks like a code for a missing target, if there is one."""
    code = likely_code(targets)
    if code is None:
        return []
    rows = counted(int(np.sum(targets == code)), "row")
    return [f"The target {cells.spelled(code)}, in {rows}, is far from the rest, and is kept."]


def _plain(text: pl.Series, codes: MissingCodes, notation: Notation) -> pl.Series:
    """A target's cells without missing codes, and with 61% as 61 and `$ -` as 0."""
    text = without_codes(text, codes, notation)
    text = text.str.replace(_PERCENT_SIGN, "${1}").str.replace(_ACCOUNTING_ZERO, "0")
    return without_codes(text, codes, notation)


def _filled(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars().drop_nulls()
    return text.filter(~text.str.to_lowercase().is_in(list(cells.MISSING)))
