"""What one cell means. No other cell has a say, so a corrupt cell cannot spoil its neighbours.

A cell is read in two steps. Its *literal* is what it holds, whatever its Python type: a number,
some text or nothing. Its *meaning* is the same, with text read as a number where it spells one.
"""

import datetime
import enum
import gc
import math
import sys
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.data.number_grammar import TRUTH, read_number

# In lower case, without padding. "<na>" and "nat" are how pandas spells its own gaps.
MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "-nan", "+nan", "null", "<na>", "nat"})
# The literal of an object that is too large to spell, or that raises when it is asked.
UNREADABLE = "<unreadable>"
# From here on, float64 cannot tell neighbouring whole numbers apart.
EXACT_WHOLE = 2.0**53
TIMES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
# Python's and NumPy's own real numbers, without subclasses, which may behave in any way.
NUMBER_TYPES = frozenset(
    {bool, int, float, *(np.dtype(code).type for code in "?efd" + np.typecodes["AllInteger"])}
)

# An object's text is asked for only if it has this few parts, of this few bytes each. Lists that
# share their items can be tiny in memory and yet take gigabytes to print.
_MOST_PARTS = 200
_MOST_BYTES = 4096
# These print as a short name, whatever they refer to.
_NAMED = (type, enum.Enum, *TIMES)
# Rounding to single precision moves a number by less than this share, unless it is out of range.
_SINGLE_ROUNDING = 1e-7

Literal = float | int | str | None
Meaning = float | str | None


def literal(cell: object) -> Literal:
    """A cell's number, or its text without padding, or None if it is missing. Never raises.

    True and "true" are 1.0. A number is an int only if it is too long for a float to hold exactly.
    """
    try:
        if type(cell) is float:
            return None if math.isnan(cell) else cell
        return _of_text(cell) if type(cell) is str else _of_object(cell)
    except Exception:  # The cell's own methods may raise anything.
        return UNREADABLE


def _of_text(text: str) -> Literal:
    text = text.strip()
    if text.endswith("\0"):  # Fields of a fixed width are padded with NUL, which NumPy drops too.
        text = text.rstrip("\0" + "".join(filter(str.isspace, set(text))))
    lower = text.lower()
    return None if lower in MISSING else TRUTH.get(lower, text)


def _of_object(cell: Any) -> Literal:
    if cell is None or cell is np.ma.masked:
        return None
    if isinstance(cell, bytes):
        return _of_text(cell.decode(errors="replace"))
    if isinstance(cell, (str, *TIMES)):
        return _of_text(str(cell))
    if isinstance(cell, complex | np.complexfloating):
        # One complex cell makes NumPy and pandas turn all its neighbours complex.
        is_real = cell.imag == 0 or math.isnan(cell.real)
        return _of_number(cell.real) if is_real else str(cell)
    if isinstance(cell, np.ndarray) and (cell.ndim or cell.dtype.kind not in "biuf"):
        return UNREADABLE
    if hasattr(cell, "__float__"):
        return _of_number(cell)
    return _of_text(str(cell)) if _is_small(cell) else UNREADABLE


def _of_number(cell: Any) -> Literal:
    try:
        value = float(cell)
    except OverflowError:  # As a gap, it would leave the order that a one-way radius relies on.
        return math.inf if cell > 0 else -math.inf
    if EXACT_WHOLE <= abs(value) < math.inf and isinstance(cell, Integral | Decimal):
        return int(cell)
    return None if math.isnan(value) else value


def _is_small(cell: object) -> bool:
    """Whether an object is quick to print, judged in a bounded number of steps."""
    pending = [cell]
    for _ in range(_MOST_PARTS):
        part = pending.pop()
        if not isinstance(part, _NAMED):
            # An array hides its items from the garbage collector.
            if isinstance(part, np.ndarray) or sys.getsizeof(part) > _MOST_BYTES:
                return False
            pending += gc.get_referents(part)
        if not pending:
            return True
    return False


def plain_number(held: Literal) -> float | None:
    """A literal's number, if it is one or is text that pandas would turn into one, such as 007."""
    if held is None or (isinstance(held, str) and "_" in held):  # Python alone reads 1_000.
        return None
    try:
        return float(held)
    except ValueError:
        return None


def meaning(cell: object, decimal: str = ".") -> Meaning:
    """A cell's number, or else its text without padding, or None if it is missing.

    So 1, 1.0, "1" and True mean the same, as they must: one bad cell makes pandas respell the rest.
    For that reason too, "1.234" is never a thousand. The decimal mark settles only "1,234".

    >>> [meaning(cell) for cell in (True, " 1,5 ", "<5", "n/a", " red ", [1, 2])]
    [1.0, 1.5, 5.0, None, 'red', '[1, 2]']
    """
    held = literal(cell)
    if not isinstance(held, str):
        return None if held is None else float(held)
    value = plain_number(held)  # The grammar agrees with it, and takes ten times as long.
    if value is None:
        value = read_number(held, decimal if "," in held else ".")
    return held if value is None else value


def number(cell: object, decimal: str = ".") -> float:
    """A cell of a numeric column: NaN for anything but a number."""
    if type(cell) is float:
        return cell
    value = meaning(cell, decimal)
    return value if isinstance(value, float) else math.nan


def is_gap(value: object) -> bool:
    """Whether a label is None, NaN or the like. Text never is: a class may be called "NA"."""
    return not isinstance(value, str | bytes) and literal(value) is None


def unmasked(X: Any) -> Any:
    """X, with NaN for the cells that a masked array hides. The other cells keep their values."""
    if not isinstance(X, np.ma.MaskedArray) or not X.mask.any():
        return X
    kind = X.dtype.kind
    fits_floats = kind in "bf" or (kind in "iu" and not has_long_numbers(X.data))
    return np.where(X.mask, np.nan, X.data if fits_floats else X.data.astype(object))


def has_long_numbers(numbers: Any) -> bool:
    """Whether some of an array's numbers are so large that floats would round whole ones."""
    return bool(((numbers >= EXACT_WHOLE) | (numbers <= -EXACT_WHOLE)).any())


def spelled(cell: object) -> str | None:
    """A value as a text column would hold it: 3.0 is "3", and NaN is missing."""
    if isinstance(cell, float):
        return None if math.isnan(cell) else repr(float(cell)).removesuffix(".0")
    return None if cell is None else str(cell)


@dataclass(frozen=True)
class MissingCodes:
    """Numbers and words that stand for a missing cell.

    A number matches in any spelling, and a word in any letter case.

    Attributes
    ----------
    typed : tuple of str
        The codes, as the user gave them.

    Examples
    --------
    >>> codes = MissingCodes(("-999", "none"))
    >>> [codes.has(cell) for cell in (-999, "-999.0", " None", 999)]
    [True, True, True, False]
    """

    typed: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.typed)

    @cached_property
    def words(self) -> list[str]:
        """The codes that are no numbers, in lower case."""
        return [code.strip().lower() for code in self.typed if math.isnan(number(code))]

    @cached_property
    def numbers(self) -> list[float]:
        """The codes that are numbers, and what a column of single precision makes of them."""
        exact = np.array([number(code) for code in self.typed], float)
        exact = exact[~np.isnan(exact)]
        with np.errstate(over="ignore"):
            single = exact.astype(np.float32).astype(float)
        in_range = np.isclose(single, exact, rtol=_SINGLE_ROUNDING, atol=0)
        return np.union1d(exact, single[in_range]).tolist()

    def has(self, cell: object, decimal: str = ".") -> bool:
        """Whether a cell is one of the codes."""
        value = meaning(cell, decimal)
        if isinstance(value, str):
            return value.lower() in self.words
        return value in self.numbers

    def masked(self, values: Array) -> Array:
        """Numbers with NaN in place of the codes. It is the same array if it has none."""
        if not self.numbers:
            return values
        coded = np.isin(values, self.numbers)
        return np.where(coded, np.nan, values) if coded.any() else values
