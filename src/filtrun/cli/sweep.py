"""`filtrun sweep`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from filtrun.cli import options, terminal
from filtrun.cli.training_steps import read_table, trains_models
from filtrun.files.read_options import ReadOptions
from filtrun.jobs.training_options import TrainingOptions
from filtrun.phrases import counted

if TYPE_CHECKING:
    from filtrun.jobs.error_sweep import ErrorSweep
    from filtrun.jobs.sweep_result import Sweep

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

    from filtrun.cli.figure_tables import held_out_as
    from filtrun.cli.regression_report import show_error_curve
    from filtrun.cli.training_report import show_name_hints, show_units
    from filtrun.files.training_table import SPLIT_BY
    from filtrun.files.writing import check_output
    from filtrun.jobs import sweeping
    from filtrun.jobs.candidate_trials import new_model
    from filtrun.jobs.choosing import PREFERENCE
    from filtrun.jobs.error_sweep import ErrorSweep
    from filtrun.jobs.fit_steps import column_used_for

    check_output(output, data)
    table, settings = read_table(data, target, training, reading)
    kind = PREFERENCE[0] if training.model == "auto" else training.model
    model = new_model(kind, table.numeric, training.seed, settings)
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
    if output is not None:
        _save_plot(curve, output)

    terminal.say()
    largest = curve.table["budget"][-1]
    terminal.say(f"The {kind} model, for budgets up to {curve.threat.describe(largest)}.")
    show_units(model, curve.threat)
    show_name_hints(table, model, largest)
    held_out = held_out_as(column_used_for(table, SPLIT_BY), table.numeric)
    terminal.say(
        f"Measured on {counted(curve.rows, 'row')} in {counted(curve.splits, 'split')}, "
        f"{held_out}. In brackets is the range over the splits."
    )
    terminal.say()
    if isinstance(curve, ErrorSweep):
        show_error_curve(curve, training)
    else:
        _show_curve(curve, training)
    if output is not None:
        terminal.say(f"Wrote {output}.")


def _save_plot(curve: "Sweep | ErrorSweep", output: Path) -> None:
    from matplotlib.figure import Figure

    from filtrun.atomic import replacing

    figure = Figure(layout="constrained", dpi=_DOTS_AN_INCH)
    curve.plot(figure.subplots())
    with replacing(output) as stream:
        figure.savefig(stream, format=output.suffix[1:].lower())


def _show_curve(curve: "Sweep", training: TrainingOptions) -> None:
    from filtrun.cli.figure_tables import with_range
    from filtrun.cli.training_report import TREES_LEFT_OUT

    lines = curve.table.to_dicts()
    protect = curve.threat.protect
    clean = "Clean accuracy" if protect is None else "Detected"
    columns = {"Budget": [str(line["budget"]) for line in lines]}
    for title, name in ((clean, "clean"), ("Certified", "certified")):
        columns[title] = [
            with_range(line[name], line[f"{name}_low"], line[f"{name}_high"]) for line in lines
        ]
    if protect is not None:
        columns["False alarms"] = [f"{line['false_alarms']:.1%}" for line in lines]
    terminal.show_table(list(columns), zip(*columns.values(), strict=True))
    terminal.say()

    trees = lines[0]["trees"]
    if trees is not None:
        verb = "are right on" if protect is None else "detect"
        terminal.say(f"Boosted trees {verb} {trees:.1%}, and certify nothing.")
    elif training.trees is None:
        terminal.say(TREES_LEFT_OUT)
    if protect is None:
        terminal.say(f"Always answering with the commonest class scores {curve.majority:.1%}.")
    else:
        terminal.say(f"Detected and certified are shares of the rows of class {protect}.")
    for line in lines:
        if line["trained_budget"] < line["budget"]:
            terminal.say(
                f"For budget {line['budget']}, training had to aim as low as "
                f"{line['trained_budget']}. Its radii are true all the same."
            )
