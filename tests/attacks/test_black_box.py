import catboost
import numpy as np
import pytest
import xgboost
from helpers import blobs
from lightgbm import Dataset, train
from scipy.special import expit, softmax
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from filtrun import audit, sparse_attack

X, y = blobs(60, 6, shift=1.5)
X3, y3 = blobs(60, 6, classes=3, shift=1.5)
LINEAR = LogisticRegression().fit(X, y)
LINEAR3 = LogisticRegression().fit(X3, y3)
QUICK = {"budgets": 1, "max_queries": 20}


def chance(rows):
    return expit(LINEAR.decision_function(rows))


@pytest.mark.parametrize(
    ("predict", "model", "rows", "labels"),
    [
        (chance, LINEAR, X, y),
        (chance, LINEAR, X, y == 1),
        (lambda rows: chance(rows)[:, None], LINEAR, X, y),
        (lambda rows: softmax(LINEAR3.decision_function(rows), axis=1), LINEAR3, X3, y3),
        (lambda rows: LINEAR3.predict(rows)[:, None], LINEAR3, X3, y3),
        (lambda rows: LINEAR3.predict(rows).astype(np.float32), LINEAR3, X3, y3),
    ],
)
def test_probabilities_and_columns_of_labels_are_read_as_labels(predict, model, rows, labels):
    hit = sparse_attack(predict, rows, 1, max_queries=40, reach=0)
    assert (hit.label == model.predict(hit.X)).all()
    assert (hit.success == (model.predict(hit.X) != model.predict(rows))).all()
    assert hit.success.any()
    assert audit(predict, rows, labels, **QUICK).models[0].clean().value == model.score(
        rows, labels
    )


def test_probabilities_that_are_0_or_1_until_they_are_attacked_are_still_probabilities():
    clean = np.repeat([[0.0] * 5, [1.0] * 5], 10, axis=0)

    def vote(rows):
        return (rows > 0.5).mean(axis=1)

    assert not sparse_attack(vote, clean, 2, max_queries=40).success.any()
    assert sparse_attack(vote, clean, 3, max_queries=200).success.all()


def test_a_model_that_answers_a_gap_with_nan_is_given_no_gaps():
    clean = np.repeat([[-3.0] * 5, [3.0] * 5], 10, axis=0)
    report = audit(lambda rows: expit(np.tanh(rows).sum(axis=1)), clean, clean[:, 0] > 0, **QUICK)
    assert report.models[0].attacked(1).value == 1


@pytest.mark.parametrize(
    "predict",
    [
        LinearRegression().fit(X, y).predict,
        DecisionTreeRegressor().fit(X, y).predict,
        LINEAR.decision_function,
    ],
)
def test_a_regressors_numbers_are_refused(predict):
    for call in (lambda: sparse_attack(predict, X, 1), lambda: audit(predict, X, y)):
        with pytest.raises(ValueError, match="turns its answers into labels"):
            call()


@pytest.mark.parametrize("labels", [2 * y - 1, y + 1, np.array(["ok", "worn"])[y], y3])
def test_probabilities_are_refused_for_labels_other_than_0_and_1(labels):
    with pytest.raises(ValueError, match="stand for the labels 0 to 1"):
        audit(chance, X, labels)


@pytest.mark.parametrize("model", [LINEAR, lambda rows: LINEAR.predict(rows)])
@pytest.mark.parametrize("labels", [2 * y - 1, y + 1])
def test_labels_in_another_coding_are_refused(model, labels):
    with pytest.raises(ValueError, match="Give y as the model was fitted"):
        audit(model, X, labels)


@pytest.mark.parametrize("labels", [np.where(np.arange(60) < 5, 7, y), np.ones(60, int)])
def test_a_new_class_or_an_absent_one_is_no_other_coding(labels):
    assert audit(LINEAR, X, labels, **QUICK).models[0].clean().value == LINEAR.score(X, labels)


def test_classes_that_are_fractions_stay_labels():
    class Quarters(DecisionTreeClassifier):
        def predict(self, rows):
            return (1 + 2 * super().predict(rows)) / 4

    tree = Quarters().fit(X, y)
    report = audit(lambda rows: tree.predict(rows), X, (1 + 2 * y) / 4, **QUICK)
    assert report.models[0].clean().value == 1


def lightgbm_booster(rows, labels):
    classes = len(set(labels))
    task = {"objective": "multiclass", "num_class": 3} if classes > 2 else {"objective": "binary"}
    return train({**task, "verbose": -1, "min_data_in_leaf": 2}, Dataset(rows, labels), 10)


def xgboost_booster(rows, labels):
    many = {"objective": "multi:softprob", "num_class": 3}
    task = many if len(set(labels)) > 2 else {"objective": "binary:logistic"}
    return xgboost.train(task, xgboost.DMatrix(rows, labels), 10)


def catboost_model(rows, labels):
    loss = "MultiClass" if len(set(labels)) > 2 else "Logloss"
    options = {"iterations": 10, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return catboost.CatBoost({"loss_function": loss, **options}).fit(rows, labels)


@pytest.mark.parametrize("fit", [lightgbm_booster, xgboost_booster, catboost_model])
@pytest.mark.parametrize(("rows", "labels"), [(X, y), (X3, y3)])
def test_a_booster_is_attacked_and_audited_as_it_is(fit, rows, labels):
    booster = fit(rows, labels)
    hit = sparse_attack(booster.predict, rows, 3, max_queries=30)
    assert set(hit.label) <= set(labels)
    assert hit.success.mean() > 0.8
    (found,) = audit(booster, rows, labels, **QUICK).models
    assert found.attacked(1).value < 0.9 < found.clean().value
