"""`filtrun predict`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from filtrun.cli import options, terminal
from filtrun.files.read_options import ReadOptions
from filtrun.phrases import clipped, counted

if TYPE_CHECKING:
    from filtrun.jobs.predicting import Predicted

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
    *,
    reading: ReadOptions,
) -> None:
    """Give each row a label and a radius, or a value and its band.

    The output is CSV: the columns that are not features, then label and radius. No change to as
    many of a row's cells (or groups) as its radius can move its label. A regressor writes value,
    low and high: no change within its budget can take the value past those bounds.
    """
    from filtrun.files.writing import check_output
    from filtrun.jobs.predicting import predict_bands, predict_file
    from filtrun.model_files import load_predictor
    from filtrun.models.value_predictor import ValuePredictor

    check_output(output, model, data)
    fitted = load_predictor(model)
    to_file = output is not None and str(output) != "-"
    bar = terminal.progress("Predicting", shown=to_file or not sys.stdout.isatty())
    if isinstance(fitted, ValuePredictor):
        if probabilities or suspects:
            option = "--probabilities" if probabilities else "--suspects"
            raise ValueError(f"{option} is for classifiers, and {model} is a regressor. Drop it.")
        with bar as update:
            done = predict_bands(fitted, data, output, reading, update)
        for remark in done.remarks:
            terminal.note(remark)
        if to_file:
            terminal.note(
                f"Wrote {output}. Rows: {done.rows:,}. The bands hold for any change to "
                f"{fitted.threat_.describe()}, besides lost cells."
            )
        return

    with bar as update:
        done = predict_file(
            fitted,
            data,
            output,
            reading,
            update,
            probabilities=probabilities,
            suspects=suspects,
        )
    for remark in done.remarks:
        terminal.note(remark)
    if done.with_lost_cells:
        terminal.note(
            f"{counted(done.with_lost_cells, 'row')} had lost cells, which count against the "
            f"radius. That left {done.without_guarantee:,} without a guarantee (radius 0)."
        )
    if to_file:
        terminal.note(
            f"Wrote {output}. Rows: {done.rows:,}. With a radius of at least "
            f"{fitted.threat_.describe()}: {done.certified:,}."
        )
    elif fitted.threat_.one_way:
        terminal.note(f"The radii are for the model's threat: {fitted.threat_.describe()}.")
    if suspects:
        _note_suspects(done)


def _note_suspects(done: "Predicted") -> None:
    """How often each unit was flagged, with the commonest first."""
    terminal.note(
        f"Rows with a suspect: {done.with_suspects:,} of {done.rows:,}. About 1% of clean rows "
        "have one. This is a diagnosis, and no proof covers it."
    )
    for unit, count in done.tops.most_common(1):
        terminal.note(
            f"Flagged or not, {clipped(unit)} fits worst most often: in {count / done.rows:.1%} "
            "of the rows."
        )
    for unit, count in done.flags.most_common(_SUSPECTS_SHOWN):
        terminal.note(f"  {clipped(unit)}: {counted(count, 'row')} ({count / done.rows:.1%})")
    if len(done.flags) > _SUSPECTS_SHOWN:
        terminal.note(f"  and {len(done.flags) - _SUSPECTS_SHOWN:,} more, none flagged more often")
