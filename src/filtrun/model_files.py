"""Model files: one safetensors file of plain arrays, with a JSON description and a checksum."""

import hashlib
import json
import os
import struct
import warnings
from collections.abc import Callable, Mapping, Set
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy

from filtrun.arrays import Array, arrays_under, prefixed
from filtrun.atomic import replacing
from filtrun.data import cells
from filtrun.data.file_form import FileForm
from filtrun.data.schema import Schema
from filtrun.evidence.rule import arrays_of_format_1
from filtrun.models.label_predictor import ScorePredictor
from filtrun.models.predictor import Predictor
from filtrun.models.provenance import Provenance
from filtrun.models.value_predictor import ValuePredictor
from filtrun.registry import KINDS, Kind, kind_of
from filtrun.suspects.detector import Detector
from filtrun.threat.threat_model import ANY_WAY, DOWN, TRUSTED, UP, Threat, Units
from filtrun.windows.features import Windowing
from filtrun.windows.predictor import WindowedPredictor

if TYPE_CHECKING:
    from filtrun.models.estimators import CertifiedClassifier, CertifiedModel, CertifiedRegressor


Description = dict[str, Any]
Answerer = ScorePredictor | ValuePredictor | WindowedPredictor

_KINDS = {kind.name_in_file: kind for kind in KINDS}
# Such a file describes the channels, and holds the model of their features within it.
_WINDOWED = "windowed"
_COLUMN_ARRAYS = {
    "low": np.float64,
    "high": np.float64,
    "integer": np.bool_,
    "gaps": np.bool_,
    "often_missing": np.bool_,
}

Model = TypeVar("Model", bound=Predictor)

FORMAT_VERSION = 3
# Format 3 adds missing codes, windows, and erasure and anomaly models. Other models stay open to
# earlier releases.
_EARLIER_VERSION = 2
_KINDS_OF_FORMAT_3 = ("erasure", "erasure regressor", "anomaly", _WINDOWED)
# A safetensors file begins with the length of its JSON header.
_HEADER_LENGTH = struct.Struct("<Q")


def describe(model: Predictor, name: str, settings: Mapping[str, Any]) -> Description:
    """All of a model but its arrays. The settings are its constructor's arguments."""
    description = {
        "kind": name,
        "settings": {key: _plain(value) for key, value in settings.items()},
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
        # A frozen model's rows may lack some of its classes, and a detector's profiles are modes.
        if name in ("erasure", "anomaly") and model.detector_ is not None:
            description["profiles"] = len(model.detector_.arrays["log_volume"])
    if isinstance(model, WindowedPredictor):
        description |= {
            "length": model.windowing_.length,
            "statistics": model.windowing_.statistics,
            "smooth": model.smooth_,
            "run_column": model.run_column_,
        }
    return description


def tensors_of(model: Predictor) -> dict[str, Array]:
    """A model's arrays, by the names that they have in a file."""
    tensors = {f"schema.{name}": getattr(model.schema_, name) for name in _COLUMN_ARRAYS}
    tensors["schema.unit"] = model.units_.of_column.astype(np.int64)
    tensors["schema.direction"] = model.threat_.directions
    if isinstance(model, WindowedPredictor):
        tensors["rests"] = model.windowing_.rests
        tensors |= prefixed("features.", tensors_of(model.estimator_))
    else:
        tensors |= prefixed("rule.", model.rule_.arrays)
    if isinstance(model, ScorePredictor) and model.detector_ is not None:
        tensors |= prefixed("suspects.", model.detector_.arrays)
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


def restore(description: Description, tensors: Mapping[str, Array]) -> Answerer:
    """The predictor that a file describes. Kernels check no bounds, so all is checked here."""
    schema = _restore_schema(description, tensors)
    threat = _restore_threat(description, tensors, schema.width)
    model: Answerer
    if description["kind"] == _WINDOWED:
        model = _restore_windowed(description, tensors, schema, threat)
    elif kind_in(description).task == "regress":
        model = _restore_regressor(description, tensors, schema, threat)
    else:
        model = _restore_classifier(description, tensors, schema, threat)
    model._set_schema(schema)
    model.n_jobs = settings_of(description).get("n_jobs")
    model.file_form_ = description["file_form"] and FileForm.from_json(description["file_form"])
    model.provenance_ = Provenance.from_json(description.get("provenance", {}))
    return model


def _restore_windowed(
    description: Description, tensors: Mapping[str, Array], schema: Schema, threat: Threat
) -> WindowedPredictor:
    statistics = tuple(description["statistics"])
    windowing = Windowing(schema, threat.units, description["length"], statistics, tensors["rests"])
    _require(description["features"]["kind"] != _WINDOWED and not threat.one_way, "windows")
    inner = restore(description["features"], arrays_under("features.", tensors))
    model = WindowedPredictor()
    model._assemble(inner, windowing, description["smooth"], description["run_column"])
    return model


def _restore_regressor(
    description: Description, tensors: Mapping[str, Array], schema: Schema, threat: Threat
) -> ValuePredictor:
    _require(not threat.one_way and threat.protect is None, "directions")
    rule_type = kind_in(description).rule
    model = ValuePredictor()
    model.threat_ = threat
    model.rule_ = rule_type(arrays_under("rule.", tensors), schema, threat)
    return model


def _restore_classifier(
    description: Description, tensors: Mapping[str, Array], schema: Schema, threat: Threat
) -> ScorePredictor:
    rule_type = kind_in(description).rule
    classes = np.array(description["classes"], description["class_type"])
    _require(classes.ndim == 1 and len(classes) > 1, "classes")
    threshold = float(description["threshold"])
    arrays = arrays_under("rule.", tensors)
    model = ScorePredictor()
    model.threat_ = threat
    model.rule_ = rule_type(arrays, schema, threat, len(classes), threshold)
    model.classes_ = classes
    model.temperature_ = description["temperature"]
    if learned := arrays_under("suspects.", tensors):
        profiles = int(description.get("profiles", len(classes)))
        model.detector_ = Detector(learned, schema, threat.units, profiles)
    return model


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


def upgrade_from_format_1(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    """Add what format 2 holds to the contents of a format 1 file, so that its answers stay."""
    description["column_keys"] = None
    description["categories"] = [
        [column, [_rounded(category) for category in categories]]
        for column, categories in description["categories"]
    ]
    description["protect"] = None
    description["threshold"] = 0.0
    description["temperature"] = None
    description["file_form"] = description.pop("notes") or None
    # Format 1 did not count a column's gaps, so one gap has to pass for many.
    tensors["schema.often_missing"] = tensors["schema.gaps"]
    tensors["schema.direction"] = np.zeros(len(tensors["schema.unit"]), np.int8)
    if description["kind"] == "evidence":
        arrays = {name.removeprefix("rule."): array for name, array in tensors.items()}
        categories = {column: len(each) for column, each in description["categories"]}
        added = arrays_of_format_1(arrays, categories, description["budget"])
        tensors |= {f"rule.{name}": array for name, array in added.items()}


def _rounded(category: object) -> object:
    """A long whole number as a float: in format 1 it stood for every number that rounds alike."""
    number = cells.plain_number(cells.literal(category))
    return number if number is not None and abs(number) >= cells.EXACT_WHOLE else category


def save(model: "CertifiedModel", path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file. The same model always gives the same bytes.

    Parameters
    ----------
    model : classifier or regressor
        A fitted model of filtrun's.
    path : str or path
        Where to write. A file that is there already is replaced whole or not at all.

    Raises
    ------
    TypeError
        If the model is of another kind, or has a label or setting that JSON cannot hold.
    ValueError
        If the model is not fitted.

    See Also
    --------
    load : Reads the file.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn.datasets import load_wine
    >>> import filtrun
    >>> model = filtrun.ClippedClassifier(budget=1).fit(*load_wine(return_X_y=True))
    >>> with TemporaryDirectory() as folder:
    ...     filtrun.save(model, Path(folder, "wine.model"))
    ...     [path.name for path in Path(folder).iterdir()]
    ['wine.model']
    """
    if not isinstance(model, Predictor) or not hasattr(model, "get_params"):
        raise TypeError(f"save takes a filtrun model, and this is a {type(model).__name__}.")
    if not model.__sklearn_is_fitted__():
        raise ValueError("This model is not fitted. Call fit before save.")
    if isinstance(model, WindowedPredictor):
        # The settings are those that the user gave, whose groups are of channels.
        inner = _describe_estimator(model.estimator_, model.estimator)
        settings = {"length": model.length, "smooth": model.smooth}
        description = describe(model, _WINDOWED, settings) | {"features": inner}
    else:
        description = _describe_estimator(model, model)
    text = json.dumps(description)
    tensors = tensors_of(model)
    is_new = model.schema_.missing or description["kind"] in _KINDS_OF_FORMAT_3
    metadata = {
        "format": "filtrun",
        "version": str(FORMAT_VERSION if is_new else _EARLIER_VERSION),
        "model": text,
        "sha256": _checksum(text, tensors),
    }
    content = safetensors.numpy.save(tensors, metadata)
    with replacing(path) as stream:
        stream.writelines(_with_sorted_header(content))


def _describe_estimator(model: Any, unfitted: Any) -> Description:
    """The description of a model that a file can hold, with the settings of another."""
    kind = kind_of(model)
    if kind is None or type(model) is not kind.estimator:
        raise TypeError(
            f"A model file holds plain arrays, and cannot hold a {type(model).__name__}. Save it "
            "with joblib or skops."
        )
    settings = unfitted.get_params(deep=False)
    given = settings.pop("estimator", None)
    if given is not None and model.estimator_ not in (given, getattr(given, "estimator", None)):
        warnings.warn(
            "The file does not hold the model that fit trained. Keep estimator_ too, as with "
            "joblib, and give it to load.",
            stacklevel=3,
        )
    return describe(model, kind.name_in_file, settings)


def load(
    path: str | os.PathLike[str], estimator: Any = None
) -> "CertifiedClassifier | CertifiedRegressor":
    """Read a model that `save` wrote. The file is only data: no code in it can run.

    Parameters
    ----------
    path : str or path
        A model file of this release or an earlier one.
    estimator : model or function, optional
        For an erasure model that was fitted around a model of yours, that model.

    Returns
    -------
    classifier or regressor
        The fitted model, which gives the answers and certificates that the saved one gave.

    Raises
    ------
    ValueError
        If the file is cut short, altered, no model, or from a newer release. Or if it wraps a
        model, and `estimator` is not that one.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn.datasets import load_wine
    >>> import filtrun
    >>> model = filtrun.ClippedClassifier(budget=1).fit(*load_wine(return_X_y=True))
    >>> with TemporaryDirectory() as folder:
    ...     filtrun.save(model, Path(folder, "wine.model"))
    ...     filtrun.load(Path(folder, "wine.model"))
    ClippedClassifier(budget=1)
    """
    from sklearn.frozen import FrozenEstimator

    bare = estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator
    model = attach(_open(path, _restore_estimator), bare, path)
    if bare is not None:
        wrapper = model.estimator if isinstance(model, WindowedPredictor) else model
        wrapper.set_params(estimator=FrozenEstimator(bare))
    return model


def load_predictor(path: str | os.PathLike[str]) -> Answerer:
    """As `load`, but without importing scikit-learn or SciPy, for a process that only answers.

    The model gives the same answers. It has no settings, and cannot be fitted or saved. One that
    wraps a model of the user's answers only after `attach`.
    """
    return _open(path, restore)


def attach(model: Model, estimator: Any, path: object, option: str = "estimator=") -> Model:
    """A loaded model, with the user's own that its file was fitted around, if there was one."""
    rule: Any = model.rule_
    if not getattr(rule, "wraps", False):
        if estimator is not None:
            raise ValueError(f"{path} wraps no model of yours. Leave out {option}.")
    elif estimator is None:
        raise ValueError(
            f"{path} was fitted around a model of yours, and does not hold it. Give that model "
            f"with {option}."
        )
    else:
        rule.attach(estimator)
    return model


def _restore_estimator(
    description: Description, tensors: Mapping[str, Array]
) -> "CertifiedClassifier | CertifiedRegressor":
    predictor = restore(description, tensors)
    if not isinstance(predictor, WindowedPredictor):
        return _as_estimator(predictor, description)

    from filtrun.windows.estimator import Windowed

    inner = description["features"]
    model: Any = Windowed(
        kind_in(inner).estimator(**settings_of(inner)), **settings_of(description)
    )
    model.__dict__.update(predictor.__dict__)
    model.estimator_ = _as_estimator(predictor.estimator_, inner)
    model.estimator_.set_params(**predictor.windowing_.unit_settings)
    return model


def _as_estimator(predictor: Predictor, description: Description) -> Any:
    estimator = kind_in(description).estimator(**settings_of(description))
    estimator.__dict__.update(predictor.__dict__)
    return estimator


def _open(
    path: str | os.PathLike[str], build: Callable[[Description, Mapping[str, Array]], Model]
) -> Model:
    """The model that `build` makes of a file's contents, if the file is whole and valid."""
    metadata, tensors = _read(path)
    version = metadata.get("version")
    if version is None or version not in map(str, range(1, FORMAT_VERSION + 1)):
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
        model = build(description, tensors)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} is not a valid filtrun model: {error}") from None
    model.format_version_ = int(version)
    return model


def _with_sorted_header(content: bytes) -> list[bytes | memoryview]:
    """The parts of a safetensors file. The library writes its metadata in a random order."""
    (length,) = _HEADER_LENGTH.unpack_from(content)
    arrays_start = _HEADER_LENGTH.size + length
    fields = json.loads(content[_HEADER_LENGTH.size : arrays_start])
    header = json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()
    header += b" " * (-len(header) % _HEADER_LENGTH.size)  # This keeps the arrays aligned.
    return [_HEADER_LENGTH.pack(len(header)), header, memoryview(content)[arrays_start:]]


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, str], dict[str, Array]]:
    """The metadata and the arrays of a file that says it is a filtrun model."""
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
    return metadata, tensors


def _checksum(text: str, tensors: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(tensors.items()):
        digest.update(f"{name} {array.dtype.str} {list(array.shape)}".encode())
        digest.update(array.ravel().data)
    return digest.hexdigest()
