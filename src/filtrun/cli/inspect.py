"""`filtrun inspect`."""

import json
from typing import Annotated

import typer

from filtrun.cli import options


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
    from filtrun.cli.inspect_report import show_model
    from filtrun.files.writing import check_output
    from filtrun.jobs.inspecting import model_facts
    from filtrun.model_files import load_predictor

    check_output(None, model)
    fitted = load_predictor(model)
    facts = model_facts(fitted, model.stat().st_size)
    if as_json:
        print(json.dumps(facts, indent=2, allow_nan=False))
    else:
        show_model(facts, fitted.threat_)
