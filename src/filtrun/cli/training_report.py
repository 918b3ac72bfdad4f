"""What `filtrun fit` and `filtrun sweep` both print: the table, its units, and its splits."""

import re
from collections import Counter

import polars as pl

from filtrun.cli.terminal import say
from filtrun.files.tally import by_column
from filtrun.files.training_table import SPLIT_BY, WEIGHT, TrainingTable
from filtrun.jobs.prefixes import suggested_groups
from filtrun.models.amounts import amount
from filtrun.models.certified_model import CertifiedModel
from filtrun.phrases import counted, listed
from filtrun.threat.threat_model import Threat

TREES_LEFT_OUT = "Boosted trees would take long on this table. --trees compares with them anyway."

_FEATURES_SHOWN = 8
# The user should check these lists, so more of them is shown.
_CHOICES_SHOWN = 20
_RANGE_WIDTH = len("(10.0-100.0)")
_SUBJECT_NAME = re.compile(
    r"(?i)(subject|patient|participant|person|user|speaker|machine|device|engine|unit|batch|lot|"
    r"session|run)[ _-]?(id|no|nr|number|name)?"
)


def show_reading(table: TrainingTable) -> None:
    """How the training table was read."""
    frame = table.features
    mark = ", with a decimal comma" if table.form.decimal == "," else ""
    say(f"Read {frame.height:,} labelled rows and {counted(frame.width, 'feature')}{mark}.")
    say(f"  Target {table.form.target}, {_target_summary(table)}")
    for title, kind in (("Numeric", pl.Float64), ("Categorical", pl.Categorical)):
        if names := [name for name, each in frame.schema.items() if each == kind]:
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
    gaps = Counter(frame.null_count().row(0, named=True))
    say(f"  Missing: {by_column(gaps) if gaps.total() else 'no cells'}")
    if table.words:
        say(f"  Of those, words in numeric columns: {by_column(Counter(table.words))}")
    if table.unlabelled:
        say(f"  Rows without a label, skipped: {table.unlabelled:,}")
    for remark in table.remarks:
        say(f"  {remark}")


def _target_summary(table: TrainingTable) -> str:
    counts = Counter(table.labels)
    if table.numeric:
        return (
            f"{counted(len(counts), 'value')} from {amount(min(counts))} to {amount(max(counts))}. "
            "Regressing. If they are classes, give --task classify."
        )
    classes = [f"{label} ({count:,})" for label, count in counts.most_common()]
    return f"{len(classes):,} classes: {listed(classes)}"


def show_units(model: CertifiedModel, threat: Threat) -> None:
    """What the patterns of --group and --trust matched, since s1* takes in s10 too."""
    if model.groups:
        units = zip(threat.units.names, threat.units.sizes, strict=True)
        sizes = [f"{name} ({size:,})" for name, size in units if name in model.groups]
        alone = len(threat.units) - len(sizes)
        rest = f"; and {counted(alone, 'column')} alone" if alone else ""
        say(f"  Groups, with their sizes: {listed(sizes, _CHOICES_SHOWN)}{rest}")
    if model.trusted:
        say(f"  Trusted, {len(model.trusted):,}: {listed(model.trusted, _CHOICES_SHOWN)}")


def show_name_hints(table: TrainingTable, model: CertifiedModel, budget: int) -> None:
    """The groups and subjects that the columns' names suggest, if no option has named any."""
    trusted = set(model.trusted or ())
    names = [name for name in table.features.columns if name not in trusted]
    if not model.groups and (suggestion := suggested_groups(names)):
        groups = suggestion.groups
        size = max(map(len, groups.values()))
        whole = counted(budget // size, "whole sensor") if budget >= size else "no whole sensor"
        say(
            f"  The names suggest {len(groups):,} sensors of up to {size:,} columns: "
            f"{listed(list(groups), 3)}. A budget of {counted(budget, 'column')} covers {whole}. "
            f"To count sensors, give --group-by-prefix {suggestion.parts}."
        )
    others = [name for name in table.form.columns if name != table.form.target]
    if table.subjects is None and (subject := next(filter(_SUBJECT_NAME.fullmatch, others), None)):
        say(f"  If the model will meet a new {subject}, measure that with --split-by {subject}.")


def held_out_as(table: TrainingTable) -> str:
    """How rows were held out, as the end of a sentence."""
    if table.subjects is None:
        part = "quarter of the targets" if table.numeric else "class"
        return f"held out as stretches of each {part} in file order"
    return f"held out by {_left_out_as(table, SPLIT_BY)[0]}"


def with_range(share: float, low: float, high: float) -> str:
    """A share and a range around it, at a width that lines up in a table."""
    ends = f"({100 * low:.1f}-{100 * high:.1f})"
    return f"{share:.1%} {ends:>{_RANGE_WIDTH}}"


def _left_out_as(table: TrainingTable, reason: str) -> list[str]:
    return [name for name, why in table.left_out.items() if why == reason]
