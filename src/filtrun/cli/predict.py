"""`filtrun predict`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from filtrun.cli import options, terminal
from filtrun.files.read_options import ReadOptions
from filtrun.phrases import counted


@options.reads_tables
def predict(
    model: options.Model,
    data: options.Data,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT", help="By default, standard output."),
    ] = None,
    *,
    reading: ReadOptions,
) -> None:
    """Give each row a label and a radius.

    The output is CSV: the columns that are not features, then label and radius. No change to as
    many of a row's cells (or groups) as its radius can move its label.
    """
    with _without_pandas():
        from filtrun.files.writing import check_output
        from filtrun.jobs.predicting import predict_file
        from filtrun.models.model_files import load

    check_output(output, model, data)
    classifier = load(model)
    to_file = output is not None and str(output) != "-"
    with terminal.progress("Predicting", shown=to_file or not sys.stdout.isatty()) as update:
        done = predict_file(classifier, data, output, reading, update)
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
            f"{classifier.threat_.describe()}: {done.certified:,}."
        )


@contextmanager
def _without_pandas() -> Iterator[None]:
    """Hide pandas from scikit-learn, which loads it if it is installed: 60 MB, for nothing here."""
    sys.modules.setdefault("pandas", None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules["pandas"] is None:
            del sys.modules["pandas"]
