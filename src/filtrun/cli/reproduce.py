"""`filtrun reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from filtrun.cli import terminal


def reproduce(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where the files go.")
    ],
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="figure2, figure3, figure4, figure5, transition, tradeoff, filtration, linear, "
            "bracket or factors. Can be repeated.",
        ),
    ] = None,
) -> None:
    """Redraw the paper's figures, and measure its examples.

    Each figure is written as NAME.png and NAME.pdf, with its numbers in NAME.csv.
    """
    from filtrun.paper.reproduction import reproduce

    with terminal.progress("Reproducing") as update:
        names = reproduce(output, only or (), progress=update)
    terminal.say(f"Wrote PNG, PDF and CSV files to {output}: {', '.join(names)}.")
