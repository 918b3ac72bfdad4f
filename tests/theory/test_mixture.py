import numpy as np
import pytest
from scipy.special import ndtr

from filtrun import ClippedClassifier, FilTrunClassifier, theory
from filtrun.theory import GaussianMixture
from filtrun.theory.asymptotics import shared_factors
from filtrun.theory.bounds import set_argument
from filtrun.theory.mixture import FactorCovariance, FullCovariance


def test_samples_have_the_stated_means_and_covariance():
    covariance = np.array([[4.0, 1.0], [1.0, 0.5]])
    X, y = GaussianMixture([1.0, -2.0], covariance).sample(40_000)
    for label in (-1, 1):
        assert X[y == label].mean(axis=0) == pytest.approx([label, -2 * label], abs=0.05)
        assert np.cov(X[y == label].T) == pytest.approx(covariance, rel=0.06)


def test_every_form_of_a_diagonal_covariance_is_one_model():
    for covariance in (4, [4, 4], 4 * np.eye(2)):
        mix = GaussianMixture([3, 4], covariance)
        assert mix.correlation is None
        assert mix.bayes_error == pytest.approx(ndtr(-2.5))


@pytest.mark.parametrize(
    ("mean", "covariance", "message"),
    [
        ([1, 1], [[1, 0.5], [0.2, 1]], "not symmetric"),
        ([1, 1], [[1, 2], [2, 1]], "not positive definite"),
        ([1, 1], [1, 0], "positive definite"),
        ([1, 1], [1, 1, 1], r"shape \(3,\)"),
        ([1, np.nan], None, "finite"),
        ([[1, 1]], None, "vector"),
        ([1e200, 1], None, "check its scale"),
    ],
)
def test_an_impossible_model_is_refused(mean, covariance, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(mean, covariance)


@pytest.mark.parametrize("family", [theory.uniform, theory.spike, theory.blocks])
def test_the_examples_have_norm_one_and_need_no_matrix(family):
    mix = family(2**20 - 1)
    assert mix.norm == pytest.approx(1)
    assert mix.covariance.shape == (mix.dim,)


def test_the_examples_have_the_papers_means():
    assert theory.spike(1000).mean[0] == pytest.approx(0.1)
    assert theory.blocks(7).mean ** -2 == pytest.approx([3, 6, 6, 12, 12, 12, 12])
    with pytest.raises(ValueError, match="Use 63 or 127"):
        theory.blocks(100)
    with pytest.raises(ValueError, match="at least 2"):
        theory.spike(1)
    with pytest.raises(ValueError, match="past the limit"):
        theory.uniform(10**12)


def test_a_factor_model_is_the_model_of_its_full_covariance():
    rng = np.random.default_rng(0)
    mean, noise, loadings = rng.normal(size=9), rng.uniform(0.5, 2, 9), rng.normal(size=(9, 2))
    covariance = np.diag(noise) + loadings @ loadings.T
    mix, full = theory.factor_mixture(mean, noise, loadings), GaussianMixture(mean, covariance)
    kept = np.arange(9) % 3 > 0
    assert mix.covariance == pytest.approx(covariance)
    assert mix.solve(kept) == pytest.approx(full.solve(kept))
    assert (mix.norm, mix.zeta_min) == pytest.approx((full.norm, full.zeta_min))
    assert theory.lower_bound(mix, 4) == pytest.approx(theory.lower_bound(full, 4))
    assert set_argument(mix, kept, 1) == pytest.approx(set_argument(full, kept, 1))
    X, y = mix.sample(40_000)
    assert np.cov((X - np.outer(y, mean)).T) == pytest.approx(covariance, abs=0.15)


@pytest.mark.parametrize("keep", ["search", "bound"])
@pytest.mark.parametrize("kind", [FilTrunClassifier, ClippedClassifier])
def test_a_factor_model_gives_a_classifier_without_building_its_matrix(kind, keep, monkeypatch):
    mix = shared_factors(12, 2)
    full = GaussianMixture(mix.mean, mix.covariance)
    monkeypatch.delattr(FactorCovariance, "matrix")
    clf = kind.from_mixture(mix, 1, keep)
    assert clf.coef_[0] == pytest.approx(full.solve(clf.keep_[0]))
    assert theory.robust_error(clf, mix, 1, rows=500).low > mix.bayes_error


@pytest.mark.parametrize("loadings", [np.zeros((3, 0)), np.zeros(3), [[0, 2], [0, 0], [1, 0]]])
def test_factors_that_no_two_columns_share_leave_a_diagonal_model(loadings):
    mix = theory.factor_mixture([1, 2, 3], 2, loadings)
    assert mix.is_diagonal
    assert mix.covariance == pytest.approx(2 + np.square(np.c_[loadings]).sum(axis=1))


@pytest.mark.parametrize(
    ("noise", "loadings", "message"),
    [
        (1, np.ones((2, 3)), r"Give a 3 × r matrix.*loadings\.T"),
        (1, np.ones(4), r"shape \(4,\)"),
        (1, 2.0, r"shape \(\)"),
        (1, [1, np.nan, 1], "loadings must be finite"),
        ([1, 0, 1], np.ones(3), "above 0"),
        (-1, np.ones(3), "above 0"),
        (np.nan, np.ones(3), "above 0"),
        (np.eye(3), np.ones(3), "Give one variance for all columns, or 3"),
        ([1, 1e-20, 1], np.ones(3), "column 1"),
    ],
)
def test_an_impossible_factor_model_is_refused(noise, loadings, message):
    with pytest.raises(ValueError, match=message):
        theory.factor_mixture([1, 2, 3], noise, loadings)


@pytest.mark.parametrize(
    ("d", "factors", "spread", "scale"),
    [(70, 3, 0, 1), (70, 3, 2, 1), (9, 1, 1, 100), (4, 6, 1, 1), (5, 2, 0, 1e-6), (2, 1, 3, 1)],
)
def test_factors_give_the_same_answers_as_their_full_matrix(d, factors, spread, scale):
    rng = np.random.default_rng(d)
    noise = np.exp(spread * rng.normal(size=d))
    thin = FactorCovariance(noise, scale * rng.normal(size=(d, factors)))
    full = FullCovariance(thin.matrix)
    vector = rng.normal(size=d)
    assert thin.times(vector) == pytest.approx(full.times(vector))
    assert thin.plus(noise).solve(vector) == pytest.approx(full.plus(noise).solve(vector))
    assert thin.scaled(vector).matrix == pytest.approx(full.scaled(vector).matrix)
    assert thin.inverse_diagonal == pytest.approx(full.inverse_diagonal)
    assert np.array(thin.inverse_root(vector)) == pytest.approx(np.array(full.inverse_root(vector)))
    least = np.linalg.eigvalsh(thin.matrix)[0]
    assert least * (1 - 1e-6) < thin.least_eigenvalue() < least
