import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import blobs

import filtrun
from filtrun import ClippedClassifier, FilTrunRegressor, load, model_files, save, theory
from filtrun.models.provenance import Provenance

HERE = Path(__file__).parent
FIGURES = {"accuracy": 0.93, "rows": 12, "method": "5 folds"}


@pytest.mark.parametrize("kind", [ClippedClassifier, FilTrunRegressor])
def test_a_fit_records_its_release_and_the_rows_that_count(kind):
    X, y = blobs(40, 3)
    model = kind(1).fit(X, y, sample_weight=np.arange(40) % 4)
    assert model.provenance_ == Provenance(filtrun.__version__, rows=30, held_out=None)
    assert model.format_version_ is None


def test_a_known_mixture_has_no_training_rows():
    model = ClippedClassifier.from_mixture(theory.uniform(5), budget=1)
    assert model.provenance_ == Provenance(filtrun.__version__)


def test_provenance_outlasts_loading_and_saving_but_not_another_fit(tmp_path):
    X, y = blobs(40, 3)
    model = ClippedClassifier(1).fit(X, y)
    model.provenance_ = replace(model.provenance_, version="0.0.1", held_out=FIGURES)
    for _ in range(2):
        save(model, tmp_path / "model")
        model = load(tmp_path / "model")
        assert model.provenance_ == Provenance("0.0.1", 40, FIGURES)
        assert model.format_version_ == 2
    model.fit(X[:30], y[:30])
    assert model.provenance_ == Provenance(filtrun.__version__, 30)
    assert model.format_version_ is None


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_without_provenance_gains_none_by_being_saved(version, tmp_path):
    model = load(HERE / f"format{version}" / "clipped.filtrun")
    assert model.format_version_ == version
    save(model, tmp_path / "model")
    assert load(tmp_path / "model").provenance_ == Provenance(None, None, None)


@pytest.mark.parametrize(
    "provenance",
    [
        "yesterday",
        {"version": 2},
        {"rows": -1},
        {"rows": "many"},
        {"held_out": [0.9]},
        {"held_out": {"accuracy": [0.9]}},
        {"held_out": {"accuracy": float("nan")}},
    ],
)
def test_a_file_with_malformed_provenance_is_refused(provenance, tmp_path):
    with safetensors.safe_open(HERE / "format2" / "clipped.filtrun", "np") as file:
        metadata = file.metadata()
    tensors = safetensors.numpy.load_file(HERE / "format2" / "clipped.filtrun")
    metadata["model"] = json.dumps(json.loads(metadata["model"]) | {"provenance": provenance})
    metadata["sha256"] = model_files._checksum(metadata["model"], tensors)
    safetensors.numpy.save_file(tensors, tmp_path / "model", metadata)
    with pytest.raises(ValueError, match="not a valid filtrun model"):
        load(tmp_path / "model")
