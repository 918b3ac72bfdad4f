"""`filtrun audit`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from filtrun.cli import options, terminal
from filtrun.files.read_options import ReadOptions


@options.reads_tables
def audit(
    model: options.Model,
    data: options.Data,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="TRAIN", help="Compare with boosted trees, fitted on this table."),
    ] = None,
    output: Annotated[
        Path | None, options.output_file("REPORT.html", "Write the report as a page.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure as JSON.")] = False,
    budget: Annotated[
        list[int] | None,
        typer.Option(
            metavar="K", help="Can be repeated. By default, a few up to twice the model's."
        ),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="The labels, if not the model's own target.")
    ] = None,
    max_rows: Annotated[
        int, typer.Option(min=1, metavar="N", help="A longer table is sampled.")
    ] = 2000,
    *,
    reading: ReadOptions,
) -> None:
    """Measure a model under faults and attacks.

    DATA has labelled rows that the model was not fitted on.
    """
    import filtrun
    from filtrun.auditing.baseline import BoostedTrees
    from filtrun.cli.audit_report import show_audit
    from filtrun.files.reading import read_rows
    from filtrun.files.writing import check_output

    check_output(output, model, data, baseline)
    classifier, trees, domain = filtrun.load(model), None, None
    with terminal.progress("Reading"):
        rows = read_rows(classifier, data, reading, labelled=True, target=target)
    for remark in rows.remarks:
        terminal.note(remark)
    if baseline is not None:
        with terminal.progress("Fitting boosted trees"):
            train = read_rows(classifier, baseline, reading, labelled=True, target=target)
            trees, domain = BoostedTrees(classifier, train.X, train.labels), train.X
        for remark in train.remarks:
            terminal.note(f"{baseline}: {remark}")
    report = filtrun.audit(
        classifier, rows.X, rows.labels, trees, budget or None, domain=domain, max_rows=max_rows
    )
    if output is not None:
        report.to_html(output)
    if as_json:
        print(json.dumps(report.to_dict(), indent=2))
    else:
        show_audit(report)
    if output is not None:
        terminal.note(f"Wrote {output}.")
