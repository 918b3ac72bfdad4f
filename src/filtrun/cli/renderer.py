"""The one layout of every command's text.

A report is a sequence of *blocks*: lines of text and tables. It says nothing of widths or streams.
Users' text stays text in both: it is never markup, and never a control sequence.
"""

import shutil
import sys
import textwrap
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from filtrun.cli.terminal import console
from filtrun.phrases import printable


class Table(NamedTuple):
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


Block = str | Table
Report = Iterator[Block]
BLANK = ""


def render(report: Iterable[Block]) -> None:
    """Print a report on standard output. Lines are wrapped for a terminal, and not for a file."""
    for block in report:
        if isinstance(block, Table):
            _print_table(block)
        else:
            print(_wrapped(printable(block)), flush=True)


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


def _print_table(table: Table) -> None:
    import rich.table

    figures = range(1, len(table.header)) if table.figures is None else table.figures
    drawn = rich.table.Table(box=None, pad_edge=False)
    for place, name in enumerate(table.header):
        side: rich.table.JustifyMethod = "right" if place in figures else "left"
        drawn.add_column(printable(name), justify=side, overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(printable, row))
    console().print(drawn)
