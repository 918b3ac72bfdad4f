"""What a model file holds: a description that JSON can store, and plain arrays."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.data.file_form import FileForm
from filtrun.data.schema import Schema
from filtrun.models.label_predictor import ScorePredictor
from filtrun.models.predictor import Predictor
from filtrun.models.provenance import Provenance
from filtrun.models.suspects.detector import Detector
from filtrun.models.value_predictor import ValuePredictor
from filtrun.registry import KINDS, Kind
from filtrun.threat.threat_model import ANY_WAY, DOWN, TRUSTED, UP, Threat, Units

Description = dict[str, Any]

_KINDS = {kind.name_in_file: kind for kind in KINDS}
_COLUMN_ARRAYS = {
    "low": np.float64,
    "high": np.float64,
    "integer": np.bool_,
    "gaps": np.bool_,
    "often_missing": np.bool_,
}


def describe(model: Predictor, kind: Kind, settings: Mapping[str, Any]) -> Description:
    """All of a model but its arrays. The settings are its constructor's arguments."""
    description = {
        "kind": kind.name_in_file,
        "settings": {name: _plain(value) for name, value in settings.items()},
        "budget": model.budget_,
        "columns": model.schema_.names,
        "column_keys": model.schema_.keys,
        "categories": list(model.schema_.categories.items()),
        "units": model.units_.names,
        "protect": _plain(model.threat_.protect),
        "file_form": model.file_form_ and model.file_form_.to_json(),
        "provenance": model.provenance_.to_json(),
    }
    if isinstance(model, ScorePredictor):
        description |= {
            "classes": _plain(model.classes_),
            "class_type": model.classes_.dtype.str,
            "threshold": model.rule_.threshold,
            "temperature": model.temperature_,
        }
    return description


def tensors_of(model: Predictor) -> dict[str, Array]:
    """A model's arrays, by the names that they have in a file."""
    tensors = {f"schema.{name}": getattr(model.schema_, name) for name in _COLUMN_ARRAYS}
    tensors["schema.unit"] = model.units_.of_column.astype(np.int64)
    tensors["schema.direction"] = model.threat_.directions
    tensors |= {f"rule.{name}": array for name, array in model.rule_.arrays.items()}
    if isinstance(model, ScorePredictor) and model.detector_ is not None:
        tensors |= {f"suspects.{name}": array for name, array in model.detector_.arrays.items()}
    return {name: np.ascontiguousarray(array) for name, array in tensors.items()}


def _plain(value: Any) -> Any:
    """A setting as JSON holds it. A dict becomes pairs, since its keys need not be text."""
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    if isinstance(value, np.ndarray) and value.dtype.kind in "SM":
        return value.astype(str).tolist()
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {"pairs": [[_plain(key), _plain(each)] for key, each in value.items()]}
    if isinstance(value, Set):  # Each process goes through a set in an order of its own.
        return sorted(map(_plain, value), key=repr)
    if hasattr(value, "__iter__"):
        return [_plain(each) for each in value]
    raise TypeError(
        f"A model file cannot hold {value!r}. Use text or numbers for labels and groups."
    )


def _setting(value: Any) -> Any:
    """The setting that `_plain` made this of."""
    if not isinstance(value, dict):
        return value
    return {tuple(key) if isinstance(key, list) else key: each for key, each in value["pairs"]}


def kind_in(description: Description) -> Kind:
    """The kind of model that a file has."""
    if description["kind"] not in _KINDS:
        raise ValueError(f"it is of the kind {description['kind']!r}. If that is new, upgrade.")
    return _KINDS[description["kind"]]


def settings_of(description: Description) -> dict[str, Any]:
    """The arguments that the model's constructor was given."""
    return {name: _setting(value) for name, value in description["settings"].items()}


def restore(
    description: Description, tensors: Mapping[str, Array]
) -> ScorePredictor | ValuePredictor:
    """The predictor that a file describes. Kernels check no bounds, so all is checked here."""
    schema = _restore_schema(description, tensors)
    threat = _restore_threat(description, tensors, schema.width)
    model: ScorePredictor | ValuePredictor
    if kind_in(description).task == "regress":
        model = _restore_regressor(description, tensors, schema, threat)
    else:
        model = _restore_classifier(description, tensors, schema, threat)
    model._set_schema(schema)
    model.threat_ = threat
    model.n_jobs = settings_of(description).get("n_jobs")
    model.file_form_ = description["file_form"] and FileForm.from_json(description["file_form"])
    model.provenance_ = Provenance.from_json(description.get("provenance", {}))
    return model


def _restore_regressor(
    description: Description, tensors: Mapping[str, Array], schema: Schema, threat: Threat
) -> ValuePredictor:
    _require(not threat.one_way and threat.protect is None, "directions")
    rule_type = kind_in(description).rule
    model = ValuePredictor()
    model.rule_ = rule_type(_arrays_under("rule.", tensors), schema, threat)
    return model


def _restore_classifier(
    description: Description, tensors: Mapping[str, Array], schema: Schema, threat: Threat
) -> ScorePredictor:
    rule_type = kind_in(description).rule
    classes = np.array(description["classes"], description["class_type"])
    _require(classes.ndim == 1 and len(classes) > 1, "classes")
    threshold = float(description["threshold"])
    arrays = _arrays_under("rule.", tensors)
    model = ScorePredictor()
    model.rule_ = rule_type(arrays, schema, threat, len(classes), threshold)
    model.classes_ = classes
    model.temperature_ = description["temperature"]
    if learned := _arrays_under("suspects.", tensors):
        model.detector_ = Detector(learned, schema, threat.units, len(classes))
    return model


def _arrays_under(prefix: str, tensors: Mapping[str, Array]) -> dict[str, Array]:
    return {
        name.removeprefix(prefix): array
        for name, array in tensors.items()
        if name.startswith(prefix)
    }


def _restore_schema(description: Description, tensors: Mapping[str, Array]) -> Schema:
    width = len(tensors["schema.low"])
    arrays: dict[str, Any] = {
        name: _column_array(tensors, name, dtype, width) for name, dtype in _COLUMN_ARRAYS.items()
    }
    names = _column_names(description["columns"], width)
    keys = _column_names(description["column_keys"], width)
    categories = {int(column): tuple(each) for column, each in sorted(description["categories"])}
    for column, each in categories.items():
        _require(0 <= column < width and len(each) > 0, "categories")
    return Schema(names, categories, keys=keys, **arrays)


def _restore_threat(description: Description, tensors: Mapping[str, Array], width: int) -> Threat:
    of_column = _column_array(tensors, "unit", np.int64, width)
    units = Units(of_column, tuple(description["units"]))
    by_first_column = list(dict.fromkeys(of_column[of_column != TRUSTED].tolist()))
    _require(by_first_column == list(range(len(units))), "units")
    directions = _column_array(tensors, "direction", np.int8, width)
    _require(np.isin(directions, (UP, DOWN, ANY_WAY)).all(), "directions")
    return Threat(units, int(description["budget"]), directions, description["protect"])


def _column_array(tensors: Mapping[str, Array], name: str, dtype: type, width: int) -> Array:
    array = tensors[f"schema.{name}"]
    _require(array.dtype == dtype and array.shape == (width,), f"columns' {name!r}")
    return array


def _column_names(names: list[Any] | None, width: int) -> tuple[Any, ...] | None:
    if names is None:
        return None
    _require(len(names) == width, "column names")
    return tuple(names)


def _require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(f"its {what} do not agree with the rest of it.")
