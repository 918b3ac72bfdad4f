import subprocess
import sys

import numpy as np
import pytest
from helpers import blobs
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve

from filtrun import ClippedClassifier, EvidenceClassifier, FilTrunClassifier, certified_roc

X, INDEX = blobs(160, 12, shift=0.6)
Y = np.array(["$bad$", "good"])[INDEX]
MODELS = {
    "filtrun": FilTrunClassifier(1),
    "clipped": ClippedClassifier(1),
    "evidence": EvidenceClassifier(1, components=1),
    "evidence-first-class": EvidenceClassifier(1, components=1, protect="$bad$", directions="up"),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_each_point_is_what_the_model_does_with_that_threshold(model):
    model.fit(X, Y)
    roc = certified_roc(model, X, Y, 1)
    wanted = roc.protect == Y
    assert roc.protect == (getattr(model, "protect", None) or "good")
    assert (roc.false_alarms[[0, -1]].tolist(), roc.detected[[0, -1]].tolist()) == ([0, 1], [0, 1])
    assert 0 < roc.certified[roc.index_at(0.1)] <= roc.detected[roc.index_at(0.1)]
    assert (roc.certified < roc.detected).any()
    for i, threshold in enumerate(roc.thresholds):
        found = model.with_threshold(threshold).certify(X)
        alarms = found.label == roc.protect
        assert alarms[~wanted].mean() == roc.false_alarms[i]
        assert alarms[wanted].mean() == roc.detected[i]
        assert (alarms & (found.radius >= 1))[wanted].mean() == roc.certified[i]


def test_the_clean_curve_is_scikit_learns():
    model = ClippedClassifier(1).fit(X, Y)
    roc = certified_roc(model, X, Y, 0)
    false_alarms, detected, _ = roc_curve(
        INDEX, model.decision_function(X), drop_intermediate=False
    )
    np.testing.assert_array_equal(roc.false_alarms, false_alarms)
    np.testing.assert_array_equal(roc.detected, detected)
    np.testing.assert_array_equal(roc.certified, detected)


def test_the_index_at_a_rate_is_the_last_that_keeps_to_it():
    roc = certified_roc(ClippedClassifier(1).fit(X, Y), X, Y)
    for rate in (0, 0.05, 0.051):
        assert (
            roc.false_alarms[roc.index_at(rate)] <= rate < roc.false_alarms[roc.index_at(rate) + 1]
        )
    with pytest.raises(ValueError, match=r"For 1%, give 0\.01"):
        roc.index_at(5)


def test_the_plot_has_both_curves_and_keeps_a_label_as_text():
    y = np.array(["$", r"$\nonsense$"])[INDEX]
    roc = certified_roc(ClippedClassifier(1).fit(X, y), X, y, 2)
    ax = roc.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    np.testing.assert_array_equal(
        [line.get_ydata() for line in ax.lines], [roc.detected, roc.certified]
    )
    assert ax.lines[1].get_label() == "Certified against 2 of 12 columns"


def test_only_plotting_imports_matplotlib():
    program = "import sys, filtrun; filtrun.certified_roc; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y[:5], "one label for each of 160 rows"),
        (INDEX, "in the type that the model was fitted with"),
        (np.r_[["odd"], Y[1:]], "has the label 'odd'"),
        (["good"] * 160, "only the class 'good'"),
    ],
)
def test_labels_that_give_no_curve_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        certified_roc(ClippedClassifier(1).fit(X, Y), X, y)


def test_models_that_give_no_curve_are_named():
    three = np.arange(160) % 3
    with pytest.raises(ValueError, match="needs two classes"):
        certified_roc(ClippedClassifier(1).fit(X, three), X, three)
    with pytest.raises(TypeError, match="LogisticRegression"):
        certified_roc(LogisticRegression().fit(X, Y), X, Y)
