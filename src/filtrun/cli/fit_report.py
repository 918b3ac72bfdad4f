"""What `filtrun fit` and `filtrun sweep` print of their models."""

import re
from typing import Any

from filtrun.cli.figure_tables import figures_report, held_out_as
from filtrun.cli.fit_advice import advice, headlines
from filtrun.cli.renderer import BLANK, Report, Table
from filtrun.cli.terminal import in_option_terms
from filtrun.estimates import Estimate
from filtrun.files.training_table import SPLIT_BY, TrainingTable
from filtrun.jobs.prefixes import suggested_groups
from filtrun.phrases import counted, listed
from filtrun.selection.choice import MOST_COST, Choice, Standing
from filtrun.selection.fit import Fit, column_used_for
from filtrun.selection.sweep import BudgetCurve
from filtrun.task import Task
from filtrun.threat.threat_model import Threat

_TREES_LEFT_OUT = "Boosted trees would take long on this table. --trees compares with them anyway."
# The user should check these lists, so much of them is shown.
_CHOICES_SHOWN = 20
_SUBJECT_NAME = re.compile(
    r"(?i)(subject|patient|participant|person|user|speaker|machine|device|engine|unit|batch|lot|"
    r"session|run)[ _-]?(id|no|nr|number|name)?"
)


def fit_report(fit: Fit, table: TrainingTable, trees: bool | None) -> Report:
    """Any bad news, and then the choice of model, its figures, and what to try."""
    choice = fit.choice
    task = fit.rows.task
    yield BLANK
    if news := list(headlines(fit)):
        yield from news
        yield BLANK
    if choice.candidates:
        yield from _candidates(choice, task)
        yield BLANK
    yield from _saved_model(fit, table)

    if fit.figures is None:
        if refusal := choice.refusals.get(choice.kind):
            yield f"It could not be fitted on fewer rows: {in_option_terms(refusal)}"
        yield "No row could be spared to measure it. Give more rows, or --test FILE."
        return
    yield from figures_report(fit.figures, task, choice.kind, choice.model.threat_, fit.remarks)
    if choice.parts_skipped:
        yield (
            f"The table is very long, so {counted(choice.parts_skipped, 'part')} of it went "
            f"unmeasured. filtrun sweep --splits 5 --budgets {choice.model.budget_} measures all."
        )
    if fit.figures.get(f"trees_{task.figure_name}") is None and trees is None:
        yield _TREES_LEFT_OUT
    yield from advice(fit)


def _candidates(choice: Choice, task: Task) -> Report:
    columns = {"Clean": "clean", "Balanced": "balanced", task.proved_title: "proved"}
    columns["Score"] = "score"
    how = task.score_words
    if not hasattr(choice.model, "classes_"):
        del columns["Balanced"]
    else:
        how += ", balanced" if choice.model.class_weight else ", both overall and balanced"
    lines = []
    for each in choice.candidates:
        shown = [task.spelled(getattr(each, name)) for name in columns.values()]
        lines.append([each.kind, *shown, each.standing.value])
    yield f"{task.title} of each kind of model, on rows held out to choose one:"
    yield Table(["Candidate", *columns, "Outcome"], lines)
    yield f"The score is {how}."
    out = [each.kind for each in choice.candidates if each.standing is Standing.NEARLY_CONSTANT]
    if out:
        yield (
            f"Put out: {listed(out)}. A constant answer is easy to certify, so a candidate's "
            "balanced accuracy must beat guessing by nearly as much as the best one's."
        )
    if any(each.standing is Standing.GUESSES for each in choice.candidates):
        yield f"None clearly beats guessing in balanced accuracy, so {choice.kind} was kept."
    for kind, reason in choice.refusals.items():
        yield f"Put out: {kind}. {in_option_terms(reason)}"


def _saved_model(fit: Fit, table: TrainingTable) -> Report:
    """The model, and where its fit fell short of what was asked or took less than it got."""
    choice = fit.choice
    model = choice.model
    yield (
        f"Fitted the {choice.kind} {fit.rows.task.role} on all {len(fit.rows):,} rows. "
        f"Budget: {model.threat_.describe()}."
    )
    if choice.budgets:
        tried = ", ".join(f"{share:.1%} at {budget}" for budget, share in choice.budgets.items())
        yield (
            f"  That is the largest budget, up to {max(choice.budgets)}, that costs at most "
            f"{100 * MOST_COST:g} points of balanced clean accuracy against budget 1. Held-out "
            f"rows gave {tried}. --budget sets another."
        )
    if model.trained_budget_ < model.budget_:
        yield (
            f"  Training had to aim at a lower budget: {model.trained_budget_:,}. The radii are "
            f"true all the same, and the figures count one of {model.budget_:,} as certified."
        )
    if choice.kind == "evidence":
        columns = zip(model.schema_.labels, model.columns_read_, strict=True)
        if unread := [column for column, is_read in columns if not is_read]:
            count = counted(len(unread), "column")
            yield f"  Left unread, {count} that training found no use for: {listed(unread)}"
    yield from _units(model, model.threat_, table)


def _units(model: Any, threat: Threat, table: TrainingTable) -> Report:
    """What --group and --trust matched, since s1* takes in s10 too, or what the names suggest."""
    if model.groups:
        units = zip(threat.units.names, threat.units.sizes, strict=True)
        sizes = [f"{name} ({size:,})" for name, size in units if name in model.groups]
        alone = len(threat.units) - len(sizes)
        rest = f"; and {counted(alone, 'column')} alone" if alone else ""
        yield f"  Groups, with their sizes: {listed(sizes, _CHOICES_SHOWN)}{rest}"
    if model.trusted:
        yield f"  Trusted, {len(model.trusted):,}: {listed(model.trusted, _CHOICES_SHOWN)}"

    trusted = set(model.trusted or ())
    names = [name for name in table.features.columns if name not in trusted]
    if not model.groups and (suggestion := suggested_groups(names)):
        groups = suggestion.groups
        size = max(map(len, groups.values()))
        budget = threat.budget
        whole = counted(budget // size, "whole sensor") if budget >= size else "no whole sensor"
        yield (
            f"  The names suggest {len(groups):,} sensors of up to {size:,} columns: "
            f"{listed(list(groups), 3)}. A budget of {counted(budget, 'column')} covers {whole}. "
            f"To count sensors, give --group-by-prefix {suggestion.parts}."
        )
    others = [name for name in table.form.columns if name != table.form.target]
    if table.subjects is None and (subject := next(filter(_SUBJECT_NAME.fullmatch, others), None)):
        yield f"  If the model will meet a new {subject}, measure that with --split-by {subject}."


def sweep_report(
    curve: BudgetCurve, kind: str, model: Any, table: TrainingTable, trees: bool | None
) -> Report:
    """Each budget's figures, beside those of trees and of a constant."""
    task = curve.task
    lines = curve.table.to_dicts()
    threat = curve.threat.with_budget(lines[-1]["budget"])
    held_out = held_out_as(column_used_for(table, SPLIT_BY), task)
    yield BLANK
    yield f"The {kind} model, for budgets up to {threat.describe()}."
    yield from _units(model, threat, table)
    yield (
        f"Measured on {counted(curve.rows, 'row')} in {counted(curve.splits, 'split')}, "
        f"{held_out}. In brackets is the range over the splits."
    )
    yield BLANK
    yield _curve_table(curve)
    yield BLANK

    theirs = lines[0]["trees"]
    if theirs is None and trees is None:
        yield _TREES_LEFT_OUT
    if threat.protect is not None:
        yield f"Detected and certified are shares of the rows of class {threat.protect}."
        if theirs is not None:
            yield "Boosted trees are held to each line's false alarms, and certify nothing."
    else:
        figure = task.figure_name
        if theirs is not None:
            yield f"Boosted trees certify nothing. Their clean {figure} is {task.spelled(theirs)}."
        yield (
            f"Always answering with the {task.constant_words} has an {figure} of "
            f"{task.spelled(curve.constant)}."
        )
        useless = [line for line in lines if not task.beats(line[task.proved_name], curve.constant)]
        if useless:
            yield (
                f"The {task.proved_name} {figure} is hardly better than that for the budgets: "
                f"{listed([line['budget'] for line in useless])}."
            )
    for line in lines:
        if line["trained_budget"] < line["budget"]:
            yield (
                f"For budget {line['budget']}, training had to aim as low as "
                f"{line['trained_budget']}. Its radii are true all the same."
            )


def _curve_table(curve: BudgetCurve) -> Table:
    task = curve.task
    lines = curve.table.to_dicts()
    is_detector = curve.threat.protect is not None
    clean_title = "Detected" if is_detector else f"Clean {task.title.lower()}"
    columns = {"Budget": [str(line["budget"]) for line in lines]}
    for title, name in ((clean_title, "clean"), (task.proved_title, task.proved_name)):
        columns[title] = [
            task.with_range(Estimate(line[name], line[f"{name}_low"], line[f"{name}_high"]))
            for line in lines
        ]
    if is_detector:
        columns["False alarms"] = [task.spelled(line["false_alarms"]) for line in lines]
        if not curve.table["trees"].has_nulls():
            columns["Trees detect"] = [task.spelled(line["trees"]) for line in lines]
    return Table(list(columns), zip(*columns.values(), strict=True))
