import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from helpers import blobs, mixed_frame

from filtrun import ClippedClassifier, load, model_files, registry, save
from filtrun.data.file_form import FileForm

KEPT = Path(__file__).parent / "format1"
FORMAT_2 = Path(__file__).parent / "format2"
FORMAT_3 = Path(__file__).parent / "format3"
every_kind = pytest.mark.parametrize("kind", registry.estimators("classify"))


@every_kind
def test_a_model_reloads_whole(kind, tmp_path):
    frame, y = mixed_frame(classes=3)
    weights = {"ok": 2.0, "worn": 1.0, "broken": 1.0}
    settings = {"groups": {"motor": ["heat", "load"]}, "trusted": ["size"], "class_weight": weights}
    model = registry.estimators("classify")[kind](budget=1, **settings).fit(frame, y)
    model.file_form_ = FileForm("state", [*frame, "state"], ";", ",", False)
    save(model, tmp_path / "model")
    copy = load(tmp_path / "model")
    assert (copy.get_params(), copy.file_form_) == (model.get_params(), model.file_form_)
    assert copy.classes_.dtype == model.classes_.dtype
    np.testing.assert_array_equal(copy.decision_function(frame), model.decision_function(frame))
    np.testing.assert_array_equal(copy.certify(frame).radius, model.certify(frame).radius)
    pd.testing.assert_frame_equal(copy.attack(frame, 2).X, model.attack(frame, 2).X)
    assert copy.explain(frame).units == model.explain(frame).units


@pytest.mark.parametrize("kind", ["evidence", "clipped", "filtrun"])
def test_files_of_format_1_still_give_their_answers(kind):
    rows = pd.read_csv(KEPT / "rows.csv")
    model = load(KEPT / f"{kind}.filtrun")
    found = model.certify(rows[model.feature_names_in_])
    assert found.label.tolist() == rows[f"{kind}_label"].tolist()
    assert found.radius.tolist() == rows[f"{kind}_radius"].tolist()


@pytest.mark.parametrize("loader", [load, model_files.load_predictor])
@pytest.mark.parametrize("path", sorted(FORMAT_2.glob("*.filtrun")), ids=lambda path: path.stem)
def test_files_of_format_2_still_give_their_answers(path, loader):
    model = loader(path)
    rows = pd.read_csv(FORMAT_2 / "rows.csv")[model.feature_names_in_]
    found = vars(model.certify(rows))
    if hasattr(model, "classes_"):
        found = found | {"probability": model.predict_proba(rows)[:, 1]}
        found["flags"] = model.suspects(rows).flagged.sum(axis=1)
    answers = pd.read_csv(FORMAT_2 / "answers.csv").filter(regex=rf"^{path.stem}\.")
    assert answers.shape[1] >= 3
    for name, expected in answers.items():
        assert found[name.partition(".")[2]].tolist() == pytest.approx(expected.tolist())


@pytest.mark.parametrize("loader", [load, model_files.load_predictor])
def test_a_file_of_format_3_still_gives_its_answers(loader):
    model = loader(FORMAT_3 / "evidence.filtrun")
    rows = pd.read_csv(FORMAT_3 / "rows.csv")
    found = model.certify(rows[model.feature_names_in_])
    assert rows.lost.any()
    for field in ("label", "radius", "lost"):
        assert getattr(found, field).tolist() == rows[field].tolist()


def test_a_saved_network_still_gives_its_answers():
    model = load(FORMAT_3 / "erasure.filtrun")
    rows = pd.read_csv(FORMAT_3 / "erasure_rows.csv")
    found = model.certify(rows[model.feature_names_in_])
    assert (found.label.tolist(), found.radius.tolist()) == (list(rows.label), list(rows.radius))


def test_only_a_model_with_missing_codes_needs_format_3(tmp_path):
    model = load(FORMAT_3 / "evidence.filtrun")
    for codes, version in [(("-999",), 3), ((), 2)]:
        model.file_form_ = FileForm("state", ["state"], missing=codes)
        save(model, tmp_path / "model")
        assert load(tmp_path / "model").format_version_ == version
        assert (b'\\"missing\\"' in (tmp_path / "model").read_bytes()) == bool(codes)


@pytest.fixture
def saved(tmp_path):
    save(ClippedClassifier(1).fit(*blobs(40, 3)), tmp_path / "model")
    return tmp_path / "model"


def test_no_flipped_byte_or_cut_gives_another_model(saved):
    whole, X = saved.read_bytes(), blobs(40, 3)[0]
    expected, refused = load(saved).decision_function(X), 0
    flips = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(len(whole))]
    for content in flips + [whole[:i] for i in range(0, len(whole), 50)]:
        saved.write_bytes(content)
        try:
            np.testing.assert_array_equal(load(saved).decision_function(X), expected)
        except ValueError:
            refused += 1
    assert refused >= len(whole)


def rewrite(path, metadata=(), tensors=()):
    """Change a model file, and give it the right checksum."""
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata() | dict(metadata)
    tensors = safetensors.numpy.load_file(path) | dict(tensors)
    metadata["sha256"] = model_files._checksum(metadata["model"], tensors)
    path.write_bytes(safetensors.numpy.save(tensors, metadata))


def test_a_newer_file_asks_for_an_upgrade(saved):
    rewrite(saved, {"version": "4"})
    with pytest.raises(ValueError, match="upgrade"):
        load(saved)


@pytest.mark.parametrize(
    "change",
    [
        {"tensors": {"rule.weights": np.ones((1, 2))}},
        {"tensors": {"rule.limits": np.array([-1.0])}},
        {"tensors": {"rule.centres": np.full((1, 3), np.nan)}},
        {"tensors": {"schema.unit": np.array([0, 1, 7])}},
        {"metadata": {"model": json.dumps({"kind": "os.system"})}},
    ],
)
def test_arrays_that_do_not_agree_never_reach_a_kernel(saved, change):
    rewrite(saved, **change)
    with pytest.raises(ValueError, match="not a valid filtrun model"):
        load(saved)


@pytest.mark.parametrize(
    "content", [b"", b"a,b\n1,2\n", pickle.dumps(print), safetensors.numpy.save({"w": np.ones(2)})]
)
def test_a_foreign_file_is_named_as_one(content, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(ValueError, match="not a filtrun model"):
        load(tmp_path / "file")


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(saved, monkeypatch, error):
    def fail(_):
        raise error

    before = saved.read_bytes()
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(type(error)):
        save(ClippedClassifier(0).fit(*blobs()), saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_only_a_fitted_classifier_is_saved(tmp_path):
    with pytest.raises(ValueError, match="not fitted"):
        save(ClippedClassifier(), tmp_path / "model")
    with pytest.raises(TypeError, match="dict"):
        save({}, tmp_path / "model")


def test_labels_either_reload_or_are_refused_when_saving(tmp_path):
    X, y = blobs(40)
    words = np.array(["a", "é"], np.dtypes.StringDType())[y]
    save(ClippedClassifier().fit(X, words), tmp_path / "model")
    assert load(tmp_path / "model").classes_.tolist() == ["a", "é"]
    with pytest.raises(TypeError, match="Use text or numbers"):
        save(ClippedClassifier().fit(X, y.astype("m8[D]")), tmp_path / "model")


SAVE_AGAIN = """
import sys, filtrun
model = filtrun.load(sys.argv[1]).set_params(trusted={"heat", "load", "flow", "size"})
filtrun.save(model, sys.argv[2])
"""


def test_a_model_is_saved_as_the_same_bytes_every_time_and_by_every_process(tmp_path):
    model = ClippedClassifier(1, trusted={"heat", "load", "flow", "size"}).fit(*mixed_frame())
    paths = [tmp_path / str(i) for i in range(6)]
    for path in paths[:-1]:
        save(model, path)
    subprocess.run([sys.executable, "-c", SAVE_AGAIN, paths[0], paths[-1]], check=True)
    assert len({path.read_bytes() for path in paths}) == 1


def test_tick_boxes_and_codes_that_look_alike_reload(tmp_path):
    frame = pd.DataFrame({"box": ["x", ""], "code": ["1.1", "1.10"], "long": [2**60, 2**60 + 1]})
    model = ClippedClassifier().fit(pd.concat([frame] * 5).astype("category"), [0, 1] * 5)
    save(model, tmp_path / "model")
    assert load(tmp_path / "model").schema_.categories == {
        0: ("x", None),
        1: ("1.1", "1.10"),
        2: (2**60, 2**60 + 1),
    }


def test_in_format_1_a_long_code_still_stands_for_all_that_round_alike(tmp_path):
    path = tmp_path / "model"
    path.write_bytes((KEPT / "clipped.filtrun").read_bytes())
    with safetensors.safe_open(path, "np") as file:
        description = json.loads(file.metadata()["model"])
    column, categories = description["categories"][0]
    categories[:3] = [str(2**60), "5", "<5"]
    rewrite(path, {"model": json.dumps(description)})
    assert load(path).schema_.codes(column, [2**60 + 1, 5.0, "<5"]) == [0, 1, 2]
