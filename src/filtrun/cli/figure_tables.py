"""A model's held-out figures, which `filtrun fit` and `filtrun inspect` both print."""

from collections.abc import Sequence
from typing import Any

from filtrun.cli.renderer import BLANK, Report, Table
from filtrun.phrases import clipped, counted
from filtrun.selection.figures import TEST_FILE, Figures
from filtrun.task import CLASSIFICATION, REGRESSION, Task
from filtrun.threat.threat_model import Threat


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
    yield Table(header, lines)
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
    yield Table(["", "Rows", "Share", "Trees, clean" if with_trees else ""], lines)
    yield BLANK
    yield f"A certified detection survives any change to {threat.describe()}."


def _errors(figures: Figures, kind: str, threat: Threat) -> Report:
    def error(name: str) -> str:
        return REGRESSION.with_range(figures.estimate(f"{name}_error"))

    lines = [
        [f"The {kind} regressor", error("clean"), error("worst")],
        ["A constant, the median", error("constant"), error("constant")],
    ]
    if figures.get("trees_error") is not None:
        lines.append(["Boosted trees", error("trees"), "not proved"])
    yield Table([REGRESSION.title, "Clean", f"Worst case at {threat.budget}"], lines)
    yield BLANK
    yield (
        f"The worst case is proved: no change to {threat.describe()} can move a prediction "
        "out of its band. The band bounds the prediction, and not the true value."
    )


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


_TABLES = {CLASSIFICATION: _accuracies, REGRESSION: _errors}
