import numpy as np
import pytest
from helpers import blobs
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from filtrun import audit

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
    assert audit(wary, rows, labels, protect=True, **QUICK).finding == (
        "With 1 of 1 columns corrupted, an attack takes wary from 100.0% accuracy on class True "
        "to 0.0% at 10.5% false alarms."
    )


def test_rows_of_one_class_do_not_make_a_model_look_constant():
    leaks = y == "leak"
    assert audit(USEFUL, X[leaks], y[leaks], **QUICK).finding.startswith("With 1 of 5 columns")
