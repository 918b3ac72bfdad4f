from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from helpers import blobs
from scipy import sparse

from filtrun import ClippedClassifier, FilTrunClassifier, theory, truncated_dot

both = pytest.mark.parametrize("kind", [FilTrunClassifier, ClippedClassifier])


def correlated(d=12):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(d, 2 * d))
    return theory.GaussianMixture(rng.normal(size=d), root @ root.T / d)


def test_from_mixture_is_algorithm_3_1():
    mix, F = correlated(), [1, 2, 4, 5, 7, 8, 11]
    X, _ = mix.sample(50)
    w = np.linalg.solve(mix.covariance[np.ix_(F, F)], mix.mean[F])
    model = FilTrunClassifier.from_mixture(mix, budget=2, keep=F)
    np.testing.assert_allclose(model.decision_function(X), truncated_dot(X[:, F], w, 2))
    assert model.classes_.tolist() == [-1, 1]
    assert np.flatnonzero(model.keep_[0]).tolist() == F


@pytest.mark.parametrize(("d", "t"), [(5, 2), (30, 4), (700, 9), (700, 60)])
def test_the_truncated_radius_is_the_sorted_formula(d, t):
    mix = theory.GaussianMixture(np.full(d, 2.5 * max(t / d, d**-0.5)))
    X, _ = mix.sample(300)
    model = FilTrunClassifier.from_mixture(mix, t, keep="all")
    z = np.sort(X * mix.mean * model.predict(X)[:, None], axis=1)
    lowest = np.array([z[:, t - r : d - t - r].sum(axis=1) for r in range(t + 1)])
    np.testing.assert_array_equal(model.certify(X).radius, (lowest > 0).sum(axis=0) - 1)
    assert (model.explain(X).cut.sum(axis=1) == 2 * t).all()


def test_the_clipped_radius_is_the_sorted_formula_and_passes_the_budget():
    mix = theory.GaussianMixture(np.arange(1, 301) ** -0.5)
    X, _ = mix.sample(300)
    model = ClippedClassifier.from_mixture(mix, 2)
    c = model.clip_[0]
    z = np.clip(X * mix.mean, -c, c)
    np.testing.assert_allclose(model.decision_function(X), z.sum(axis=1), atol=1e-10)
    z *= model.predict(X)[:, None]
    lost = np.cumsum(-np.sort(-z - c, axis=1), axis=1)
    radius = model.certify(X).radius
    np.testing.assert_array_equal(radius, (lost < z.sum(axis=1, keepdims=True)).sum(axis=1))
    assert radius.max() > 2


@pytest.mark.parametrize(("d", "classes", "shift"), [(9, 5, 0.3), (70, 12, 0.02)])
def test_a_class_scores_its_worst_duel(d, classes, shift):
    X, y = blobs(300, d, classes=classes, shift=shift)
    model = FilTrunClassifier(2, keep="all").fit(X, y)
    arrays, scores = model.rule_.arrays, np.full((300, classes), np.inf)
    for i, (a, b) in enumerate(combinations(range(classes), 2)):
        margin = truncated_dot(X - arrays["centres"][i], model.coef_[i], 2) + arrays["offsets"][i]
        scores[:, [a, b]] = np.minimum(scores[:, [a, b]], np.column_stack([-margin, margin]))
    np.testing.assert_allclose(model.decision_function(X), scores, atol=1e-12)
    np.testing.assert_array_equal(model.predict(X), scores.argmax(axis=1))
    np.testing.assert_allclose(model.explain(X).margin, scores.max(axis=1), atol=1e-12)
    lost = scores.max(axis=1) < 0
    assert lost.any()
    assert not model.certify(X[lost]).radius.any()


@both
def test_a_tie_goes_to_the_lower_class(kind):
    found = kind.from_mixture(theory.uniform(9), 1).certify(np.zeros((1, 9)))
    assert (found.label.tolist(), found.radius.tolist()) == ([-1], [0])


@both
def test_rounding_cannot_break_a_certificate(kind):
    """Bisection puts each row within rounding of losing its radius of 1."""
    model = kind.from_mixture(theory.GaussianMixture(np.ones(41)), 1, keep="all")
    low, high = np.full((400, 1), -3.0), np.full((400, 1), 3.0)
    X = np.random.default_rng(0).normal(size=(400, 41))
    for _ in range(70):
        found = model.certify(X + (middle := (low + high) / 2))
        holds = ((found.label == 1) & (found.radius >= 1))[:, None]
        low, high = np.where(holds, low, middle), np.where(holds, middle, high)
    for column in range(41):
        attacked = X + high
        attacked[:, column] = -np.inf
        assert (model.predict(attacked) == 1).all()


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_a_fit_finds_the_mixtures_weights(covariance):
    mix = correlated()
    model = FilTrunClassifier(1, keep="all", covariance=covariance).fit(*mix.sample(40_000))
    matrix = mix.covariance if covariance == "full" else np.diag(mix.sigma**2)
    np.testing.assert_allclose(model.coef_[0], np.linalg.solve(matrix, mix.mean), 0.05, 0.03)


@pytest.mark.parametrize("keep", ["search", "bound", "rule"])
def test_filtration_drops_a_column_that_is_too_strong(keep):
    mix = theory.GaussianMixture(np.r_[[1.0] * 2, [0.08] * 2000])
    model = FilTrunClassifier(2, keep=keep).fit(*mix.sample(1500))
    assert not model.keep_[0, :2].any()


def test_a_category_scores_half_the_log_ratio_of_its_frequencies():
    frame = pd.DataFrame({"c": ["a"] * 800 + ["b"] * 200 + ["a"] * 200 + ["b"] * 800})
    model = FilTrunClassifier(0).fit(frame, np.repeat([0, 1], 1000))
    scores = model.decision_function(pd.DataFrame({"c": ["a", "b", "new", None]}))
    np.testing.assert_allclose(scores, [-np.log(4) / 2, np.log(4) / 2, 0, 0], atol=0.01)


@both
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"keep": "best"}, "keep must be one of"),
        ({"keep": [0, 1], "budget": 1}, "3 usable columns in keep"),
        ({"covariance": "tied"}, "diagonal"),
    ],
)
def test_bad_settings_are_named(kind, settings, message):
    with pytest.raises(ValueError, match=message):
        kind(**settings).fit(*blobs())


def test_a_full_covariance_past_its_limit_is_refused():
    with pytest.raises(ValueError, match='Use covariance="diagonal"'):
        ClippedClassifier(covariance="full").fit(*blobs(10, 5001))


def test_constant_and_categorical_columns_have_no_say_in_the_shrinkage():
    X, y = correlated().sample(60)
    frame = pd.DataFrame(X).add_prefix("x")
    padded = frame.assign(word=np.resize(list("abc"), 60), **{f"flat{i}": 7.0 for i in range(30)})
    alone, among_others = (
        FilTrunClassifier(1, keep="all", covariance="full").fit(rows, y).coef_[0, :12]
        for rows in (frame, padded)
    )
    np.testing.assert_allclose(among_others, alone)


@both
@pytest.mark.parametrize(("d", "budget"), [(30, 3), (700, 9), (700, 60)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bands_and_radii_of_wide_rows_with_lost_cells_are_the_sorted_formula(
    kind, d, budget, dtype
):
    mix = theory.GaussianMixture(np.full(d, 2.5 * max(budget / d, d**-0.5)))
    model = kind.from_mixture(mix, budget, keep="all").with_threshold(0.123)
    X = mix.sample(90)[0].astype(dtype)
    lost = np.arange(90) % 3
    X[lost > 0, -1] = X[lost > 1, 4] = np.nan

    def lowest(sign, changes):
        """The margin in favour of `sign`, when the lost and the highest terms go to −∞."""
        z = np.sort(np.where(np.isnan(X), -np.inf, sign * X * mix.mean), axis=1)
        z = np.column_stack([np.full((90, changes), -np.inf), z[:, : d - changes]])
        if kind is ClippedClassifier:
            return np.clip(z, -model.clip_[0], model.clip_[0]).sum(axis=1)
        return z[:, budget : d - budget].sum(axis=1)

    for changes in (0, 1, budget - 1, budget, budget + 1, d):
        band = model.margin_band(X, changes)
        np.testing.assert_allclose(band.low, lowest(1.0, changes), atol=1e-7)
        np.testing.assert_allclose(band.high, -lowest(-1.0, changes), atol=1e-7)
    found = model.certify(X)
    sign = found.label[:, None].astype(float)
    holds = [lowest(sign, changes) > 0.123 * found.label for changes in range(1, d // 3)]
    np.testing.assert_array_equal(found.radius, np.sum(holds, axis=0))
    np.testing.assert_array_equal(found.lost, lost)


@both
def test_a_large_threshold_cannot_break_a_certificate_by_rounding(kind):
    """A trusted cell lifts the margin to where the other terms are lost in its last bit."""
    mix = theory.GaussianMixture(np.ones(10))
    model = kind.from_mixture(mix, 1, keep="all", trusted=[0]).with_threshold(2.0**53)
    X = np.random.default_rng(0).normal(1, 1, size=(300, 10))
    X[:, 0] = 2.0**53 - 2 * (np.arange(300) % 3)
    found = model.certify(X)
    for column in range(1, 10):
        for value in (-np.inf, np.inf):
            attacked = X.copy()
            attacked[:, column] = value
            assert (model.predict(attacked) == found.label)[found.radius >= 1].all()


def test_a_gap_in_a_column_that_no_duel_reads_is_not_lost():
    model = FilTrunClassifier.from_mixture(theory.uniform(7), 1, keep=[0, 1, 2, 3, 4])
    found = model.certify([[1, 1, 1, 1, 1, np.nan, np.nan]])
    assert (found.radius.tolist(), found.lost.tolist()) == ([1], [0])


@both
def test_a_known_mixtures_probabilities_are_calibrated(kind):
    mix = theory.uniform(20)
    X, y = mix.sample(20_000)
    chance = kind.from_mixture(mix, 2).predict_proba(X)[:, 1]
    likely = (chance > 0.7) & (chance < 0.9)
    assert (y[likely] == 1).mean() == pytest.approx(chance[likely].mean(), abs=0.03)


@pytest.mark.parametrize("budget", [0, 1, 3])
def test_the_band_of_a_class_is_that_of_its_worst_duels(budget):
    X, y = blobs(240, 70, classes=12, shift=0.1)
    model = FilTrunClassifier(3, keep="all").fit(X, y)
    X[::3, 5] = np.nan
    arrays = model.rule_.arrays
    low, high = np.full((2, 240, 12), np.inf)

    def lowest(terms):
        z = np.sort(np.where(np.isnan(terms), -np.inf, terms), axis=1)
        z = np.column_stack([np.full((240, budget), -np.inf), z[:, : 70 - budget]])
        return z[:, 3:-3].sum(axis=1)

    for i, (a, b) in enumerate(combinations(range(12), 2)):
        terms = (X - arrays["centres"][i]) * model.coef_[i]
        least, most = arrays["offsets"][i] + np.array([lowest(terms), -lowest(-terms)])
        low[:, [a, b]] = np.minimum(low[:, [a, b]], np.column_stack([-most, least]))
        high[:, [a, b]] = np.minimum(high[:, [a, b]], np.column_stack([-least, most]))
    band = model.margin_band(X, budget)
    np.testing.assert_array_equal(band.value, model.decision_function(X))
    np.testing.assert_allclose(band.low, low, atol=1e-8)
    np.testing.assert_allclose(band.high, high, atol=1e-8)


@both
@pytest.mark.parametrize("grouped", [False, True])
def test_the_empty_columns_of_a_very_wide_table_change_nothing(kind, grouped):
    rng = np.random.default_rng(0)
    y = np.arange(90) % 3
    X = rng.normal(size=(90, 12)) + y[:, None]
    places = 5500 * np.arange(12) + 7
    wide = sparse.lil_array((90, 70_000))
    wide[:, places] = X

    def fitted(rows, at):
        settings = {"groups": {"pair": at[1:3]}, "trusted": at[:1], "keep": at[2:9]}
        return kind(budget=1, **(settings if grouped else {})).fit(rows, y)

    model, expected = fitted(wide.tocsr(), places), fitted(X, np.arange(12))
    np.testing.assert_array_equal(model.coef_[:, places], expected.coef_)
    np.testing.assert_array_equal(model.certify(wide.tocsr()).radius, expected.certify(X).radius)
    assert model.temperature_ == expected.temperature_
