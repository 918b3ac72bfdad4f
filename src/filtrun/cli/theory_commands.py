"""`filtrun bounds` and `filtrun reproduce`: the commands on the paper's Gaussian model."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from filtrun.cli import options
from filtrun.cli.renderer import BLANK, Report, TextTable, render
from filtrun.files.read_options import ReadOptions
from filtrun.progress import progress_bar

if TYPE_CHECKING:
    from filtrun.jobs.bounds import Bounds


@options.reads_tables
def bounds(
    budget: Annotated[int, typer.Option(min=0, metavar="K", help="Changed columns in each row.")],
    data: Annotated[
        str | None, typer.Argument(metavar="[DATA]", help="A table with two classes.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="DATA's column of class labels.")
    ] = None,
    example: Annotated[
        Literal["uniform", "spike", "blocks"] | None,
        typer.Option(help="One of the paper's models, in place of DATA."),
    ] = None,
    dim: Annotated[
        int | None, typer.Option(min=2, metavar="D", help="The example's columns.")
    ] = None,
    covariance: Annotated[
        Literal["factors", "diagonal", "full"],
        typer.Option(
            help="Of the Gaussian fitted to DATA: the factors that its columns share, if any; "
            "independent columns; or every correlation."
        ),
    ] = "factors",
    ignore: options.Ignore = None,
    use: options.Use = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="For the samples.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    *,
    reading: ReadOptions,
) -> None:
    """Bound the best possible robust error of a Gaussian model.

    Give --example NAME --dim D, or DATA --target COL.
    """
    any_table_option = data or target or ignore or use or covariance == "full"
    only_example = example and dim and not any_table_option
    only_table = data and target and not (example or dim)
    if not (only_example or only_table):
        raise ValueError(
            "Give either --example NAME --dim D, or DATA --target COL with any options for tables."
        )

    from filtrun.cli.fit_report import reading_report
    from filtrun.files.training_table import read_training
    from filtrun.jobs.bounds import example_bounds, table_bounds

    if data and target:
        with progress_bar("Reading"):
            table = read_training(data, target, reading, ignore or (), use or ())
        if not as_json:
            render([*reading_report(table), BLANK])
        with progress_bar("Bounding"):
            found = table_bounds(table, budget, covariance, seed)
    elif example and dim:
        with progress_bar("Bounding"):
            found = example_bounds(example, dim, budget, seed)
    if as_json:
        print(json.dumps(asdict(found), indent=2))
    else:
        render(_bounds_report(found))


def reproduce(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where the files go.")
    ],
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="figure2, figure3, figure4, figure5, transition, tradeoff, filtration, linear, "
            "bracket or factors. Can be repeated.",
        ),
    ] = None,
) -> None:
    """Redraw the paper's figures, and measure its examples.

    Each figure is written as NAME.png and NAME.pdf, with its numbers in NAME.csv.
    """
    from filtrun.paper.reproduction import reproduce

    with progress_bar("Reproducing") as update:
        names = reproduce(output, only or (), progress=update)
    render([f"Wrote PNG, PDF and CSV files to {output}: {', '.join(names)}."])


def _bounds_report(found: "Bounds") -> Report:
    yield f"Model: {found.model}, {found.covariance} covariance, ‖ν‖₂ = {found.norm:.4g}."
    budget = f"{found.budget} of {found.columns} columns"
    yield f"The lowest robust error of any classifier, with {budget} changed:"
    yield BLANK
    bracket = found.bracket
    ends = {
        f"Bracket, {bracket.confidence:.0%} confidence": bracket,
        "The paper's bounds": replace(bracket, lower=found.paper_lower, upper=found.paper_upper),
        "Bayes error, and a constant answer": replace(bracket, lower=found.bayes_error, upper=0.5),
    }
    rows = []
    for name, each in ends.items():
        lower, upper = each.rounded()
        rows.append((name, f"{lower:.4f}", f"{upper:.4f}"))
    yield TextTable(["", "At least", "At most"], rows)
    if found.remarks:
        yield BLANK
        yield from found.remarks
