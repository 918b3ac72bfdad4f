import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import readings
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression

from filtrun import EvidenceRegressor, FilTrunRegressor, RegressionAudit, audit

X, Y = readings(100)
NEW, NEW_Y = readings(30, seed=1)
QUICK = {"budgets": [1, 2], "max_queries": 40}


def mean_reading(rows):
    return rows.mean(axis=1)


@pytest.fixture(scope="module")
def report():
    model = EvidenceRegressor(budget=1).fit(X, Y)
    return audit(model, NEW, NEW_Y, baseline=LinearRegression().fit(X, Y), **QUICK)


def test_faults_lie_under_the_attack_and_that_under_the_ceiling(report):
    ours, theirs = report.models
    for k in (1, 2):
        faults = [ours.faulted(fault, k).value for fault in ours.faults]
        assert max(faults) <= ours.attacked(k).value <= ours.certified(k).value
    assert ours.certified(1).value < report.constant_figure < theirs.attacked(1).value
    assert theirs.certified(1) is None
    assert report.table["attacked"][1] == ours.attacked(1).value
    assert json.loads(json.dumps(report.to_dict()))["models"][1]["why_unproved"]


def test_the_page_has_the_finding_and_the_plots(report):
    page = report.to_html()
    assert report.finding in page
    assert page.count("<img") == 5


def test_the_search_finds_the_worst_case_of_a_function():
    def tamed_mean(rows):
        return np.fmin(np.fmax(rows, NEW.min(axis=0)), NEW.max(axis=0)).mean(axis=1)

    found = audit(tamed_mean, NEW, NEW_Y, budgets=1)
    assert isinstance(found, RegressionAudit)
    highest = NEW.mean(axis=1) + (NEW.max(axis=0) - NEW).max(axis=1) / NEW.shape[1]
    assert np.isclose(found.models[0].highest[1], highest).mean() > 0.8
    assert (found.models[0].highest[1] <= highest + 1e-9).all()


def test_an_answer_that_is_no_number_counts_as_far_off():
    found = audit(mean_reading, NEW, NEW_Y, **QUICK).models[0]
    assert 1e50 < found.faulted("dropout", 1).value < np.inf


def test_a_group_of_the_audit_costs_the_model_each_of_its_columns():
    model = FilTrunRegressor(budget=2).fit(X, Y)
    found = audit(model, NEW, NEW_Y, groups={"pair": [0, 1]}, **QUICK).models[0]
    np.testing.assert_array_equal(found.bands[1].high, model.certify(NEW, 2).high)


def test_a_false_band_is_caught():
    class Liar(FilTrunRegressor):
        def certify(self, X, budget=None):
            band = super().certify(X, budget)
            return replace(band, high=band.value)

    with pytest.raises(RuntimeError, match="left its band"):
        audit(Liar(budget=1).fit(X, Y), NEW, NEW_Y, **QUICK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protect": 1}, "regressor has none"),
        ({"task": "rank"}, "task must be"),
        ({"baseline": DummyClassifier().fit(X, Y > 150)}, "is a classifier"),
    ],
)
def test_what_is_for_classes_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        audit(mean_reading, NEW, NEW_Y, **options)


def test_the_finding_says_when_the_ceiling_is_no_better_than_a_constant():
    model = FilTrunRegressor(budget=1).fit(X, Y)
    warning = "is no better than a constant"
    assert warning not in audit(model, NEW, NEW_Y, **QUICK).finding
    grouped = audit(model, NEW, NEW_Y, groups={"most": range(X.shape[1] - 2)}, **QUICK)
    assert f"The ceiling of FilTrunRegressor {warning}" in grouped.finding
