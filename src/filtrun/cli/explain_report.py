"""What `filtrun explain` prints."""

from collections.abc import Sequence

import numpy as np

from filtrun.anomalies.rule import AnomalyRule
from filtrun.arrays import Array
from filtrun.cli.renderer import BLANK, Report, TextTable
from filtrun.erasure.rule import ErasureRule, Overrulings
from filtrun.jobs.explanation import (
    Change,
    ExplainedLabel,
    ExplainedValue,
    SingleRow,
    answering_rule,
    lost_columns,
    windowed_model_of,
)
from filtrun.models.label_predictor import ScorePredictor
from filtrun.models.predictor import Predictor
from filtrun.models.results import Breakdown, Explanation
from filtrun.models.value_predictor import ValuePredictor
from filtrun.phrases import (
    amount,
    bound,
    clipped,
    counted,
    digits_to_tell,
    is_negligible,
    listed,
    signed,
)
from filtrun.threat.threat_model import Threat

_UNITS_SHOWN = 5
_READINGS_SHOWN = 4
_OTHER_CELLS_SHOWN = 12
# Beside its evidence, a number is rounded to this many digits. A change shows all of them.
_READING_DIGITS = 7
# An ID is often a hash, and must be seen whole.
_ID_LENGTH = 80


def label_report(model: ScorePredictor, row: SingleRow, found: ExplainedLabel) -> Report:
    """A classifier's answer, its reasons, and the smallest change found."""
    duel = found.duel
    label = _class_name(model, duel.label[0])
    rival = _class_name(model, duel.rival[0])
    threat = model.threat_
    yield from _heading(model, row)
    yield f"Label: {label}"
    yield f"Runner-up: {rival}, behind by {amount(duel.margin[0])}"
    yield f"Radius: {threat.describe(found.radius)}. {_promise(found, threat)}"
    if found.overruling is not None:
        yield from _overruling(model, found.overruling, clipped(found.overruling.said[0]))
    if found.radius:
        yield from _lost_cells(model, row, "The radius allows for any reading there.")
    else:
        yield from _lost_cells(model, row, "Another reading there may give another label.")
    yield from _unreadable_cells(model, row)
    yield from _trusted_cells(model, row)
    if threat.protect is not None and not threat.exposes(duel.label)[0]:
        yield (
            f"The model is built to protect the label {clipped(threat.protect)}, and not this "
            "one. The radius is true all the same."
        )
    yield from _evidence(model, row, duel, (f"For {label}", f"For {rival}"))
    if not is_negligible(duel.base[0], duel.margin[0]):
        yield f"The rest of the lead, {signed(duel.base[0])}, is from {_base_of_duel(model)}."
        yield BLANK
    yield from _smallest_change(model, row, found)


def value_report(model: ValuePredictor, row: SingleRow, found: ExplainedValue) -> Report:
    """A regressor's answer, its reasons, and the worst change found."""
    threat = model.threat_
    low = found.band.low[0]
    high = found.band.high[0]
    digits = digits_to_tell(low, high)
    band = f"{bound(low, upper=False, digits=digits)} to {bound(high, upper=True, digits=digits)}"
    if low == high:
        band = "that value alone"
    promise = f"No change to {threat.describe()} can take the value out of it."
    if not threat.budget:
        promise = "The model's budget is 0, so it allows for no change."
    yield from _heading(model, row)
    yield f"Value: {amount(found.band.value[0], digits)}"
    yield f"Band: {band}. {promise} It bounds the prediction, and not the true value."
    if found.overruling is not None:
        yield from _overruling(model, found.overruling, amount(found.overruling.said[0], digits))
    yield from _lost_cells(model, row, "The band allows for any reading there.")
    yield from _unreadable_cells(model, row)
    yield from _trusted_cells(model, row)
    yield from _evidence(model, row, found.breakdown, ("Pushes it up", "Pushes it down"))
    base = amount(found.breakdown.base[0], digits)
    trusted = " with these trusted readings" if threat.units.trusted.any() else ""
    if found.overruling is None:
        yield f"The evidence is added to {base}, the value of an average row{trusted}."
    else:
        yield f"The rest of the value, {base}, is what that fit gives to no one {_noun(model)}."
    if threat.budget:
        yield BLANK
        yield from _worst_change(model, row, found, digits)


def _heading(model: Predictor, row: SingleRow) -> Report:
    yield f"Row {row.number} of {row.source}, counted from 0"
    for name, text in list(row.others.items())[:_OTHER_CELLS_SHOWN]:
        yield f"  {clipped(name)}: {clipped(text, _ID_LENGTH)}"
    if (rest := len(row.others) - _OTHER_CELLS_SHOWN) > 0:
        yield f"  and {rest:,} more that the model does not take"
    if (windowed := windowed_model_of(model)) is not None:
        rows = windowed.windowing_.length + windowed.smooth_ - 1
        yield f"The answer rests on the last {counted(rows, 'row')}. x[-2] is x two rows back."
        if windowed.smooth_ > 1:
            yield "It is smoothed, and the evidence is from the newest window that agrees with it."
    yield BLANK


def _overruling(model: Predictor, found: Overrulings, said: str) -> Report:
    """What the model under an erasure rule said, and why the rule says otherwise."""
    rule = answering_rule(model)
    assert isinstance(rule, ErasureRule)
    who = "Your model" if rule.wraps else "The network"
    if not found.overruled[0]:
        yield f"{who} says so itself: the rule did not overrule it."
        return
    yield f"Overruled: {who.lower()} alone says {said}, which its erased answers disprove."
    if blamed := [found.units[unit] for unit in np.flatnonzero(found.blamed[0])]:
        yield (
            f"To blame: {listed(blamed)}. Either that is broken, or the row is a real case that "
            "shows there alone."
        )
    else:
        yield f"No one {_noun(model)} is to blame: erasing any of several would do."


def _class_name(model: Predictor, label: object) -> str:
    if isinstance(answering_rule(model), AnomalyRule):
        return f"{label} ({'normal' if label == 1 else 'alarm'})"
    return clipped(label)


def _noun(model: Predictor) -> str:
    return model.units_.noun.removesuffix("s")


def _promise(found: ExplainedLabel, threat: Threat) -> str:
    change = "allowed change" if threat.one_way else "change"
    if found.immovable:
        return f"No {change} can move the label."
    if not found.radius:
        return "That guarantees nothing."
    return f"No {change} to {_counted_units(found.radius, threat)} can move the label."


def _lost_cells(model: Predictor, row: SingleRow, allowance: str) -> Report:
    lost = [model.schema_.labels[j] for j in np.flatnonzero(lost_columns(model, row))]
    if lost:
        yield (
            f"Lost: {counted(len(lost), 'cell')}, missing or unreadable, in {listed(lost)}. "
            f"{allowance}"
        )


def _unreadable_cells(model: Predictor, row: SingleRow) -> Report:
    """The text that the model could not use, which its unit's evidence may be too weak to show."""
    columns = np.array(sorted(row.unreadable), np.intp)
    read = columns[model.columns_read_[columns]]
    if len(read):
        yield f"Unreadable: {_readings(row, read)}."


def _trusted_cells(model: Predictor, row: SingleRow) -> Report:
    """The trusted readings, which all else rests on. A lost one is taken at its worst instead."""
    trusted = np.flatnonzero(model.units_.trusted & ~lost_columns(model, row))
    if len(trusted):
        yield f"Trusted, and so taken to be right: {_readings(row, trusted)}."


def _evidence(
    model: Predictor, row: SingleRow, why: Explanation | Breakdown, titles: Sequence[str]
) -> Report:
    """The units that say most on each side, and those that were given no say."""
    units = model.units_
    evidence = why.evidence[0]
    cut = why.cut[0]
    for title, strength in zip(titles, (evidence, -evidence), strict=True):
        speakers = np.argsort(-strength, kind="stable")[: np.count_nonzero(strength > 0)]
        yield BLANK
        if not len(speakers):
            yield f"{title}: nothing."
            continue
        lines = [
            [
                clipped(units.names[unit]) + (" (capped)" if cut[unit] else ""),
                signed(evidence[unit]),
                _unit_reading(model, row, unit),
            ]
            for unit in speakers[:_UNITS_SHOWN]
        ]
        if len(rest := speakers[_UNITS_SHOWN:]):
            lines.append([f"{len(rest):,} more", signed(evidence[rest].sum()), ""])
        yield TextTable([title, "Evidence", "Reading"], lines, figures=[1])
    yield BLANK
    if isinstance(answering_rule(model), ErasureRule):
        aside = f" A {_noun(model)} that is to blame is given none." if cut.any() else ""
        yield (
            f"The evidence is an additive fit to the answers with {units.noun} erased. The model "
            f"itself need not be a sum.{aside}"
        )
        yield BLANK
    elif silenced := [units.names[unit] for unit in np.flatnonzero(cut & (evidence == 0))]:
        yield f"Cut to 0, so that no extreme reading can decide: {listed(silenced)}."
        yield BLANK


def _base_of_duel(model: ScorePredictor) -> str:
    is_fitted = isinstance(answering_rule(model), ErasureRule)
    parts = [
        f"what that fit gives to no one {_noun(model)}" if is_fitted else "the model's constant"
    ]
    if model.threshold_:
        parts.append(f"its threshold of {amount(model.threshold_)}")
    if model.units_.trusted.any():
        parts.append("the trusted columns")
    return " and ".join(parts)


def _smallest_change(model: ScorePredictor, row: SingleRow, found: ExplainedLabel) -> Report:
    threat = model.threat_
    change = found.change
    within = _within(threat)
    if found.immovable:
        yield f"No change that moves the label exists{within}. That is proved."
        return
    fewest = _counted_units(found.radius + 1, threat)
    if change is None:
        yield (
            f"No change that moves the label was found{within}. That is no proof: one to {fewest} "
            "or more may exist."
        )
        return
    yield (
        f"Smallest change found{within}: {_counted_units(change.units, threat)}. With these "
        f"readings the label is {_class_name(model, change.answer)}."
    )
    yield from _changed_cells(model, row, change)
    if change.units == found.radius + 1:
        yield f"No change to fewer {threat.units.noun} can do it. That is proved."
    else:
        yield f"A smaller one may exist. The radius proves only that it needs {fewest} or more."


def _worst_change(
    model: ValuePredictor, row: SingleRow, found: ExplainedValue, digits: int
) -> Report:
    threat = model.threat_
    change = found.change
    value = found.band.value[0]
    farthest = max(found.band.high[0] - value, value - found.band.low[0])
    if not farthest:
        yield "No change within the budget moves the value. That is proved."
        return
    if change is None:
        yield f"No change to {threat.describe()} was found that moves the value."
    else:
        yield (
            f"Worst change found{_within(threat)}: {_counted_units(change.units, threat)}. With "
            f"these readings the value is {amount(change.answer, digits)}, a move of "
            f"{signed(change.answer - value)}."
        )
        yield from _changed_cells(model, row, change)
    most = bound(farthest, upper=True)
    yield f"The band proves that no change within the budget moves it by over {most}."


def _changed_cells(model: Predictor, row: SingleRow, change: Change) -> Report:
    units = model.units_
    header = ["Column", "Reading", "Changed to"]
    columns = sorted(change.typed, key=lambda column: units.of_column[column])
    # No number or category is cut short, so that the change can be typed in again.
    lines = [
        [row.schema.labels[j], _whole_reading(row, j), _shown(row, j, change.typed[j])]
        for j in columns
    ]
    if units.noun == "groups":
        header.insert(0, "Group")
        for line, column in zip(lines, columns, strict=True):
            line.insert(0, clipped(units.names[units.of_column[column]]))
    yield BLANK
    yield TextTable(header, lines, figures=())
    yield BLANK
    if change.beyond_training:
        yield "It takes a number from outside the range that training saw."


def _within(threat: Threat) -> str:
    """What a search kept to, as a part of a sentence."""
    limits = []
    if threat.one_way:
        limits.append("in the allowed directions")
    if threat.units.trusted.any():
        limits.append("with the trusted columns as they are")
    return f", {' and '.join(limits)}" if limits else ""


def _counted_units(count: int, threat: Threat) -> str:
    return counted(count, threat.units.noun.removesuffix("s"))


def _unit_reading(model: Predictor, row: SingleRow, unit: int) -> str:
    columns = np.flatnonzero(model.units_.of_column == unit)
    if row.schema.labels[columns[0]] == model.units_.names[unit] and len(columns) == 1:
        return _reading(row, columns[0])
    read = columns[model.columns_read_[columns]]
    if (windowed := windowed_model_of(model)) is None:
        return _readings(row, read)
    channels = windowed.schema_.width
    if (columns % channels != columns[0] % channels).any():
        return _readings(row, read[::-1])
    latest = ", ".join(_reading(row, j) for j in columns[-_READINGS_SHOWN:].tolist())
    return f"..., {latest}" if len(columns) > _READINGS_SHOWN else latest


def _readings(row: SingleRow, columns: Array) -> str:
    """The first few of some columns, each with its reading."""
    first = columns[:_READINGS_SHOWN].tolist()
    shown = "; ".join(f"{clipped(row.schema.labels[j])} = {_reading(row, j)}" for j in first)
    rest = len(columns) - len(first)
    return f"{shown}; and {rest:,} more" if rest else shown


def _reading(row: SingleRow, column: int) -> str:
    """A cell in brief."""
    if column in row.unreadable:
        return _whole_reading(row, column)
    if column in row.schema.categories:
        return clipped(_whole_reading(row, column))
    value = row.encoded[column]
    rounded = value if value.is_integer() else float(f"{value:.{_READING_DIGITS}g}")
    return _shown(row, column, row.spelled(column, rounded))


def _whole_reading(row: SingleRow, column: int) -> str:
    """A cell's number or category in full, or else its text and what is wrong with it."""
    if column not in row.unreadable:
        return _shown(row, column, row.reading(column))
    expected = "known category" if column in row.schema.categories else "number"
    return f"{clipped(row.unreadable[column])} (not a {expected})"


def _shown(row: SingleRow, column: int, text: str | None) -> str:
    if text is not None:
        return text
    return "(blank)" if None in row.schema.categories.get(column, ()) else "(missing)"
