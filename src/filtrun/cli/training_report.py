"""What `filtrun fit` and `filtrun sweep` both print: the table, the model, and its units."""

import re
from collections import Counter

import polars as pl

from filtrun.cli.terminal import in_option_terms, say
from filtrun.data.cells import spelled
from filtrun.data.frames import as_table
from filtrun.data.schema import Schema
from filtrun.files.tally import by_column
from filtrun.files.training_table import SPLIT_BY, WEIGHT, TrainingTable
from filtrun.jobs.candidate_trials import HeldOut
from filtrun.jobs.prefixes import suggested_groups
from filtrun.models.amounts import amount
from filtrun.models.certified_model import CertifiedModel
from filtrun.models.model_contents import kind_of
from filtrun.phrases import counted, listed
from filtrun.threat.threat_model import Threat

TREES_LEFT_OUT = "Boosted trees would take long on this table. --trees compares with them anyway."

_FEATURES_SHOWN = 8
_CODES_SHOWN = 3
# The user should check these lists, so more of them is shown.
_CHOICES_SHOWN = 20
_SUBJECT_NAME = re.compile(
    r"(?i)(subject|patient|participant|person|user|speaker|machine|device|engine|unit|batch|lot|"
    r"session|run)[ _-]?(id|no|nr|number|name)?"
)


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


def show_fitted(name: str, model: CertifiedModel, rows: int, table: TrainingTable) -> None:
    """The saved model, and where its fit fell short of what was asked or took less than it got."""
    say(f"Fitted the {name} on all {rows:,} rows. Budget: {model.threat_.describe()}.")
    if model.trained_budget_ < model.budget_:
        say(
            f"  Training had to aim at a lower budget: {model.trained_budget_:,}. The radii are "
            f"true all the same, and the figures count one of {model.budget_:,} as certified."
        )
    if kind_of(model).startswith("evidence"):
        columns = zip(model.schema_.labels, model.columns_read_, strict=True)
        if unread := [column for column, is_read in columns if not is_read]:
            count = counted(len(unread), "column")
            say(f"  Left unread, {count} that training found no use for: {listed(unread)}")
    show_units(model, model.threat_)
    show_name_hints(table, model, model.budget_)


def show_refusals(held: HeldOut) -> None:
    """The candidates that could not be fitted."""
    for kind, reason in held.refusals.items():
        say(f"Put out: {kind}. {in_option_terms(reason)}")


def show_unmeasured(held: HeldOut, kind: str) -> None:
    """Why a fit has no figures."""
    if refusal := held.refusals.get(kind):
        say(f"It could not be fitted on fewer rows: {in_option_terms(refusal)}")
    say("No row could be spared to measure it. Give more rows, or --test FILE.")


def _tick_boxes(features: pl.DataFrame) -> set[str]:
    """The columns in which a model will take a blank for a category."""
    with_gaps = [column.name for column in features if column.has_nulls()]
    if not with_gaps:
        return set()
    categories = Schema.infer(as_table(features[with_gaps])).categories
    return {with_gaps[column] for column, each in categories.items() if None in each}


def _left_out_as(table: TrainingTable, reason: str) -> list[str]:
    return [name for name, why in table.left_out.items() if why == reason]
