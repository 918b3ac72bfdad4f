import numpy as np
import pytest
from scipy.special import ndtr

from filtrun import theory
from filtrun.theory import GaussianMixture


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
