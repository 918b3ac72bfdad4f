"""What `filtrun audit` prints of a regressor."""

from filtrun.cli.prose import paragraph
from filtrun.cli.terminal import say, show_table
from filtrun.models.amounts import amount
from filtrun.phrases import listed
from filtrun.report.error_findings import with_interval
from filtrun.report.regression_audit import RegressionAudit

_UNITS_SHOWN = 5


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
