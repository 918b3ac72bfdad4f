"""The arguments and options that several commands share."""

import math
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from functools import wraps
from inspect import Signature, signature
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from filtrun.files.read_options import ReadOptions
from filtrun.registry import NAMES

if TYPE_CHECKING:
    from filtrun.selection.settings import TrainingOptions

    _ModelName = str
else:
    _ModelName = Literal["auto", *NAMES]


Command = Callable[..., None]

_PREFIX_OPTION = "--group-by-prefix"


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
        help="A CSV, TSV, JSON Lines, Parquet or Excel file, a Parquet folder, or - for a pipe.",
    ),
]
Task = Annotated[
    Literal["classify", "regress"] | None,
    typer.Option(help="By default, a target of numbers with many values is regressed."),
]
Target = Annotated[str, typer.Option(metavar="COL", help="The column to predict.")]
Ignore = Annotated[list[str] | None, repeatable("Leave a column out.")]
Use = Annotated[list[str] | None, repeatable("Keep one that would be left out.")]
Wrap = Annotated[
    str | None,
    typer.Option(metavar="module:name", help="Your own model, if the file was fitted around it."),
]


def open_model(path: Path | str, wrap: str | None, output: Path | None = None) -> Any:
    """A file's model, around the one that --wrap names. The output may not be that one's module."""
    from filtrun.files.writing import check_output
    from filtrun.model_files import attach, load_predictor

    model = load_predictor(path)
    if wrap is None:
        return attach(model, None, path, "--wrap")

    from filtrun.jobs.own_model import import_model

    with redirect_stdout(sys.stderr):
        imported = import_model(wrap)
        check_output(output, imported.file)
        return attach(model, imported.model, path, "--wrap")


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


def _shared(options: Callable[..., object], name: str) -> Callable[[Command], Command]:
    """A decorator that adds the parameters of `options`, whose result is the argument `name`."""
    added = signature(options).parameters

    def decorate(command: Command) -> Command:
        own = [each for each in signature(command).parameters.values() if each.name != name]

        @wraps(command)
        def with_options(**given: Any) -> None:
            gathered = options(**{option: given.pop(option) for option in added})
            command(**given, **{name: gathered})

        # Typer takes a command's options from its signature and its annotations.
        parameters = [*own, *added.values()]
        with_options.__dict__["__signature__"] = Signature(parameters)
        with_options.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_options

    return decorate


reads_tables = _shared(_reading, "reading")


def _training(
    *,
    model: Annotated[
        _ModelName,
        typer.Option(help="With auto, fit chooses on held-out rows, and sweep takes evidence."),
    ] = "auto",
    wrap: Annotated[
        str | None,
        typer.Option(
            metavar="module:name", help="Certify your own fitted model, on rows it has not seen."
        ),
    ] = None,
    slack: Annotated[
        str | None,
        typer.Option(
            metavar="S", help="For the erasure model. A higher one overrules less, and proves less."
        ),
    ] = None,
    task: Task = None,
    window: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="DATA is a log: answer from its last N rows."),
    ] = None,
    run: Annotated[
        str | None,
        typer.Option(metavar="COL", help="The machine or recording. No window crosses two."),
    ] = None,
    smooth: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Give the commonest of a run's last N labels."),
    ] = None,
    split_by: Annotated[
        str | None,
        typer.Option(metavar="COL", help="Hold out whole subjects, machines or batches."),
    ] = None,
    class_weight: Annotated[
        Literal["balanced"] | None, typer.Option(help="Give each class the same weight.")
    ] = None,
    weight: Annotated[
        str | None, typer.Option(metavar="COL", help="How much each row counts.")
    ] = None,
    ignore: Ignore = None,
    use: Use = None,
    missing: Annotated[
        list[str] | None, repeatable("What stands for a missing cell, as -999.", "CODE")
    ] = None,
    categorical: Annotated[
        list[str] | None, repeatable("One whose numbers name categories.")
    ] = None,
    trust: Annotated[list[str] | None, repeatable("One that cannot be changed.")] = None,
    group: Annotated[
        list[str] | None, repeatable("Columns that fail together.", "NAME=COL,COL")
    ] = None,
    group_by_prefix: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="[N]", help="Group columns by the first N parts of their names, or 1."
        ),
    ] = None,
    up: Annotated[list[str] | None, repeatable("One that can only be raised.")] = None,
    down: Annotated[list[str] | None, repeatable("One that can only be lowered.")] = None,
    protect: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="The class that an attacker wants to escape."),
    ] = None,
    false_alarms: Annotated[
        str | None,
        typer.Option(
            metavar="RATE", help="The share of other rows that may be alarms: 0.01 or 1%."
        ),
    ] = None,
    components: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="For the evidence model, the most for each class."),
    ] = None,
    bins: Annotated[
        int | None,
        typer.Option(min=2, metavar="N", help="For the evidence model, the most for each column."),
    ] = None,
    trees: Annotated[
        bool | None,
        typer.Option(
            "--trees/--no-trees", help="Compare with boosted trees. By default, unless slow."
        ),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="For the split and the fit.")
    ] = 0,
) -> "TrainingOptions":
    given: dict[str, Any] = {name: each for name, each in locals().items() if each is not None}
    if false_alarms is not None:
        given["false_alarms"] = _rate(false_alarms)
    if slack not in (None, "auto"):
        given["slack"] = _slack(given["slack"])

    from filtrun.selection.settings import TrainingOptions

    return TrainingOptions(**given)


trains_models = _shared(_training, "training")


def _rate(typed: str) -> float:
    number = typed.strip().replace(",", ".")
    rate = math.nan
    with suppress(ValueError):
        rate = float(number[:-1]) / 100 if number.endswith("%") else float(number)
    if not 0 < rate < 1:
        raise ValueError(
            f"--false-alarms takes a share between 0 and 1, such as 0.01 or 1%, and got {typed!r}."
        )
    return rate


def _slack(typed: str) -> float:
    with suppress(ValueError):
        if 0 <= (slack := float(typed.replace(",", "."))) < math.inf:
            return slack
    raise ValueError(f"--slack takes a number, 0 or more, or auto, and got {typed!r}.")


def with_prefix_length(arguments: Sequence[str]) -> list[str]:
    """The arguments, with 1 after a bare --group-by-prefix. Typer has no optional values."""
    return [
        f"{word}=1" if word == _PREFIX_OPTION and not following.isdecimal() else word
        for word, following in pairwise([*arguments, ""])
    ]
