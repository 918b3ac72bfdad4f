"""An audit in the terminal."""

from itertools import islice

from filtrun.cli import terminal
from filtrun.cli.prose import paragraph
from filtrun.estimates import Estimate
from filtrun.report import wording
from filtrun.report.audit_result import Audit
from filtrun.report.findings import Findings

# The page and --json have the others.
_WORST_UNITS = 5


def show_audit(report: Audit) -> None:
    """Print the finding, and each model's figures by budget, by class and by unit."""
    paragraph(report.finding)
    paragraph(f"{wording.scope(report)} Brackets hold 95% intervals.")
    for model in report.models:
        terminal.say()
        paragraph(wording.worst_case(report, model))
        terminal.say()
        _show_budgets(report, model)
        terminal.say()
        _show_classes(report, model)
        terminal.say()
        paragraph(wording.lasting(report, model))
        terminal.say()
        _show_lasting_faults(report, model)


def _show_budgets(report: Audit, model: Findings) -> None:
    rows = [
        [
            budget,
            _figure(model.certified(budget)),
            _figure(model.attacked(budget)),
            *(wording.percent(model.faulted(fault, budget).value) for fault in model.faults),
        ]
        for budget in report.budgets
    ]
    header = [report.units.noun, "certified", "attacked", *model.faults]
    terminal.show_table([name.capitalize() for name in header], rows)


def _show_classes(report: Audit, model: Findings) -> None:
    rows = [
        [label, len(members), *map(_figure, report.by_class(model, members).values())]
        for label, members in report.classes.items()
    ]
    header = [f"Class, at {report.threat.describe()}", "Rows", "Clean", "Certified", "Attacked"]
    terminal.show_table(header, rows)


def _show_lasting_faults(report: Audit, model: Findings) -> None:
    by_unit = model.lasting.by_unit
    rows = [
        [unit, *map(wording.percent, accuracies.values())]
        for unit, accuracies in islice(by_unit.items(), _WORST_UNITS)
    ]
    if report.budget > 1:
        bad_days = [wording.percent(day.accuracy.value) for day in model.lasting.bad_days]
        rows.append([f"The worst {report.budget} together", *bad_days])
    header = ["Broken in every row", *(fault.capitalize() for fault in model.faults)]
    terminal.show_table(header, rows)


def _figure(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    interval = wording.interval(estimate).replace("–", "-")
    return f"{wording.percent(estimate.value)} ({interval})"
