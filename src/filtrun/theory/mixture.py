"""The paper's model: y = ±1 with equal chances, and x ~ N(yμ, Σ)."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg
from scipy.special import ndtr

from filtrun.arrays import Array, frozen
from filtrun.data import limits
from filtrun.theory.covariances import Covariance, FactorCovariance, FullCovariance

# Past this, the squares of the terms νᵢxᵢ would overflow.
_FARTHEST = 1e50
# A correlation matrix may differ from its transpose by this much, as rounded input does.
_ASYMMETRY = 1e-8
# Stands for an eigenvalue that rounding cannot tell from 0, so that formulas can divide by it.
_VANISHING = 1e-100
# With less noise than this share of a column's variance, Σ⁻¹μ would keep under six digits.
_LEAST_NOISE_SHARE = 1e-10


class GaussianMixture:
    """The model of Section 2: y is −1 or 1 with equal chances, and x ~ N(yμ, Σ).

    Parameters
    ----------
    mean : array of shape (d,)
        μ, the mean of the rows whose label is 1.
    covariance : None, float, or array of shape (d,) or (d, d)
        Σ: the identity, one variance for every column, a diagonal or a full matrix.

    Attributes
    ----------
    mean : ndarray of shape (d,)
        μ.
    sigma : ndarray of shape (d,)
        Each column's standard deviation.
    dependence : object or None
        The correlation matrix in the form that the theory calculates with: in full, or as factors.
        It is None if Σ is diagonal.

    See Also
    --------
    factor_mixture : The same model, for a Σ that is a diagonal plus a few factors.

    Examples
    --------
    >>> from filtrun import theory
    >>> mix = theory.GaussianMixture([3, 4], covariance=25)
    >>> mix
    GaussianMixture(2 columns, diagonal covariance, ‖ν‖₂ = 1)
    >>> round(mix.bayes_error, 3)
    0.159
    """

    def __init__(self, mean: Any, covariance: Any = None) -> None:
        self.mean = frozen(np.array(mean, float))
        if np.ndim(mean) != 1 or not self.mean.size or not np.isfinite(self.mean).all():
            raise ValueError("mean must be a vector of finite numbers, one for each column.")
        d = self.dim
        matrix = np.asarray(1.0 if covariance is None else covariance, float)
        if matrix.shape not in ((), (d,), (d, d)):
            raise ValueError(
                f"covariance has shape {matrix.shape} and mean has {d} columns. "
                f"Give a number, a diagonal of {d}, or a {d} × {d} matrix."
            )
        variance = np.diag(matrix) if matrix.ndim == 2 else np.broadcast_to(matrix, d)
        if not np.isfinite(matrix).all() or (variance <= 0).any():
            raise ValueError("covariance must be finite and positive definite: check its diagonal.")
        self.sigma = frozen(np.sqrt(variance))
        if (np.abs(self.mean) / _FARTHEST > self.sigma).any():
            raise ValueError(f"mean is over {_FARTHEST:g} standard deviations: check its scale.")
        self.dependence: Covariance | None = None
        if matrix.ndim == 2 and np.count_nonzero(matrix) > d:
            self.dependence = _checked_correlation(matrix / np.outer(self.sigma, self.sigma))

    @property
    def dim(self) -> int:
        """d, the number of columns."""
        return len(self.mean)

    @property
    def is_diagonal(self) -> bool:
        """Whether Σ is diagonal, so that the columns of a class are independent."""
        return self.dependence is None

    @property
    def kind(self) -> str:
        """How Σ is held: "diagonal", "full" or, for three factors, "3-factor"."""
        return "diagonal" if self.dependence is None else self.dependence.kind

    @property
    def correlation(self) -> Array | None:
        """The correlation matrix of (3.10), or None if Σ is diagonal."""
        return None if self.dependence is None else self.dependence.matrix

    @property
    def covariance(self) -> Array:
        """Σ: its diagonal if it is diagonal, and otherwise the matrix."""
        correlation = self.correlation
        if correlation is None:
            return self.sigma**2
        return correlation * np.outer(self.sigma, self.sigma)

    @cached_property
    def u(self) -> Array:
        """μᵢ / σᵢ, of (3.11). It is ν if Σ is diagonal."""
        return frozen(self.mean / self.sigma)

    @cached_property
    def zeta_min(self) -> float:
        """ζ_min, the smallest eigenvalue of the correlation matrix, rounded down."""
        if self.dependence is None:
            return 1.0
        return max(self.dependence.least_eigenvalue(), _VANISHING)

    @cached_property
    def norm(self) -> float:
        """‖ν‖₂ = ‖Σ^(−1/2) μ‖₂: half the distance between the classes, in standard deviations."""
        if self.is_diagonal:
            return float(linalg.norm(self.u, check_finite=False))
        weights = self.solve(np.ones(self.dim, bool))
        return float(np.sqrt(weights @ self.mean))

    @property
    def bayes_error(self) -> float:
        """Φ̄(‖ν‖₂): the lowest error of any classifier, with no adversary."""
        return float(ndtr(-self.norm))

    def require_diagonal(self, what: str) -> None:
        """Refuse correlated columns.

        Parameters
        ----------
        what : str
            The result that needs a diagonal covariance, for the message.

        Raises
        ------
        ValueError
            If Σ is not diagonal.
        """
        if not self.is_diagonal:
            raise ValueError(
                f"{what} is defined for a diagonal covariance, and this one is not. "
                "To ignore the correlations, use GaussianMixture(mix.mean, mix.sigma**2)."
            )

    def solve(self, columns: Array) -> Array:
        """w(F) = Σ_F⁻¹ μ_F of (3.2): the weights of the best linear classifier on some columns.

        Parameters
        ----------
        columns : bool array of shape (d,)
            F, as a mask.

        Returns
        -------
        ndarray of shape (d,)
            The weights, with 0 outside F.

        Examples
        --------
        >>> mix = GaussianMixture([1, 1], [[1, 0.25], [0.25, 1]])
        >>> mix.solve(np.array([True, True]))
        array([0.8, 0.8])
        """
        weights = np.where(columns, self.u, 0.0)
        if self.dependence is not None and columns.any():
            weights[columns] = self.dependence.part(columns).solve(weights[columns])
        return weights / self.sigma

    def sample(self, n: int, random_state: Any = 0) -> tuple[Array, Array]:
        """Draw rows and their labels.

        Parameters
        ----------
        n : int
            The number of rows.
        random_state : int, Generator or None
            The seed.

        Returns
        -------
        X : ndarray of shape (n, d)
            The rows.
        y : ndarray of shape (n,)
            Their labels, which are −1 or 1.

        Examples
        --------
        >>> X, y = GaussianMixture([1, 2, 3]).sample(50)
        >>> X.shape, np.unique(y)
        ((50, 3), array([-1,  1]))
        """
        rng = np.random.default_rng(random_state)
        y = 2 * rng.integers(2, size=limits.whole_number(n, "n")) - 1
        if self.dependence is None:
            X = rng.standard_normal((n, self.dim))
        else:
            X = self.dependence.sample(n, rng)
        # The noise is symmetric, so its sign may follow y, which spares a temporary array.
        X *= self.sigma
        X += self.mean
        X *= y[:, None]
        return X, y

    def __repr__(self) -> str:
        shape = f"{self.dim} columns, {self.kind} covariance"
        return f"GaussianMixture({shape}, ‖ν‖₂ = {self.norm:.4g})"


def factor_mixture(mean: Any, noise: Any, loadings: Any) -> GaussianMixture:
    """The model whose columns are correlated through a few shared factors.

    A row is x = yμ + Lz + ε, with r standard normal factors z and independent noise ε. So
    Σ = diag(noise) + LLᵀ. The model works wherever a `GaussianMixture` does. It builds no d × d
    matrix, unless you ask for its `covariance` or `correlation`.

    Parameters
    ----------
    mean : array of shape (d,)
        μ, the mean of the rows whose label is 1.
    noise : float or array of shape (d,)
        The variance of each column's own noise, which must be above 0.
    loadings : array of shape (d, r)
        L, with a row for each column and a column for each factor. A vector of d is one factor.

    Returns
    -------
    GaussianMixture
        The model.

    Examples
    --------
    >>> from filtrun import theory
    >>> mix = theory.factor_mixture([0.5, -0.5, 0.5, -0.5], noise=1, loadings=np.full((4, 1), 2))
    >>> mix
    GaussianMixture(4 columns, 1-factor covariance, ‖ν‖₂ = 1)
    >>> mix.covariance[0].round(6)
    array([5., 4., 4., 4.])
    """
    d = GaussianMixture(mean).dim
    noise = np.asarray(noise, float)
    if noise.shape not in ((), (d,)):
        raise ValueError(
            f"noise has shape {noise.shape} and mean has {d} columns. "
            f"Give one variance for all columns, or {d} of them."
        )
    if not (np.isfinite(noise) & (noise > 0)).all():
        raise ValueError(
            "noise must be finite and above 0 in every column: it is the variance that the factors "
            f"leave. Its lowest value is {noise.min():g}, and its highest is {noise.max():g}."
        )
    loadings = _checked_loadings(loadings, d)
    variance = noise + np.square(loadings).sum(axis=1)
    noise_share = noise / variance
    if noise_share.min() < _LEAST_NOISE_SHARE:
        raise ValueError(
            f"noise is under {_LEAST_NOISE_SHARE:g} of the variance of column "
            f"{noise_share.argmin()}, which rounding would lose. Raise it, or lower the loadings."
        )
    mix = GaussianMixture(mean, variance)
    # A factor that moves one column, or none, is only more of that column's own noise.
    shared = np.count_nonzero(loadings, axis=0) > 1
    if shared.any():
        own = noise + np.square(loadings[:, ~shared]).sum(axis=1)
        mix.dependence = FactorCovariance(own, loadings[:, shared]).scaled(1 / mix.sigma)
    return mix


def _checked_loadings(loadings: Any, d: int) -> Array:
    """The loadings as a d × r matrix."""
    matrix = np.asarray(loadings, float)
    if matrix.shape == (d,):
        matrix = matrix[:, None]
    if matrix.ndim != 2 or len(matrix) != d:
        transposed = matrix.ndim == 2 and matrix.shape[1] == d
        advice = " Try loadings.T." if transposed else ""
        raise ValueError(
            f"loadings has shape {matrix.shape} and mean has {d} columns. "
            f"Give a {d} × r matrix, with one column for each of r factors.{advice}"
        )
    if not (np.abs(matrix) < _FARTHEST).all():
        raise ValueError(f"loadings must be finite, and below {_FARTHEST:g} in size.")
    return matrix


def _checked_correlation(matrix: Array) -> FullCovariance:
    if not np.allclose(matrix, matrix.T, rtol=0, atol=_ASYMMETRY):
        raise ValueError("covariance is not symmetric. Try (Σ + Σᵀ) / 2.")
    correlation = FullCovariance(frozen((matrix + matrix.T) / 2))
    try:
        _ = correlation.cholesky
    except np.linalg.LinAlgError:
        message = "covariance is not positive definite. Add a little to its diagonal."
        raise ValueError(message) from None
    return correlation
