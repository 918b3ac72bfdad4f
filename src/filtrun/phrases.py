"""Counts, lists and users' text, as messages show them."""

from collections.abc import Sequence

_ELLIPSIS = "..."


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
