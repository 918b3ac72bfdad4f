import pickle
import subprocess
import sys

import numpy as np
import pytest
from helpers import WILD, mixed_frame
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

import filtrun
from filtrun import AnomalyDetector, Windowed
from filtrun.model_files import load_predictor

pytestmark = pytest.mark.filterwarnings("error", "ignore:These rows cannot bear")


def sensors(rows, columns=12, seed=0):
    """Columns that follow three shared factors."""
    rng = np.random.default_rng(seed)
    loadings = np.random.default_rng(100).normal(size=(3, columns))
    return rng.normal(size=(rows, 3)) @ loadings + 0.2 * rng.normal(size=(rows, columns))


def sick(rows, columns=12, seed=2, size=2.0):
    """Rows in which every relation is off."""
    return sensors(rows, columns, seed) + size * np.random.default_rng(0).normal(
        size=(rows, columns)
    )


def alarms(model, X):
    return (model.predict(X) == -1).mean()


def worst_alarms(model, X):
    return (model.margin_band(X).low <= 0).mean()


@pytest.fixture(scope="module")
def model():
    return AnomalyDetector().fit(sensors(2000))


# The checks' tables have as few as ten rows, which cannot measure a rate of 1%.
@parametrize_with_checks([AnomalyDetector(false_alarms=0.2)])
def test_it_is_a_scikit_learn_outlier_detector(estimator, check):
    check(estimator)


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_the_worst_rate_of_false_alarms_is_a_little_under_the_one_asked_for(rate):
    X = sensors(4000, seed=99)
    models = [AnomalyDetector(1, rate).fit(sensors(600, seed=seed)) for seed in range(8)]
    assert rate / 3 < np.mean([worst_alarms(model, X) for model in models]) < rate
    assert all(model.false_alarms_[0] <= model.false_alarms_[1] <= rate for model in models)


@pytest.mark.parametrize("value", [*WILD, 10.0])
def test_a_broken_sensor_is_a_suspect_and_no_alarm(model, value):
    X = sensors(500, seed=1)
    X[:, 4] = value
    assert alarms(model, X) < 0.02
    assert (model.suspects(X).flagged == (np.arange(12) == 4)).all(axis=1).mean() > 0.95


def test_a_sick_process_is_an_alarm_that_no_sensor_can_hide(model):
    found = model.certify(sick(300))
    assert found.certified_accuracy(np.full(300, -1), 1) > 0.95


def test_a_trusted_column_can_raise_the_alarm_alone():
    X = sensors(500)
    model = AnomalyDetector(trusted=[4]).fit(X)
    X[:, 4] += 10
    assert alarms(model, X) == 1


def test_rows_between_two_modes_are_alarms_though_each_mode_came_once():
    shift = np.full(12, 20.0)
    model = AnomalyDetector().fit(np.vstack([sensors(850), sensors(150, seed=3) + shift]))
    X = sensors(1000, seed=1)
    assert model.modes_ == 2
    assert worst_alarms(model, np.vstack([X, X + shift])) < 0.025
    assert alarms(model, X + shift / 2) == 1


@pytest.mark.parametrize(
    "anomalies", [sick(20, size=3), sensors(20, seed=5) + 8], ids=["spread", "alike"]
)
@pytest.mark.parametrize("spacing", [1, 50])
def test_a_few_anomalies_among_the_training_rows_do_little_harm(anomalies, spacing):
    X = sensors(1000)
    X[::spacing][:20] = anomalies
    with pytest.warns(UserWarning, match="taken for anomalies"):
        model = AnomalyDetector().fit(X)
    assert model.outliers_ == 20
    assert alarms(model, anomalies) == 1
    assert alarms(model, sick(300, size=1)) > 0.95
    assert worst_alarms(model, sensors(2000, seed=1)) < 0.025


def test_a_logs_neighbouring_rows_do_not_flatter_the_rate():
    def log(readings, seed):
        jitter = 0.01 * np.random.default_rng(seed).normal(size=(10 * readings, 12))
        return sensors(readings, seed=seed).repeat(10, axis=0) + jitter

    assert worst_alarms(AnomalyDetector(1, 0.05).fit(log(100, 0)), log(500, 1)) < 0.08


def test_windows_keep_the_rate_and_name_a_drifting_channel():
    model = Windowed(AnomalyDetector(1, 0.05), length=20).fit(sensors(600))
    X = sensors(3000, seed=1)
    assert (model.margin_band(X).low[19:] <= 0).mean() < 0.1
    X[:, 3] += 2
    assert (model.predict(X)[19:] == -1).mean() < 0.1
    assert model.suspects(X).flagged[19:, 3].mean() > 0.95
    roc = filtrun.certified_roc(model, np.vstack([X, sick(100)]), np.repeat([1, -1], [3000, 100]))
    assert roc.certified[roc.index_at(0.01)] > 0.9


def test_gaps_that_are_usual_are_no_fault_and_leave_a_proof():
    def gappy(X):
        return np.where(np.random.default_rng(len(X)).random(X.shape) < 0.1, np.nan, X)

    model = AnomalyDetector().fit(gappy(sensors(1000)))
    assert model.certify(gappy(sensors(900, seed=1))).certified_accuracy(np.ones(900), 1) > 0.97
    assert alarms(model, gappy(sick(300, size=3))) > 0.9


def test_lost_sensors_raise_no_alarm_and_use_up_the_radius(model):
    X = sensors(200, seed=1)
    X[:, :3] = np.nan
    found = model.certify(X)
    assert (found.label == 1).all() and (found.radius == 0).all() and (found.lost == 3).all()


def test_a_thousand_columns_bear_a_large_budget():
    model = AnomalyDetector(budget=20, false_alarms=0.05).fit(sensors(150, 1000))
    X = np.vstack([sensors(20, 1000, seed=1), sick(20, 1000)])
    y = np.repeat([1, -1], 20)
    assert model.certify(X).certified_accuracy(y, 20) > 0.9
    X[:, ::50] = 1e308
    assert (model.predict(X) == y).mean() > 0.9


def test_the_attack_moves_nearly_every_row_without_a_proof_and_no_other(model):
    X = sick(600, size=0.4)
    open_to_attack = model.certify(X).radius == 0
    moved = model.attack(X).success
    assert not moved[~open_to_attack].any()
    assert open_to_attack.sum() > 100 and moved[open_to_attack].mean() > 0.9
    assert model.attack(sensors(100, seed=1), budget=2).success.mean() > 0.95


def test_an_explanation_cuts_the_broken_sensor_and_blames_the_sick_ones(model):
    X = sensors(50, seed=1)
    X[:, [2, 5, 9]] += [1000, 5, 5]
    why = model.explain(X)
    assert (why.cut == (np.arange(12) == 2)).all()
    assert set(why.evidence.argmax(axis=1)) <= {5, 9}
    np.testing.assert_allclose(why.evidence.sum(axis=1), 1 - model.decision_function(X))
    np.testing.assert_allclose(why.base, -1)


def test_the_roc_curve_detects_alarms_and_its_thresholds_do_what_it_says(model):
    X = np.vstack([sensors(200, seed=1), sick(200, size=0.4)])
    y = np.repeat([1, -1], 200)
    roc = filtrun.certified_roc(model, X, y)
    at = roc.index_at(0.05)
    found = model.with_threshold(roc.thresholds[at]).certify(X)
    assert roc.protect == -1
    assert (found.label[:200] == -1).mean() == roc.false_alarms[at] == 0.05
    assert ((found.label == -1) & (found.radius > 0))[200:].mean() == roc.certified[at] > 0.2


def test_an_audit_holds_the_certificates_to_their_word(model):
    X = np.vstack([sensors(20, seed=1), sick(20)])
    assert "proved right on" in str(filtrun.audit(model, X, np.repeat([1, -1], 20), max_queries=30))


def test_files_and_pickles_keep_every_answer(tmp_path):
    frame, _ = mixed_frame(300)
    for name in "ab":
        model = AnomalyDetector(1, 0.1, {"motor": ["heat", "colour"]}, "size").fit(frame)
        filtrun.save(model.with_threshold(0.5), tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    model = model.with_threshold(0.5)
    for copy in (filtrun.load(tmp_path / "a"), pickle.loads(pickle.dumps(model))):
        assert (copy.modes_, copy.false_alarms_) == (model.modes_, model.false_alarms_)
        np.testing.assert_array_equal(copy.certify(frame).radius, model.certify(frame).radius)
        np.testing.assert_array_equal(copy.suspects(frame).score, model.suspects(frame).score)


def test_a_saved_detector_answers_without_scikit_learn_or_scipy(model, tmp_path):
    filtrun.save(model, tmp_path / "model")
    X = [[0.0] * 12, [9.0] * 12]
    model.certify(X), model.suspects(X)  # Compiling would load SciPy.
    program = (
        "import sys; from filtrun.model_files import load_predictor\n"
        f"model = load_predictor(sys.argv[1]); model.explain({X}); model.suspects({X})\n"
        f"label = model.certify({X}).label.tolist()\n"
        "print(label, {'sklearn', 'scipy.linalg'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, tmp_path / "model"]
    assert subprocess.check_output(command, text=True).strip() == "[1, -1] set()"


def test_sparse_rows_give_what_dense_ones_give():
    X = sensors(300).clip(0)
    found = AnomalyDetector().fit(sparse.csr_array(X)).decision_function(sparse.csr_array(X))
    np.testing.assert_array_equal(found, AnomalyDetector().fit(X).decision_function(X))


@pytest.mark.parametrize(
    "X",
    [
        [[1.0, 2.0]] * 100,
        [list(row) for row in ("abc", "bca", "abc", "aca")] * 25,
        [[np.nan, 1, 2, 3], [np.nan, 2, np.inf, 1], [np.nan, 4, 1, 0]] * 40,
        [[1e308, 0, 1], [-1e308, 5e-324, 2], [1e308, 0, 3]] * 40,
    ],
    ids=["constants", "categories only", "an empty column", "the ends of float64"],
)
def test_a_degenerate_table_fits_and_is_normal(X):
    model = AnomalyDetector().fit(X)
    assert (model.certify(X).label == 1).all()
    assert np.isfinite(model.explain(X).evidence).all()
    assert len(model.attack(X).label) == len(X)


def test_a_detector_has_no_probabilities(model, tmp_path):
    assert not hasattr(model, "predict_proba")
    filtrun.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="no probabilities"):
        load_predictor(tmp_path / "model").predict_proba(sensors(1))


def test_too_few_rows_for_the_rate_are_refused_with_a_rate_that_works():
    with pytest.raises(ValueError, match=r"at least 100 normal rows.*false_alarms=0\.018 or more"):
        AnomalyDetector().fit(sensors(60))
    assert AnomalyDetector(false_alarms=0.018).fit(sensors(60)).held_out_rows_ == 60


@pytest.mark.parametrize("rate", [0, 1, 5, -0.1, np.nan, "1%", True, None])
def test_a_rate_that_is_no_share_is_refused(rate):
    with pytest.raises(ValueError, match=r"For 1%, give 0\.01"):
        AnomalyDetector(false_alarms=rate).fit(sensors(200))
