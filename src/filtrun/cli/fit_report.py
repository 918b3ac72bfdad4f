"""What `filtrun fit` prints of its model."""

from filtrun.cli.fit_advice import advice, headlines
from filtrun.cli.terminal import in_option_terms, say, show_table
from filtrun.cli.training_report import (
    TREES_LEFT_OUT,
    held_out_as,
    show_name_hints,
    show_units,
    with_range,
)
from filtrun.estimates import Estimate
from filtrun.files.training_table import TrainingTable
from filtrun.jobs.choosing import Choice, Standing
from filtrun.jobs.fitting import Figures, Fit
from filtrun.jobs.training_options import TrainingOptions
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.models.evidence.evidence_classifier import EvidenceClassifier
from filtrun.phrases import clipped, counted, listed
from filtrun.threat.threat_model import Threat

_STANDINGS = {
    Standing.CHOSEN: "chosen",
    Standing.LOWER_SCORE: "lower score",
    Standing.NO_CLEAR_GAIN: "no clear gain",
    Standing.NEARLY_CONSTANT: "put out",
    Standing.GUESSES: "no clear lead",
}


def show_fit(fit: Fit, table: TrainingTable, test: str | None, options: TrainingOptions) -> None:
    """Any bad news, and then the choice of model, its figures, and what to try."""
    model = fit.choice.model
    say()
    if news := headlines(model, fit.figures):
        for sentence in news:
            say(sentence)
        say()
    if fit.choice.candidates:
        _show_candidates(fit.choice)
    say(
        f"Fitted the {fit.choice.kind} model on all {len(fit.rows):,} rows. "
        f"Budget: {model.threat_.describe()}."
    )
    _show_training(model)
    show_units(model, model.threat_)
    show_name_hints(table, model, model.budget_)

    figures = fit.figures
    if figures is None:
        if refusal := fit.choice.held_out.refusals.get(fit.choice.kind):
            say(f"It could not be fitted on fewer rows: {in_option_terms(refusal)}")
        say("No row could be spared to measure it. Give more rows, or --test FILE.")
        return
    _show_method(fit, figures, table, test)
    say()
    if model.threat_.protect is None:
        _show_accuracy(figures, model.threat_)
    else:
        _show_detection(figures, model.threat_)
    if figures.trees is None and options.trees is None:
        say(TREES_LEFT_OUT)
    if unmeasured := [c for c in model.classes_.tolist() if c not in figures.model.by_class]:
        say(f"No held-out row has the class: {listed(unmeasured)}.")
    for sentence in advice(fit.choice, figures):
        say(sentence)


def _show_candidates(choice: Choice) -> None:
    rows = []
    for each in choice.candidates:
        shares = (each.clean, each.balanced, each.certified, each.score)
        rows.append([each.kind, *(f"{share:.1%}" for share in shares), _STANDINGS[each.standing]])
    say("Accuracy of each kind of model, on rows held out to choose one:")
    show_table(["Candidate", "Clean", "Balanced", "Certified", "Score", "Outcome"], rows)
    over = "balanced" if choice.model.class_weight else "both overall and balanced"
    say(f"The score is the mean of clean and certified accuracy, {over}.")
    out = [each.kind for each in choice.candidates if each.standing is Standing.NEARLY_CONSTANT]
    if out:
        say(
            f"Put out: {listed(out)}. A constant answer is easy to certify, so a candidate's "
            "balanced accuracy must beat guessing by nearly as much as the best one's."
        )
    if any(each.standing is Standing.GUESSES for each in choice.candidates):
        say(f"None clearly beats guessing in balanced accuracy, so {choice.kind} was kept.")
    for kind, reason in choice.held_out.refusals.items():
        say(f"Put out: {kind}. {in_option_terms(reason)}")
    say()


def _show_training(model: CertifiedClassifier) -> None:
    """Where the fit fell short of what was asked, or took less than it was given."""
    if model.trained_budget_ < model.budget_:
        say(
            f"  Training had to aim at a lower budget: {model.trained_budget_:,}. The radii are "
            f"true all the same, and the figures count one of {model.budget_:,} as certified."
        )
    if isinstance(model, EvidenceClassifier):
        columns = zip(model.schema_.labels, model.columns_read_, strict=True)
        if unread := [name for name, is_read in columns if not is_read]:
            count = counted(len(unread), "column")
            say(f"  Left unread, {count} that training found no use for: {listed(unread)}")


def _show_method(fit: Fit, figures: Figures, table: TrainingTable, test: str | None) -> None:
    """Which rows the figures are from."""
    rows = counted(figures.model.overall.rows, "row")
    where = f"of {test}" if test else held_out_as(table)
    say(f"Measured on {rows} {where}, with 95% intervals.")
    for remark in figures.remarks:
        say(f"  {remark}")
    if test:
        return
    fits = counted(len(fit.choice.held_out.partitions), "fit")
    say(f"  The figures are from {fits} without those rows. The saved model has learned them too.")
    if fit.rows.copies:
        say(f"  Copies of a row were kept on one side. Copies in the table: {fit.rows.copies:,}.")
    if len(set(figures.subjects)) > 1:
        say(
            f"  Among the {len(figures.subjects):,} that were held out, clean accuracy runs from "
            f"{min(figures.subjects):.1%} to {max(figures.subjects):.1%}. The intervals do not "
            "cover that spread."
        )


def _show_accuracy(figures: Figures, threat: Threat) -> None:
    ours = figures.model
    header = ["Class", "Rows", "Clean accuracy", f"Certified at {threat.budget}"]
    rows = [
        [clipped(name), f"{accuracy.rows:,}", _share(accuracy.clean), _share(accuracy.certified)]
        for name, accuracy in [("All classes", ours.overall), *ours.by_class.items()]
    ]
    if trees := figures.trees:
        header.append("Trees, clean")
        for row, accuracy in zip(rows, [trees.overall, *trees.by_class.values()], strict=True):
            row.append(f"{accuracy.clean.value:.1%}")
    show_table(header, rows)
    say()
    radius = "none, as half of the rows or more are wrong"
    if ours.median_radius >= 0:
        radius = threat.describe(ours.median_radius)
    say(f"Commonest class: {ours.majority:.1%}. Median radius: {radius}.")


def _show_detection(figures: Figures, threat: Threat) -> None:
    ours = figures.model
    trees = figures.trees
    protect = threat.protect
    rows = []
    attacked = ours.by_class.get(protect)
    if attacked:
        count = f"{attacked.rows:,}"
        theirs = f"{trees.by_class[protect].clean.value:.1%}" if trees else ""
        rows.append([f"Detected {clipped(protect)}", count, _share(attacked.clean), theirs])
        rows.append(["Certified detection rate", count, _share(attacked.certified), ""])
    if alarms := ours.false_alarms(protect):
        count = f"{ours.overall.rows - (attacked.rows if attacked else 0):,}"
        their_alarms = trees and trees.false_alarms(protect)
        theirs = f"{their_alarms.value:.1%}" if their_alarms else ""
        rows.append(["False alarms", count, _share(alarms), theirs])
    show_table(["", "Rows", "Share", "Trees, clean" if trees else ""], rows)
    say()
    say(f"A certified detection survives any change to {threat.describe()}.")


def _share(share: Estimate) -> str:
    return with_range(share.value, share.low, share.high)
