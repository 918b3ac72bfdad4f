"""Models that have only what is required: labels and radii, or a value or a score with a band."""

import pickle

import numpy as np
import pytest
from helpers import blobs, neighbours, readings
from sklearn.linear_model import LinearRegression, LogisticRegression

import filtrun
from filtrun.models.estimators import (
    CertifiedClassifier,
    CertifiedModel,
    CertifiedRegressor,
    ScoreClassifier,
)
from filtrun.models.rule import ClassifierRule, RegressorRule, ScoreRule, Verdicts

X, Y = blobs(60, 5, shift=2)


def answers(voters, X):
    cells = np.nan_to_num(X.astype(float), posinf=1e9, neginf=-1e9).clip(-1e9, 1e9)
    return np.column_stack([each.predict(cells[:, [j]]) for j, each in enumerate(voters)])


class MajorityRule(ClassifierRule):
    def verdicts(self, X):
        lead = 2 * answers(self.voters, X).sum(axis=1) - X.shape[1]
        return Verdicts((lead > 0).astype(int), abs(lead) // 2, np.zeros(len(X), int))


class CountRule(ScoreRule):
    def band(self, X, budget):
        count = answers(self.voters, X).sum(axis=1) - 2.5
        return count, (count - budget).clip(-2.5), (count + budget).clip(None, 2.5)


class MedianRule(RegressorRule):
    def band(self, X, budget):
        ordered = np.sort(answers(self.voters, X))
        return ordered[:, 2], ordered[:, 2 - budget], ordered[:, 2 + budget]


class Voting(CertifiedModel):
    class_weight = groups = trusted = n_jobs = None

    def __init__(self, budget=1):
        self.budget = budget

    def _fit(self, table, y, *_):
        rule = self.rule_type({}, self.schema_, self.threat_, 2)
        rule.voters = [LogisticRegression().fit(column[:, None], y) for column in table.data.T]
        return rule


class Majority(Voting, CertifiedClassifier):
    rule_type = MajorityRule


class Count(Voting, ScoreClassifier):
    rule_type = CountRule


class Median(Voting, CertifiedRegressor):
    def _fit(self, table, y, _):
        rule = MedianRule({}, self.schema_, self.threat_)
        rule.voters = [LinearRegression().fit(column[:, None], y) for column in table.data.T]
        return rule


def test_labels_and_radii_are_enough_to_be_pickled_attacked_audited_and_swept(tmp_path):
    model = pickle.loads(pickle.dumps(Majority().fit(X, Y)))
    radius = model.certify(X).radius
    assert (model.attack(X, 2).success == (radius < 2)).all()
    report = filtrun.audit(model, X, Y, max_queries=50, progress=False)
    assert report.models[0].certified(1).value == model.certify(X).certified_accuracy(Y, 1)
    assert filtrun.sweep(model, X, Y, [1], splits=1, trees=False).table["certified"][0] > 0.5
    assert not hasattr(model, "decision_function")
    with pytest.raises(TypeError, match="cannot say what each unit adds"):
        model.explain(X)
    with pytest.raises(TypeError, match="joblib or skops"):
        filtrun.save(model, tmp_path / "model")


@pytest.mark.parametrize("threshold", [0, 0.5, -1])
def test_a_score_with_a_band_has_exact_radii_at_any_threshold(threshold):
    model = Count().fit(X, Y).with_threshold(threshold)
    found = model.certify(X[:8])
    for row, label, radius in zip(X, found.label, found.radius, strict=False):
        for changes in (radius, radius + 1):
            changed = neighbours(row, model.units_, changes, [[-1e6, 1e6]] * 5)
            assert (model.predict(changed) == label).all() == (changes == radius)
    roc = filtrun.certified_roc(model, X, Y)
    assert 0.5 < roc.certified[roc.index_at(0.1)] <= roc.detected[roc.index_at(0.1)]


def test_a_value_and_a_band_are_enough_for_an_attack_that_reaches_the_band():
    rows, y = readings(40, 5)
    model = pickle.loads(pickle.dumps(Median().fit(rows, y)))
    error = np.abs(model.attack(rows, y=y).label - y)
    np.testing.assert_allclose(error, model.certify(rows).worst_error(y))
