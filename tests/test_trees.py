import numpy as np
import pytest

from filtrun import FilTrunRegressor
from filtrun.trees import BoostedRegressionTrees, labels_at_rate


@pytest.mark.parametrize("kind", ["spiky", "mostly zero", "one absurd"])
def test_trees_beat_a_constant_in_the_error_that_is_printed(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 3))
    spikes = (rng.random(1500) < 0.1) * rng.exponential(400, 1500)
    y = {"spiky": 15 * X[:, 0] + spikes, "mostly zero": 90.0 * (X[:, 0] > 1.4)}.get(kind, X[:, 0])
    known = y[:1000].copy()
    if kind == "one absurd":
        known[0] = 1e30
    trees = BoostedRegressionTrees(FilTrunRegressor(0).fit(X, X[:, 0]), X[:1000], known)
    error = np.abs(trees.predict(X[1000:]) - y[1000:]).mean()
    assert error < 0.9 * np.abs(np.median(known) - y[1000:]).mean()


@pytest.mark.parametrize("protect", ["a", "b"])
@pytest.mark.parametrize("alarms", [0, 7, 100])
def test_trees_are_given_a_detectors_false_alarms(protect, alarms):
    rng = np.random.default_rng(0)
    classes = np.array(["a", "b"])
    y = classes.repeat(100)
    scores = rng.normal(size=200) + (y == "b")
    is_wrong = np.arange(200) % 100 < alarms
    labels = labels_at_rate(scores, classes, protect, y, is_wrong, np.full(200, 0.1))
    assert np.count_nonzero((labels == protect) & (y != protect)) == alarms
    assert scores[labels == "a"].max(initial=-np.inf) < scores[labels == "b"].min(initial=np.inf)
