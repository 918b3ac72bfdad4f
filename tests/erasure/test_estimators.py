from types import SimpleNamespace

import numpy as np
import pytest
from helpers import blobs, mixed_frame, readings
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

import filtrun
from filtrun import ErasureClassifier, ErasureRegressor
from filtrun.erasure import bounds, training


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([ErasureClassifier(), ErasureRegressor()])
def test_it_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)


def one_sensor_fault(rows, seed):
    """A class that all sensors show, and a rarer one that a sensor shows with faint echoes."""
    rng = np.random.default_rng(seed)
    y = rng.choice(3, rows, p=[0.5, 0.4, 0.1])
    X = rng.normal(size=(rows, 8)) + 3 * (y == 1)[:, None] - 0.6 * (y == 2)[:, None]
    X[:, 0] += 6 * (y == 2)
    return X, y


def test_the_automatic_slack_is_the_least_that_keeps_a_rare_class_too():
    mine = FrozenEstimator(LogisticRegression().fit(*one_sensor_fault(600, 0)))
    rows = one_sensor_fault(1500, 1)
    X, y = one_sensor_fault(3000, 2)
    model = ErasureClassifier(mine).fit(*rows)
    own, guarded = model.price_
    assert 0 < model.slack_ < 1 and own - guarded <= 0.01 < own

    def recall_lost(model):
        return (mine.predict(X)[y == 2] == 2).mean() - (model.predict(X)[y == 2] == 2).mean()

    assert recall_lost(model) < 0.06
    assert recall_lost(ErasureClassifier(mine, slack=0).fit(*rows)) > 0.3
    assert (model.certify(X).radius[y == 1] == 1).mean() > 0.5


@pytest.mark.parametrize(
    ("misled", "faint", "slack"), [(3, 20, 0), (3, 2, 0.51), (5, 100, 0.51), (1, 2, 0)]
)
def test_the_network_pays_a_second_point_for_much_more_proof_and_never_a_third(
    misled, faint, slack, monkeypatch
):
    """Of 200 held rows, erasures mislead on some, and barely prove others. Cells hold answers."""
    y = np.arange(1000) % 2
    lead = np.full(1000, 0.905)
    place = np.arange(1000) % 200
    lead[place < misled] = -0.505
    lead[place >= 200 - faint] = 0.205
    X = np.column_stack([y, 0.5 + lead * (y - 0.5), np.arange(1000)])
    scripted = SimpleNamespace(
        outputs=2,
        erasures_at_once=2**16,
        read=lambda rows: np.stack([1 - rows, rows], axis=2),
        whole=lambda state: state[:, 0],
        erased=lambda state, rows, _: state[rows, 1],
    )
    monkeypatch.setattr(
        training.ErasureTrainer, "_with_gaussians", lambda _, __, arrays, ___: (scripted, arrays)
    )
    assert ErasureClassifier().fit(X, y).slack_ == slack


def test_a_wrapped_model_stands_where_only_the_mixture_is_against_it():
    """The rows of the fit have two classes far apart, and the model has its border near one."""
    y = np.arange(200) % 2
    X = np.random.default_rng(0).normal(size=(200, 9)) + 20 * y[:, None]
    between = np.full((1, 9), 7.0)

    def mine(rows):
        return 0.01 + 0.98 * (np.median(rows, axis=1) > 4)

    assert ErasureClassifier(mine).fit(X, y).predict(between) == 1
    assert ErasureClassifier(mine, slack=0).fit(X, y).predict(between) == 0


def test_a_regressors_slack_costs_a_twentieth_of_its_error():
    X, y = readings(900)
    X[:, 0] = y + (X[:, 0] - y) / 5
    mine = FrozenEstimator(Ridge().fit(X[:300], y[:300]))
    model = ErasureRegressor(mine).fit(X[300:600], y[300:600])
    own, guarded = model.price_
    assert model.slack_ > 0 and 1.03 * own < guarded <= 1.05 * own
    errors = [np.abs(each.predict(X[600:]) - y[600:]).mean() for each in (mine, model)]
    assert errors[1] < 1.1 * errors[0]


def test_a_model_that_rests_on_one_column_keeps_its_accuracy_and_warns_unless_that_is_trusted():
    X, _ = blobs(300, 5, shift=0)
    y = X[:, 0] > 1

    def mine(rows):
        return rows[:, 0] > 1

    with pytest.warns(UserWarning, match="rest on single units"):
        model = ErasureClassifier(mine).fit(X, y)
    assert model.score(X, y) > 0.98
    trusting = ErasureClassifier(mine, trusted=[0]).fit(X, y)
    assert trusting.certify(X).certified_accuracy(y, 1) == 1


def test_rows_may_lack_a_class_of_the_frozen_model_but_not_have_another(tmp_path):
    X, y = blobs(150, 5, classes=3, shift=3)
    mine = FrozenEstimator(LogisticRegression().fit(X, y))
    model = ErasureClassifier(mine, slack=2).fit(X[y != 1], y[y != 1])
    filtrun.save(model, tmp_path / "model")
    assert (filtrun.load(tmp_path / "model", mine).predict(X) == mine.predict(X)).all()
    with pytest.raises(ValueError, match="y has the label 3"):
        ErasureClassifier(mine).fit(X, y + 1)


@pytest.mark.parametrize("estimator", [None, LogisticRegression()], ids=["network", "unfitted"])
def test_a_weight_counts_and_neither_threads_nor_tiles_do(estimator, monkeypatch):
    X, y = blobs(200, 6, shift=0.4)
    model = ErasureClassifier(estimator, slack=0).fit(X, y)
    weighted = ErasureClassifier(estimator, slack=0).fit(X, y, 1 + 5 * y)
    assert weighted.predict(X).mean() > model.predict(X).mean() + 0.1
    expected = model.certify(X)
    monkeypatch.setattr(bounds, "_CELLS_A_CALL", 99)
    model.rule_.rows_at_once = 7
    model.rule_.effort = 10**9
    assert (model.set_params(n_jobs=3).certify(X).radius == expected.radius).all()


def test_the_network_is_saved_whole_swept_and_audited(tmp_path):
    frame, y = mixed_frame()
    model = ErasureClassifier(groups={"motor": ["heat", "load"]}).fit(frame, y)
    filtrun.save(model, tmp_path / "model")
    again = filtrun.load(tmp_path / "model")
    assert again.get_params() == model.get_params()
    assert (again.decision_function(frame) == model.decision_function(frame)).all()
    table = filtrun.sweep(model, frame, y, [0, 1], splits=1, trees=False).table
    assert table["certified"][0] == table["clean"][0] > table["certified"][1] > 0.3
    (found,) = filtrun.audit(model, frame[:40], y[:40], max_queries=50, progress=False).models
    assert found.certified(1).value == model.certify(frame[:40]).certified_accuracy(y[:40], 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"slack": -1}, "slack must be"),
        ({"slack": "none"}, "slack must be"),
        ({"budget": 3}, "budget=2 or less"),
        ({"estimator": 2}, "write budget="),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ErasureClassifier(**settings).fit(*blobs(40, 5))


def test_the_default_budget_gives_way_to_a_table_of_two_columns():
    with pytest.warns(UserWarning, match="budget is 0 and nothing is proved"):
        assert ErasureClassifier().fit(*blobs(40, 2)).budget_ == 0


@pytest.mark.parametrize("estimator", [None, LogisticRegression()], ids=["network", "unfitted"])
def test_a_few_rows_that_keep_recurring_are_learned_and_priced_truly(estimator):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=2000)
    X = 1.0 * ((rng.random((2000, 3)) < 0.15) ^ (y[:, None] > 0))
    model = ErasureClassifier(estimator).fit(X, y)
    assert model.score(X, y) == pytest.approx(model.price_[1], abs=0.02)
    assert model.score(X, y) > 0.9
