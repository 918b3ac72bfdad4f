import numpy as np
import pytest
from scipy.linalg import block_diag, toeplitz

from filtrun.theory import GaussianMixture
from filtrun.theory.examples import shared_factors
from filtrun.theory.noise_search import independent_noise, plain_strengths


def test_the_plain_models_have_no_more_noise_in_any_direction():
    covariance = block_diag(toeplitz(0.95 ** np.arange(3)), np.eye(20))
    first, second = plain_strengths(GaussianMixture(np.ones(23), covariance))
    for strength in (first, second):
        assert -1e-12 < np.linalg.eigvalsh(covariance - np.diag(strength**-2.0))[0] < 1e-9
    assert np.linalg.norm(second) < np.linalg.norm(first) / 2


@pytest.mark.parametrize("rows", [21, 40, 400])
def test_the_search_ends_on_the_edge_of_what_the_covariance_allows(rows):
    rng = np.random.default_rng(rows)
    mix = GaussianMixture(rng.normal(size=20), np.cov(rng.normal(size=(20, rows))))
    noise = independent_noise(mix, 1)
    assert noise.min() > 0
    assert 0 <= np.linalg.eigvalsh(mix.correlation - np.diag(noise))[0] < 1e-9


def test_the_search_finds_each_blocks_own_noise():
    blocks = [rho + (1 - rho) * np.eye(10) for rho in (0.1, 0.9)]
    covariance = block_diag(*blocks, toeplitz(0.9 ** np.arange(10)))
    mean = covariance @ np.tile([0.2, -0.2], 15)
    noise = independent_noise(GaussianMixture(mean, covariance), 1)
    assert noise[:10] == pytest.approx(0.9, rel=0.02)
    assert noise[10:20] == pytest.approx(0.1, rel=0.1)


def test_the_search_finds_a_factor_models_noise_in_its_full_matrix():
    given = shared_factors(60, 3)
    noise = independent_noise(GaussianMixture(given.mean, given.covariance), 1)
    assert noise == pytest.approx(given.dependence.noise, rel=0.1)
