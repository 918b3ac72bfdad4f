"""An audit in the terminal."""

from itertools import islice
from typing import Any

from filtrun.cli.renderer import BLANK, Report, TextTable
from filtrun.estimates import Estimate
from filtrun.phrases import counted, listed
from filtrun.report.audit_result import Audit, percent
from filtrun.report.base_audit import BaseAudit
from filtrun.report.findings import Findings, LabelFindings

# The page and --json have the others.
_WORST_UNITS = 5


def audit_report(report: BaseAudit[Any]) -> Report:
    """The finding, and each model's figures by budget, by class and by unit."""
    yield report.finding
    yield f"{report.scope} Brackets hold 95% intervals."
    for model in report.models:
        yield BLANK
        yield report.worst_case(model)
        yield BLANK
        yield _by_budget(report, model)
        if isinstance(report, Audit):
            yield BLANK
            yield _by_class(report, model)
            yield BLANK
            yield report.lasting(model)
            yield BLANK
            yield _lasting_faults(report, model)
        elif used := [report.units.names[unit] for unit in model.most_used(_WORST_UNITS)]:
            yield BLANK
            yield f"Attacks changed these most often: {listed(used)}."


def _by_budget(report: BaseAudit[Any], model: Findings) -> TextTable:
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
    return TextTable([name.capitalize() for name in header], rows)


def _by_class(report: Audit, model: LabelFindings) -> TextTable:
    rows = [
        [
            label,
            len(members),
            *(_figure(report, each) for each in report.by_class(model, members).values()),
        ]
        for label, members in report.classes.items()
    ]
    header = [f"Class, at {report.threat.describe()}", "Rows", "Clean", "Certified", "Attacked"]
    return TextTable(header, rows)


def _lasting_faults(report: Audit, model: LabelFindings) -> TextTable:
    by_unit = model.lasting.by_unit
    rows = [
        [unit, *map(percent, accuracies.values())]
        for unit, accuracies in islice(by_unit.items(), _WORST_UNITS)
    ]
    if report.budget > 1:
        bad_days = [percent(day.accuracy.value) for day in model.lasting.bad_days]
        rows.append([f"The worst {report.budget} together", *bad_days])
    header = ["Broken in every row", *(fault.capitalize() for fault in model.faults)]
    return TextTable(header, rows)


def _figure(report: BaseAudit[Any], estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    interval = report.interval(estimate).replace("–", "-")
    return f"{report.spelled(estimate.value)} ({interval})"


def demo_report(report: Audit) -> Report:
    """One screen: a model breaks, the same model is guarded, and the price of that."""
    guarded, alone = report.models
    slips = {name: faults["slip"] for name, faults in alone.lasting.by_unit.items()}
    column = min(slips, key=slips.__getitem__)
    proved = guarded.certified(1)
    assert proved is not None
    lines = {
        "No fault": (alone.clean().value, guarded.clean().value),
        f"{column!r} is 1,000 times too large": (
            slips[column],
            guarded.lasting.by_unit[column]["slip"],
        ),
        "An attacker sets one cell of each row": (
            alone.attacked(1).value,
            guarded.attacked(1).value,
        ),
    }
    shown = [[name, *(f"{share:.1%}" for share in pair)] for name, pair in lines.items()]
    shown.append(["Proved, whatever one cell holds", "no proof", f"{proved.value:.1%}"])
    yield TextTable([f"Accuracy on {len(report.y)} new rows", "The model", "Guarded"], shown)
    yield BLANK
    lost = round((alone.clean().value - guarded.clean().value) * len(report.y))
    price = "no accuracy" if lost <= 0 else f"{counted(lost, 'right answer')} of {len(report.y)}"
    yield f"The price: the guard costs {price} on clean rows, and asks the model more often."
    yield "To guard your own: filtrun.ErasureClassifier(FrozenEstimator(model)).fit(X, y)"
