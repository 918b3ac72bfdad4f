"""Thresholds, bands, probabilities and weights, for every classifier."""

import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, mixed_frame
from scipy.special import expit, softmax
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss

from filtrun import ClippedClassifier, EvidenceClassifier, FilTrunClassifier, load, save
from filtrun.models.calibration import fit_temperature, probabilities

pytestmark = pytest.mark.filterwarnings("error")
MODELS = {
    "filtrun": FilTrunClassifier,
    "clipped": ClippedClassifier,
    "clipped-full": partial(ClippedClassifier, covariance="full"),
    "evidence": partial(EvidenceClassifier, components=2),
}
every_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


@every_model
@pytest.mark.parametrize("columns", [9, 200])
def test_a_threshold_decides_exactly_and_leaves_the_scores_alone(make, columns):
    X, y = blobs(120, columns, shift=3 / columns**0.5)
    model = make(budget=2).fit(X, y)
    scores = model.decision_function(X)
    for threshold in [*scores[:6], *np.nextafter(scores[:6], -np.inf), -1.7e308, 1.7e308]:
        moved = model.with_threshold(threshold)
        assert moved.threshold_ == threshold
        np.testing.assert_array_equal(moved.predict(X), scores > threshold)
        np.testing.assert_array_equal(moved.certify(X).label, scores > threshold)
        np.testing.assert_array_equal(moved.decision_function(X), scores)
        np.testing.assert_array_equal(moved.predict_proba(X), model.predict_proba(X))
        np.testing.assert_array_equal(moved.margin_band(X).low, model.margin_band(X).low)
    assert model.threshold_ == 0


@every_model
def test_a_threshold_is_attacked_explained_and_saved(make, tmp_path):
    frame, y = mixed_frame()
    model = make(budget=1).fit(frame, y)
    scores = model.decision_function(frame)
    threshold = np.quantile(scores, 0.8) - 0.001
    moved = model.with_threshold(threshold)
    found = moved.certify(frame)

    hit = moved.attack(frame, 1)
    np.testing.assert_array_equal(hit.label == "worn", model.decision_function(hit.X) > threshold)
    assert hit.success[found.radius == 0].mean() > 0.5
    assert not hit.success[found.radius >= 1].any()

    why = moved.explain(frame)
    np.testing.assert_array_equal(why.label, found.label)
    np.testing.assert_allclose(why.margin, np.abs(scores - threshold), atol=1e-9)
    np.testing.assert_allclose(why.base + why.evidence.sum(axis=1), why.margin, atol=1e-9)

    save(moved, tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(moved))):
        assert copy.threshold_ == threshold
        np.testing.assert_array_equal(copy.certify(frame).radius, found.radius)
        np.testing.assert_array_equal(copy.predict_proba(frame), model.predict_proba(frame))


@pytest.mark.parametrize("threshold", [np.nan, np.inf, "0.5", None, True, [1.0]])
def test_a_threshold_must_be_a_finite_number(threshold):
    with pytest.raises(ValueError, match="must be a finite number"):
        ClippedClassifier().fit(*blobs(40)).with_threshold(threshold)


def test_a_threshold_needs_a_fitted_model_of_two_classes():
    with pytest.raises(NotFittedError):
        ClippedClassifier().with_threshold(1)
    with pytest.raises(ValueError, match="needs two classes, and this model has 3"):
        ClippedClassifier().fit(*blobs(40, classes=3)).with_threshold(1)


@every_model
@pytest.mark.parametrize("classes", [2, 4])
def test_a_real_attack_on_wide_rows_stays_in_the_band(make, classes):
    X, y = blobs(200, 150, classes, shift=0.3)
    model = make(budget=5).fit(X, y)
    X[::4, 7] = np.nan
    band = model.margin_band(X)
    attacked = model.attack(X).X
    attacked[::4, 7] = np.resize([1e9, -1e9], 50)
    scores = model.decision_function(attacked)
    np.testing.assert_array_equal(band.value, model.decision_function(X))
    np.testing.assert_array_equal(band.low, model.margin_band(X, 5).low)
    assert ((band.low <= scores) & (scores <= band.high)).all()
    assert np.isfinite(band.low[1::4]).all()
    assert (scores != band.value).any()


@every_model
def test_without_changes_or_lost_cells_a_band_is_its_value(make):
    X, y = blobs(60)
    band = make(budget=1).fit(X, y).margin_band(X, 0)
    np.testing.assert_array_equal(band.low, band.value)
    np.testing.assert_array_equal(band.high, band.value)


@every_model
def test_an_empty_row_has_no_guarantee(make):
    X, y = blobs(300, 20)
    rare = (y == 0) | (np.arange(300) < 40)
    found = make(budget=2).fit(X[rare], y[rare]).certify(np.full((1, 20), np.nan))
    assert found.radius.tolist() == [0]
    assert found.lost[0] >= 5


@every_model
@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_are_the_softmax_of_the_scores(make, classes):
    X, y = blobs(200, 12, classes, shift=0.5)
    model = make(budget=1).fit(X, y)
    scores = model.decision_function(X) / model.temperature_
    expected = expit(np.outer(scores, [-1, 1])) if classes == 2 else softmax(scores, axis=1)
    np.testing.assert_allclose(model.predict_proba(X), expected)
    np.testing.assert_array_equal(model.predict_proba(X).argmax(axis=1), model.predict(X))


@every_model
def test_probabilities_are_calibrated_even_where_training_rows_look_easy(make):
    X, y = blobs(3200, 150, shift=0.12)
    model = make(budget=2).fit(X[:200], y[:200])
    scores = model.decision_function(X[200:])
    best = probabilities(scores, fit_temperature(scores, y[200:]))
    in_sample = fit_temperature(model.decision_function(X[:200]), y[:200])
    loss = log_loss(y[200:], model.predict_proba(X[200:]))
    assert loss < log_loss(y[200:], best) + 0.05
    assert loss < log_loss(y[200:], probabilities(scores, in_sample))


@pytest.mark.parametrize("kind", ["filtrun", "clipped", "evidence"])
def test_a_model_of_format_1_says_how_to_get_probabilities(kind):
    folder = Path(__file__).parent / "format1"
    model = load(folder / f"{kind}.filtrun")
    with pytest.raises(ValueError, match="Fit it again"):
        model.predict_proba(pd.read_csv(folder / "rows.csv")[model.feature_names_in_])


@every_model
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_whole_weights_are_repeated_rows(make, class_weight):
    frame, y = mixed_frame(600, classes=3)
    frame["rare"] = np.where(np.arange(600) % 50, 0.0, frame["flow"])
    weight = np.random.default_rng(0).integers(0, 3, 600) * np.where(y == "ok", 3, 1)
    copies = np.arange(600).repeat(weight)
    weighted = make(budget=1, class_weight=class_weight).fit(frame, y, weight)
    repeated = make(budget=1, class_weight=class_weight).fit(frame.iloc[copies], y[copies])
    np.testing.assert_allclose(weighted.predict_proba(frame), repeated.predict_proba(frame), 1e-6)


@every_model
def test_a_row_of_weight_zero_leaves_no_trace(make):
    frame, y = mixed_frame(classes=3)
    frame.loc[y == "broken", ["colour", "load"]] = ["purple", np.nan]
    kept = y != "broken"
    weighted = make(budget=1).fit(frame, y, sample_weight=kept)
    dropped = make(budget=1).fit(frame[kept], y[kept])
    assert weighted.classes_.tolist() == ["ok", "worn"]
    np.testing.assert_array_equal(weighted.predict_proba(frame), dropped.predict_proba(frame))
    np.testing.assert_array_equal(weighted.certify(frame).lost, dropped.certify(frame).lost)


@every_model
def test_fractional_weights_count_by_their_ratios(make):
    X, y = blobs(400, 12, shift=1.0)
    flipped = np.arange(400) >= 160
    weight = np.where(flipped, 0.01, np.random.default_rng(0).uniform(0.5, 1.5, 400))
    small, large = (
        make(budget=1).fit(X, y ^ flipped, weight * scale) for scale in (2.0**-900, 2.0**900)
    )
    assert small.score(X, y) > 0.9
    np.testing.assert_array_equal(small.predict_proba(X), large.predict_proba(X))


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        ([1, 1, -2, 1], "is -2 at index 2, and a weight cannot be negative"),
        ([1, np.nan, 1, 1], "is nan at index 1"),
        ([1, 1, 1], "X has 4 rows and sample_weight has shape"),
        (["a", "b", "c", "d"], "must be numbers"),
        ([0, 0, 0, 0], "Every sample_weight is zero"),
        ([1, 0, 1, 0], "Only the class 0 has rows"),
    ],
)
def test_bad_weights_are_named(weight, message):
    with pytest.raises(ValueError, match=message):
        ClippedClassifier().fit(*blobs(4), sample_weight=weight)
