"""The rule around arbitrary models, against its definition and against brute force."""

from itertools import combinations

import numpy as np
import pytest
from helpers import WILD, blobs, neighbours, readings
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from filtrun import ErasureClassifier, ErasureRegressor, certified_roc
from filtrun.erasure import sets

VALUES = [0.0, 1.0, 2.0, np.nan, 1e308]


class Arbitrary:
    """A vote of the cells, plus noise that is a hash of the whole row."""

    def __init__(self, outputs, noise):
        self.outputs, self.noise = outputs, noise

    def __call__(self, X):
        cells = np.nan_to_num(X, nan=3).clip(-1, 4).round().astype(int) + 1
        key = cells @ 6 ** np.arange(X.shape[1])
        hashed = (key[:, None] * (2654435761 + 40503 * np.arange(self.outputs)) >> 7) % 101 / 101
        if self.outputs == 1:
            return cells.mean(axis=1) + self.noise * hashed[:, 0]
        votes = (cells[:, :, None] - 1 == np.arange(self.outputs)).mean(axis=1)
        weights = np.exp(6 * votes + self.noise * hashed)
        return weights / weights.sum(axis=1, keepdims=True)


def votes(classes, columns=6, rows=90):
    rng = np.random.default_rng(0)
    y = np.arange(rows) % classes
    is_odd = rng.random((rows, columns)) < 0.2
    return np.where(is_odd, rng.integers(3, size=is_odd.shape), y[:, None]).astype(float), y


def with_gaps(X):
    rows = X[:24].copy()
    rows[::4, 1] = np.nan
    rows[::8, 5] = np.nan
    return rows


def by_definition(model, X):
    """Every erasure is asked about, and A and B are taken as they are written."""
    rule = model.rule_
    state = rule.answerer.read(X)
    erasures = list(combinations(range(rule.erasures.blocks), 2 * model.budget_))

    def scores(outputs):
        if outputs.shape[1] <= 2:
            return outputs @ np.array([-1, 1])[-outputs.shape[1] :]
        others = [np.delete(outputs, c, axis=1).max(axis=1) for c in range(outputs.shape[1])]
        return outputs - np.transpose(others)

    rows = np.arange(len(X))
    s = [scores(rule.answerer.erased(state, rows, rows * 0 + t)) for t in range(len(erasures))]
    holding = [
        [score for score, erasure in zip(s, erasures, strict=True) if set(change) <= set(erasure)]
        for change in combinations(range(rule.erasures.blocks), model.budget_)
    ]
    floor, ceiling = np.min(holding, axis=1).max(axis=0), np.max(holding, axis=1).min(axis=0)
    return scores(rule.answerer.whole(state)).clip(floor - model.slack_, ceiling + model.slack_)


THREATS = [
    {"budget": 1},
    {"budget": 2},
    {"budget": 1, "groups": {"pair": [0, 1]}, "trusted": [5]},
]
DECISIONS = [(2, 0, 0), (2, 0.2, 0.4), (2, 0.1, -0.5), (3, 0, 0), (3, 0.2, 0)]


@pytest.mark.parametrize("threat", THREATS, ids=str)
@pytest.mark.parametrize(("classes", "slack", "threshold"), DECISIONS)
def test_no_change_within_a_radius_moves_a_label_or_leaves_a_band(
    threat, classes, slack, threshold
):
    X, y = votes(classes)
    model = ErasureClassifier(Arbitrary(classes, noise=4), slack=slack, **threat).fit(X, y)
    if threshold:
        model = model.with_threshold(threshold)
    rows = with_gaps(X)
    found = model.certify(rows)
    scores = model.decision_function(rows)
    np.testing.assert_allclose(scores, by_definition(model, rows), atol=1e-12)
    labels = scores > threshold if classes == 2 else scores.argmax(axis=1)
    assert (found.label == labels).all() and (model.predict(rows) == labels).all()
    assert found.radius.max() == threat["budget"] and found.radius.min() == 0
    bands = [model.margin_band(rows, budget) for budget in range(threat["budget"] + 1)]
    for i, row in enumerate(rows):
        # A lost cell may have held anything.
        starts = [row, np.nan_to_num(row, nan=(labels[i] + 1) % classes)][: 1 + found.lost[i]]
        for budget, band in enumerate(bands):
            changed = np.vstack([neighbours(s, model.units_, budget, [VALUES] * 6) for s in starts])
            moved = model.decision_function(changed)
            assert ((band.low[i] <= moved) & (moved <= band.high[i])).all()
            if 0 < budget <= found.radius[i]:
                assert (model.predict(changed) == found.label[i]).all()


@pytest.mark.parametrize("threat", THREATS, ids=str)
@pytest.mark.parametrize("slack", [0, 0.3])
def test_no_change_takes_a_prediction_out_of_its_band(threat, slack):
    X, y = votes(3)
    model = ErasureRegressor(Arbitrary(1, noise=1), slack=slack, **threat).fit(X, y + 1.5)
    rows = with_gaps(X)
    np.testing.assert_allclose(model.predict(rows), by_definition(model, rows), atol=1e-12)
    for budget in range(threat["budget"] + 2):
        band = model.certify(rows, budget)
        for i, row in enumerate(rows[:9]):
            values = [VALUES[: 5 - budget]] * 6
            moved = model.predict(neighbours(np.nan_to_num(row), model.units_, budget, values))
            assert band.low[i] <= moved.min() and moved.max() <= band.high[i]
        if budget <= threat["budget"]:
            assert np.median(band.high - band.low) < 3


def test_pooled_units_keep_true_radii_and_too_few_blocks_are_refused(monkeypatch):
    X, y = votes(2, columns=12)
    with pytest.raises(ValueError, match=r"too few blocks\. Use the evidence model"):
        ErasureClassifier(budget=4).fit(np.tile(X, 3), y)
    monkeypatch.setattr(sets, "MOST_ERASURES", 15)
    with pytest.warns(UserWarning, match="pooled in 6 blocks"):
        model = ErasureClassifier(Arbitrary(2, noise=3), slack=0).fit(X, y)
    found = model.certify(X[:20])
    assert found.radius.any()
    for row, label, radius in zip(X, found.label, found.radius, strict=False):
        assert (model.predict(neighbours(row, model.units_, radius, [VALUES] * 12)) == label).all()


@pytest.mark.parametrize("classes", [2, 4])
def test_the_network_keeps_its_labels_under_wild_cells_and_attacks(classes):
    X, y = blobs(200, 7, classes, shift=2)
    model = ErasureClassifier().fit(X, y)
    found = model.certify(X[:30])
    assert found.certified_accuracy(y[:30], 1) > 0.5
    for row, label, radius in zip(X, found.label, found.radius, strict=False):
        assert (model.predict(neighbours(row, model.units_, radius, [WILD] * 7)) == label).all()
    assert not model.attack(X[:30]).success[found.radius > 0].any()
    assert model.attack(X[:30], budget=4).success.mean() > 0.5


@pytest.mark.parametrize("classes", [2, 3])
def test_a_broken_sensor_is_overruled_and_blamed_and_other_answers_are_the_models_own(classes):
    X, y = blobs(400, 9, classes, shift=2)
    mine = LogisticRegression().fit(X[:200], y[:200])
    model = ErasureClassifier(FrozenEstimator(mine), slack=0.3).fit(X[200:], y[200:])
    broken = X[:60].copy()
    broken[:, 4] += 500 * np.where(np.arange(60) % 4 < 2, 1, -1)
    found = model.overrulings(broken)
    is_fooled = (mine.predict(broken) != y[:60]) & (model.certify(X[:60]).radius > 0)
    assert is_fooled.sum() > 10
    assert (found.said == mine.predict(broken)).all()
    assert (found.overruled == (found.said != model.predict(broken))).all()
    assert found.overruled[is_fooled].all()
    assert found.blamed[is_fooled, 4].mean() > 0.9
    assert not np.delete(found.blamed[is_fooled], 4, axis=1).any()
    assert not found.blamed[~found.overruled].any()
    why = model.explain(broken)
    assert (why.said == found.said).all() and (why.cut == found.blamed).all()
    np.testing.assert_allclose(why.base + why.evidence.sum(axis=1), why.margin)

    chances = model.predict_proba(broken)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert (chances.argmax(axis=1) == model.predict(broken)).all()
    is_own = np.isclose(model.predict_proba(X), mine.predict_proba(X)).all(axis=1)
    assert is_own.mean() > 0.9
    if classes == 2:
        roc = certified_roc(model, X, y)
        assert roc.certified[roc.index_at(0.05)] > 0.8


def test_a_units_evidence_is_its_own_term_in_an_additive_model():
    slopes = np.arange(1.0, 7)
    # Each cell is nearly always 0, so that is what an erased one is filled with.
    X = np.vstack([np.zeros((600, 6)), np.eye(6)])
    model = ErasureRegressor(lambda rows: rows @ slopes, slack=99).fit(X, 30 * (X[:, 0] * 0 + 1))
    rows = np.array([[1.0, 0, 1, 0, 0, 1], [0, 1, 0, 0, 1, 0]])
    np.testing.assert_allclose(model.explain(rows).evidence, rows * slopes, atol=1e-9)


def test_predict_asks_about_few_erasures_and_certify_stops_at_a_failure():
    X, y = readings(300, 20)
    asked = []

    def mine(rows):
        asked.append(len(rows))
        return (np.nanmean(rows, axis=1) > 150).astype(int)

    model = ErasureClassifier(mine, slack=0).fit(X, y > 150)
    clear = X[np.abs(y - 150) > 20]
    for method, rows, most in (
        (model.predict, clear, 11),
        (model.certify, clear, 191),
        (model.certify, np.where(np.arange(20) == 3, np.nan, clear), 11),
    ):
        asked.clear()
        method(rows)
        assert sum(asked) == most * len(rows)


def test_a_threshold_at_the_very_end_of_a_band_is_not_certified():
    X, y = blobs(120, 4, shift=2)
    model = ErasureClassifier(slack=0.1).fit(X, y)
    band = model.margin_band(X)
    for row in np.flatnonzero((band.low > -1) & (band.low < band.value)):
        assert not model.with_threshold(band.low[row]).certify(X[[row]]).radius[0]
