"""What `filtrun fit`, `sweep` and `audit` print of a regressor."""

from filtrun.cli.figure_tables import show_errors, show_method
from filtrun.cli.prose import paragraph
from filtrun.cli.terminal import say, show_table
from filtrun.cli.training_report import TREES_LEFT_OUT, show_fitted, show_refusals, show_unmeasured
from filtrun.files.training_table import TrainingTable
from filtrun.jobs.error_sweep import ErrorSweep
from filtrun.jobs.figure_record import FigureRecord
from filtrun.jobs.regressing import ErrorFigures, RegressionFit, RegressorChoice
from filtrun.jobs.training_options import TrainingOptions
from filtrun.models.amounts import amount
from filtrun.models.regression.target_rows import CLEAN_WEIGHT
from filtrun.phrases import listed
from filtrun.report.error_findings import with_interval
from filtrun.report.regression_audit import RegressionAudit

# An error that is this share of a constant's, or more, shows that little was learned.
_NEARLY_CONSTANT = 0.95
# Trees with less than this share of the model's clean error lean on what it has to do without.
_FAR_AHEAD = 0.5
_UNITS_SHOWN = 5


def show_regression_fit(fit: RegressionFit, table: TrainingTable, options: TrainingOptions) -> None:
    """The choice of model, its errors, and what they mean."""
    choice = fit.choice
    model = choice.model
    say()
    if choice.candidates:
        _show_candidates(choice)
    show_fitted(f"{choice.kind} regressor", model, len(fit.rows), table)

    figures = fit.figures
    record = FigureRecord.of(model.provenance_.held_out)
    if figures is None or record is None:
        show_unmeasured(choice.held_out, choice.kind)
        return
    show_method(record, numeric=True, remarks=figures.remarks)
    say()
    show_errors(record, choice.kind, model.threat_)
    if figures.trees is None and options.trees is None:
        say(TREES_LEFT_OUT)
    if warning := _warning(figures, model.budget_):
        say(warning)


def _show_candidates(choice: RegressorChoice) -> None:
    rows = [
        [
            kind,
            *map(amount, (errors.clean.value, errors.worst.value, errors.score)),
            "chosen" if kind == choice.kind else "",
        ]
        for kind, errors in choice.candidates.items()
    ]
    say("Mean absolute error of each kind of model, on rows held out to choose one:")
    show_table(["Candidate", "Clean", "Worst case", "Score", "Outcome"], rows)
    say(f"The score is the worst-case error plus {CLEAN_WEIGHT:g} of the clean. The lowest wins.")
    show_refusals(choice.held_out)
    say()


def _warning(figures: ErrorFigures, budget: int) -> str | None:
    """What the errors say is wrong, if anything."""
    clean = figures.model.clean.value
    useless = _NEARLY_CONSTANT * figures.constant.value
    remedy = "Give a lower --budget, or --trust the columns that cannot be changed."
    if budget and figures.trees is not None and figures.trees.value < _FAR_AHEAD * clean:
        return (
            "Trees are far ahead on clean rows. The target may rest on a few columns, and then no "
            f"model can be robust. {remedy}"
        )
    if clean >= useless:
        return "The model is hardly better than a constant, even on clean rows."
    if budget and figures.model.worst.value >= useless:
        return f"In the worst case the model is hardly better than a constant. {remedy}"
    return None


def show_error_curve(curve: ErrorSweep, training: TrainingOptions) -> None:
    """Both errors at each budget, beside those of a constant and of trees."""

    def cell(line: dict[str, float], name: str) -> str:
        low, high = line[f"{name}_low"], line[f"{name}_high"]
        return f"{amount(line[name])} ({amount(low)} to {amount(high)})"

    lines = curve.table.to_dicts()
    rows = [[line["budget"], cell(line, "clean"), cell(line, "worst")] for line in lines]
    show_table(["Budget", "Mean absolute error, clean", "Worst case"], rows)
    say()
    if (trees := lines[0]["trees"]) is not None:
        say(f"Boosted trees have a clean error of {amount(trees)}, and certify nothing.")
    elif training.trees is None:
        say(TREES_LEFT_OUT)
    say(f"Always answering with the median has an error of {amount(curve.constant)}.")
    useless = _NEARLY_CONSTANT * curve.constant
    if budgets := [line["budget"] for line in lines if line["worst"] >= useless]:
        say(f"The worst case is hardly better than that for the budgets: {listed(budgets)}.")


def show_regression_audit(report: RegressionAudit) -> None:
    """Print the finding, and each model's errors by budget."""
    paragraph(report.finding)
    paragraph(f"{report.scope} Brackets hold 95% intervals.")
    for model in report.models:
        say()
        paragraph(report.worst_case(model))
        say()
        rows = [
            [
                budget,
                with_interval(model.certified(budget)),
                with_interval(model.attacked(budget)),
                *(amount(model.faulted(fault, budget).value) for fault in model.faults),
            ]
            for budget in report.budgets
        ]
        header = [report.units.noun, "proven ceiling", "attacked", *model.faults]
        show_table([name.capitalize() for name in header], rows)
        if used := [report.units.names[unit] for unit in model.most_used(_UNITS_SHOWN)]:
            say()
            paragraph(f"Attacks changed these most often: {listed(used)}.")
