"""What `filtrun fit` and `filtrun sweep` print: how the table was read, the models, and advice."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from filtrun.cli.model_report import (
    alarm_report,
    erasure_report,
    figures_report,
    held_out_as,
    window_report,
)
from filtrun.cli.renderer import BLANK, Report, TextTable, in_option_terms
from filtrun.data.cells import spelled
from filtrun.data.schema import Schema
from filtrun.data.tables import as_table
from filtrun.erasure.sets import pooled_units
from filtrun.estimates import Estimate
from filtrun.files.logs import SUBJECT_NAME
from filtrun.files.reading import by_column
from filtrun.files.training_table import RUN, SPLIT_BY, UNREAD, WEIGHT, TrainingTable
from filtrun.jobs.inspection import alarm_facts, erasure_facts, window_facts
from filtrun.phrases import amount, clipped, counted, listed
from filtrun.selection.choice import MOST_COST, Choice, Standing
from filtrun.selection.figures import TEST_FILE, Figures, Sample
from filtrun.selection.fit import Fit, column_used_for
from filtrun.selection.normal import DetectorFit
from filtrun.selection.settings import TrainingOptions, suggested_groups
from filtrun.selection.sweep import BudgetCurve
from filtrun.task import CLASSIFICATION, REGRESSION, Task
from filtrun.threat.threat_model import Threat
from filtrun.windows.predictor import unwindowed

_FEATURES_SHOWN = 8
_CODES_SHOWN = 3
# The user should check these lists, so more of them is shown.
_CHOICES_SHOWN = 20

_TREES_LEFT_OUT = "Boosted trees would take long on this table. --trees compares with them anyway."
_UNSEEN_ROWS = (
    "These should be rows that {} has not seen. If it was fitted on them, the slack is set too "
    "low and every figure flatters it."
)

# A candidate that certified this much more than the winner needs a word on why it lost.
_STRIKING_LEAD = 0.1
# One accuracy is far below another if it is this much lower, and chance cannot explain it.
_FAR_BELOW = 0.2
# A model that certifies a smaller share of the rows has no guarantee to speak of.
_NEXT_TO_NOTHING = 0.05
# A class is rare if it has under this part of an equal share of the rows.
_RARE = 0.75
# Trees with less than this share of a regressor's clean error lean on what it has to do without.
_FAR_AHEAD = 0.5
# A class's score is at most 1, so it cannot lead by more than this slack.
_SLACK_THAT_PROVES_NOTHING = 1
_LOWER_BUDGET = "a lower --budget (filtrun sweep shows what each one costs)"
_SPARE_COLUMNS = "Give a lower --budget, or --trust the columns that cannot be changed."


def reading_report(table: TrainingTable, normal: bool = False) -> Report:
    """How the training table was read."""
    frame = table.features
    mark = ", with a decimal comma" if table.form.decimal == "," else ""
    if table.maybe_quantity:
        yield (
            f"The target {table.form.target!r} is read as {len(set(table.labels)):,} classes, and "
            "they are numbers. If it is a quantity, give --task regress."
        )
        yield BLANK
    rows = f"{len(table.labels):,} {'normal' if normal else 'labelled'} rows"
    noun = "feature" if table.labelled is None else "channel"
    yield f"Read {rows} and {counted(frame.width, noun)}{mark}."
    if not normal:
        yield f"  Target {table.form.target}, {_target_summary(table)}"
    boxes = _tick_boxes(frame)
    plain = [column for column in frame if column.name not in boxes]
    kinds = {
        "Numeric": [column.name for column in plain if column.dtype == pl.Float64],
        "Categorical": [column.name for column in plain if column.dtype == pl.Categorical],
        "Tick boxes": [name for name in frame.columns if name in boxes],
    }
    for title, names in kinds.items():
        if names:
            yield f"  {title}, {len(names):,}: {listed(names, _FEATURES_SHOWN)}"
    for reason in dict.fromkeys(table.left_out.values()):
        names = _left_out_as(table, reason)
        if reason == SPLIT_BY:
            yield f"  Split by {names[0]}, which is no feature."
        elif reason == RUN:
            yield f"  Runs are told apart by {names[0]}, which is no feature."
        elif reason == WEIGHT:
            yield f"  Weighted by {names[0]}, which is no feature."
        else:
            way_back = "" if reason in ("--ignore", "empty", UNREAD) else " (--use keeps a column)"
            yield f"  Ignored, {reason}: {listed(names, _CHOICES_SHOWN)}{way_back}"
    gaps = Counter({column.name: column.null_count() for column in plain})
    yield f"  Missing: {by_column(gaps) if gaps.total() else 'no cells'}"
    if table.words:
        yield f"  Of those, words in numeric columns: {by_column(Counter(table.words))}"
    if table.form.missing:
        yield f"  Codes that are read as missing: {listed(table.form.missing)}"
    yield from _likely_codes(table)
    if table.unlabelled:
        fate = "skipped" if table.labelled is None else "kept for their readings"
        yield f"  Rows without a label, {fate}: {table.unlabelled:,}"
    for remark in table.remarks:
        yield f"  {remark}"


def _likely_codes(table: TrainingTable) -> Report:
    codes = dict(table.likely_codes)
    if table.numeric:  # The user has said that the target's is real, or the fit would have stopped.
        codes.pop(table.form.target, None)
    for code, _ in Counter(codes.values()).most_common(_CODES_SHOWN):
        names = [name for name, each in codes.items() if each == code]
        yield (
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


def fit_report(fit: Fit, table: TrainingTable, options: TrainingOptions) -> Report:
    """Any bad news, and then the choice of model, its figures, and what to try."""
    choice = fit.choice
    task = fit.rows.task
    yield BLANK
    if news := list(_headlines(fit)):
        yield from news
        yield BLANK
    if choice.candidates:
        yield from _candidates(choice, task)
        yield BLANK
    yield from _saved_model(fit, table)
    if options.wrap is not None:
        yield from _filled_gaps(choice.model)
        yield f"  The file does not hold your model. To answer, give --wrap {options.wrap} again."
        yield f"  {_UNSEEN_ROWS.format(options.wrap)}"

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
    if fit.figures.get(f"trees_{task.figure_name}") is None and options.with_trees is None:
        yield _TREES_LEFT_OUT
    yield from _advice(fit)


def detector_report(fit: DetectorFit, table: TrainingTable) -> Report:
    """An anomaly detector, its held-out false alarms, and what it says of a test file."""
    model = fit.model
    window = window_facts(model)
    noun = "rows" if window is None else "windows"
    yield BLANK
    if not model.budget_:
        yield "This detector is built to withstand nothing: one broken column can raise its alarm."
    yield (
        f"Fitted an anomaly detector on {model.provenance_.rows:,} normal {noun}. "
        f"Budget: {model.threat_.describe()}."
    )
    lines = [*window_report(window), *alarm_report(alarm_facts(model), model.threat_)]
    yield from (f"  {line}" for line in lines)
    yield from _units(model, model.threat_, table, can_split=False)
    if fit.figures is not None:
        yield from figures_report(
            fit.figures, CLASSIFICATION, "anomaly", model.threat_, fit.remarks
        )
        if not table.form.target:
            yield "To measure each kind of fault apart, name the labels with --target COL."


def _candidates(choice: Choice, task: Task) -> Report:
    columns = {"Clean": "clean", "Balanced": "balanced", task.proved_title: "proved"}
    columns["Score"] = "score"
    how = task.score_words
    if not hasattr(choice.model, "classes_"):
        del columns["Balanced"]
    else:
        how += (
            ", balanced" if unwindowed(choice.model).class_weight else ", both overall and balanced"
        )
    lines = []
    for each in choice.candidates:
        shown = [task.spelled(getattr(each, name)) for name in columns.values()]
        lines.append([each.kind, *shown, each.standing.value])
    yield f"{task.title} of each kind of model, on rows held out to choose one:"
    yield TextTable(["Candidate", *columns, "Outcome"], lines)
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
    noun = "rows" if fit.rows.log is None else "windows"
    yield (
        f"Fitted the {choice.kind} {fit.rows.task.role} on all {len(fit.rows):,} {noun}. "
        f"Budget: {model.threat_.describe()}."
    )
    yield from (f"  {line}" for line in window_report(window_facts(model)))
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
    if erasure := erasure_facts(model):
        yield from (f"  {line}" for line in erasure_report(erasure, fit.rows.task, model.threat_))
    yield from _units(model, model.threat_, table)


def _filled_gaps(model: Any) -> Report:
    """The columns that have gaps, and in which a wrapped model takes none."""
    schema = model.schema_
    columns = zip(schema.labels, schema.gaps, model.rule_.answerer.caller.form.columns, strict=True)
    if filled := [name for name, gaps, column in columns if gaps and not np.isnan(column.gap)]:
        yield (
            f"  Your model fails on a gap in {listed(filled)}, so it gets a typical value there. "
            "To fill gaps in your own way, wrap a pipeline or a function that does."
        )


def _units(model: Any, threat: Threat, table: TrainingTable, can_split: bool = True) -> Report:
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
    subject = next(filter(SUBJECT_NAME.fullmatch, others), None)
    if can_split and subject and table.subjects is None:
        yield f"  If the model will meet a new {subject}, measure that with --split-by {subject}."


def sweep_report(
    curve: BudgetCurve, kind: str, model: Any, table: TrainingTable, options: TrainingOptions
) -> Report:
    """Each budget's figures, beside those of trees and of a constant."""
    task = curve.task
    lines = curve.table.to_dicts()
    threat = curve.threat.with_budget(lines[-1]["budget"])
    held_out = held_out_as(column_used_for(table, SPLIT_BY), task)
    yield BLANK
    yield f"The {kind} model, for budgets up to {threat.describe()}."
    yield from _units(model, threat, table)
    if options.wrap is not None:
        yield f"  {_UNSEEN_ROWS.format(options.wrap)}"
    if kind == "erasure":
        for line in lines:
            blocks = len(np.unique(pooled_units(threat.with_budget(line["budget"]))))
            if blocks < len(threat.units):
                yield f"  At budget {line['budget']}, they are pooled in {blocks:,} blocks."
    yield (
        f"Measured on {counted(curve.rows, 'row')} in {counted(curve.splits, 'split')}, "
        f"{held_out}. In brackets is the range over the splits."
    )
    yield BLANK
    yield _curve_table(curve)
    yield BLANK

    theirs = lines[0]["trees"]
    if theirs is None and options.with_trees is None:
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


def _curve_table(curve: BudgetCurve) -> TextTable:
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
    return TextTable(list(columns), zip(*columns.values(), strict=True))


def _headlines(fit: Fit) -> Iterator[str]:
    """What the user must know before all else: that the model is trivial, or proves nothing."""
    model = fit.choice.model
    task = fit.rows.task
    if getattr(model, "is_constant_", False):
        remedy = _SPARE_COLUMNS if model.budget_ else "Give more rows, or other columns."
        yield f"This model is a constant: it gives every row the same answer. {remedy}"
    elif fit.figures is not None and fit.measured is not None:
        yield from _HEADLINES[task](fit, fit.figures, fit.measured)
    if _cannot_certify(model):
        cause = f"with a slack of {amount(model.slack_)}."
        if unwindowed(model).slack == "auto":
            cause = (
                "without costing the model over a point of accuracy: its answers rest on single "
                f"{model.units_.noun}. Name those that cannot fail with --trust."
            )
        yield f"Nothing can be certified {cause} --slack 0.5 proves more, at a higher price."
    if not model.budget_:
        yield (
            f"This model is built to withstand nothing: at budget 0, {task.proved_name} "
            f"{task.figure_name} is only clean {task.figure_name}. A higher --budget needs several "
            "columns that each tell of the target."
        )


def _cannot_certify(model: Any) -> bool:
    """Whether an erasure classifier has so much slack that it never overrules."""
    slack = getattr(model, "slack_", 0) if hasattr(model, "classes_") else 0
    return bool(model.budget_ and slack >= _SLACK_THAT_PROVES_NOTHING)


def _advice(fit: Fit) -> Iterator[str]:
    """What to try, if the model falls behind the trees or a rival, or proves little."""
    if fit.figures is not None and fit.measured is not None:
        yield from _ADVICE[fit.rows.task](fit, fit.figures, fit.measured)


def _accuracy_headlines(fit: Fit, figures: Figures, measured: Sample) -> Iterator[str]:
    model = fit.choice.model
    protect = model.threat_.protect
    yield from _no_better(figures, measured) if protect is None else _no_detector(figures, protect)
    if not figures.get("rows", protect):
        return
    certified = figures.estimate("certified_accuracy", protect)
    if model.budget_ and not _cannot_certify(model) and certified.value < _NEXT_TO_NOTHING:
        how_much = "next to nothing" if certified.value else "nothing"
        yield (
            f"This model certifies {how_much} at {model.threat_.describe()}: "
            f"{certified.value:.1%} of the rows."
        )
    if fit.saved and (saved := fit.saved.get("certified_accuracy", protect)) < certified.low:
        yield (
            f"The saved model is weaker than the fits that were measured: it certifies {saved:.1%} "
            "of the same rows, though it has learned them. Try a lower --budget, or another --seed."
        )


def _no_better(figures: Figures, measured: Sample) -> Iterator[str]:
    clean = figures.estimate("clean_accuracy")
    majority = figures.get("commonest_class_share")
    is_clear = CLASSIFICATION.beats(clean.value, majority) and clean.low > majority
    if is_clear or len(figures.labels) == 1:
        return
    is_ahead = clean.value > majority and not np.isclose(clean.value, majority)
    how_much = "not clearly" if is_ahead else "no"
    commonest = CLASSIFICATION.constant(measured.y, measured.weight)
    yield (
        f"This model is {how_much} better than always answering {clipped(commonest)}, the "
        f"commonest class: it is right on {clean.value:.1%} of the rows, and that answer on "
        f"{majority:.1%}."
    )
    if _beats_chance(figures, "clean_accuracy"):
        yield f"Its mean accuracy over the classes is {_balanced(figures, 'clean_accuracy'):.1%}."


def _no_detector(figures: Figures, protect: Any) -> Iterator[str]:
    if not figures.get("rows", protect) or figures.get("false_alarms") is None:
        return
    detected = figures.estimate("clean_accuracy", protect)
    alarms = figures.estimate("false_alarms")
    if detected.low <= alarms.high or not _beats_chance(figures, "clean_accuracy"):
        yield (
            f"This model is not clearly better than a constant answer: it gives {clipped(protect)} "
            f"to {detected.value:.1%} of that class's rows, and {alarms.value:.1%} of others."
        )


def _balanced(figures: Figures, name: str) -> float:
    return float(np.mean([figures.get(name, label) for label in figures.labels]))


def _beats_chance(figures: Figures, name: str) -> bool:
    return CLASSIFICATION.beats(_balanced(figures, name), 1 / len(figures.labels))


def _accuracy_advice(fit: Fit, figures: Figures, measured: Sample) -> Iterator[str]:
    choice = fit.choice
    model = choice.model
    protect = model.threat_.protect
    if unmeasured := [each for each in model.classes_.tolist() if not figures.get("rows", each)]:
        yield f"No held-out row has the class: {listed(unmeasured)}."
    chosen = next((each for each in choice.candidates if each.kind == choice.kind), None)
    is_test_file = figures.get("method") == TEST_FILE
    if is_test_file and chosen and _is_far_below(figures.estimate("clean_accuracy"), chosen.clean):
        yield (
            f"Held-out training rows gave {chosen.clean:.1%} clean accuracy, so the rows of "
            "--test seem to differ from them. Training rows from the same conditions would help."
        )
    yield from _weak_classes(model, figures, measured)
    clean = figures.get("clean_accuracy", protect)
    proves_little = clean and 2 * figures.get("certified_accuracy", protect) < clean
    if proves_little and not _cannot_certify(model):
        remedy = "a lower --slack" if getattr(model, "slack_", 0) else _LOWER_BUDGET
        yield (
            f"Most right answers have a radius under {model.threat_.describe()}: too few columns "
            f"each tell the classes apart. Try {remedy}, or more such columns."
        )
    for rival in choice.candidates:
        if chosen and rival.proved > chosen.proved + _STRIKING_LEAD:
            yield (
                f"The {rival.kind} model certified more, {rival.proved:.1%}, and was passed over "
                "because the choice also weighs each class's clean accuracy. "
                f"--model {rival.kind} fits it anyway."
            )


def _is_far_below(share: Estimate, other: float) -> bool:
    return other > max(share.value + _FAR_BELOW, share.high)


def _weak_classes(model: Any, figures: Figures, measured: Sample) -> Iterator[str]:
    """The classes whose recall is far below the trees', or without trees is 0."""
    classes = CLASSIFICATION.classes(measured.y)
    recall = {label: figures.estimate("clean_accuracy", label) for label in classes}
    trees = {label: figures.get("trees_accuracy", label) for label in classes}
    weak = []
    if figures.get("trees_accuracy") is None:
        known = model.classes_.tolist()
        weak = [label for label in classes if label in known and not recall[label].value]
        finding = f"Recall is 0 for {listed(weak)}."
    elif _beats_chance(figures, "trees_accuracy"):
        weak = [label for label in classes if _is_far_below(recall[label], trees[label])]
        named = [
            f"{clipped(label, 20)} ({recall[label].value:.0%}, not {trees[label]:.0%})"
            for label in weak
        ]
        finding = f"Recall is far below the trees' for {listed(named)}."
    if not weak:
        return

    remedies = []
    rarest = min(measured.weight[classes[label]].sum() for label in weak) / measured.weight.sum()
    if getattr(unwindowed(model), "false_alarms", None):
        remedies.append("a higher --false-alarms")
    elif not unwindowed(model).class_weight and rarest * len(classes) < _RARE:
        remedies.append("--class-weight balanced")
    if model.budget_:
        remedies.append(_LOWER_BUDGET)
    remedies.append("more columns that each tell such rows apart")
    yield f"{finding} What would help: {', or '.join(remedies)}."


def _error_headlines(fit: Fit, figures: Figures, measured: Sample) -> Iterator[str]:
    budget = fit.choice.model.budget_
    constant = figures.get("constant_error")
    if not REGRESSION.beats(figures.get("clean_error"), constant):
        remedy = _SPARE_COLUMNS if budget else "Give more rows, or other columns."
        yield f"This model is hardly better than a constant, even on clean rows. {remedy}"
    elif budget and not REGRESSION.beats(figures.get("worst_error"), constant):
        yield f"In the worst case this model is hardly better than a constant. {_SPARE_COLUMNS}"


def _error_advice(fit: Fit, figures: Figures, measured: Sample) -> Iterator[str]:
    trees = figures.get("trees_error")
    is_far_ahead = trees is not None and trees < _FAR_AHEAD * figures.get("clean_error")
    if fit.choice.model.budget_ and is_far_ahead:
        yield (
            "Trees are far ahead on clean rows. The target may rest on a few columns, and then no "
            f"model can be robust. {_SPARE_COLUMNS}"
        )


_HEADLINES = {CLASSIFICATION: _accuracy_headlines, REGRESSION: _error_headlines}
_ADVICE = {CLASSIFICATION: _accuracy_advice, REGRESSION: _error_advice}
