"""`filtrun fit` and `filtrun sweep`: the commands that train."""

import shlex
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from filtrun.cli import options
from filtrun.cli.renderer import render
from filtrun.files.read_options import ReadOptions
from filtrun.progress import progress_bar
from filtrun.registry import NAMES

if TYPE_CHECKING:
    from filtrun.files.training_table import TrainingTable
    from filtrun.selection.settings import TrainingOptions
    from filtrun.selection.sweep import BudgetCurve


# The report tells of these itself, so their warnings would repeat it.
_IN_THE_REPORT = (
    "These rows cannot bear a budget|The automatic budget is 0|The model is a constant"
    "|A budget of .* erasures for each row|Hardly any row can be certified"
    "|.* of the rows lie far beyond the others"
)

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_DOTS_AN_INCH = 150


@options.reads_tables
@options.trains_models
def fit(
    data: options.Data,
    output: Annotated[Path, options.output_file("MODEL", "The model file to write.")],
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="The column to predict.")
    ] = None,
    normal: Annotated[
        bool, typer.Option("--normal", help="Every row is normal: fit an anomaly detector.")
    ] = False,
    budget: Annotated[
        str,
        typer.Option(metavar="K", help="Changed cells (or groups) to withstand in each row."),
    ] = "auto",
    test: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Measure on this table, and not on held-out rows."),
    ] = None,
    *,
    training: "TrainingOptions",
    reading: ReadOptions,
) -> None:
    """Fit a model to a table, and measure it on held-out rows.

    A COL is a name or a pattern, as in --group "s1=s1_*". With --normal there need be no target.
    If one is given, --test is measured for each of its labels.
    """
    if target is None and not normal:
        raise ValueError(
            "Name the column to predict: --target COL. If all rows are normal: --normal."
        )
    training = replace(training, normal=normal)
    if budget != "auto" and not budget.isdecimal():
        raise ValueError(f"--budget takes a whole number, 0 or more, or auto, and got {budget!r}.")
    if test is not None and Path(test).resolve() == Path(data).resolve():
        raise ValueError("--test needs rows that the model is not fitted on. Give another file.")

    from filtrun.cli.fit_report import detector_report, fit_report
    from filtrun.files.writing import check_output
    from filtrun.model_files import save
    from filtrun.selection.fit import select_and_fit
    from filtrun.selection.normal import fit_to_normal_rows

    check_output(output, data, test)
    table, settings = _read_table(data, target, training, reading, output)
    settings |= training.windows | {"random_state": training.seed}
    if budget != "auto":
        settings["budget"] = int(budget)
    warnings.filterwarnings("ignore", _IN_THE_REPORT)
    # Whatever a wrapped model prints must not get into the report.
    with progress_bar("Fitting") as update, redirect_stdout(sys.stderr):
        if normal:
            detector = fit_to_normal_rows(table, test, reading, **settings)
            model, report = detector.model, detector_report(detector, table)
        else:
            settings |= {"trees": training.with_trees, "progress": update}
            settings.setdefault("budget", "auto")
            done = select_and_fit(table, training.kind, test, reading, **settings)
            model, report = done.choice.model, fit_report(done, table, training)
    save(model, output)
    render([*report, f"Wrote {output}."])


@options.reads_tables
@options.trains_models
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
    training: "TrainingOptions",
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
    from filtrun.selection.fit import rows_of_table

    check_output(output, data)
    table, settings = _read_table(data, target, training, reading, output)
    kind = NAMES[0] if training.kind == "auto" else training.kind
    rows = rows_of_table(table, settings=settings, **training.windows)
    model = new_model(kind, rows.task, training.seed, settings)
    tried = list(map(int, typed)) or sweeping.usual_budgets(model, table.features)
    with progress_bar("Fitting") as update, redirect_stdout(sys.stderr):
        curve = sweeping.sweep_rows(
            model, rows, tried, splits, training.with_trees, training.seed, update
        )
    report = list(sweep_report(curve, kind, model, table, training))
    if output is not None:
        _save_plot(curve, output)
        report.append(f"Wrote {output}.")
    render(report)


def _read_table(
    data: str,
    target: str | None,
    training: "TrainingOptions",
    reading: ReadOptions,
    output: Path | None,
) -> tuple["TrainingTable", dict[str, Any]]:
    """Read a training table, and say how. The settings are a model's, but for its budget."""
    from filtrun.cli.fit_report import reading_report
    from filtrun.files.targets import NotClassesError
    from filtrun.files.training_table import read_training
    from filtrun.files.writing import check_output
    from filtrun.selection.settings import model_settings

    how: dict[str, Any] = {
        "ignore": training.ignore,
        "use": training.use,
        "split_by": training.split_by,
        "weight": training.weight,
        "task": training.settled_task,
        "missing": training.missing,
        "categorical": training.categorical,
    }
    settings: dict[str, Any] = {}
    try:
        with progress_bar("Reading"), redirect_stdout(sys.stderr):
            if training.wrap is None or target is None:
                how |= {"is_log": training.window is not None, "run": training.run}
                table = read_training(data, target, reading, normal=training.normal, **how)
            else:
                from filtrun.jobs.own_model import import_model
                from filtrun.jobs.own_table import read_to_wrap

                imported = import_model(training.wrap)
                check_output(output, imported.file)
                table, settings["estimator"] = read_to_wrap(imported, data, target, reading, **how)
    except NotClassesError as error:
        if training.for_classes is None:
            raise
        raise ValueError(
            f"{error} To regress, drop {training.for_classes}, which is for classifiers."
        ) from None
    _refuse_ambiguous_target(table, training.use)
    settings |= model_settings(table, training)
    with suppress(BrokenPipeError):  # A reader that has had enough must not cost the output file.
        render(reading_report(table, training.normal))
    return table, settings


def _refuse_ambiguous_target(table: "TrainingTable", use: Sequence[str]) -> None:
    """Stop at a target that looks like a missing code, unless --use names its column."""
    from filtrun.data.cells import spelled
    from filtrun.files.columns import matching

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


def _save_plot(curve: "BudgetCurve", output: Path) -> None:
    from matplotlib.figure import Figure

    from filtrun.atomic import replacing

    figure = Figure(layout="constrained", dpi=_DOTS_AN_INCH)
    curve.plot(figure.subplots())
    with replacing(output) as stream:
        figure.savefig(stream, format=output.suffix[1:].lower())
