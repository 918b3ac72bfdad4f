"""An audit in words, the same on the page and in the terminal."""

from typing import TYPE_CHECKING

from filtrun.estimates import Estimate

if TYPE_CHECKING:
    from filtrun.report.audit_result import Audit
    from filtrun.report.findings import Findings


def percent(share: float) -> str:
    """A share to one decimal place. Only none is 0%, and only all is 100%."""
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}"


def interval(estimate: Estimate) -> str:
    return f"{100 * estimate.low:.0f}–{100 * estimate.high:.0f}"


def printable(text: object, most: int | None = None) -> str:
    """Users' text with its control characters spelled out, and its middle cut to fit `most`."""
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))
    if most is None or len(text) <= most:
        return text
    return f"{text[: most // 2]}…{text[most // 2 + 1 - most :]}"


def finding(audit: "Audit") -> str:
    clauses = ", while ".join(_clause(model, audit.budget) for model in audit.models)
    return f"With {audit.units.describe(audit.budget)} corrupted, {clauses}."


def _clause(model: "Findings", budget: int) -> str:
    clean, attacked = (percent(model.attacked(k).value) for k in (0, budget))
    if proved := model.certified(budget):
        return f"{model.name} is proved right on {percent(proved.value)} of rows ({clean} if clean)"
    if attacked == clean:
        return f"no attack was found that takes {model.name} below its {clean} accuracy"
    return f"an attack takes {model.name} from {clean} accuracy to {attacked}"


def scope(audit: "Audit") -> str:
    """Which rows were used, and what a constant answer would score on them."""
    rows = f"{len(audit.y):,} rows"
    if len(audit.y) < audit.total_rows:
        rows = f"a random sample of {len(audit.y):,} of the {audit.total_rows:,} rows"
    majority = percent(audit.majority_share)
    return f"Measured on {rows}. Always answering with the commonest class scores {majority}."


def gap(audit: "Audit", model: "Findings") -> str:
    """What is known of a model's accuracy in the worst case."""
    attacked = percent(model.attacked(audit.budget).value)
    subject = f"The worst-case accuracy of {model.name} on these rows"
    if (proved := model.certified(audit.budget)) is None:
        return f"{subject} is {attacked} at most. It has no certificate: {model.why_unproved}."
    if proved == model.attacked(audit.budget):
        return f"{subject} is exactly {attacked}: every row without a certificate was broken."
    return f"{subject} is between {percent(proved.value)} (certified) and {attacked} (attacked)."
