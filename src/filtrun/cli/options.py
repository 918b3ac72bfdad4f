"""Arguments that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from filtrun.files.read_options import ReadOptions

Command = Callable[..., None]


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


Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A file from `filtrun fit` or `filtrun.save`.")
]
Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A CSV, TSV, Parquet or Excel file, a Parquet folder, or - for standard input.",
    ),
]
Task = Annotated[
    Literal["classify", "regress"] | None,
    typer.Option(help="By default, a target of numbers with many values is regressed."),
]
Target = Annotated[str, typer.Option(metavar="COL", help="The column to predict.")]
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


def shared(options: Callable[..., object], name: str) -> Callable[[Command], Command]:
    """A decorator that adds the parameters of `options`, whose result is the argument `name`."""
    added = signature(options).parameters

    def decorate(command: Command) -> Command:
        own = [each for each in signature(command).parameters.values() if each.name != name]

        @wraps(command)
        def with_options(**given: Any) -> None:
            gathered = options(**{option: given.pop(option) for option in added})
            command(**given, **{name: gathered})

        # Typer takes a command's options from its signature.
        with_options.__dict__["__signature__"] = Signature([*own, *added.values()])
        return with_options

    return decorate


reads_tables = shared(_reading, "reading")
