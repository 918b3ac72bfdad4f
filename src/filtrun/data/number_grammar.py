"""Numbers as people write them: the one grammar for cells in Python and in files.

A cell is read by itself. 1,5 and 1.5 are the same number everywhere, and so are 1,234.5 and
1.234,5. Only a cell such as 1,234 has two readings, and the decimal mark chooses between them.

Each pattern can match a text in one way only, so the time is linear in the length of a cell.
"""

import math
import re
import unicodedata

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
    doubt = _TWO_READINGS.fullmatch(digits)
    if doubt and doubt["mark"] != decimal:
        return float(digits.replace(doubt["mark"], ""))
    if _UNGROUPED.fullmatch(digits):
        return float(digits.replace(",", "."))
    for marks, pattern in _GROUPED.items():
        if pattern.fullmatch(digits):
            closed = digits.translate(dict.fromkeys(map(ord, marks)))
            return float(closed.replace(",", "."))
    return None
