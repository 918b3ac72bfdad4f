"""What `filtrun fit` prints."""

from collections import Counter

import polars as pl

from filtrun.cli.terminal import say, show_table
from filtrun.estimates import Estimate
from filtrun.files.tally import by_column
from filtrun.files.training_table import TrainingTable
from filtrun.jobs.choosing import Choice
from filtrun.jobs.evaluation import Evaluation
from filtrun.jobs.fitting import Fit
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.phrases import clipped, counted, listed

_FEATURES_SHOWN = 8
# The user should check these lists, so more of them is shown.
_CHOICES_SHOWN = 20
# A candidate that certified this much more than the winner needs a word on why it lost.
_STRIKING_LEAD = 0.1
_INTERVAL_WIDTH = len("(10.0-100.0)")


def show_reading(table: TrainingTable) -> None:
    """How the training table was read."""
    frame = table.features
    mark = ", with a decimal comma" if table.form.decimal == "," else ""
    say(f"Read {frame.height:,} labelled rows and {counted(frame.width, 'feature')}{mark}.")
    classes = [f"{label} ({count:,})" for label, count in Counter(table.labels).most_common()]
    say(f"  Target {table.form.target}, {len(classes):,} classes: {listed(classes)}")
    for title, kind in (("Numeric", pl.Float64), ("Categorical", pl.Categorical)):
        if names := [name for name, each in frame.schema.items() if each == kind]:
            say(f"  {title}, {len(names):,}: {listed(names, _FEATURES_SHOWN)}")
    for reason in dict.fromkeys(table.left_out.values()):
        names = [name for name, why in table.left_out.items() if why == reason]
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


def show_fit(fit: Fit, test: str | None) -> None:
    """The choice of model, and its figures."""
    model = fit.choice.model
    say()
    if fit.choice.trials:
        rows = [(t.kind, f"{t.clean:.1%}", f"{t.certified:.1%}") for t in fit.choice.trials]
        say("Accuracy of each kind of model, on held-out parts of the training rows:")
        show_table(["Candidate", "Clean", "Certified"], rows)
        say()
    budget = model.threat_.describe()
    say(f"Fitted the {fit.choice.kind} model on {fit.fitted_rows:,} rows. Budget: {budget}.")
    if model.trained_budget_ < model.budget_:
        say(
            f"  Training had to aim at a lower budget: {model.trained_budget_:,}. "
            f"The figures below still count a radius of {model.budget_:,} as certified."
        )
    _show_units(model)
    if not model.budget_:
        say("At budget 0, certified accuracy is only clean accuracy.")
    if fit.evaluation is None:
        say("No row could be spared to measure it. Give more rows, or --test FILE.")
        return
    where = f"of {test}" if test else "held out at random"
    say(f"Measured on {counted(fit.evaluation.overall.rows, 'row')} {where}, with 95% intervals:")
    for remark in fit.remarks:
        say(f"  {remark}")
    say()
    _show_evaluation(fit.evaluation, model.budget_)
    _show_advice(fit.choice, fit.evaluation)
    if unmeasured := [c for c in model.classes_.tolist() if c not in fit.evaluation.by_class]:
        say(f"No held-out row has the class: {listed(unmeasured)}.")
    if fit.evaluation.never_given:
        hint = "" if model.class_weight else " Try --class-weight balanced, or a lower --budget."
        say(f"No held-out row was given the label: {listed(fit.evaluation.never_given)}.{hint}")


def _show_advice(choice: Choice, figures: Evaluation) -> None:
    """What to try, if the model certifies little or another candidate certified much more."""
    budget = choice.model.budget_
    if 2 * figures.overall.certified.value < figures.overall.clean.value:
        say(
            f"Most right answers have a radius under {budget:,}: too few columns each tell the "
            "classes apart. Try a lower --budget, or more such columns."
        )
    certified = {each.kind: each.certified for each in choice.trials}
    for kind, share in certified.items():
        if share > certified[choice.kind] + _STRIKING_LEAD:
            say(
                f"The {kind} model certified more, {share:.1%}, and was passed over: a nearly "
                "constant answer does that too, so the choice also weighs each class's clean "
                f"accuracy. --model {kind} fits it anyway."
            )


def _show_units(model: CertifiedClassifier) -> None:
    """What the patterns of --group and --trust matched, since s1* takes in s10 too."""
    if model.groups:
        units = zip(model.units_.names, model.units_.sizes, strict=True)
        sizes = [f"{name} ({size:,})" for name, size in units if name in model.groups]
        alone = len(model.units_) - len(sizes)
        rest = f"; and {counted(alone, 'column')} alone" if alone else ""
        say(f"  Groups, with their sizes: {listed(sizes, _CHOICES_SHOWN)}{rest}")
    if model.trusted:
        say(f"  Trusted, {len(model.trusted):,}: {listed(model.trusted, _CHOICES_SHOWN)}")


def _show_evaluation(figures: Evaluation, budget: int) -> None:
    parts = [("All classes", figures.overall), *figures.by_class.items()]
    rows = [
        (clipped(name), f"{accuracy.rows:,}", _share(accuracy.clean), _share(accuracy.certified))
        for name, accuracy in parts
    ]
    show_table(["Class", "Rows", "Clean accuracy", f"Certified at {budget}"], rows)
    say()
    median = figures.median_radius
    radius = f"{median:g}" if median >= 0 else "none, as half of the rows or more are wrong"
    say(f"Majority class: {figures.majority:.1%}. Median radius: {radius}.")


def _share(share: Estimate) -> str:
    interval = f"({100 * share.low:.1f}-{100 * share.high:.1f})"
    return f"{share.value:.1%} {interval:>{_INTERVAL_WIDTH}}"
