"""`filtrun sweep`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from filtrun.cli import options, terminal
from filtrun.cli.renderer import render
from filtrun.cli.training_steps import read_table, trains_models
from filtrun.files.read_options import ReadOptions
from filtrun.jobs.training_options import TrainingOptions
from filtrun.registry import NAMES

if TYPE_CHECKING:
    from filtrun.selection.sweep import BudgetCurve

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_DOTS_AN_INCH = 150


@options.reads_tables
@trains_models
def sweep(
    data: options.Data,
    target: options.Target,
    budgets: Annotated[
        str | None,
        typer.Option(metavar="K,K", help="The budgets to try. By default, 0 and powers of two."),
    ] = None,
    splits: Annotated[
        int, typer.Option(min=1, max=5, metavar="N", help="How many fifths to hold out in turn.")
    ] = 3,
    output: Annotated[
        Path | None, options.output_file("PLOT", "A .png, .svg or .pdf file for the plot.")
    ] = None,
    *,
    training: TrainingOptions,
    reading: ReadOptions,
) -> None:
    """Show what each budget costs and buys, on held-out rows.

    It takes the options of `filtrun fit`, and saves no model.
    """
    typed = [] if budgets is None else budgets.replace(",", " ").split()
    if budgets is not None and not (typed and all(map(str.isdecimal, typed))):
        raise ValueError(f"--budgets takes whole numbers, such as 0,1,2,4, and got {budgets!r}.")
    if output is not None and output.suffix.lower() not in _PLOT_SUFFIXES:
        raise ValueError(f"The output is a plot. End its name in {', '.join(_PLOT_SUFFIXES)}.")

    from filtrun.cli.fit_report import sweep_report
    from filtrun.files.writing import check_output
    from filtrun.selection import sweep as sweeping
    from filtrun.selection.choice import new_model
    from filtrun.selection.fit import task_of_table

    check_output(output, data)
    table, settings = read_table(data, target, training, reading)
    kind = NAMES[0] if training.model == "auto" else training.model
    model = new_model(kind, task_of_table(table), training.seed, settings)
    with terminal.progress("Fitting") as update:
        curve = sweeping.sweep(
            model,
            table.features,
            table.labels,
            list(map(int, typed)) or sweeping.usual_budgets(model, table.features),
            table.subjects,
            splits=splits,
            sample_weight=table.weights,
            trees=training.trees,
            random_state=training.seed,
            progress=update,
        )
    report = list(sweep_report(curve, kind, model, table, training.trees))
    if output is not None:
        _save_plot(curve, output)
        report.append(f"Wrote {output}.")
    render(report)


def _save_plot(curve: "BudgetCurve", output: Path) -> None:
    from matplotlib.figure import Figure

    from filtrun.atomic import replacing

    figure = Figure(layout="constrained", dpi=_DOTS_AN_INCH)
    curve.plot(figure.subplots())
    with replacing(output) as stream:
        figure.savefig(stream, format=output.suffix[1:].lower())
