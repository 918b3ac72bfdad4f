"""Counts, lists and users' text, as messages show them."""

from collections.abc import Sequence


def listed(names: Sequence[object], most: int = 6) -> str:
    """The first few names, for a message."""
    shown = ", ".join(clipped(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def clipped(text: object, most: int = 40) -> str:
    """Text that is short enough for a message."""
    return str(text) if len(str(text)) <= most else f"{str(text)[: most - 3]}..."


def counted(count: int, noun: str) -> str:
    """A count with its noun: "1 row", "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
