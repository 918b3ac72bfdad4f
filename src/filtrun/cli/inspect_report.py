"""What `filtrun inspect` prints. Its length does not grow with the model."""

from collections import Counter
from collections.abc import Sequence

from rich import filesize

from filtrun.cli.figure_tables import figures_report
from filtrun.cli.prose import paragraph, show_columns
from filtrun.cli.renderer import render
from filtrun.cli.terminal import say
from filtrun.data.cells import spelled
from filtrun.jobs.inspecting import Facts
from filtrun.phrases import amount, clipped, counted, listed
from filtrun.selection.figures import Figures
from filtrun.task import TASKS
from filtrun.threat.threat_model import Threat

_NOT_RECORDED = "not recorded"
_COLUMNS_SHOWN = 30
# A table that cannot have every column has the first few that are read.
_FIRST_COLUMNS = 10
_NAMES_SHOWN = 10
_CATEGORIES_SHOWN = 4
# A list cuts its entries short, and must leave a group's size.
_GROUP_NAME_LENGTH = 28
_RANGE_DIGITS = 6
_SEPARATORS = {"\t": "tabs", " ": "spaces"}


def show_model(facts: Facts, threat: Threat) -> None:
    """Print what `model_facts` gave."""
    _show_making(facts)
    say()
    _show_threat(facts)
    say()
    _show_columns(facts)
    say()
    _show_figures(facts, threat)


def _show_making(facts: Facts) -> None:
    role = "classifier" if facts["task"] == "classify" else "regressor"
    version = facts["version"] and f"filtrun {facts['version']}"
    rows = facts["training_rows"] and f"{facts['training_rows']:,}"
    size = f"{filesize.decimal(facts['bytes'])}, in format {facts['format']}"
    if facts["components"]:
        size += f", with {counted(sum(facts['components']), 'component')}"
    say(f"Model: the {facts['kind']} {role}")
    say(f"Size: {size}")
    say(f"Made by: {version or _NOT_RECORDED}")
    say(f"Training rows: {rows or _NOT_RECORDED}")
    paragraph(f"Training file: {_file_form(facts['training_file'])}")
    if classes := facts["classes"]:
        paragraph(f"Classes, {len(classes):,}: {listed(classes, _NAMES_SHOWN)}")
    if facts["threshold"] is not None:
        say(f"Threshold: a score above {spelled(facts['threshold'])} gives {clipped(classes[1])}")


def _file_form(form: Facts | None) -> str:
    if form is None:
        return _NOT_RECORDED
    parts = [f"{counted(len(form['columns']), 'column')}, with the target {form['target']!r}"]
    separator = form["separator"]
    if separator is None:
        parts.append("a workbook or a Parquet file")
    else:
        parts.append(f"split at {_SEPARATORS.get(separator, repr(separator))}")
    parts.append("decimal comma" if form["decimal"] == "," else "decimal point")
    if form["grouped"]:
        parts.append("a mark between thousands")
    if form["row_names"]:
        parts.append("a name at the start of each row")
    if "missing" in form:
        parts.append(f"read as missing: {listed(form['missing'], _NAMES_SHOWN)}")
    return "; ".join(parts)


def _show_threat(facts: Facts) -> None:
    columns = facts["columns"]
    say(f"Budget: {facts['threat']}")
    if facts["trained_budget"] < facts["budget"]:
        paragraph(
            f"Training had to aim at a lower budget: {facts['trained_budget']:,}. The radii are "
            "true all the same."
        )
    if facts["protect"] is not None:
        say(f"Protected class: {clipped(facts['protect'])}")
    if facts["unit"] == "groups":
        _show_groups(facts)
    _show_list("Trusted", [column["name"] for column in columns if column["trusted"]])
    for title, way in (("Can only rise", "up"), ("Can only fall", "down")):
        _show_list(title, [column["name"] for column in columns if column["direction"] == way])


def _show_groups(facts: Facts) -> None:
    sizes = Counter(column["unit"] for column in facts["columns"])
    groups = [
        f"{clipped(name, _GROUP_NAME_LENGTH)} ({sizes[unit]:,})"
        for unit, name in enumerate(facts["units"])
        if sizes[unit] > 1
    ]
    alone = len(facts["units"]) - len(groups)
    rest = f"; and {counted(alone, 'column')} alone" if alone else ""
    paragraph(f"Groups, with their sizes: {listed(groups, _NAMES_SHOWN)}{rest}")


def _show_columns(facts: Facts) -> None:
    columns = facts["columns"]
    kinds = Counter(column["kind"] for column in columns)
    say(f"Columns, {len(columns):,}: {', '.join(f'{kind} ({n:,})' for kind, n in kinds.items())}")
    _show_list("Left unread", [column["name"] for column in columns if not column["read"]])
    if form := facts["training_file"]:
        taken = {form["target"], *(column["name"] for column in columns)}
        others = [name for name in form["columns"] if name not in taken]
        _show_list("In the training file, and not features", others)
    say()
    shown = columns
    if len(columns) > _COLUMNS_SHOWN:
        shown = sorted(columns, key=lambda column: not column["read"])[:_FIRST_COLUMNS]
    lines = [
        [clipped(column["name"]), column["kind"], _values(column), _notes(column, facts["units"])]
        for column in shown
    ]
    has_notes = any(line[-1] for line in lines)
    show_columns(["Column", "Kind", "Values in training", "Notes" if has_notes else ""], lines)
    if rest := len(columns) - len(shown):
        say(f"and {rest:,} more, which --json lists")


def _values(column: Facts) -> str:
    if column["categories"] is None:
        return f"{amount(column['low'], _RANGE_DIGITS)} to {amount(column['high'], _RANGE_DIGITS)}"
    return listed([spelled(each) or "(blank)" for each in column["categories"]], _CATEGORIES_SHOWN)


def _notes(column: Facts, units: Sequence[str]) -> str:
    notes = []
    if column["trusted"]:
        notes.append("trusted")
    elif (unit := units[column["unit"]]) != column["name"]:
        notes.append(f"in group {clipped(unit)}")
    if column["direction"]:
        notes.append(f"{column['direction']} only")
    if column["often_missing"]:
        notes.append("often missing")
    if not column["read"]:
        notes.append("unread")
    return ", ".join(notes)


def _show_figures(facts: Facts, threat: Threat) -> None:
    record = Figures.of(facts["held_out"])
    if record is None:
        # Figures that a program stored have no known meaning, so they are only listed.
        own = [f"{name} = {figure}" for name, figure in (facts["held_out"] or {}).items()]
        paragraph(f"Held-out figures: {listed(own, _NAMES_SHOWN) or _NOT_RECORDED}")
        return
    measured_at = record.get("threshold")
    if facts["threshold"] not in (None, measured_at):
        paragraph(
            f"Held-out figures: none for this threshold. It was {spelled(measured_at)} when the "
            "model was measured, and `filtrun audit` can measure it again."
        )
        return
    render(figures_report(record, TASKS[facts["task"]], facts["kind"], threat))


def _show_list(title: str, names: Sequence[str]) -> None:
    if names:
        paragraph(f"{title}, {len(names):,}: {listed(names, _NAMES_SHOWN)}")
