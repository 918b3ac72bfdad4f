import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import blobs
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression

from filtrun import ClippedClassifier, EvidenceClassifier, sweep


def test_a_line_has_the_figures_of_models_fitted_without_each_subject():
    X, y = blobs(120, shift=0.6)
    subject = np.arange(120) // 40
    model = ClippedClassifier()
    curve = sweep(model, X, y, [2, 0], split_by=subject)
    shares = []
    for held in (subject == each for each in range(3)):
        found = ClippedClassifier(2).fit(X[~held], y[~held]).certify(X[held])
        shares.append(found.certified_accuracy(y[held], 2))
    first, last = curve.table.to_dicts()
    assert (first["budget"], first["clean"]) == (0, first["certified"])
    assert last["certified"] == pytest.approx(np.mean(shares))
    assert (last["certified_low"], last["certified_high"]) == pytest.approx(
        (min(shares), max(shares))
    )
    assert not hasattr(model, "rule_")
    lines = {line.get_label(): line for line in curve.plot(Figure().subplots()).lines}
    assert lines["Certified"].get_ydata()[-1] == last["certified"]
    assert lines["Boosted trees, clean"].get_ydata()[0] == last["trees"] > 0.6


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_named_column_splits_the_rows_and_is_no_feature(frame):
    X, y = blobs(60, 3)
    columns = dict(zip("abc", X.T, strict=True)) | {"pump": np.arange(60) // 30}
    curve = sweep(ClippedClassifier(), frame(columns), y, [1], "pump", trees=False)
    assert (curve.splits, curve.rows, curve.threat.units.names) == (2, 60, ("a", "b", "c"))


def test_a_detector_is_measured_on_its_protected_class():
    X, _ = blobs(300, 5, shift=0)
    y = np.where(np.arange(300) % 3, "ok", "bad")
    X[y == "bad"] += 1
    model = EvidenceClassifier(protect="bad", false_alarms=0.05, components=1)
    (line,) = sweep(model, X, y, [1], splits=1, trees=False).table.to_dicts()
    assert 20 * line["clean"] == pytest.approx(round(20 * line["clean"]))
    assert line["certified"] < line["clean"] < 1 - line["false_alarms"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"budgets": []}, "empty"),
        ({"budgets": [1.5]}, "whole number"),
        ({"budgets": [1, 5]}, "budget=4 or less"),
        ({"splits": 6}, "from 1 to 5"),
        ({"split_by": "pump"}, "no pandas or Polars frame"),
        ({"split_by": [1, 2]}, "each of the 40 rows"),
        ({"split_by": [1.0, np.nan] * 20}, "missing"),
        ({"estimator": LogisticRegression()}, "takes a filtrun model"),
    ],
)
def test_a_mistake_is_named(changes, message):
    X, y = blobs(40)
    with pytest.raises((ValueError, TypeError), match=message):
        sweep(**{"estimator": ClippedClassifier(), "X": X, "y": y, "budgets": [1]} | changes)
