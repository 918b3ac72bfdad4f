"""`filtrun fit`."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from filtrun.cli import options, terminal
from filtrun.cli.renderer import render
from filtrun.cli.training_steps import read_table, trains_models
from filtrun.files.read_options import ReadOptions
from filtrun.jobs.training_options import TrainingOptions

# The report tells of these itself, so their warnings would repeat it.
_IN_THE_REPORT = "These rows cannot bear a budget|The automatic budget is 0|The model is a constant"


@options.reads_tables
@trains_models
def fit(
    data: options.Data,
    target: options.Target,
    output: Annotated[Path, options.output_file("MODEL", "The model file to write.")],
    budget: Annotated[
        str,
        typer.Option(metavar="K", help="Changed cells (or groups) to withstand in each row."),
    ] = "auto",
    test: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Measure on this table, and not on held-out rows."),
    ] = None,
    *,
    training: TrainingOptions,
    reading: ReadOptions,
) -> None:
    """Fit a model to a table, and measure it on held-out rows.

    A COL is a name or a pattern, as in --group "s1=s1_*".
    """
    if budget != "auto" and not budget.isdecimal():
        raise ValueError(f"--budget takes a whole number, 0 or more, or auto, and got {budget!r}.")
    if test is not None and Path(test).resolve() == Path(data).resolve():
        raise ValueError("--test needs rows that the model is not fitted on. Give another file.")

    from filtrun.cli.fit_report import fit_report
    from filtrun.files.writing import check_output
    from filtrun.model_files import save
    from filtrun.selection.fit import select_and_fit

    check_output(output, data, test)
    table, settings = read_table(data, target, training, reading)
    warnings.filterwarnings("ignore", _IN_THE_REPORT)
    with terminal.progress("Fitting") as update:
        done = select_and_fit(
            table,
            training.model,
            test,
            reading,
            trees=training.trees,
            random_state=training.seed,
            progress=update,
            budget=budget if budget == "auto" else int(budget),
            **settings,
        )
    save(done.choice.model, output)
    render([*fit_report(done, table, training.trees), f"Wrote {output}."])
