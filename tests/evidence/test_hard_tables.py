"""Default settings on the kinds of table that a plain sum of equal bins gets wrong."""

import numpy as np
import pandas as pd
import pytest
from helpers import WILD, blobs
from sklearn.metrics import recall_score

from filtrun import EvidenceClassifier, load, save

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_a_rare_class_is_found():
    rng = np.random.default_rng(0)
    y = (np.arange(30_000) % 200 == 0).astype(int)
    X = rng.normal(size=(30_000, 20))
    X[:, :3] += 3 * y[:, None]
    label = EvidenceClassifier().fit(X[:8000], y[:8000]).predict(X[8000:])
    assert (recall_score(y[8000:], label, average=None) > [0.998, 0.8]).all()


def test_noise_columns_are_not_read_and_do_not_raise_the_budget():
    rng, y = np.random.default_rng(0), np.arange(1000) % 2
    X = np.hstack([rng.normal(size=(1000, 16)) + 1.5 * y[:, None], rng.normal(size=(1000, 200))])
    model = EvidenceClassifier().fit(X[:500], y[:500])
    assert model.columns_read_[:16].all()
    assert model.columns_read_[16:].sum() <= 2
    assert model.budget_ == model.trained_budget_ == 2
    whole = model.certify(X[500:])
    assert whole.certified_accuracy(y[500:], 2) > 0.8
    blanked = model.certify(np.where(model.columns_read_, X[500:], np.nan))
    np.testing.assert_array_equal(blanked.radius, whole.radius)
    assert not blanked.lost.any()


def test_columns_that_are_each_too_weak_to_pass_a_test_are_kept():
    rng, y = np.random.default_rng(0), np.arange(1400) % 2
    X = rng.normal(size=(1400, 200)) + 0.25 * y[:, None]
    model = EvidenceClassifier(1, components=1).fit(X[:400], y[:400])
    assert model.columns_read_.all()
    assert model.score(X[400:], y[400:]) > 0.87


def test_thousands_of_categories_are_all_used():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=9000)
    side = np.where(rng.random((9000, 5)) < 0.9, y[:, None], 1 - y[:, None])
    frame = pd.DataFrame(2 * rng.integers(500, size=(9000, 5)) + side).astype("category")
    found = EvidenceClassifier(1).fit(frame[:8000], y[:8000]).certify(frame[8000:])
    assert found.certified_accuracy(y[8000:], 0) > 0.96
    assert found.certified_accuracy(y[8000:], 1) > 0.8


@pytest.mark.parametrize(
    ("noise", "coarser", "measured"), [(0.15, [], 0), (0, [3, 20], 0), (0.15, [3, 20], 1)]
)
def test_categories_are_learned_from_rows_that_repeat_by_chance(noise, coarser, measured):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=8000)
    code = 2 * rng.integers(150, size=8000) + (y ^ (rng.random(8000) < noise))
    frame = pd.DataFrame({f"by {size}": code // size for size in [1, *coarser]}).astype("category")
    frame["latitude"] = measured * np.sqrt(code // 2)
    model = EvidenceClassifier(0, components=1).fit(frame[:6000], y[:6000])
    assert model.score(frame[6000:], y[6000:]) > 0.97 - noise


@pytest.mark.usefixtures("recwarn")  # One change flips a parity, so a fit may lower its budget.
def test_a_parity_of_a_few_flags_is_learned():
    X = np.random.default_rng(0).integers(2, size=(2000, 5))
    y = X[:, :3].sum(axis=1) % 2
    # At a budget of 1, training gives up some labels to certify other rows.
    assert EvidenceClassifier(1).fit(X, y).score(X, y) > 0.8
    assert EvidenceClassifier(0).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize(("flags", "empty"), [(7, 0), (40, 0.7)], ids=["few flags", "empty rows"])
def test_an_alarm_rate_holds_where_rows_repeat(flags, empty):
    rng = np.random.default_rng(0)
    y = rng.random(30_000) < 0.2
    X = rng.random((30_000, flags)) < np.where(y[:, None], 0.4, 0.15)
    X[~y & (rng.random(30_000) < empty)] = False
    model = EvidenceClassifier(0, false_alarms=0.02, components=1).fit(X[:15_000], y[:15_000])
    assert 0.005 < model.predict(X[15_000:])[~y[15_000:]].mean() < 0.03


def test_large_weights_do_not_turn_noise_into_evidence():
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    X = np.hstack([rng.normal(size=(400, 8)) + 1.5 * y[:, None], rng.normal(size=(400, 40))])
    model = EvidenceClassifier(components=1).fit(X, y, rng.integers(100, 3000, 400))
    assert model.columns_read_[:8].all()
    assert model.columns_read_[8:].sum() <= 2


def spectra(rows=1600):
    """Neighbours differ by the class, under an offset that each pair shares. Column 0 is noise."""
    rng, y = np.random.default_rng(0), np.arange(rows) % 2
    X = rng.normal(size=(rows, 16)) + np.outer(2 * y - 1, np.resize([0.7, -0.7], 16))
    X += 20 * rng.normal(size=(rows, 8)).repeat(2, axis=1)
    return np.column_stack([rng.normal(size=rows), X * np.resize([1, 3], 16)]), y


def test_a_signal_in_differences_is_found_and_its_radii_count_columns():
    X, y = spectra()
    model = EvidenceClassifier(1).fit(X[:800], y[:800])
    found = model.certify(X[800:])
    assert found.certified_accuracy(y[800:], 0) > 0.97
    assert found.certified_accuracy(y[800:], 1) > 0.85
    hit = model.attack(X[800:], 2)
    assert hit.changed.sum(axis=1).max() == 2
    assert not hit.success[found.radius >= 2].any()
    assert hit.success[found.radius < 2].mean() > 0.8
    assert model.explain(X).evidence.shape == X.shape


def test_differences_are_found_beside_a_coarse_column():
    X, y = spectra()
    X[:, 0] = 10 * np.sign(X[:, 0])
    model = EvidenceClassifier(1, components=1).fit(X[:800], y[:800])
    assert model.score(X[800:], y[800:]) > 0.97


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_neighbours_of_wildly_different_sizes_overflow_nothing():
    X, y = spectra(400)
    X[:, 1:3] *= [1e300, 1e-20]
    assert EvidenceClassifier(1, components=1).fit(X, y).score(X, y) > 0.97


@pytest.fixture(scope="module")
def sensors():
    """Seven sensors of six readings. The class is in their ratios, and a gain scales them all."""
    rng, y = np.random.default_rng(0), np.arange(1500) % 3
    pattern = 1 + 0.06 * rng.normal(size=(3, 42))
    gain = rng.uniform(1, 3, (1500, 7)).repeat(6, axis=1)
    X = gain * (pattern[y] + 0.04 * rng.normal(size=(1500, 42)))
    model = EvidenceClassifier(2, groups=np.arange(42) // 6).fit(X[:900], y[:900])
    return model, X[900:], y[900:]


def test_a_sensor_has_one_vote_however_many_readings_it_has(sensors):
    model, X, y = sensors
    assert "block_weights" in model.rule_.arrays
    assert model.certify(X).certified_accuracy(y, 2) > 0.8
    assert model.explain(X).cut.any()


def test_attacks_on_saturating_sensors_come_close_to_the_radius_and_never_pass_it(sensors):
    model, X, _ = sensors
    found, rng = model.certify(X), np.random.default_rng(0)
    for budget in (1, 2, 3, 4):
        assert not model.attack(X, budget).success[found.radius >= budget].any()
    assert model.attack(X, 4).success[found.radius < 4].mean() > 0.9
    for _ in range(30):
        broken = (found.radius > rng.permuted(np.tile(np.arange(7), (len(X), 1)), axis=1).T).T
        junk = np.where(rng.random(X.shape) < 0.1, rng.choice(WILD, X.shape), rng.permutation(X))
        label = model.predict(np.where(broken.repeat(6, axis=1), junk, X))
        np.testing.assert_array_equal(label, found.label)


def test_a_saturating_model_reloads_whole(sensors, tmp_path):
    model, X, _ = sensors
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(
        load(tmp_path / "model").certify(X).radius, model.certify(X).radius
    )


def test_many_classes_of_few_rows_get_a_small_model():
    rng, y = np.random.default_rng(0), np.arange(1800) % 40
    X = rng.normal(size=(40, 48))[y] + rng.normal(size=(1800, 48))
    model = EvidenceClassifier(1, groups=np.arange(48) // 4).fit(X[:1200], y[:1200])
    assert model.rule_.arrays["tables"].size < 4 * X[:1200].size
    assert model.certify(X[1200:]).certified_accuracy(y[1200:], 1) > 0.85


def test_a_lowered_budget_is_told_and_saved(tmp_path):
    X, y = blobs(600, 30, shift=0.4)
    with pytest.warns(UserWarning, match="a budget of 14 of 30 columns, so the model was trained"):
        model = EvidenceClassifier(14, components=2).fit(X, y)
    assert recall_score(y, model.predict(X), average=None).min() > 0.6
    save(model, tmp_path / "model")
    assert load(tmp_path / "model").trained_budget_ == model.trained_budget_ < model.budget_ == 14


def test_a_class_that_nothing_tells_apart_is_named():
    X, y = blobs(900, 5, shift=2)
    y = np.where(np.random.default_rng(0).random(900) < 0.1, "odd", np.array(["a", "b"])[y])
    with pytest.warns(UserWarning, match="constant answer for the class odd. What may help: more"):
        EvidenceClassifier().fit(X, y)


@pytest.mark.parametrize("protect", ["bad", "good"])
def test_a_detector_keeps_to_its_alarm_rate_and_certifies_against_additions(protect):
    rng = np.random.default_rng(0)
    guilty = rng.random(9000) < 0.3
    X = rng.random((9000, 40)) < np.where(guilty[:, None] == (np.arange(40) < 20), 0.5, 0.15)
    y = np.where(guilty, protect, {"bad": "good", "good": "bad"}[protect])
    settings = {"directions": "up", "protect": protect, "false_alarms": 0.02, "components": 1}
    model = EvidenceClassifier(10, **settings).fit(X[:3000], y[:3000])
    found, guilty = model.certify(X[3000:]), guilty[3000:]
    assert 0.005 < np.mean(found.label[~guilty] == protect) < 0.035
    assert np.mean(found.radius_if_right(y[3000:])[guilty] >= 10) > 0.7
    hit = model.attack(X[3000:])
    assert hit.X[hit.changed].all()
    assert not hit.changed[found.label != protect].any()


@pytest.mark.parametrize(
    ("settings", "classes", "message"),
    [
        ({"protect": 7}, 2, r"protect is 7, and the classes are \[0, 1\]"),
        ({"protect": 1}, 3, "need two classes"),
        ({"false_alarms": 1}, 2, "between 0 and 1"),
        ({"false_alarms": 0.01}, 2, "needs at least 250 distinct rows"),
        ({"directions": "left"}, 2, '"up", "down"'),
    ],
)
def test_a_detector_that_cannot_be_made_is_refused(settings, classes, message):
    with pytest.raises(ValueError, match=message):
        EvidenceClassifier(**settings).fit(*blobs(200, 5, classes))
