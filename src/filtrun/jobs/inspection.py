"""All that a model file says of its model, as plain data. docs/reference.md lists the fields."""

import math
from typing import Any

import numpy as np

from filtrun.anomalies.rule import AnomalyRule
from filtrun.erasure.rule import ErasureRule
from filtrun.evidence.rule import EvidenceRule
from filtrun.models.label_predictor import ScorePredictor
from filtrun.models.predictor import Predictor
from filtrun.registry import name_of
from filtrun.threat.threat_model import ANY_WAY, DOWN, TRUSTED, UP
from filtrun.windows.predictor import WindowedPredictor, unwindowed

Facts = dict[str, Any]

_NUMBER = "number"
_WHOLE_NUMBER = "whole number"
_CATEGORY = "category"
_TICK_BOX = "tick box"
_DIRECTIONS = {ANY_WAY: None, UP: "up", DOWN: "down"}


def model_facts(model: Predictor, file_bytes: int) -> Facts:
    """A loaded model, in the types of strict JSON. None is for what it lacks or did not record."""
    threat = model.threat_
    provenance = model.provenance_
    return {
        "kind": name_of(model),
        "task": "classify" if isinstance(unwindowed(model), ScorePredictor) else "regress",
        "version": provenance.version,
        "format": model.format_version_,
        "bytes": file_bytes,
        "training_rows": provenance.rows,
        "budget": model.budget_,
        "trained_budget": model.trained_budget_,
        "threat": threat.describe(),
        "unit": threat.units.noun,
        "units": list(threat.units.names),
        "protect": _strict(threat.protect),
        **_decision(unwindowed(model)),
        "erasure": erasure_facts(model),
        "window": window_facts(model),
        "alarm": alarm_facts(model),
        "held_out": provenance.held_out,
        "training_file": model.file_form_ and model.file_form_.to_json(),
        "columns": _columns(model),
    }


def erasure_facts(model: Predictor) -> Facts | None:
    """What only an erasure model has. Its price is unknown if no row could be held out."""
    rule = model.rule_
    if not isinstance(rule, ErasureRule):
        return None
    alone, under_rule = rule.price
    return {
        "wraps": rule.wraps,
        "slack": rule.slack,
        "price": {"alone": alone, "under_rule": under_rule} if math.isfinite(alone) else None,
        "erasures": len(rule.erasures.sets),
        "blocks": rule.erasures.of_unit.tolist(),
    }


def window_facts(model: Predictor) -> Facts | None:
    """What only a windowed model has."""
    if not isinstance(model, WindowedPredictor):
        return None
    return {
        "length": model.windowing_.length,
        "smooth": model.smooth_,
        "run": model.run_column_,
        "statistics": list(model.windowing_.statistics),
    }


def alarm_facts(model: Predictor) -> Facts | None:
    """What only an anomaly detector has."""
    rule = model.rule_
    if not isinstance(rule, AnomalyRule):
        return None
    clean, worst = rule.false_alarms
    return {
        "modes": rule.modes,
        "held_out_rows": rule.held_out_rows,
        "outliers": rule.outliers,
        "false_alarms": {"clean": clean, "worst": worst},
    }


def _decision(model: Predictor) -> Facts:
    """What only a classifier has."""
    facts: Facts = dict.fromkeys(["classes", "components", "threshold", "temperature"])
    facts["suspects"] = False
    if not isinstance(model, ScorePredictor):
        return facts
    facts["classes"] = [_strict(label) for label in model.classes_.tolist()]
    if isinstance(model.rule_, EvidenceRule):
        facts["components"] = np.bincount(model.rule_.arrays["owner"]).tolist()
    if len(model.classes_) == 2:
        facts["threshold"] = _strict(model.threshold_)
    facts["temperature"] = _strict(model.temperature_)
    facts["suspects"] = model.detector_ is not None
    return facts


def _columns(model: Predictor) -> list[Facts]:
    schema = model.schema_
    low = schema.low.tolist()
    high = schema.high.tolist()
    read = model.columns_read_.tolist()
    unit = model.units_.of_column.tolist()
    direction = model.threat_.directions.tolist()
    columns = []
    for j, name in enumerate(schema.labels):
        categories = schema.categories.get(j)
        if categories is None:
            kind = _WHOLE_NUMBER if schema.integer[j] else _NUMBER
            values = {"low": _strict(low[j]), "high": _strict(high[j]), "categories": None}
        else:
            kind = _TICK_BOX if None in categories else _CATEGORY
            values = {"low": None, "high": None, "categories": list(map(_strict, categories))}
        columns.append(
            {
                "name": str(name),
                "kind": kind,
                **values,
                "read": read[j],
                "often_missing": bool(schema.often_missing[j]),
                "trusted": unit[j] == TRUSTED,
                "unit": None if unit[j] == TRUSTED else unit[j],
                "direction": _DIRECTIONS[direction[j]],
            }
        )
    return columns


def _strict(value: Any) -> Any:
    """A label, category or number as it is if JSON has its type, and otherwise as text."""
    is_finite = isinstance(value, float) and math.isfinite(value)
    return value if is_finite or isinstance(value, str | int | None) else str(value)
