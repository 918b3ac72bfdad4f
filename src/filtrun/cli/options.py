"""Arguments that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from filtrun.files.read_options import ReadOptions


def repeatable(text: str, metavar: str = "COL") -> Any:
    """An option that can be given several times."""
    return typer.Option(metavar=metavar, help=f"{text} Can be repeated.")


def output_file(metavar: str, text: str) -> Any:
    """-o, for something that cannot go to standard output."""
    return typer.Option("--output", "-o", metavar=metavar, help=text, callback=_a_file)


def _a_file(output: Path | None) -> Path | None:
    if str(output) == "-":
        raise ValueError("This output is written to a file. Give its name after -o.")
    return output


Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `filtrun fit` wrote.")]
Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A CSV, TSV, Parquet or Excel file, a Parquet folder, or - for standard input.",
    ),
]
Ignore = Annotated[list[str] | None, repeatable("Leave a column out.")]
Use = Annotated[list[str] | None, repeatable("Keep one that would be left out.")]


def _reading(
    *,
    no_header: Annotated[
        bool, typer.Option("--no-header", help="The table has no header: its columns are 1, 2, ...")
    ] = False,
    encoding: Annotated[
        str, typer.Option(metavar="NAME", help="Of a text file, such as cp1252.")
    ] = "utf-8",
    sheet: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Of a workbook, by name or number. By default, the first that has the columns.",
        ),
    ] = None,
    separator: Annotated[
        str | None,
        typer.Option(metavar="CHAR", help="Between cells, such as ';' or tab."),
    ] = None,
    decimal: Annotated[
        str | None, typer.Option(metavar="point|comma", help="The decimal mark, if it is in doubt.")
    ] = None,
) -> ReadOptions:
    return ReadOptions(no_header, encoding, sheet, separator, decimal)


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `_reading`, which reach it as one argument, `reading`."""
    shared = signature(_reading).parameters
    own = [each for each in signature(command).parameters.values() if each.name != "reading"]

    @wraps(command)
    def with_options(**given: Any) -> None:
        reading = _reading(**{name: given.pop(name) for name in shared})
        command(**given, reading=reading)

    # Typer takes a command's options from its signature.
    with_options.__dict__["__signature__"] = Signature([*own, *shared.values()])
    return with_options
