"""Finding the factors that the columns of a table share within each class."""

import warnings

import numpy as np
from sklearn.decomposition import FactorAnalysis
from sklearn.exceptions import ConvergenceWarning

from filtrun import theory
from filtrun.arrays import Array

# The numbers of factors to try, until one brings no gain. Past these the bracket is wide anyway.
_COUNTS = (1, 2, 3, 4, 6, 8, 10, 13, 16)
# A cell this many standard deviations from its class's mean is wild, and counts as missing.
_WILD = 6.4
# A fit ends after this many steps, or once a step gains this little log-likelihood a column.
_MOST_STEPS = 40
_LEAST_GAIN = 0.01
# A copy of another column would have no noise of its own, and gets this share of its variance.
_LEAST_NOISE = 1e-6


def with_factors(nu: Array, residuals: Array) -> theory.GaussianMixture:
    """The model with the mean `nu`, the variances 1, and the factors that the residuals show.

    `residuals` holds rows less their class's mean, in standard deviations, with NaN for a missing
    cell. The Bayesian information criterion chooses the number of factors, which may be 0.
    """
    residuals = np.where(np.abs(residuals) < _WILD, residuals, 0)
    spread = residuals.std(axis=0)
    varied = spread > 0
    best = _best_fit(residuals[:, varied] / spread[varied])
    if best is None:
        return theory.GaussianMixture(nu)
    noise = np.ones(len(nu))
    noise[varied] = np.maximum(best.noise_variance_, _LEAST_NOISE)
    loadings = np.zeros((len(nu), best.n_components))
    loadings[varied] = best.components_.T
    return theory.factor_mixture(nu, noise, loadings)


def _best_fit(standardised: Array) -> FactorAnalysis | None:
    """The fit with the best criterion, or None if independent columns are better."""
    rows, d = standardised.shape
    best = None
    best_score = -rows * d * (np.log(2 * np.pi) + 1) / 2
    for count in _COUNTS:
        # Beyond these, the factors could reproduce the rows, or any covariance at all.
        if 2 * count >= rows or (d - count) ** 2 < d + count or count >= d:
            break
        fit = FactorAnalysis(count, tol=_LEAST_GAIN * d, max_iter=_MOST_STEPS, random_state=0)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fit.fit(standardised)
        parameters = count * d - count * (count - 1) / 2
        score = fit.loglike_[-1] - parameters * np.log(rows) / 2
        if score <= best_score:
            break
        best = fit
        best_score = score
    return best
