"""`filtrun attack`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from filtrun.cli import options, terminal
from filtrun.files.read_options import ReadOptions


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
    *,
    reading: ReadOptions,
) -> None:
    """Change a few cells of each row to move its label.

    The changes keep to the model's threat: its groups, trusted columns, directions and protected
    class. The output is DATA with those cells changed, then label_before, label_after and changed:
    the number of cells (or groups). `filtrun predict` reads it back to label_after.
    """
    from filtrun.files.writing import check_output
    from filtrun.jobs.attacking import attack_file
    from filtrun.model_files import load_predictor
    from filtrun.models.value_predictor import ValuePredictor

    if as_json and str(output) == "-":
        raise ValueError("--json needs standard output for itself. Give -o the name of a file.")
    check_output(output, model, data)
    to_file = str(output) != "-"
    classifier = load_predictor(model)
    if isinstance(classifier, ValuePredictor):
        raise ValueError(
            f"{model} is a regressor, which has no label to move. `filtrun audit` attacks it and "
            "measures its error, `filtrun explain` shows one row's worst change, and in Python "
            "its `attack` gives the changed rows."
        )
    if budget is None:
        budget = classifier.budget_
    with terminal.progress("Attacking", shown=to_file) as update:
        done = attack_file(classifier, data, output, budget, reading, update)
    for remark in done.remarks:
        terminal.note(remark)

    threat = classifier.threat_.with_budget(budget)
    attacked = threat.exposes(classifier.classes_)
    by_class = {"rows": done.rows, "safe": done.safe, "moved": done.moved}
    counts = {name: count[attacked] for name, count in by_class.items()}
    total = {name: int(count.sum()) for name, count in counts.items()}
    classes = [
        {"class": str(label)} | {name: int(count[i]) for name, count in counts.items()}
        for i, label in enumerate(classifier.classes_[attacked])
    ]
    if as_json:
        summary = {
            "budget": budget,
            "units": len(threat.units),
            "unit": threat.units.noun,
            "threat": threat.describe(),
            "protect": None if threat.protect is None else str(threat.protect),
        }
        print(json.dumps(summary | total | {"classes": classes}, indent=2))
    elif to_file:
        pause = "," if threat.one_way else ""
        terminal.say(
            f"Changing up to {threat.describe()}{pause} moved {total['moved']:,} of "
            f"{total['rows']:,} labels. {total['safe']:,} are proved safe."
        )
        if threat.protect is not None:
            terminal.say(
                f"Only the rows labelled {threat.protect} were attacked. "
                f"The other {done.rows[~attacked].sum():,} were written as they were."
            )
        header = ["Label before", "Rows", "Proved safe", "Moved"]
        terminal.show_table(header, [list(each.values()) for each in classes])
        terminal.say(f"Wrote {output}.")
