"""Printing words, where `terminal` prints lines and tables of figures."""

from collections.abc import Collection, Iterable, Sequence

from filtrun.cli.terminal import console
from filtrun.phrases import printable


def paragraph(text: str) -> None:
    """Print text, wrapped to the terminal."""
    screen = console()
    screen.print(printable(text), soft_wrap=not screen.is_terminal)


def show_columns(
    header: Sequence[str], rows: Iterable[Sequence[object]], figures: Collection[int] = ()
) -> None:
    """Print a table of text. The columns whose places are in `figures` line up on the right."""
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for place, name in enumerate(header):
        is_figure = place in figures
        table.add_column(printable(name), justify="right" if is_figure else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console().print(table)
