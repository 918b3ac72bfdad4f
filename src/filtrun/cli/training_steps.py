"""The options and the first steps that `filtrun fit` and `filtrun sweep` share."""

import math
import shlex
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from filtrun.cli import options, terminal
from filtrun.files.read_options import ReadOptions
from filtrun.jobs.training_options import TrainingOptions
from filtrun.registry import NAMES

if TYPE_CHECKING:
    from filtrun.files.training_table import TrainingTable

_PREFIX_OPTION = "--group-by-prefix"
if TYPE_CHECKING:
    _ModelName = str
else:
    _ModelName = Literal["auto", *NAMES]


def _training(
    *,
    model: Annotated[
        _ModelName,
        typer.Option(help="With auto, fit chooses on held-out rows, and sweep takes evidence."),
    ] = "auto",
    task: options.Task = None,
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
    ignore: options.Ignore = None,
    use: options.Use = None,
    missing: Annotated[
        list[str] | None, options.repeatable("What stands for a missing cell, as -999.", "CODE")
    ] = None,
    categorical: Annotated[
        list[str] | None, options.repeatable("One whose numbers name categories.")
    ] = None,
    trust: Annotated[list[str] | None, options.repeatable("One that cannot be changed.")] = None,
    group: Annotated[
        list[str] | None, options.repeatable("Columns that fail together.", "NAME=COL,COL")
    ] = None,
    group_by_prefix: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="[N]", help="Group columns by the first N parts of their names, or 1."
        ),
    ] = None,
    up: Annotated[list[str] | None, options.repeatable("One that can only be raised.")] = None,
    down: Annotated[list[str] | None, options.repeatable("One that can only be lowered.")] = None,
    protect: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="The class that an attacker wants to escape."),
    ] = None,
    false_alarms: Annotated[
        str | None,
        typer.Option(metavar="RATE", help="The share of other rows that may get it: 0.01 or 1%."),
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
) -> TrainingOptions:
    return TrainingOptions(
        model=model,
        task=task,
        class_weight=class_weight,
        weight=weight,
        split_by=split_by,
        ignore=ignore or (),
        use=use or (),
        missing=missing or (),
        categorical=categorical or (),
        trust=trust or (),
        group=group or (),
        group_by_prefix=group_by_prefix,
        up=up or (),
        down=down or (),
        protect=protect,
        false_alarms=None if false_alarms is None else _rate(false_alarms),
        trees=trees,
        seed=seed,
    )


trains_models = options.shared(_training, "training")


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


def with_prefix_length(arguments: Sequence[str]) -> list[str]:
    """The arguments, with 1 after a bare --group-by-prefix. Typer has no optional values."""
    return [
        f"{word}=1" if word == _PREFIX_OPTION and not following.isdecimal() else word
        for word, following in pairwise([*arguments, ""])
    ]


def read_table(
    data: str, target: str, training: TrainingOptions, reading: ReadOptions
) -> tuple["TrainingTable", dict[str, Any]]:
    """Read a training table, and say how. The settings are a model's, but for its budget."""
    from filtrun.cli.training_report import show_reading
    from filtrun.files.target_column import NotClassesError
    from filtrun.files.training_table import read_training
    from filtrun.jobs.model_settings import model_settings

    try:
        with terminal.progress("Reading"):
            table = read_training(
                data,
                target,
                reading,
                ignore=training.ignore,
                use=training.use,
                split_by=training.split_by,
                weight=training.weight,
                task=training.settled_task,
                missing=training.missing,
                categorical=training.categorical,
            )
    except NotClassesError as error:
        if training.for_classes is None:
            raise
        raise ValueError(
            f"{error} To regress, drop {training.for_classes}, which is for classifiers."
        ) from None
    _refuse_ambiguous_target(table, training.use)
    settings = model_settings(table, training)
    with suppress(BrokenPipeError):  # A reader that has had enough must not cost the output file.
        show_reading(table)
    return table, settings


def _refuse_ambiguous_target(table: "TrainingTable", use: Sequence[str]) -> None:
    """Stop at a target that looks like a missing code, unless --use names its column."""
    from filtrun.data.cells import spelled
    from filtrun.files.features import matching

    target = table.form.target
    code = table.likely_codes.get(target)
    if code is None or target in matching(use, table.form.columns, "--use"):
        return
    # Classes may be numbered in any way, as 200, 201 and 404 are, but seldom far below 0.
    if table.numeric or code < 0:
        raise ValueError(
            f"The target {target!r} is ambiguous: {spelled(code)} is repeated, and far "
            f"from all its other values. If that stands for no label, give "
            f"--missing {spelled(code)}. If it is real, give --use {shlex.quote(target)}."
        )
