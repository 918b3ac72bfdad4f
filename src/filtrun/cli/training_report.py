"""What `filtrun fit` and `filtrun sweep` print of how their table was read."""

from collections import Counter

import polars as pl

from filtrun.cli.terminal import say
from filtrun.data.cells import spelled
from filtrun.data.schema import Schema
from filtrun.data.tables import as_table
from filtrun.files.tally import by_column
from filtrun.files.training_table import SPLIT_BY, WEIGHT, TrainingTable
from filtrun.phrases import amount, counted, listed

_FEATURES_SHOWN = 8
_CODES_SHOWN = 3
# The user should check these lists, so more of them is shown.
_CHOICES_SHOWN = 20


def show_reading(table: TrainingTable) -> None:
    """How the training table was read."""
    frame = table.features
    mark = ", with a decimal comma" if table.form.decimal == "," else ""
    if table.maybe_quantity:
        say(
            f"The target {table.form.target!r} is read as {len(set(table.labels)):,} classes, and "
            "they are numbers. If it is a quantity, give --task regress."
        )
        say()
    say(f"Read {frame.height:,} labelled rows and {counted(frame.width, 'feature')}{mark}.")
    say(f"  Target {table.form.target}, {_target_summary(table)}")
    boxes = _tick_boxes(frame)
    plain = [column for column in frame if column.name not in boxes]
    kinds = {
        "Numeric": [column.name for column in plain if column.dtype == pl.Float64],
        "Categorical": [column.name for column in plain if column.dtype == pl.Categorical],
        "Tick boxes": [name for name in frame.columns if name in boxes],
    }
    for title, names in kinds.items():
        if names:
            say(f"  {title}, {len(names):,}: {listed(names, _FEATURES_SHOWN)}")
    for reason in dict.fromkeys(table.left_out.values()):
        names = _left_out_as(table, reason)
        if reason == SPLIT_BY:
            say(f"  Split by {names[0]}, which is no feature.")
        elif reason == WEIGHT:
            say(f"  Weighted by {names[0]}, which is no feature.")
        else:
            way_back = "" if reason in ("--ignore", "empty") else " (--use keeps a column)"
            say(f"  Ignored, {reason}: {listed(names, _CHOICES_SHOWN)}{way_back}")
    gaps = Counter({column.name: column.null_count() for column in plain})
    say(f"  Missing: {by_column(gaps) if gaps.total() else 'no cells'}")
    if table.words:
        say(f"  Of those, words in numeric columns: {by_column(Counter(table.words))}")
    if table.form.missing:
        say(f"  Codes that are read as missing: {listed(table.form.missing)}")
    _show_likely_codes(table)
    if table.unlabelled:
        say(f"  Rows without a label, skipped: {table.unlabelled:,}")
    for remark in table.remarks:
        say(f"  {remark}")


def _show_likely_codes(table: TrainingTable) -> None:
    codes = dict(table.likely_codes)
    if table.numeric:  # The user has said that the target's is real, or the fit would have stopped.
        codes.pop(table.form.target, None)
    for code, _ in Counter(codes.values()).most_common(_CODES_SHOWN):
        names = [name for name, each in codes.items() if each == code]
        say(
            f"  {spelled(code)} is repeated and far from the other values, in {listed(names)}. "
            f"If it stands for a missing cell, give --missing {spelled(code)}."
        )


def _target_summary(table: TrainingTable) -> str:
    counts = Counter(table.labels)
    if table.numeric:
        return (
            f"{counted(len(counts), 'value')} from {amount(min(counts))} to {amount(max(counts))}. "
            "Regressing. If they are classes, give --task classify."
        )
    classes = [f"{label} ({count:,})" for label, count in counts.most_common()]
    return f"{len(classes):,} classes: {listed(classes)}"


def _tick_boxes(features: pl.DataFrame) -> set[str]:
    """The columns in which a model will take a blank for a category."""
    with_gaps = [column.name for column in features if column.has_nulls()]
    if not with_gaps:
        return set()
    categories = Schema.infer(as_table(features[with_gaps])).categories
    return {with_gaps[column] for column, each in categories.items() if None in each}


def _left_out_as(table: TrainingTable, reason: str) -> list[str]:
    return [name for name, why in table.left_out.items() if why == reason]
