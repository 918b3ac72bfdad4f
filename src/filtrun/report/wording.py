"""An audit in words, the same on the page and in the terminal."""

from collections.abc import Callable, Sequence
from typing import Any

from filtrun.estimates import Estimate
from filtrun.phrases import listed
from filtrun.report.findings import Findings, LastingFault
from filtrun.report.measurements import Measurements

FAULTS = {
    "spike": "A value ten times the column's range above it or below it, or a random category.",
    "stuck": "One real value, the same in every row.",
    "dropout": "A missing cell. Where the column or the model takes none, 0 or the commonest "
    "category.",
    "slip": "A number in the wrong unit of measurement: 1,000 times too large.",
    "swap": "The value from another row.",
    "drift": "A number that is too high or too low by its column's standard deviation.",
}
# The smallest step that one decimal place of a percentage can show.
_STEP = 0.001


def percent(share: float) -> str:
    """A share to one decimal place. Only none is 0%, and only all is 100%."""
    if 0 < share < 1:
        share = min(max(share, _STEP), 1 - _STEP)
    return f"{share:.1%}"


def interval(estimate: Estimate) -> str:
    """The ends of a confidence interval, in whole percent."""
    return f"{100 * estimate.low:.0f}–{100 * estimate.high:.0f}"


def finding(audit: Measurements) -> str:
    """The headline. A model that a constant answer equals is named first, and gets no praise."""
    trivial = [model for model in audit.models if not audit.beats_commonest_class(model)]
    sentences = [_no_better(audit, model) for model in trivial]
    useful = [model for model in audit.models if model not in trivial]
    if useful:
        clauses = ", while ".join(_clause(audit, model) for model in useful)
        sentences.append(f"{_conditions(audit)}, {clauses}.")
        sentences.append(random_faults(useful, audit.budget, "accuracy", percent))
    if len(useful) == 2:
        sentences += _alarm_rates(audit) or leads(useful, audit.budget, percent, max)
    return " ".join(sentences)


def random_faults(
    models: Sequence[Any], budget: int, figure: str, spelled: Callable[[float], str]
) -> str:
    """Each model's figures under the faults, from the lowest to the highest."""
    spans = []
    for model in models:
        figures = sorted(model.faulted(fault, budget).value for fault in model.faults)
        ends = dict.fromkeys(map(spelled, (figures[0], figures[-1])))
        spans.append(f"{' to '.join(ends)} for {model.name}")
    return f"Under as many random faults, the {figure} is {', and '.join(spans)}."


def leads(
    models: Sequence[Any], budget: int, spelled: Callable[[float], str], best: Callable[..., Any]
) -> list[str]:
    """The faults under which each of two models is better, as far as the digits show."""
    ahead: dict[str, list[str]] = {model.name: [] for model in models}
    for fault in FAULTS:
        figures = {model.name: model.faulted(fault, budget).value for model in models}
        if len(set(map(spelled, figures.values()))) > 1:
            ahead[best(figures, key=figures.get)].append(fault)
    return [
        f"{name} is ahead under {'every fault' if len(faults) == len(FAULTS) else listed(faults)}."
        for name, faults in ahead.items()
        if faults
    ]


def _alarm_rates(audit: Measurements) -> list[str]:
    """Why two detectors' figures do not compare, and one that does. Nothing, if they do."""
    rates = [(model, rate) for model in audit.models if (rate := audit.false_alarms(model))]
    if not rates:
        return []
    (quiet, low), (loud, high) = sorted(rates, key=lambda pair: pair[1].value)
    if high.value <= low.high:
        return []
    sentences = [f"These figures do not compare, since {loud.name} raises more false alarms."]
    for moved, held, rate in (loud, quiet, low), (quiet, loud, high):
        if (detected := audit.detected_at(moved, rate.value)) is not None:
            sentences.append(
                f"At {percent(rate.value)} false alarms, {moved.name} would detect "
                f"{percent(detected)} of the clean rows, and {held.name} detects "
                f"{percent(held.clean().value)}."
            )
            break
    return sentences


def rows_used(rows: int, total_rows: int) -> str:
    """How many rows were audited, and whether they are a sample."""
    if rows < total_rows:
        return f"a random sample of {rows:,} of the {total_rows:,} rows"
    return f"{rows:,} rows"


def scope(audit: Measurements) -> str:
    """Which rows were used, and what a constant answer would score on them."""
    sentences = [
        f"Measured on {rows_used(len(audit.y), audit.total_rows)}.",
        f"Always answering with the commonest class scores {percent(audit.majority_share)}.",
    ]
    if audit.threat.protect is not None:
        sentences.append(
            f"Only the {len(audit.models[0].exposed):,} rows of class {audit.threat.protect} were "
            "corrupted, and the figures are theirs unless they say otherwise."
        )
    return " ".join(sentences)


def worst_case(audit: Measurements, model: Findings) -> str:
    """What is known of a model's accuracy in the worst case."""
    proved = model.certified(audit.budget)
    attacked = model.attacked(audit.budget)
    ceiling = percent(attacked.value)
    if proved is None:
        known = f"{ceiling} at most. It has no certificate: {model.why_unproved}"
    elif proved == attacked:
        known = f"exactly {ceiling}: every row without a certificate was broken"
    else:
        known = f"between {percent(proved.value)} (certified) and {ceiling} (attacked)"
    sentence = f"The worst-case accuracy of {model.name} on these rows is {known}."
    if audit.beats_commonest_class(model):
        return sentence
    return f"{sentence} A constant answer keeps {percent(audit.majority_share)} under any attack."


def lasting(audit: Measurements, model: Findings) -> str:
    """The worst unit to lose, and the worst few."""
    clean = model.clean().value
    worst_unit = model.lasting.worst_unit
    worst_day = model.lasting.worst_day
    unit = audit.units.noun.removesuffix("s")
    if worst_unit.accuracy.value < clean:
        sentences = [
            f"The worst {unit} for {model.name} to lose is {worst_unit.units[0]}: "
            f"{worst_unit.fault} in every row takes it from {percent(clean)} to "
            f"{percent(worst_unit.accuracy.value)}."
        ]
    else:
        sentences = [f"No fault on one {unit} takes {model.name} below {percent(clean)}."]
    if worst_day.accuracy.value < min(worst_unit.accuracy.value, clean):
        sentences.append(
            f"On the worst day found, {worst_day.fault} on {units_of(worst_day)} leaves "
            f"{percent(worst_day.accuracy.value)}."
        )
    if len(model.lasting.by_unit) < len(audit.units):
        sentences.append(
            f"Of the {len(audit.units):,} {audit.units.noun}, only the "
            f"{len(model.lasting.by_unit):,} likeliest to matter were tried."
        )
    return " ".join(sentences)


def units_of(fault: LastingFault) -> str:
    """The units that a lasting fault strikes, or the first few of them."""
    return listed(fault.units)


def _conditions(audit: Measurements) -> str:
    threat = audit.threat
    if threat.one_way:
        return f"With changes to {threat.describe()}"
    return f"With {threat.describe()} corrupted"


def _no_better(audit: Measurements, model: Findings) -> str:
    summary = audit.summaries[model]
    accuracy = summary.overall.clean.value
    how_much = "no" if accuracy <= summary.majority else "hardly"
    sentence = (
        f"{model.name} is {how_much} better than always answering with the commonest class, "
        f"{summary.commonest_class}: it is right on {percent(accuracy)} of the clean rows, and "
        f"that answer on {percent(summary.majority)}."
    )
    if not summary.beats_chance:
        return sentence
    return f"{sentence} Its mean accuracy over the classes is {percent(summary.mean_recall)}."


def _clause(audit: Measurements, model: Findings) -> str:
    clean = percent(model.clean().value)
    attacked = percent(model.attacked(audit.budget).value)
    proved = model.certified(audit.budget)
    rows = "rows"
    accuracy = "accuracy"
    if audit.threat.protect is not None:
        rows = f"the rows of class {audit.threat.protect}"
        accuracy = f"accuracy on class {audit.threat.protect}"
    if proved is not None:
        clause = (
            f"{model.name} is proved right on {percent(proved.value)} of {rows} ({clean} if clean)"
        )
    elif attacked == clean:
        clause = f"no attack was found that takes {model.name} below its {clean} {accuracy}"
    else:
        clause = f"an attack takes {model.name} from {clean} {accuracy} to {attacked}"
    false_alarms = audit.false_alarms(model)
    if false_alarms is None:
        return clause
    return f"{clause} at {percent(false_alarms.value)} false alarms"
