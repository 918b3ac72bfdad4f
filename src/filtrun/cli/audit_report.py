"""An audit in the terminal."""

from filtrun.cli import terminal
from filtrun.estimates import Estimate
from filtrun.report import wording
from filtrun.report.audit_result import Audit
from filtrun.report.findings import Findings


def show_audit(report: Audit) -> None:
    """Print the finding, and each model's figures by budget and by class."""
    paragraph(report.finding)
    paragraph(f"{wording.scope(report)} Brackets hold 95% intervals.")
    for model in report.models:
        terminal.say()
        paragraph(wording.gap(report, model))
        terminal.say()
        _show_budgets(report, model)
        terminal.say()
        _show_classes(report, model)


def paragraph(text: str) -> None:
    """Print text, wrapped to the terminal."""
    terminal.console().print(terminal.plain(text), soft_wrap=not terminal.console().is_terminal)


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
    at = report.units.describe(report.budget)
    terminal.show_table([f"Class, at {at}", "Rows", "Clean", "Certified", "Attacked"], rows)


def _figure(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    return f"{wording.percent(estimate.value)} ({wording.interval(estimate).replace('–', '-')})"
