import html

import numpy as np
import pytest
from helpers import blobs, readings
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve
from sklearn.model_selection import FixedThresholdClassifier

from filtrun import audit
from filtrun.report.audit_result import percent

X, y = blobs(100, 5, classes=4, shift=2)
y = np.where(y == 0, "leak", "sound")
QUICK = {"budgets": 1, "max_queries": 10}
CONSTANT = DummyClassifier().fit(X, y)
USEFUL = LogisticRegression().fit(X, y)


@pytest.mark.parametrize("models", [(CONSTANT, USEFUL), (USEFUL, CONSTANT)])
def test_a_constant_model_is_the_headline_and_wins_nothing(models):
    report = audit(models[0], X, y, models[1], **QUICK)
    headline, comparison = report.finding.split(". With ")
    assert headline == (
        "DummyClassifier is no better than always answering with the commonest class, sound: it is "
        "right on 75.0% of the clean rows, and that answer on 75.0%"
    )
    assert "LogisticRegression" in comparison
    assert "Dummy" not in comparison
    verdicts = [model["beats_commonest_class"] for model in report.to_dict()["models"]]
    assert verdicts == [model is USEFUL for model in models]


def test_one_more_right_row_does_not_make_a_constant_model_better():
    report = audit(lambda rows: np.where(rows[:, 0] == X[0, 0], "leak", "sound"), X, y, **QUICK)
    assert "is hardly better than always answering" in report.finding


def test_a_detector_that_trades_accuracy_for_recall_is_judged_as_one():
    rows = np.linspace(0, 1, 100)[:, None]
    labels = rows[:, 0] > 0.95

    def wary(rows):
        return rows[:, 0] > 0.85

    assert audit(wary, rows, labels, **QUICK).finding.endswith("over the classes is 94.7%.")
    assert audit(wary, rows, labels, protect=True, **QUICK).finding.startswith(
        "With 1 of 1 columns corrupted, an attack takes wary from 100.0% accuracy on class True "
        "to 0.0% at 10.5% false alarms."
    )


def test_rows_of_one_class_do_not_make_a_model_look_constant():
    leaks = y == "leak"
    assert audit(USEFUL, X[leaks], y[leaks], **QUICK).finding.startswith("With 1 of 5 columns")


def test_the_finding_has_the_random_faults_also_when_the_baseline_wins_there():
    def first(rows):
        return rows[:, 0] > 0

    def majority(rows):
        return (rows > 0).sum(axis=1) > 2

    labels = np.arange(100) % 2 == 0
    rows = np.where(labels, 1.0, -1.0)[:, None].repeat(5, axis=1)
    report = audit(first, rows, labels, majority, **QUICK)
    lowest = min(report.models[0].faulted(fault, 1).value for fault in report.models[0].faults)
    assert f"accuracy is {percent(lowest)} to 100.0% for first, and 100.0% for" in report.finding
    assert "majority is ahead under spike, stuck, dropout, swap" in report.finding
    assert "first is ahead" not in report.finding
    assert report.finding in html.unescape(report.to_html())


def test_the_regressor_with_the_lower_error_under_a_fault_is_ahead():
    def mean(rows):
        return np.nanmean(rows, axis=1)

    def median(rows):
        return np.nanmedian(rows, axis=1)

    _, targets = readings(40)
    rows = targets[:, None].repeat(5, axis=1)
    finding = audit(mean, rows, targets, median, **QUICK).finding
    assert "Under as many random faults, the mean error is" in finding
    assert "median is ahead under spike" in finding
    assert "mean is ahead" not in finding


def test_detectors_are_compared_at_one_rate_of_false_alarms():
    rows, labels = blobs(400, 5, shift=1.2)
    quiet, loud = (
        FixedThresholdClassifier(LogisticRegression(), threshold=at).fit(rows, labels)
        for at in (0.8, 0.2)
    )
    report = audit(quiet, rows, labels, loud, protect=1, **QUICK)
    rate = report.to_dict()["models"][0]["false_alarms"]["value"]
    rates, detected, _ = roc_curve(labels, loud.decision_function(rows), drop_intermediate=False)
    assert "(baseline) raises more false alarms" in report.finding
    assert f"would detect {percent(detected[rates <= rate].max())} of" in report.finding
    assert "is ahead" not in report.finding
    assert "do not compare" not in audit(quiet, rows, labels, quiet, protect=1, **QUICK).finding
