"""Model files: one safetensors file of plain arrays, with a JSON description and a checksum."""

import hashlib
import json
import os
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import safetensors
import safetensors.numpy

from filtrun.arrays import Array
from filtrun.atomic import replacing
from filtrun.models.label_predictor import ScorePredictor
from filtrun.models.migration import upgrade_from_format_1
from filtrun.models.model_contents import (
    Description,
    describe,
    kind_in,
    restore,
    settings_of,
    tensors_of,
)
from filtrun.models.predictor import Predictor
from filtrun.models.value_predictor import ValuePredictor
from filtrun.registry import kind_of

# The estimators bring scikit-learn with them, so only `save` and `load` import them.
if TYPE_CHECKING:
    from filtrun.models.certified_classifier import CertifiedClassifier
    from filtrun.models.certified_model import CertifiedModel
    from filtrun.models.certified_regressor import CertifiedRegressor

Model = TypeVar("Model", bound=Predictor)

FORMAT_VERSION = 3
# Format 3 adds only missing codes. A model without any stays open to the releases that read this.
_VERSION_WITHOUT_CODES = 2
# A safetensors file begins with the length of its JSON header.
_HEADER_LENGTH = struct.Struct("<Q")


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
    kind = kind_of(model)
    if kind is None or type(model) is not kind.estimator:
        raise TypeError(
            f"A model file holds plain arrays, and cannot hold a {type(model).__name__}. Save it "
            "with joblib or skops."
        )
    text = json.dumps(describe(model, kind, model.get_params()))
    tensors = tensors_of(model)
    metadata = {
        "format": "filtrun",
        "version": str(FORMAT_VERSION if model.schema_.missing else _VERSION_WITHOUT_CODES),
        "model": text,
        "sha256": _checksum(text, tensors),
    }
    content = safetensors.numpy.save(tensors, metadata)
    with replacing(path) as stream:
        stream.writelines(_with_sorted_header(content))


def load(path: str | os.PathLike[str]) -> "CertifiedClassifier | CertifiedRegressor":
    """Read a model that `save` wrote. The file is only data: no code in it can run.

    Parameters
    ----------
    path : str or path
        A model file of this release or an earlier one.

    Returns
    -------
    classifier or regressor
        The fitted model, which gives the answers and certificates that the saved one gave.

    Raises
    ------
    ValueError
        If the file is cut short, altered, no model, or from a newer release.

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
    return _open(path, _restore_estimator)


def load_predictor(path: str | os.PathLike[str]) -> ScorePredictor | ValuePredictor:
    """As `load`, but without importing scikit-learn or SciPy, for a process that only answers.

    The model gives the same answers. It has no settings, and cannot be fitted or saved.
    """
    return _open(path, restore)


def _restore_estimator(
    description: Description, tensors: Mapping[str, Array]
) -> "CertifiedClassifier | CertifiedRegressor":
    predictor = restore(description, tensors)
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
