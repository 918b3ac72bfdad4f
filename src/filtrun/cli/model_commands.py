"""`filtrun inspect` and `filtrun export`: the commands that need only a model file."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from filtrun.cli import options
from filtrun.cli.renderer import BLANK, Report, render
from filtrun.phrases import counted

if TYPE_CHECKING:
    from filtrun.export.c_files import Sizes
    from filtrun.models.predictor import Predictor

# Tables of this many bytes are more than the flash of most microcontrollers has room for.
_LARGE_TABLES = 250_000


def inspect(
    model: options.Model,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print all of it as JSON, with every column.")
    ] = False,
) -> None:
    """Show what a model reads and withstands, and how it was made.

    That is its columns and groups, its classes, its budget, its held-out figures, its number of
    training rows, and the version that made it.
    """
    from filtrun.cli.model_report import model_report
    from filtrun.files.writing import check_output
    from filtrun.jobs.inspection import model_facts
    from filtrun.model_files import load_predictor

    check_output(None, model)
    fitted = load_predictor(model)
    facts = model_facts(fitted, model.stat().st_size)
    if as_json:
        print(json.dumps(facts, indent=2, allow_nan=False))
    else:
        render(model_report(facts, fitted.threat_))


def export(
    model: options.Model,
    output: Annotated[
        Path, options.output_file("FILE.c", "The C file to write. Its header goes beside it.")
    ],
    prefix: Annotated[
        str, typer.Option(metavar="NAME", help="What each name in the C begins with.")
    ] = "filtrun",
) -> None:
    """Write an evidence model as one C99 file and its header.

    The C needs no library and allocates nothing. It gives the labels and radii, or the values and
    bands, that `filtrun predict` gives. A windowed model takes a log one row at a time.
    """
    from filtrun.export.c_files import write_c
    from filtrun.files.writing import check_output
    from filtrun.model_files import load_predictor
    from filtrun.registry import is_detector, name_of

    check_output(None, model)
    check_output(output, model)
    header = output.with_suffix(".h")
    check_output(header, model)
    fitted = load_predictor(model)
    if is_detector(fitted):
        raise ValueError(
            f"{model} has an anomaly detector, which cannot be exported. To answer a live "
            "pipe, give filtrun predict a dash for its data."
        )
    kind = name_of(fitted)
    if kind != "evidence":
        raise ValueError(
            f"{model} has a model of the kind {kind!r}, and only the kind 'evidence' can be "
            "exported. Run filtrun fit with --model evidence, and export that."
        )
    sizes = write_c(fitted, output, prefix)
    render(_export_report(fitted, output, header, prefix, sizes))


def _export_report(
    model: "Predictor", output: Path, header: Path, prefix: str, sizes: "Sizes"
) -> Report:
    """What was written, with lines of C that answer one row, and the memory that it takes."""
    from rich import filesize

    is_classifier = hasattr(model, "classes_")
    is_windowed = sizes.state > 0
    yield f"Wrote {output} and {header}. Compile the first as C, and call it so:"
    yield BLANK
    yield f'    #include "{header.name}"'
    yield BLANK
    call = f"{prefix}_certify(cells"
    if is_windowed:
        call = f"{prefix}_push(&state, cells"
        yield f"    static struct {prefix}_state state;  /* one for each run */"
        yield f"    {prefix}_reset(&state);  /* before the run's first row */"
        yield BLANK
    yield f"    double cells[{prefix.upper()}_COLUMNS];  /* one row, with NAN for a missing cell */"
    if is_classifier:
        yield "    int radius;"
        yield f"    const char *label = {prefix}_class_names[{call}, &radius)];"
    else:
        yield "    double low, high;"
        yield f"    double value = {call}, &low, &high);"
    yield BLANK
    cells = "the log's raw readings" if is_windowed else "the model's features"
    yield f"The cells are {cells}, in the order of {prefix}_column_names."
    if categorical := len(model.schema_.categories):
        yield (
            f"The model has {counted(categorical, 'categorical column')}. The cell for a "
            f"category is {prefix}_category(column, text)."
        )
    yield BLANK
    yield f"The constant tables take {filesize.decimal(sizes.tables)}."
    if is_windowed:
        yield f"Each run's state takes {filesize.decimal(sizes.state)} of RAM."
    if is_classifier and sizes.tables >= _LARGE_TABLES:
        yield "To shrink the tables, fit again with filtrun fit --components N --bins N."
