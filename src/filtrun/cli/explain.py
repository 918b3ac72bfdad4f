"""`filtrun explain`."""

from typing import Annotated

import typer

from filtrun.cli import options, terminal
from filtrun.files.read_options import ReadOptions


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
    *,
    reading: ReadOptions,
) -> None:
    """Explain one row's answer, and show what would move it.

    It prints the label, the runner-up and the radius, the readings that speak most for and
    against, and the smallest change found that moves the label. For a regressor it prints the
    value and its band, what pushes it up and down, and the worst change found.
    """
    from filtrun.cli.explain_report import show_label, show_value
    from filtrun.files.writing import check_output
    from filtrun.jobs.explaining import explain_label, explain_value
    from filtrun.jobs.single_row import read_row
    from filtrun.model_files import load_predictor
    from filtrun.models.value_predictor import ValuePredictor

    check_output(None, model, data)
    fitted = load_predictor(model)
    with terminal.progress("Reading"):
        found = read_row(fitted, data, row, reading)
    if isinstance(fitted, ValuePredictor):
        show_value(fitted, found, explain_value(fitted, found))
    else:
        show_label(fitted, found, explain_label(fitted, found))
