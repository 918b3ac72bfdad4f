"""Counts, lists, amounts and users' text, as messages and plots show them."""

import decimal
import math
from collections.abc import Sequence

_ELLIPSIS = "..."

_DIGITS = 4
# A float has no more digits that mean something.
_MOST_DIGITS = 15
# From this size on, an amount is shown with an exponent.
_LONG_NUMBER = 1e12


def listed(names: Sequence[object], most: int = 6) -> str:
    """The first `most` names, for a message.

    Examples
    --------
    >>> listed(["a", "b", "c", "d"], most=2)
    'a, b and 2 more'
    """
    shown = ", ".join(clipped(name) for name in names[:most])
    if len(names) <= most:
        return shown
    return f"{shown} and {len(names) - most:,} more"


def clipped(text: object, most: int = 40) -> str:
    """Text with its end cut off, if it has over `most` characters.

    Examples
    --------
    >>> clipped("temperature", most=7)
    'temp...'
    """
    whole = str(text)
    if len(whole) <= most:
        return whole
    return whole[: most - len(_ELLIPSIS)] + _ELLIPSIS


def counted(count: int, noun: str) -> str:
    """A count with its noun.

    Examples
    --------
    >>> counted(1, "row"), counted(1200, "row")
    ('1 row', '1,200 rows')
    """
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"


def printable(text: object, most: int | None = None) -> str:
    r"""Users' text on one line, so that it cannot steer a terminal or reverse what follows it.

    Parameters
    ----------
    text : object
        Anything. It is shown as `str` shows it.
    most : int, optional
        A longer text has its middle cut out, to leave this many characters.

    Returns
    -------
    str
        The text, with each control or invisible character spelled out.

    Examples
    --------
    >>> print(printable("red\x1b[31m\n"))
    red\x1b[31m\n
    >>> printable("temperature", most=7)
    'tem…ure'
    """
    shown = "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))
    if most is None or len(shown) <= most:
        return shown
    head = most // 2
    tail = most - head - 1
    return f"{shown[:head]}…{shown[len(shown) - tail :]}"


def amount(number: float, digits: int = _DIGITS) -> str:
    """A number to so many digits, or to its last whole one.

    Examples
    --------
    >>> amount(21530.4), amount(0.012345), amount(3e20), amount(1013.25, digits=5)
    ('21,530', '0.01235', '3e+20', '1,013.2')
    """
    return f"{number:z,.0f}" if _is_shown_whole(number, digits) else f"{number:z,.{digits}g}"


def bound(number: float, upper: bool, digits: int = _DIGITS) -> str:
    """An `amount` that is rounded outwards, so that a proved bound stays true.

    Examples
    --------
    >>> bound(2.71828, upper=False), bound(2.71828, upper=True), bound(21530.4, upper=True)
    ('2.718', '2.719', '21,531')
    """
    exact = decimal.Decimal(repr(float(number)))
    kept = exact.adjusted() + 1 if _is_shown_whole(number, digits) else digits
    rounding = decimal.ROUND_CEILING if upper else decimal.ROUND_FLOOR
    return amount(float(decimal.Context(kept, rounding).create_decimal(exact)), digits)


def digits_to_tell(low: float, high: float) -> int:
    """How many digits the numbers of a range need, so that their differences show.

    Examples
    --------
    >>> digits_to_tell(10, 90), digits_to_tell(1013.1, 1013.4)
    (4, 6)
    """
    if not 0 < high - low < math.inf:
        return _DIGITS
    shared = math.floor(math.log10(max(abs(low), abs(high)) / (high - low)))
    return min(_DIGITS + max(shared - 1, 0), _MOST_DIGITS)


def is_negligible(part: float, whole: float) -> bool:
    """Whether a part is too small to show in the `amount` of its whole, as rounding errors are."""
    return bool(abs(part) <= abs(whole) / 10 ** (_DIGITS + 1))


def signed(number: float) -> str:
    """An `amount` that has its sign even if it is positive.

    Examples
    --------
    >>> signed(1.5), signed(-2000), signed(0)
    ('+1.5', '-2,000', '0')
    """
    return f"+{amount(number)}" if number > 0 else amount(number)


def _is_shown_whole(number: float, digits: int) -> bool:
    return bool(10 ** (digits - 1) <= abs(number) < _LONG_NUMBER)
