"""The one layout of every command's text, and all that is printed beside it.

A report is a sequence of *blocks*: lines of text and tables. It says nothing of widths or streams.
Users' text stays text in both: it is never markup, and never a control sequence.
"""

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, TextIO

from filtrun.phrases import printable

if TYPE_CHECKING:
    from rich.console import Console


# Wide enough that no table is folded in a log.
_WIDTH_OF_A_FILE = 200
# A setting in a message, unless it is inside a quoted name of the user's.
_SETTING = re.compile(r"""(?<![\w'"])(budget|class_weight|false_alarms|slack)="?([\w.+-]*\w)"?""")


class TextTable(NamedTuple):
    """Rows under a header.

    Attributes
    ----------
    header : sequence of str
        The columns' titles.
    rows : iterable of sequences
        The cells.
    figures : collection of int, optional
        The places of the columns that line up on the right. By default, all but the first do.
    """

    header: Sequence[str]
    rows: Iterable[Sequence[object]]
    figures: Collection[int] | None = None


Block = str | TextTable
Report = Iterator[Block]
BLANK = ""


def render(report: Iterable[Block]) -> None:
    """Print a report on standard output. Lines are wrapped for a terminal, and not for a file."""
    for block in report:
        if isinstance(block, TextTable):
            _print_table(block)
        else:
            print(_wrapped(printable(block)), flush=True)


def note(*lines: str) -> None:
    """Print lines on standard error. The work goes on if nothing reads that any more."""
    try:
        for line in lines:
            print(printable(line), file=sys.stderr)
    except OSError:
        discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Keep Python from failing again when it flushes a broken stream on its way out."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def in_option_terms(message: str) -> str:
    """A classifier's message, with its settings written as the options that give them.

    Examples
    --------
    >>> in_option_terms('Use budget=3, or class_weight="balanced".')
    'Use --budget 3, or --class-weight balanced.'
    """
    text = _SETTING.sub(lambda found: f"--{found[1].replace('_', '-')} {found[2]}", message)
    return text.replace("a lower budget", "a lower --budget")


def _wrapped(line: str) -> str:
    if not sys.stdout.isatty():
        return line
    return textwrap.fill(
        line,
        shutil.get_terminal_size().columns,
        subsequent_indent=" " * (len(line) - len(line.lstrip())),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _print_table(table: TextTable) -> None:
    import rich.table

    figures = range(1, len(table.header)) if table.figures is None else table.figures
    drawn = rich.table.Table(box=None, pad_edge=False)
    for place, name in enumerate(table.header):
        side: rich.table.JustifyMethod = "right" if place in figures else "left"
        drawn.add_column(printable(name), justify=side, overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(printable, row))
    _console().print(drawn)


def _console(stderr: bool = False) -> "Console":
    """A Rich console that reads no markup. Pass users' text through `printable` first."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _WIDTH_OF_A_FILE
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)
