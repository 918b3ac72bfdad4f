"""`filtrun audit` and `filtrun demo`: the commands that measure a model under faults."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from filtrun.cli import options
from filtrun.cli.renderer import BLANK, note, render
from filtrun.files.read_options import ReadOptions
from filtrun.progress import progress_bar

if TYPE_CHECKING:
    from filtrun.jobs.file_audit import AuditRows, ColumnChoices


_COMPILING = "Compiling for this machine. Only the first run needs to."


@options.reads_tables
def audit(
    model: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="A model file, or your own model as module:name."),
    ],
    data: options.Data,
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="The labels, if not the model's own target.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="module:name", help="Compare with your own model.")
    ] = None,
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
    up: Annotated[list[str] | None, options.repeatable("A column that can only rise.")] = None,
    down: Annotated[list[str] | None, options.repeatable("One that can only fall.")] = None,
    task: options.Task = None,
    protect: Annotated[
        str | None, typer.Option(metavar="CLASS", help="Corrupt only the rows of this class.")
    ] = None,
    max_rows: Annotated[
        int, typer.Option(min=1, metavar="N", help="A longer table is sampled.")
    ] = 2000,
    group: Annotated[
        list[str] | None,
        options.repeatable("For module:name, columns that fail together.", "NAME=COL,COL"),
    ] = None,
    trust: Annotated[
        list[str] | None, options.repeatable("For module:name, one that cannot be changed.")
    ] = None,
    ignore: options.Ignore = None,
    use: options.Use = None,
    wrap: options.Wrap = None,
    *,
    reading: ReadOptions,
) -> None:
    """Measure a model under faults and attacks.

    DATA has labelled rows that the model was not fitted on. module:name imports that module, which
    runs its code, and takes a fitted model or a function from it.
    """
    from filtrun.cli.audit_report import audit_report
    from filtrun.files.writing import check_output
    from filtrun.jobs.file_audit import ColumnChoices, audit_rows, with_file_cells
    from filtrun.jobs.own_model import Imported, import_model, is_address
    from filtrun.jobs.own_table import readable_twice

    if against is not None and baseline is not None:
        raise ValueError("An audit compares two models. Give --against or --baseline, not both.")
    if baseline is not None and is_address(model):
        raise ValueError("--baseline is for a model file. Compare your own with --against.")
    if wrap is not None and is_address(model):
        raise ValueError(f"--wrap is for a model file, and {model} is your own model. Drop --wrap.")
    choices = ColumnChoices(ignore or (), use or (), group or (), trust or ())

    # Whatever the user's own code prints must not get into the results.
    with redirect_stdout(sys.stderr):
        lead: Any = import_model(model) if is_address(model) else _load(model, wrap, output)
        rival: Any = None if against is None else import_model(against)
    lead_file = lead.file if isinstance(lead, Imported) else model
    check_output(output, lead_file, data, baseline, rival and rival.file)

    with readable_twice(data) as table:
        rows = _read(lead, table, target, reading, choices, task)
        if rival is not None and rows.windows is not None:
            raise ValueError(
                "--against is for a model of rows, and this one reads windows. Compare it with "
                "--baseline TRAIN, or in Python with audit(model, log, y, baseline=yours)."
            )
        if rival is not None and rows.file is None:
            rows = with_file_cells(rows, lead, table, reading)
    domain = None
    if baseline is not None:
        rival, domain = _boosted_trees(lead, baseline, target, reading)
    with redirect_stdout(sys.stderr):
        report = audit_rows(
            lead,
            rival,
            rows,
            up=up or (),
            down=down or (),
            protect=protect,
            budgets=budget or None,
            domain=domain,
            max_rows=max_rows,
        )

    if output is not None:
        report.to_html(output)
    if as_json:
        print(json.dumps(report.to_dict(), indent=2))
    else:
        render(audit_report(report))
    if output is not None:
        note(f"Wrote {output}.")


def demo(
    output: Annotated[
        Path | None, options.output_file("REPORT.html", "By default, a new file in this folder.")
    ] = None,
) -> None:
    """Break a model, guard it, and see the price, on real data."""
    from filtrun.cli.audit_report import demo_report
    from filtrun.files.writing import check_output
    from filtrun.jobs.demo import ABOUT, run_demo, unused_path
    from filtrun.simd.compilation import on_compilation

    check_output(output)
    render([ABOUT])
    with on_compilation(lambda: note(_COMPILING)), progress_bar("Fitting and attacking"):
        report = run_demo()
    render([BLANK, *demo_report(report)])
    page = output or unused_path()
    report.to_html(page)
    render([BLANK, f"Wrote {page}. It has every fault and column, and some attacked rows."])


def _load(path: str, wrap: str | None, output: Path | None) -> Any:
    """A file's estimator, around the model that --wrap names."""
    from filtrun.model_files import load

    rule = options.open_model(path, wrap, output).rule_
    return load(path, getattr(rule, "estimator", None))


def _read(
    model: Any,
    data: str,
    target: str | None,
    reading: ReadOptions,
    choices: "ColumnChoices",
    task: str | None,
) -> "AuditRows":
    """The rows to audit, with the reader's remarks shown."""
    from filtrun.jobs.file_audit import ColumnChoices, rows_for_imported, rows_for_ours
    from filtrun.jobs.own_model import Imported

    with progress_bar("Reading"):
        if isinstance(model, Imported):
            if target is None:
                raise ValueError(f"Name the column of labels for {model.address}: --target COL.")
            rows = rows_for_imported(model, data, target, reading, choices, task)
        elif choices != ColumnChoices():
            raise ValueError(
                "--group, --trust, --ignore and --use are for module:name. A model file has its "
                "own, which `filtrun fit` sets."
            )
        else:
            rows = rows_for_ours(model, data, target, reading)
            if task not in (None, rows.task):
                raise ValueError(f"This model was fitted to {rows.task}. Drop --task {task}.")
    note(*rows.remarks)
    return rows


def _boosted_trees(
    model: Any, train: str, target: str | None, reading: ReadOptions
) -> tuple[Any, Any]:
    """Trees that are fitted to a table as the model reads it, and that table's rows."""
    from filtrun.jobs.file_audit import rows_for_ours
    from filtrun.trees import BoostedRegressionTrees, BoostedTrees

    with progress_bar("Fitting boosted trees"):
        rows = rows_for_ours(model, train, target, reading)
        kind = BoostedRegressionTrees if rows.task == "regress" else BoostedTrees
        trees = kind(model, rows.X, rows.labels)
    for remark in rows.remarks:
        note(f"{train}: {remark}")
    return trees, rows.X
