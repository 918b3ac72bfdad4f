"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `filtrun fit` wrote.")]
Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help="A CSV, TSV, Parquet or Excel file, or - for standard input."
    ),
]
NoHeader = Annotated[
    bool, typer.Option("--no-header", help="The table has no header: its columns are 1, 2, ...")
]
Encoding = Annotated[
    str, typer.Option("--encoding", metavar="NAME", help="Of a text file, such as cp1252.")
]
Sheet = Annotated[
    str | None,
    typer.Option(
        "--sheet",
        metavar="NAME",
        help="Of a workbook, by name or number. By default, the first that has the columns.",
    ),
]
Separator = Annotated[
    str | None,
    typer.Option(
        "--separator", metavar="CHAR", help="Between cells, such as ';' or tab, if it is in doubt."
    ),
]
Decimal = Annotated[
    str | None,
    typer.Option("--decimal", metavar="point|comma", help="The decimal mark, if it is in doubt."),
]
