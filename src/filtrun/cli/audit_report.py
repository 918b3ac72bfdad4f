"""An audit in the terminal."""

from itertools import islice
from typing import Any

from filtrun.cli.renderer import paragraph, say, show_table
from filtrun.estimates import Estimate
from filtrun.phrases import listed
from filtrun.report.audit_result import Audit, percent
from filtrun.report.base_audit import BaseAudit
from filtrun.report.findings import Findings, LabelFindings

# The page and --json have the others.
_WORST_UNITS = 5


def show_audit(report: BaseAudit[Any]) -> None:
    """Print the finding, and each model's figures by budget, by class and by unit."""
    paragraph(report.finding)
    paragraph(f"{report.scope} Brackets hold 95% intervals.")
    for model in report.models:
        say()
        paragraph(report.worst_case(model))
        say()
        _show_budgets(report, model)
        if isinstance(report, Audit):
            say()
            _show_classes(report, model)
            say()
            paragraph(report.lasting(model))
            say()
            _show_lasting_faults(report, model)
        elif used := [report.units.names[unit] for unit in model.most_used(_WORST_UNITS)]:
            say()
            paragraph(f"Attacks changed these most often: {listed(used)}.")


def _show_budgets(report: BaseAudit[Any], model: Findings) -> None:
    rows = [
        [
            budget,
            _figure(report, model.certified(budget)),
            _figure(report, model.attacked(budget)),
            *(report.spelled(model.faulted(fault, budget).value) for fault in model.faults),
        ]
        for budget in report.budgets
    ]
    header = [report.units.noun, report.proof_name, "attacked", *model.faults]
    show_table([name.capitalize() for name in header], rows)


def _show_classes(report: Audit, model: LabelFindings) -> None:
    rows = [
        [
            label,
            len(members),
            *(_figure(report, each) for each in report.by_class(model, members).values()),
        ]
        for label, members in report.classes.items()
    ]
    header = [f"Class, at {report.threat.describe()}", "Rows", "Clean", "Certified", "Attacked"]
    show_table(header, rows)


def _show_lasting_faults(report: Audit, model: LabelFindings) -> None:
    by_unit = model.lasting.by_unit
    rows = [
        [unit, *map(percent, accuracies.values())]
        for unit, accuracies in islice(by_unit.items(), _WORST_UNITS)
    ]
    if report.budget > 1:
        bad_days = [percent(day.accuracy.value) for day in model.lasting.bad_days]
        rows.append([f"The worst {report.budget} together", *bad_days])
    header = ["Broken in every row", *(fault.capitalize() for fault in model.faults)]
    show_table(header, rows)


def _figure(report: BaseAudit[Any], estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    interval = report.interval(estimate).replace("–", "-")
    return f"{report.spelled(estimate.value)} ({interval})"
