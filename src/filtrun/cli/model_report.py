"""What `filtrun inspect` prints of a model, and the held-out figures that `filtrun fit` prints too.

Its length does not grow with the model.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rich import filesize

from filtrun.cli.renderer import BLANK, Report, TextTable
from filtrun.data.cells import spelled
from filtrun.jobs.inspection import Facts
from filtrun.phrases import amount, clipped, counted, listed
from filtrun.selection.figures import TEST_FILE, Figures
from filtrun.task import CLASSIFICATION, REGRESSION, TASKS, Task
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


def model_report(facts: Facts, threat: Threat) -> Report:
    """What `model_facts` gave, in words."""
    yield from _making(facts)
    yield BLANK
    yield from _threat(facts)
    yield from window_report(facts["window"])
    yield from alarm_report(facts["alarm"], threat)
    if facts["erasure"]:
        yield from erasure_report(facts["erasure"], TASKS[facts["task"]], threat)
    yield BLANK
    yield from _columns(facts)
    yield BLANK
    yield from _held_out(facts, threat)


def _making(facts: Facts) -> Report:
    role = "detector" if facts["alarm"] else TASKS[facts["task"]].role
    version = facts["version"] and f"filtrun {facts['version']}"
    rows = facts["training_rows"] and f"{facts['training_rows']:,}"
    size = f"{filesize.decimal(facts['bytes'])}, in format {facts['format']}"
    if facts["components"]:
        size += f", with {counted(sum(facts['components']), 'component')}"
    yield f"Model: the {facts['kind']} {role}"
    if facts["erasure"] and facts["erasure"]["wraps"]:
        yield "Needs: the model of yours that it was fitted around, as --wrap module:name"
    yield f"Size: {size}"
    yield f"Made by: {version or _NOT_RECORDED}"
    yield f"Training rows: {rows or _NOT_RECORDED}"
    yield f"Training file: {_file_form(facts['training_file'])}"
    if facts["alarm"]:
        yield "Labels: -1 is an alarm, and 1 is normal"
    elif classes := facts["classes"]:
        yield f"Classes, {len(classes):,}: {listed(classes, _NAMES_SHOWN)}"
    if facts["threshold"] is not None:
        second = clipped(facts["classes"][1])
        yield f"Threshold: a score above {spelled(facts['threshold'])} gives {second}"


def _file_form(form: Facts | None) -> str:
    if form is None:
        return _NOT_RECORDED
    target = f"the target {form['target']!r}" if form["target"] else "no target"
    parts = [f"{counted(len(form['columns']), 'column')}, with {target}"]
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


def _threat(facts: Facts) -> Report:
    columns = facts["columns"]
    yield f"Budget: {facts['threat']}"
    if facts["trained_budget"] < facts["budget"]:
        yield (
            f"Training had to aim at a lower budget: {facts['trained_budget']:,}. The radii are "
            "true all the same."
        )
    if facts["protect"] is not None:
        yield f"Protected class: {clipped(facts['protect'])}"
    if len(facts["units"]) < sum(not column["trusted"] for column in columns):
        yield from _groups(facts)
    yield from _titled_list("Trusted", [column["name"] for column in columns if column["trusted"]])
    for title, way in (("Can only rise", "up"), ("Can only fall", "down")):
        yield from _titled_list(
            title, [column["name"] for column in columns if column["direction"] == way]
        )


def window_report(facts: Facts | None) -> Report:
    """What `window_facts` gave, in words."""
    if facts is None:
        return
    runs = (
        ", with no column of runs"
        if facts["run"] is None
        else f", within one value of {clipped(facts['run'])}"
    )
    yield (
        f"Window: the last {counted(facts['length'], 'row')}{runs}. The model reads "
        f"{len(facts['statistics'])} statistics of each channel, and a radius counts sensors, "
        "whatever they read in that time."
    )
    if facts["smooth"] > 1:
        yield f"Smoothed: each answer is a vote of the last {facts['smooth']:,}."


def alarm_report(facts: Facts | None, threat: Threat) -> Report:
    """What `alarm_facts` gave, in words."""
    if facts is None:
        return
    rates = facts["false_alarms"]
    yield f"Operating modes: {facts['modes']:,}."
    if facts["outliers"]:
        yield (
            f"Training rows that were taken for anomalies: {facts['outliers']:,}. If they are a "
            "rare normal state, it will raise alarms beyond the rate."
        )
    yield (
        f"False alarms, on {counted(facts['held_out_rows'], 'held-out row')}: {rates['clean']:.1%} "
        f"as they are, and at most {rates['worst']:.1%} with any {threat.describe()} broken."
    )


def erasure_report(facts: Facts, task: Task, threat: Threat) -> Report:
    """What `erasure_facts` gave, in words."""
    line = f"Slack: {amount(facts['slack'])}."
    if price := facts["price"]:
        who = "your model" if facts["wraps"] else "the network"
        line += (
            f" On the held-out rows that tried it, {task.title.lower()} is "
            f"{task.spelled(price['alone'])} for {who} alone, and "
            f"{task.spelled(price['under_rule'])} under the rule."
        )
    yield line
    units = len(facts["blocks"])
    if (blocks := len(set(facts["blocks"]))) < units:
        yield (
            f"Pooled: the {units:,} {threat.units.noun} are erased in {blocks:,} blocks, since a "
            "row would take too many erasures. The proofs hold all the same. The evidence model "
            "may prove more on so many."
        )


def _groups(facts: Facts) -> Report:
    sizes = Counter(column["unit"] for column in facts["columns"])
    groups = [
        f"{clipped(name, _GROUP_NAME_LENGTH)} ({sizes[unit]:,})"
        for unit, name in enumerate(facts["units"])
        if sizes[unit] > 1
    ]
    alone = len(facts["units"]) - len(groups)
    rest = f"; and {counted(alone, 'column')} alone" if alone else ""
    yield f"Groups, with their sizes: {listed(groups, _NAMES_SHOWN)}{rest}"


def _columns(facts: Facts) -> Report:
    columns = facts["columns"]
    kinds = Counter(column["kind"] for column in columns)
    yield f"Columns, {len(columns):,}: {', '.join(f'{kind} ({n:,})' for kind, n in kinds.items())}"
    yield from _titled_list(
        "Left unread", [column["name"] for column in columns if not column["read"]]
    )
    if form := facts["training_file"]:
        taken = {form["target"], *(column["name"] for column in columns)}
        others = [name for name in form["columns"] if name not in taken]
        yield from _titled_list("In the training file, and not features", others)
    yield BLANK
    shown = columns
    if len(columns) > _COLUMNS_SHOWN:
        shown = sorted(columns, key=lambda column: not column["read"])[:_FIRST_COLUMNS]
    lines = [
        [clipped(column["name"]), column["kind"], _values(column), _notes(column, facts["units"])]
        for column in shown
    ]
    has_notes = any(line[-1] for line in lines)
    yield TextTable(
        ["Column", "Kind", "Values in training", "Notes" if has_notes else ""], lines, figures=()
    )
    if rest := len(columns) - len(shown):
        yield f"and {rest:,} more, which --json lists"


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


def _held_out(facts: Facts, threat: Threat) -> Report:
    record = Figures.of(facts["held_out"])
    if record is None:
        # Figures that a program stored have no known meaning, so they are only listed.
        own = [f"{name} = {figure}" for name, figure in (facts["held_out"] or {}).items()]
        yield f"Held-out figures: {listed(own, _NAMES_SHOWN) or _NOT_RECORDED}"
        return
    measured_at = record.get("threshold")
    if facts["threshold"] not in (None, measured_at):
        yield (
            f"Held-out figures: none for this threshold. It was {spelled(measured_at)} when the "
            "model was measured, and `filtrun audit` can measure it again."
        )
        return
    yield from figures_report(record, TASKS[facts["task"]], facts["kind"], threat)


def _titled_list(title: str, names: Sequence[str]) -> Report:
    if names:
        yield f"{title}, {len(names):,}: {listed(names, _NAMES_SHOWN)}"


def held_out_as(split_by: str | None, task: Task) -> str:
    """How rows were held out, as the end of a sentence."""
    if split_by is not None:
        return f"held out by {split_by}"
    return f"held out as stretches of each {task.stratum} in file order"


def figures_report(
    figures: Figures, task: Task, kind: str, threat: Threat, remarks: Sequence[str] = ()
) -> Report:
    """Which rows the figures are from, and their table. The remarks are about a test file."""
    rows = counted(figures.get("rows"), "row")
    if kind == "anomaly":
        yield f"Measured on {rows} of {figures.get('test_file')}."
        yield from (f"  {remark}" for remark in remarks)
        yield from _alarms(figures, threat)
        return
    if figures.get("method") == TEST_FILE:
        yield f"Measured on {rows} of {figures.get('test_file')}, with 95% intervals."
        yield from (f"  {remark}" for remark in remarks)
    else:
        held_out = held_out_as(figures.get("split_by"), task)
        yield f"Measured on {rows} {held_out}, with 95% intervals."
        yield from _method(figures, task, threat.protect)
    yield BLANK
    table = _detections if threat.protect is not None else _TABLES[task]
    yield from table(figures, kind, threat)


def _method(figures: Figures, task: Task, protect: Any) -> Report:
    fits = figures.get("fits")
    yield (
        f"  The figures are from {counted(fits, 'fit')} without those rows. The saved model has "
        "learned them too."
    )
    clean, proved = (f"{name}_{task.figure_name}" for name in ("clean", task.proved_name))
    if fits > 1 and figures.get(f"{clean}_min", protect) is not None:

        def span(name: str) -> str:
            spread = figures.spread(name, protect)
            return f"{task.spelled(spread.low)} to {task.spelled(spread.high)}"

        subject = f"clean {task.figure_name}" if protect is None else "detection"
        yield (
            f"  From part to part, {subject} runs from {span(clean)} "
            f"({task.proved_title.lower()}, {span(proved)}). Each interval covers every part."
        )
    if figures.get("window"):
        yield "  No measured window shares a reading with one that its fit learned from."
    if weight := figures.get("weight"):
        yield f"  Each row counts as much as its {weight}."
    if copies := figures.get("copies"):
        yield f"  Rows that repeat another: {copies:,}. No fit saw a copy of a measured row."
    worst = figures.get(f"worst_subject_{task.figure_name}")
    best = figures.get(f"best_subject_{task.figure_name}")
    if worst != best:
        yield (
            f"  Among the {figures.get('subjects'):,} that were held out, clean "
            f"{task.figure_name} runs from {task.spelled(worst)} to {task.spelled(best)}. The "
            "intervals need not cover that spread."
        )


def _accuracies(figures: Figures, kind: str, threat: Threat) -> Report:
    with_trees = figures.get("trees_accuracy") is not None
    header = ["Class", "Rows", "Clean accuracy", f"Certified at {threat.budget}"]
    if with_trees:
        header.append("Trees, clean")
    lines = []
    for label in [None, *figures.labels]:
        line = [
            "All classes" if label is None else clipped(label),
            f"{figures.get('rows', label):,}",
            CLASSIFICATION.with_range(figures.estimate("clean_accuracy", label)),
            CLASSIFICATION.with_range(figures.estimate("certified_accuracy", label)),
        ]
        if with_trees:
            line.append(_percent(figures.get("trees_accuracy", label)))
        lines.append(line)
    yield TextTable(header, lines)
    yield BLANK
    radius = "none, as half of the rows or more are wrong"
    if figures.get("median_radius") >= 0:
        radius = threat.describe(figures.get("median_radius"))
    yield f"Commonest class: {figures.get('commonest_class_share'):.1%}. Median radius: {radius}."


def _detections(figures: Figures, kind: str, threat: Threat) -> Report:
    protect = threat.protect
    lines = []
    attacked = figures.get("rows", protect) or 0
    if attacked:
        detected = CLASSIFICATION.with_range(figures.estimate("clean_accuracy", protect))
        certified = CLASSIFICATION.with_range(figures.estimate("certified_accuracy", protect))
        theirs = _percent(figures.get("trees_accuracy", protect))
        lines.append([f"Detected {clipped(protect)}", f"{attacked:,}", detected, theirs])
        lines.append(["Certified detection rate", f"{attacked:,}", certified, ""])
    if figures.get("false_alarms") is not None:
        others = figures.get("rows") - attacked
        alarms = CLASSIFICATION.with_range(figures.estimate("false_alarms"))
        theirs = _percent(figures.get("trees_false_alarms"))
        lines.append(["False alarms", f"{others:,}", alarms, theirs])
    with_trees = figures.get("trees_accuracy") is not None
    yield TextTable(["", "Rows", "Share", "Trees, clean" if with_trees else ""], lines)
    yield BLANK
    yield f"A certified detection survives any change to {threat.describe()}."


def _alarms(figures: Figures, threat: Threat) -> Report:
    labels: list[Any] = [*figures.labels] or [None]
    columns = {
        "Alarm": "alarm",
        "Check a sensor": "check",
        "Certified alarm": "certified_alarm",
        "Certified quiet": "certified_normal",
    }
    lines = [
        [
            "All rows" if label is None else clipped(label),
            f"{figures.get('rows', label):,}",
            *(_percent(figures.get(name, label)) for name in columns.values()),
        ]
        for label in labels
    ]
    yield BLANK
    yield TextTable(["", "Rows", *columns], lines)
    yield BLANK
    yield (
        f"No change to {threat.describe()} can hide a certified alarm, or raise one in a row that "
        "is certified quiet. A sensor is to be checked where a row has a suspect and no alarm."
    )


def _errors(figures: Figures, kind: str, threat: Threat) -> Report:
    def error(name: str) -> str:
        return REGRESSION.with_range(figures.estimate(f"{name}_error"))

    lines = [
        [f"The {kind} regressor", error("clean"), error("worst")],
        ["A constant, the median", error("constant"), error("constant")],
    ]
    if figures.get("trees_error") is not None:
        lines.append(["Boosted trees", error("trees"), "not proved"])
    yield TextTable([REGRESSION.title, "Clean", f"Worst case at {threat.budget}"], lines)
    yield BLANK
    yield (
        f"The worst case is proved: no change to {threat.describe()} can move a prediction "
        "out of its band. The band bounds the prediction, and not the true value."
    )


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


_TABLES = {CLASSIFICATION: _accuracies, REGRESSION: _errors}
