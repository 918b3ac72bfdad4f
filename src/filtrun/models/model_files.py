"""Model files: one safetensors file of plain arrays, with a JSON description and a checksum."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from filtrun.arrays import Array
from filtrun.atomic import replacing
from filtrun.data.file_form import FileForm
from filtrun.data.schema import Schema
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.models.migration import upgrade_from_format_1
from filtrun.models.registry import KINDS
from filtrun.threat.threat_model import ANY_WAY, DOWN, UP, Threat
from filtrun.threat.units import Units

FORMAT_VERSION = 2
_COLUMN_ARRAYS = {
    "low": np.float64,
    "high": np.float64,
    "integer": np.bool_,
    "gaps": np.bool_,
    "often_missing": np.bool_,
}


def save(model: CertifiedClassifier, path: str | os.PathLike[str]) -> None:
    """Write a fitted classifier to `path`, which is replaced whole or not at all."""
    kind = next((name for name, each in KINDS.items() if type(model) is each), None)
    if kind is None:
        raise TypeError(f"save takes a filtrun classifier, and this is a {type(model).__name__}.")
    if not model.__sklearn_is_fitted__():
        raise ValueError("This classifier is not fitted. Call fit before save.")
    schema = model.schema_
    description = {
        "kind": kind,
        "settings": {name: _plain(value) for name, value in model.get_params().items()},
        "budget": model.budget_,
        "classes": _plain(model.classes_),
        "class_type": model.classes_.dtype.str,
        "columns": schema.names,
        "categories": list(schema.categories.items()),
        "units": model.units_.names,
        "protect": _plain(model.threat_.protect),
        "threshold": model.rule_.threshold,
        "temperature": model.temperature_,
        "file_form": model.file_form_ and model.file_form_.to_json(),
    }
    tensors = {f"schema.{name}": getattr(schema, name) for name in _COLUMN_ARRAYS}
    tensors["schema.unit"] = model.units_.of_column.astype(np.int64)
    tensors["schema.direction"] = model.threat_.directions
    tensors |= {f"rule.{name}": array for name, array in model.rule_.arrays.items()}
    tensors = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    text = json.dumps(description)
    metadata = {"format": "filtrun", "version": str(FORMAT_VERSION), "model": text}
    metadata["sha256"] = _checksum(text, tensors)
    with replacing(path) as stream:
        stream.write(safetensors.numpy.save(tensors, metadata))


def load(path: str | os.PathLike[str]) -> CertifiedClassifier:
    """Read a classifier that `save` wrote. The file is only data: no code in it can run."""
    Path(path).open("rb").close()  # The operating system's error says more than the library's.
    try:
        with safetensors.safe_open(path, framework="np") as file:
            metadata = file.metadata() or {}
            names = file.keys() if metadata.get("format") == "filtrun" else []
            tensors = {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, TypeError, AttributeError):
        raise ValueError(f"{path} is not a filtrun model, or is cut short or damaged.") from None
    if not tensors:
        raise ValueError(f"{path} is a safetensors file, but not a filtrun model.")
    if (version := metadata.get("version")) not in ("1", str(FORMAT_VERSION)):
        raise ValueError(
            f"{path} has format version {version!r}, and this filtrun reads up to "
            f"{FORMAT_VERSION}. If the file is from a newer filtrun, upgrade."
        )
    if metadata.get("sha256") != _checksum(metadata.get("model", ""), tensors):
        raise ValueError(f"{path} is damaged: its checksum does not match. Copy or fit it again.")
    try:
        description = json.loads(metadata["model"])
        if version == "1":
            upgrade_from_format_1(description, tensors)
        return _restore(description, tensors)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} is not a valid filtrun model: {error}") from None


def _checksum(text: str, tensors: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(tensors.items()):
        digest.update(f"{name} {array.dtype.str} {list(array.shape)}".encode())
        digest.update(array.ravel().data)
    return digest.hexdigest()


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
    if hasattr(value, "__iter__"):
        return [_plain(each) for each in value]
    raise TypeError(
        f"A model file cannot hold {value!r}. Use text or numbers for labels and groups."
    )


def _setting(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {tuple(key) if isinstance(key, list) else key: each for key, each in value["pairs"]}


def _restore(description: dict[str, Any], tensors: Mapping[str, Array]) -> CertifiedClassifier:
    columns = {name: tensors[f"schema.{name}"] for name in _COLUMN_ARRAYS}
    unit, names = tensors["schema.unit"], description["columns"]
    categories = {int(column): tuple(each) for column, each in sorted(description["categories"])}
    schema = Schema(names and tuple(names), categories, **columns)
    units = Units(unit, tuple(description["units"]))
    classes = np.array(description["classes"], description["class_type"])
    directions = tensors["schema.direction"]
    shape = (schema.width,)
    if not (
        all(columns[n].dtype == t and columns[n].shape == shape for n, t in _COLUMN_ARRAYS.items())
        and (unit.dtype, unit.shape, len(schema.labels)) == (np.int64, shape, schema.width)
        and list(dict.fromkeys(unit[unit != -1].tolist())) == list(range(len(units)))
        and all(0 <= column < schema.width and each for column, each in categories.items())
        and (directions.dtype, directions.shape) == (np.int8, shape)
        and np.isin(directions, (UP, DOWN, ANY_WAY)).all()
        and classes.ndim == 1
        and len(classes) > 1
    ):
        raise ValueError("its columns, units and classes do not agree.")
    settings = {name: _setting(value) for name, value in description["settings"].items()}
    model = KINDS[description["kind"]](**settings)
    arrays = {name.removeprefix("rule."): a for name, a in tensors.items() if name[:5] == "rule."}
    threat = Threat(units, int(description["budget"]), directions, description["protect"])
    threshold = float(description["threshold"])
    model.rule_ = model.rule_type(arrays, schema, threat, len(classes), threshold)
    model.schema_ = schema
    model.threat_ = threat
    model.classes_ = classes
    model.temperature_ = description["temperature"]
    model.n_features_in_ = schema.width
    model.file_form_ = description["file_form"] and FileForm.from_json(description["file_form"])
    if names:
        model.feature_names_in_ = np.array(names, object)
    return model
