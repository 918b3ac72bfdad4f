import numpy as np
import pytest

from filtrun.theory.covariances import FactorCovariance, FullCovariance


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
