"""`filtrun fit`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

from filtrun.cli import options, terminal
from filtrun.files.read_options import ReadOptions


@options.reads_tables
def fit(
    data: options.Data,
    target: Annotated[str, typer.Option(metavar="COL", help="The column of class labels.")],
    output: Annotated[Path, options.output_file("MODEL", "The model file to write.")],
    budget: Annotated[
        str,
        typer.Option(metavar="K", help="Changed cells (or groups) to withstand in each row."),
    ] = "auto",
    model: Annotated[
        Literal["auto", "evidence", "clipped", "filtrun"],
        typer.Option(help="auto chooses on held-out rows."),
    ] = "auto",
    test: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Measure on this table, and fit on all of DATA."),
    ] = None,
    class_weight: Annotated[
        Literal["balanced"] | None, typer.Option(help="Give each class the same weight.")
    ] = None,
    ignore: options.Ignore = None,
    use: options.Use = None,
    trust: Annotated[list[str] | None, options.repeatable("One that cannot be changed.")] = None,
    group: Annotated[
        list[str] | None, options.repeatable("Columns that fail together.", "NAME=COL,COL")
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="For the split and the fit.")
    ] = 0,
    *,
    reading: ReadOptions,
) -> None:
    """Fit a model to a table, and measure it on held-out rows.

    A COL is a name or a pattern, as in --group "s1=s1_*".
    """
    if budget != "auto" and not budget.isdecimal():
        raise ValueError(f"--budget takes a whole number, 0 or more, or auto, and got {budget!r}.")
    if test is not None and Path(test).resolve() == Path(data).resolve():
        raise ValueError("--test needs rows that the model is not fitted on. Give another file.")

    from filtrun.cli.fit_report import show_fit, show_reading
    from filtrun.files.training_table import read_training
    from filtrun.files.writing import check_output
    from filtrun.jobs.fitting import fit_table, unit_settings
    from filtrun.models.model_files import save

    check_output(output, data, test)
    with terminal.progress("Reading"):
        table = read_training(data, target, reading, ignore or (), use or ())
    settings = unit_settings(table, group or (), trust or ())
    settings |= {
        "budget": budget if budget == "auto" else int(budget),
        "class_weight": class_weight,
    }
    with suppress(BrokenPipeError):  # A reader that has had enough must not cost the model.
        show_reading(table)
    with terminal.progress("Fitting") as update:
        done = fit_table(
            table, model, test, reading, random_state=seed, progress=update, **settings
        )
    save(done.choice.model, output)
    show_fit(done, test)
    terminal.say(f"Wrote {output}.")
