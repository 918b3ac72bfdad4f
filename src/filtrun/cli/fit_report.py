"""What `filtrun fit` prints of its model."""

from filtrun.cli.figure_tables import show_accuracy, show_method
from filtrun.cli.fit_advice import advice, headlines
from filtrun.cli.terminal import say, show_table
from filtrun.cli.training_report import TREES_LEFT_OUT, show_fitted, show_refusals, show_unmeasured
from filtrun.files.training_table import TrainingTable
from filtrun.jobs.choosing import Choice, Standing
from filtrun.jobs.figure_record import FigureRecord
from filtrun.jobs.fitting import Fit
from filtrun.jobs.training_options import TrainingOptions
from filtrun.phrases import listed

_STANDINGS = {
    Standing.CHOSEN: "chosen",
    Standing.LOWER_SCORE: "lower score",
    Standing.NO_CLEAR_GAIN: "no clear gain",
    Standing.NEARLY_CONSTANT: "put out",
    Standing.GUESSES: "no clear lead",
}


def show_fit(fit: Fit, table: TrainingTable, options: TrainingOptions) -> None:
    """Any bad news, and then the choice of model, its figures, and what to try."""
    model = fit.choice.model
    say()
    if news := headlines(model, fit.figures):
        for sentence in news:
            say(sentence)
        say()
    if fit.choice.candidates:
        _show_candidates(fit.choice)
    show_fitted(f"{fit.choice.kind} model", model, len(fit.rows), table)

    figures = fit.figures
    record = FigureRecord.of(model.provenance_.held_out)
    if figures is None or record is None:
        show_unmeasured(fit.choice.held_out, fit.choice.kind)
        return
    show_method(record, numeric=False, remarks=figures.remarks)
    say()
    show_accuracy(record, model.threat_)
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
    show_refusals(choice.held_out)
    say()
