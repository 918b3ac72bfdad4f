"""What one cell means. No other cell has a say, so a corrupt cell cannot spoil its neighbours.

A cell is read in two steps. Its *literal* is what it holds, whatever its Python type: a number,
some text or nothing. Its *meaning* is the same, with text read as a number where it spells one.

One grammar reads numbers, in Python and in files. 1,5 and 1.5 are the same number everywhere, and
so are 1,234.5 and 1.234,5. Only a cell such as 1,234 has two readings, and the decimal mark chooses
between them. Each pattern can match a text in one way only, so the time is linear in its length.
"""

import datetime
import enum
import gc
import math
import re
import struct
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from itertools import chain, starmap
from numbers import Integral
from typing import Any

import numpy as np

from filtrun.arrays import Array

TRUTH = {"true": 1.0, "false": 0.0}

_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_DASHES = dict.fromkeys(map(ord, "−–"), ord("-"))
_SPACES = dict.fromkeys(map(ord, "\u00a0\u2007\u2009\u202f\u3000"), ord(" "))
_TO_ASCII = _FULL_WIDTH | _DASHES | _SPACES | {ord("’"): ord("'")}

# An instrument writes "<5" for a reading that is off its scale. The bound is the best value known.
_BOUND = re.compile(r"[<>]=?|[≤≥]")
_UNGROUPED = re.compile(r"(?:\d++[.,]?+\d*+|[.,]\d++)(?:[eE][+-]?\d++)?|(?ai:inf|infinity)")
_TWO_READINGS = re.compile(r"(?!0)\d{1,3}(?P<mark>[.,])\d{3}")
# By the marks that stand between thousands. Groups of two digits are India's lakhs and crores.
_GROUPED = {
    ",": re.compile(r"(?!0)\d{1,3}(?:,\d{2,3})*,\d{3}(?:\.\d*+)?"),
    ".": re.compile(r"(?!0)\d{1,3}(?:\.\d{3})+(?:,\d*+)?"),
    " '": re.compile(r"\d{1,3}(?:[ ']\d{3})+(?:[.,]\d*+)?"),
}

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

Literal = float | int | str | None
Meaning = float | str | None

# Leading zeros aside, the digits of a finite float. Longer text would be slow to make an int of.
_WHOLE = re.compile(r"([+-]?)0*+([0-9]{1,309})")

_NOT_ROWS = (str, bytes, Mapping, Set)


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


def read_number(text: str, decimal: str = ".") -> float | None:
    """The number that some text spells.

    Parameters
    ----------
    text : str
        One cell. It may have padding, marks between its thousands, a currency sign, a bound such
        as ``<``, or an accountant's minus: ``(12)`` or ``12-``. True and false are 1 and 0.
    decimal : {".", ","}
        The decimal mark. It matters only to a cell such as ``1,234`` or ``1.234``.

    Returns
    -------
    float or None
        None if the text is no number. It is never NaN.

    Examples
    --------
    >>> [read_number(text) for text in ("−12", "1,5", "<5", "> 500", "+ 0.08", "12 kg")]
    [-12.0, 1.5, 5.0, 500.0, 0.08, None]
    >>> read_number("1,234"), read_number("1,234", decimal=",")
    (1234.0, 1.234)
    """
    text = text.translate(_TO_ASCII).strip()
    if (truth := TRUTH.get(text.lower())) is not None:
        return truth
    if bound := _BOUND.match(text):
        text = text[bound.end() :].lstrip()
    sign, digits = _split_sign(_without_currency(text))
    size = _unsigned(_without_currency(digits), decimal)
    return None if size is None else math.copysign(size, sign)


def _without_currency(text: str) -> str:
    """Text without a currency sign at either end."""
    if text and unicodedata.category(text[0]) == "Sc":
        return text[1:].lstrip()
    if text and unicodedata.category(text[-1]) == "Sc":
        return text[:-1].rstrip()
    return text


def _split_sign(text: str) -> tuple[int, str]:
    """The sign, as 1 or -1, and the rest of the text."""
    if text.startswith("+"):
        return 1, text[1:].lstrip()
    if text.startswith("-"):
        return -1, text[1:].lstrip()
    if text.startswith("(") and text.endswith(")"):
        return -1, text[1:-1]
    if text.endswith("-"):
        return -1, text[:-1]
    return 1, text


def _unsigned(digits: str, decimal: str) -> float | None:
    """The value of digits, with the marks between them."""
    ambiguous = _TWO_READINGS.fullmatch(digits)
    if ambiguous and ambiguous["mark"] != decimal:
        return float(digits.replace(ambiguous["mark"], ""))
    if _UNGROUPED.fullmatch(digits):
        return float(digits.replace(",", "."))
    for marks, pattern in _GROUPED.items():
        if pattern.fullmatch(digits):
            closed = digits.translate(dict.fromkeys(map(ord, marks)))
            return float(closed.replace(",", "."))
    return None


def is_gap(value: object) -> bool:
    """Whether a label is None, NaN or the like. Text never is: a class may be called "NA"."""
    return not isinstance(value, str | bytes) and literal(value) is None


def unmasked(X: Any) -> Any:
    """X, with NaN for the cells that a masked array hides. The other cells keep their values."""
    if not isinstance(X, np.ma.MaskedArray) or not X.mask.any():
        return X
    kind = X.dtype.kind
    fits_floats = kind in "bf" or (kind in "iu" and not _has_long_numbers(X.data))
    return np.where(X.mask, np.nan, X.data if fits_floats else X.data.astype(object))


def _has_long_numbers(numbers: Any) -> bool:
    """Whether some of an array's numbers are so large that floats would round whole ones."""
    return bool(((numbers >= EXACT_WHOLE) | (numbers <= -EXACT_WHOLE)).any())


def spelled(cell: object) -> str | None:
    """A value as a text column would hold it: 3.0 is "3", and NaN is missing."""
    if isinstance(cell, float):
        return None if math.isnan(cell) else repr(float(cell)).removesuffix(".0")
    return None if cell is None else str(cell)


class Codebook:
    """Finds a cell's *code*: its index among some categories, or NaN if it is none of them.

    A cell is the category that is spelled as it is. Failing that, it is the only category with its
    number, or with its text in another letter case. If several have that, it is none of them.

    Examples
    --------
    >>> book = Codebook(["1.1", "1.10", "007", "beta"])
    >>> [book.code(cell) for cell in ("1.10", 7.0, "BETA", 1.1)]
    [1.0, 2.0, 3.0, nan]
    """

    def __init__(self, categories: Iterable[object]) -> None:
        self._literals = [literal(category) for category in categories]
        # The type is part of the key, since a float can equal an int that it only rounds.
        self._by_literal: dict[tuple[type, Literal], float] = {}
        self._by_likeness: dict[Meaning, list[int]] = defaultdict(list)
        for code, held in enumerate(self._literals):
            self._by_literal.setdefault((type(held), held), float(code))
            self._by_likeness[_likeness(held)].append(code)

    def __reduce__(self) -> tuple[Any, ...]:
        # skops, with which MLflow saves a model, cannot store the keys of the dictionaries.
        return type(self), (self._literals,)

    def code(self, cell: object) -> float:
        """One cell's code."""
        if type(cell) is str and (found := self._by_literal.get((str, cell))) is not None:
            return found
        if type(cell) is int and (found := self._by_int.get(cell)) is not None:
            return found
        return self._looked_up(cell)

    def _looked_up(self, cell: object) -> float:
        held = literal(cell)
        if (found := self._by_literal.get((type(held), held))) is not None:
            return found
        alike = self._by_likeness.get(_likeness(held), [])
        if alike and (digits := _long_whole(held)) is not None:
            alike = [code for code in alike if _long_whole(self._literals[code]) in (None, digits)]
        return float(alike[0]) if len(alike) == 1 else math.nan

    @cached_property
    def _by_int(self) -> dict[int, float]:
        """The codes of the categories' whole numbers, which are many in a column of IDs."""
        whole = (int(number) for number in self._numbers.tolist() if number.is_integer())
        return {number: self._looked_up(number) for number in whole}

    @cached_property
    def takes_floats(self) -> bool:
        """Whether a number has the same code after it is rounded to a float."""
        return not _has_long_numbers(self._numbers[np.isfinite(self._numbers)])

    def codes_of_floats(self, values: Array) -> Array:
        """`code` of each of an array's floats."""
        at = np.searchsorted(self._numbers, values)
        known = (self._numbers[at] == values) | np.isnan(values)
        return np.where(known, self._number_codes[at], np.nan)

    @cached_property
    def _numbers(self) -> Array:
        """The categories' numbers in order, and then NaN, which NumPy sorts last."""
        numbers = [key for key in self._by_likeness if isinstance(key, float)]
        return np.array([*sorted(numbers), np.nan])

    @cached_property
    def _number_codes(self) -> Array:
        return np.array([self._looked_up(number) for number in self._numbers.tolist()])


def _likeness(held: Literal) -> Meaning:
    """What stays of a literal when pandas respells it, or a person types it in another case."""
    number = plain_number(held)
    return held.casefold() if number is None and isinstance(held, str) else number


def _long_whole(held: Literal) -> int | None:
    """A literal's exact value, if it gives all the digits of a number that a float would round."""
    if not isinstance(held, str):
        return held if isinstance(held, int) else None
    match = _WHOLE.fullmatch(held)
    if match is None:
        return None
    whole = int(match[1] + match[2])
    return whole if abs(whole) >= EXACT_WHOLE else None


def array_of_rows(rows: Sequence[Any]) -> Array:
    """An array of numbers if that changes no cell, and otherwise an array of the cells.

    NumPy would choose one type for all the cells, so one word would turn every number into text.
    """
    row_types = set(map(type, rows))
    if row_types == {np.ndarray} and len({(row.dtype, row.shape) for row in rows}) == 1:
        _require_rows(rows[:1])
        return np.array(rows)
    width = _width(rows, row_types)
    types = set(map(type, chain.from_iterable(rows)))
    if types and types <= NUMBER_TYPES:
        one_type = len(types) == 1
        with suppress(OverflowError, struct.error):  # A whole number is too long for the type.
            numbers = _packed(rows, width, np.dtype(types.pop() if one_type else np.float64))
            if one_type or not _has_long_numbers(numbers):
                return numbers
    flat = np.fromiter(chain.from_iterable(rows), object, len(rows) * width)
    return flat.reshape(len(rows), width)


def _packed(rows: Sequence[Any], width: int, dtype: np.dtype[Any]) -> Array:
    """Rows of numbers as an array. `struct` converts them several times as fast as NumPy does."""
    pack_row = struct.Struct(f"{width}{dtype.char}").pack
    content = bytearray().join(starmap(pack_row, rows))
    return np.frombuffer(content, dtype).reshape(len(rows), width)


def _width(rows: Sequence[Any], row_types: set[type]) -> int:
    """The length of each row."""
    if not row_types <= {list, tuple}:
        _require_rows(rows)
    if len(set(map(len, rows))) > 1:
        at = next(i for i, row in enumerate(rows) if len(row) != len(rows[0]))
        raise ValueError(
            f"Row {at} of X has {len(rows[at])} cells, and row 0 has {len(rows[0])}. Write None "
            "for a cell that is missing."
        )
    return len(rows[0]) if rows else 0


def _require_rows(rows: Sequence[Any]) -> None:
    for at, row in enumerate(rows):
        is_list = isinstance(row, Collection) and not isinstance(row, _NOT_ROWS)
        if not is_list or getattr(row, "ndim", 1) != 1:
            raise ValueError(
                f"X must be a list of rows, each a list of cells, and its item {at} is of type "
                f"{type(row).__name__}. Reshape your data: one row alone is [row], and "
                "either all rows are dicts or none is."
            )
