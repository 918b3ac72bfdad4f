"""A model's held-out figures, which `filtrun fit` and `filtrun inspect` print from its record."""

from collections.abc import Sequence

from filtrun.cli.terminal import say, show_table
from filtrun.estimates import Estimate
from filtrun.jobs.figure_record import TEST_FILE, FigureRecord
from filtrun.phrases import clipped, counted
from filtrun.report.error_findings import with_interval
from filtrun.threat.threat_model import Threat

_RANGE_WIDTH = len("(10.0-100.0)")


def held_out_as(split_by: str | None, numeric: bool) -> str:
    """How rows were held out, as the end of a sentence."""
    if split_by is not None:
        return f"held out by {split_by}"
    part = "quarter of the targets" if numeric else "class"
    return f"held out as stretches of each {part} in file order"


def with_range(share: float, low: float, high: float) -> str:
    """A share and a range around it, at a width that lines up in a table."""
    ends = f"({100 * low:.1f}-{100 * high:.1f})"
    return f"{share:.1%} {ends:>{_RANGE_WIDTH}}"


def show_method(record: FigureRecord, numeric: bool, remarks: Sequence[str] = ()) -> None:
    """Which rows the figures are from. The remarks are about reading a test file."""
    rows = counted(record.get("rows"), "row")
    if record.get("method") == TEST_FILE:
        say(f"Measured on {rows} of {record.get('test_file')}, with 95% intervals.")
        for remark in remarks:
            say(f"  {remark}")
        return
    say(f"Measured on {rows} {held_out_as(record.get('split_by'), numeric)}, with 95% intervals.")
    fits = counted(record.get("fits"), "fit")
    say(f"  The figures are from {fits} without those rows. The saved model has learned them too.")
    if weight := record.get("weight"):
        say(f"  Each row counts as much as its {weight}.")
    if copies := record.get("copies"):
        say(f"  Rows that repeat another: {copies:,}. No fit saw a copy of a measured row.")
    worst = record.get("worst_subject_accuracy")
    best = record.get("best_subject_accuracy")
    if worst != best:
        say(
            f"  Among the {record.get('subjects'):,} that were held out, clean accuracy runs from "
            f"{worst:.1%} to {best:.1%}. The intervals do not cover that spread."
        )


def show_accuracy(record: FigureRecord, threat: Threat) -> None:
    """A classifier's accuracy by class, or its detections if it protects a class."""
    if threat.protect is not None:
        _show_detection(record, threat)
        return
    with_trees = record.get("trees_accuracy") is not None
    header = ["Class", "Rows", "Clean accuracy", f"Certified at {threat.budget}"]
    if with_trees:
        header.append("Trees, clean")
    lines = []
    for label in [None, *record.labels]:
        line = [
            "All classes" if label is None else clipped(label),
            f"{record.get('rows', label):,}",
            _share(record.estimate("clean_accuracy", label)),
            _share(record.estimate("certified_accuracy", label)),
        ]
        if with_trees:
            line.append(_percent(record.get("trees_accuracy", label)))
        lines.append(line)
    show_table(header, lines)
    say()
    radius = "none, as half of the rows or more are wrong"
    if record.get("median_radius") >= 0:
        radius = threat.describe(record.get("median_radius"))
    say(f"Commonest class: {record.get('commonest_class_share'):.1%}. Median radius: {radius}.")


def _show_detection(record: FigureRecord, threat: Threat) -> None:
    protect = threat.protect
    lines = []
    attacked = record.get("rows", protect) or 0
    if attacked:
        detected = _share(record.estimate("clean_accuracy", protect))
        certified = _share(record.estimate("certified_accuracy", protect))
        theirs = _percent(record.get("trees_accuracy", protect))
        lines.append([f"Detected {clipped(protect)}", f"{attacked:,}", detected, theirs])
        lines.append(["Certified detection rate", f"{attacked:,}", certified, ""])
    if record.get("false_alarms") is not None:
        others = record.get("rows") - attacked
        alarms = _share(record.estimate("false_alarms"))
        theirs = _percent(record.get("trees_false_alarms"))
        lines.append(["False alarms", f"{others:,}", alarms, theirs])
    with_trees = record.get("trees_accuracy") is not None
    show_table(["", "Rows", "Share", "Trees, clean" if with_trees else ""], lines)
    say()
    say(f"A certified detection survives any change to {threat.describe()}.")


def show_errors(record: FigureRecord, kind: str, threat: Threat) -> None:
    """A regressor's errors, beside those of a constant and of trees."""
    clean = with_interval(record.estimate("clean_error"))
    worst = with_interval(record.estimate("worst_error"))
    constant = with_interval(record.estimate("constant_error"))
    lines = [
        [f"The {kind} regressor", clean, worst],
        ["A constant, the median", constant, constant],
    ]
    if record.get("trees_error") is not None:
        lines.append(["Boosted trees", with_interval(record.estimate("trees_error")), "not proved"])
    show_table(["Mean absolute error", "Clean", f"Worst case at {threat.budget}"], lines)
    say()
    say(
        f"The worst case is proved: no change to {threat.describe()} can move a prediction "
        "out of its band. The band bounds the prediction, and not the true value."
    )


def _share(share: Estimate) -> str:
    return with_range(share.value, share.low, share.high)


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"
