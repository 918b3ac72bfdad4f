"""`filtrun predict`, `explain` and `attack`: the commands that give a model a table's rows."""

import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from filtrun.cli import options
from filtrun.cli.renderer import Report, TextTable, note, render
from filtrun.files.read_options import ReadOptions
from filtrun.phrases import clipped, counted
from filtrun.progress import progress_bar

if TYPE_CHECKING:
    from filtrun.jobs.prediction import Predicted
    from filtrun.threat.threat_model import Threat


_SUSPECTS_SHOWN = 20


@options.reads_tables
def predict(
    model: options.Model,
    data: options.Data,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT", help="By default, standard output."),
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add each class's probability.")
    ] = False,
    suspects: Annotated[
        bool,
        typer.Option("--suspects", help="Add the cells (or groups) that look broken in each row."),
    ] = False,
    keep_going: Annotated[
        bool,
        typer.Option("--keep-going", help="Answer a torn line as a row of lost cells, and go on."),
    ] = False,
    wrap: options.Wrap = None,
    *,
    reading: ReadOptions,
) -> None:
    """Give each row a label and a radius, or a value and its band.

    The output is CSV: the columns that are not features, then label and radius. No change to as
    many of a row's cells (or groups) as its radius can move its label. A regressor writes value,
    low and high: no change within its budget can take the value past those bounds. With --wrap,
    model_said and to_blame follow, in the rows where the rule overrules your model. A detector's
    label is -1 for an alarm, and status and suspects follow: normal, check sensor, or alarm.

    On a pipe, each line is answered as it comes. The rows before a malformed one are always
    written: to OUT or, if that file exists, to one beside it with .partial in its name.
    """
    from filtrun.files.sources import MalformedRow
    from filtrun.files.writing import check_output
    from filtrun.jobs.prediction import STATUSES, predict_file
    from filtrun.registry import is_detector

    check_output(output, model, data)
    fitted = options.open_model(model, wrap, output)
    to_file = output is not None and str(output) != "-"
    is_regressor = not hasattr(fitted, "classes_")
    if is_regressor and (probabilities or suspects):
        option = "--probabilities" if probabilities else "--suspects"
        raise ValueError(f"{option} is for classifiers, and {model} is a regressor. Drop it.")
    if probabilities and is_detector(fitted):
        raise ValueError(f"{model} is an anomaly detector, which has no probabilities. Drop them.")
    asked = {"probabilities": probabilities, "suspects": suspects, "keep_going": keep_going}
    try:
        with progress_bar("Predicting", shown=to_file or not sys.stdout.isatty()) as update:
            done = predict_file(fitted, data, output, reading, update, **asked)
    except MalformedRow as error:
        if not keep_going:
            error.add_note("--keep-going answers a torn line as a row of lost cells.")
        raise
    except (KeyboardInterrupt, SystemExit) as stop:
        note(*(f"Stopped. {each}" for each in getattr(stop, "__notes__", ())))
        raise

    threat = fitted.threat_.describe()
    note(*done.remarks)
    if done.torn:
        note(f"Torn lines, answered as rows of lost cells: {done.torn:,}.")
    if done.with_lost_cells:
        note(
            f"{counted(done.with_lost_cells, 'row')} had lost cells, which count against the "
            f"radius. That left {done.without_guarantee:,} without a guarantee (radius 0)."
        )
    if done.statuses:
        counts = ", ".join(f"{status} {done.statuses[status]:,}" for status in STATUSES)
        note(f"Rows by status: {counts}.")
    if done.overruled is not None:
        note(f"The rule overruled {wrap} in {done.overruled:,} of {counted(done.rows, 'row')}.")
    if to_file:
        guarantee = f"With a radius of at least {threat}: {done.certified:,}."
        if is_regressor:
            guarantee = f"The bands hold for any change to {threat}, besides lost cells."
        note(f"Wrote {output}. Rows: {done.rows:,}. {guarantee}")
    elif fitted.threat_.one_way:
        note(f"The radii are for the model's threat: {threat}.")
    if suspects:
        note(*_suspect_counts(done))


@options.reads_tables
def explain(
    model: options.Model,
    data: options.Data,
    row: Annotated[
        int,
        typer.Option(
            min=0,
            metavar="N",
            help="The row, counted from 0 as in an audit and in Python. The header is no row.",
        ),
    ],
    wrap: options.Wrap = None,
    *,
    reading: ReadOptions,
) -> None:
    """Explain one row's answer, and show what would move it.

    It prints the label, the runner-up and the radius, the readings that speak most for and
    against, and the smallest change found that moves the label. For a regressor it prints the
    value and its band, what pushes it up and down, and the worst change found.
    """
    from filtrun.cli.explain_report import label_report, value_report
    from filtrun.files.writing import check_output
    from filtrun.jobs.explanation import explain_label, explain_value, read_row, read_span
    from filtrun.models.value_predictor import ValuePredictor
    from filtrun.windows.predictor import WindowedPredictor

    check_output(None, model, data)
    fitted = options.open_model(model, wrap)
    with progress_bar("Reading"):
        if isinstance(fitted, WindowedPredictor):
            fitted, found = read_span(fitted, data, row, reading)
        else:
            found = read_row(fitted, data, row, reading)
    with progress_bar("Explaining"), redirect_stdout(sys.stderr):
        if isinstance(fitted, ValuePredictor):
            report = value_report(fitted, found, explain_value(fitted, found))
        else:
            report = label_report(fitted, found, explain_label(fitted, found))
    render(report)


@options.reads_tables
def attack(
    model: options.Model,
    data: options.Data,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT", help="The CSV file to write.")
    ],
    budget: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="K",
            help="Cells (or groups) to change in a row. By default, the model's.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the counts as JSON.")] = False,
    wrap: options.Wrap = None,
    *,
    reading: ReadOptions,
) -> None:
    """Change a few cells of each row to move its label.

    The changes keep to the model's threat: its groups, trusted columns, directions and protected
    class. The output is DATA with those cells changed, then label_before, label_after and changed:
    the number of cells (or groups). `filtrun predict` reads it back to label_after.
    """
    from filtrun.files.writing import check_output
    from filtrun.jobs.prediction import attack_file
    from filtrun.models.value_predictor import ValuePredictor
    from filtrun.windows.predictor import WindowedPredictor

    if as_json and str(output) == "-":
        raise ValueError("--json needs standard output for itself. Give -o the name of a file.")
    check_output(output, model, data)
    to_file = str(output) != "-"
    classifier = options.open_model(model, wrap, output)
    if isinstance(classifier, WindowedPredictor):
        raise ValueError(
            f"{model} reads windows, which share their readings, so no one file can hold an attack "
            "on each. `filtrun audit` attacks every window, `filtrun explain` shows one, and in "
            "Python its `attack` gives the changed readings."
        )
    if isinstance(classifier, ValuePredictor):
        raise ValueError(
            f"{model} is a regressor, which has no label to move. `filtrun audit` attacks it and "
            "measures its error, `filtrun explain` shows one row's worst change, and in Python "
            "its `attack` gives the changed rows."
        )
    if budget is None:
        budget = classifier.budget_
    with progress_bar("Attacking", shown=to_file) as update:
        done = attack_file(classifier, data, output, budget, reading, update)
    note(*done.remarks)

    threat = classifier.threat_.with_budget(budget)
    facts = done.facts(threat, classifier.classes_)
    if as_json:
        print(json.dumps(facts, indent=2))
    elif to_file:
        render([*_attack_report(facts, threat, int(done.rows.sum())), f"Wrote {output}."])


def _attack_report(facts: dict[str, Any], threat: "Threat", all_rows: int) -> Report:
    pause = "," if threat.one_way else ""
    yield (
        f"Changing up to {threat.describe()}{pause} moved {facts['moved']:,} of "
        f"{facts['rows']:,} labels. {facts['safe']:,} are proved safe."
    )
    if threat.protect is not None:
        yield (
            f"Only the rows labelled {threat.protect} were attacked. "
            f"The other {all_rows - facts['rows']:,} were written as they were."
        )
    header = ["Label before", "Rows", "Proved safe", "Moved"]
    yield TextTable(header, [list(each.values()) for each in facts["classes"]])


def _suspect_counts(done: "Predicted") -> Iterator[str]:
    """How often each unit was flagged, with the commonest first."""
    yield (
        f"Rows with a suspect: {done.with_suspects:,} of {done.rows:,}. About 1% of clean rows "
        "have one. This is a diagnosis, and no proof covers it."
    )
    for unit, count in done.tops.most_common(1):
        yield (
            f"Flagged or not, {clipped(unit)} fits worst most often: in {count / done.rows:.1%} "
            "of the rows."
        )
    for unit, count in done.flags.most_common(_SUSPECTS_SHOWN):
        yield f"  {clipped(unit)}: {counted(count, 'row')} ({count / done.rows:.1%})"
    if len(done.flags) > _SUSPECTS_SHOWN:
        yield f"  and {len(done.flags) - _SUSPECTS_SHOWN:,} more, none flagged more often"
