"""The promise, for all three classifiers, against brute force."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import WILD, blobs, mixed_frame, neighbours

from filtrun import ClippedClassifier, EvidenceClassifier, FilTrunClassifier

MODELS = {
    "filtrun": FilTrunClassifier,
    "filtrun-full": partial(FilTrunClassifier, covariance="full"),
    "clipped": ClippedClassifier,
    "clipped-full": partial(ClippedClassifier, covariance="full"),
    "evidence": partial(EvidenceClassifier, components=1),
    "evidence-3": partial(EvidenceClassifier, components=3),
}
UNITS = {"columns": {}, "groups": {"groups": {"pair": [0, 4]}}, "trusted": {"trusted": [2]}}
every_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
every_unit = pytest.mark.parametrize("units", UNITS.values(), ids=UNITS)


@every_model
@every_unit
@pytest.mark.parametrize("classes", [2, 3])
def test_no_change_within_the_radius_moves_the_label(make, units, classes):
    X, y = blobs(150, 7, classes, shift=2.0, seed=classes)
    model, rows = make(budget=2, **units).fit(X, y), X[:24].copy()
    rows[np.arange(10), np.arange(10) % 7] = WILD * 2
    found = model.certify(rows)
    assert (found.radius >= 1).sum() >= 8
    for row, label, radius in zip(rows, found.label, found.radius, strict=True):
        values = [[*WILD, *X[:3, j]] if radius < 4 else WILD[:3] for j in range(7)]
        near = neighbours(row, model.units_, radius, values)
        assert (model.predict(near) == label).all()


@every_model
@pytest.mark.parametrize("classes", [2, 3])
def test_no_category_gap_or_word_within_the_radius_moves_the_label(make, classes):
    frame, y = mixed_frame(classes=classes)
    model, rows = make(budget=2).fit(frame, y), frame.to_numpy(object)[:16]
    found = model.certify(frame[:16])
    assert found.radius.max() >= 1
    values = [[None, "ERR", 1e308, -np.inf, *frame[name].unique()[:3]] for name in frame]
    for row, label, radius in zip(rows, found.label, found.radius, strict=True):
        near = neighbours(row, model.units_, radius, values)
        assert (model.predict(pd.DataFrame(near, columns=frame.columns)) == label).all()


@pytest.mark.parametrize("name", [name for name in MODELS if name != "evidence-3"])
@every_unit
@pytest.mark.parametrize(("columns", "budget"), [(9, 2), (300, 6)])
def test_with_two_classes_one_more_change_always_moves_the_label(name, units, columns, budget):
    X, y = blobs(120, columns, shift=3 / columns**0.5)
    model = MODELS[name](budget=budget, **units).fit(X, y)
    X = X + np.random.default_rng(1).normal(size=X.shape)
    radius = model.certify(X).radius
    assert len(np.unique(radius)) > 1
    for r in np.unique(radius[radius < len(model.units_)]).tolist():
        assert not model.attack(X[radius == r], r).success.any()
        assert model.attack(X[radius == r], r + 1).success.all()


def test_the_clipped_radius_is_exact_with_categories_too():
    frame, y = mixed_frame()
    model = ClippedClassifier(2).fit(frame, y)
    radius = model.certify(frame).radius
    for budget in range(1, 5):
        np.testing.assert_array_equal(model.attack(frame, budget).success, radius < budget)


@every_model
@every_unit
def test_an_attack_keeps_to_its_budget_and_reports_what_predict_says(make, units):
    X, y = blobs(200, 12, classes=4)
    model = make(budget=2, **units).fit(X, y)
    before, hit = X.copy(), model.attack(X, 2)
    np.testing.assert_array_equal(X, before)
    np.testing.assert_array_equal(hit.changed, before != hit.X)
    assert (model.units_.total(hit.changed) > 0).sum(axis=1).max() == 2
    assert not hit.changed[:, model.units_.trusted].any()
    np.testing.assert_array_equal(hit.label, model.predict(hit.X))
    np.testing.assert_array_equal(hit.success, hit.label != model.predict(X))
    assert hit.success.any()
    assert not hit.success[model.certify(X).radius >= 2].any()


@every_model
def test_an_attack_writes_values_that_the_columns_really_take(make):
    frame, y = mixed_frame()
    hit = make(budget=1).fit(frame, y).attack(frame, 7)
    assert hit.success.all()
    pd.testing.assert_series_equal(hit.X.dtypes, frame.dtypes)
    assert set(hit.X["colour"]) <= set(frame["colour"])
    for name in ("load", "count"):
        assert hit.X[name].between(frame[name].min(), frame[name].max()).all()


@every_model
@pytest.mark.parametrize("classes", [2, 5])
def test_a_rows_answer_does_not_depend_on_its_batch_type_or_threads(make, classes):
    X, y = blobs(3000, 100, classes, shift=0.3)
    X = X.astype(np.float32)
    model = make(budget=3, n_jobs=1).fit(X[:300], y[:300])
    found, scores = model.certify(X), model.decision_function(X)
    np.testing.assert_array_equal(found.label, model.predict(X))
    np.testing.assert_array_equal(found.label, scores > 0 if classes == 2 else scores.argmax(1))
    model.set_params(n_jobs=3)
    for rows in (X[::-1], np.asfortranarray(X[::-1]), X[::-1].astype(float), X[::-1][:1]):
        np.testing.assert_array_equal(model.decision_function(rows), scores[::-1][: len(rows)])
        np.testing.assert_array_equal(model.certify(rows).radius, found.radius[::-1][: len(rows)])


@every_model
@every_unit
@pytest.mark.parametrize("classes", [2, 4])
def test_an_explanation_adds_up_to_the_closest_duel(make, units, classes):
    X, y = blobs(120, 11, classes)
    model = make(budget=2, **units).fit(X, y)
    why, scores = model.explain(X), model.decision_function(X)
    assert why.evidence.shape == why.cut.shape == (len(X), len(why.units))
    np.testing.assert_array_equal(why.label, model.predict(X))
    assert (why.rival != why.label).all()
    np.testing.assert_allclose(why.base + why.evidence.sum(axis=1), why.margin, atol=1e-9)
    if classes == 2:
        expected = np.abs(scores)
    elif isinstance(model, EvidenceClassifier):
        expected = np.diff(np.sort(scores)[:, -2:])[:, 0]
    else:
        expected = scores.max(axis=1)
    np.testing.assert_allclose(why.margin, expected, atol=1e-9)


@every_model
def test_a_label_that_nothing_can_move_has_every_unit_as_its_radius(make):
    X, y = blobs(60, 4, shift=3)
    X[:, 1:] = 1
    model = make(trusted=[0]).fit(X, y)
    assert model.score(X, y) > 0.6
    assert set(model.certify(X).radius) == {3}
    assert not model.attack(X, 3).success.any()
    assert set(make(trusted=[0, 1, 2, 3]).fit(X, y).certify(X).radius) == {0}


def test_the_certificate_allows_for_infinity_in_a_column_of_huge_values():
    y = np.arange(400) % 2
    words = np.where(np.random.default_rng(0).random((400, 5)) < 0.2 + 0.6 * y[:, None], "a", "b")
    frame = (
        pd.DataFrame(words)
        .add_prefix("c")
        .assign(huge=np.resize([-1e308, 1e308, 1e308, -1e308, 5e307], 400))
    )
    frame.loc[0, "huge"] = 0
    model = ClippedClassifier(1, trusted=["c0", "c1"]).fit(frame, y)
    found = model.certify(frame)
    moved = np.zeros(400, bool)
    for word, value in product("ab", (np.inf, -np.inf)):
        moved |= model.predict(frame.assign(c2=word, c3=word, c4=word, huge=value)) != found.label
    np.testing.assert_array_equal(found.radius < 4, moved)
    np.testing.assert_array_equal(model.attack(frame, 4).success, moved)
