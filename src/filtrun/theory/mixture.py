"""The paper's model: y = ±1 with equal chances, and x ~ N(yμ, Σ).

A covariance is held in full, or as a diagonal plus a few factors. Both forms have the same methods,
so that the rest of the theory need not ask which one it has.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg
from scipy.special import ellipj, ellipkm1, ndtr

from filtrun.arrays import Array, frozen
from filtrun.data import limits

_EPSILON = np.finfo(float).eps
# Halvings of the range of an eigenvalue's logarithm, and the share that the result is lowered by.
_BISECTIONS = 48
_EIGENVALUE_SLACK = 1e-9
# The rule for Σ^(−1/2) is off by about exp(−2π² · nodes / (log κ + 3)) at the condition number κ.
# This many nodes for each unit of log κ + 3 make that 1e-13.
_NODES_PER_LOG = 1.5
# Rows of Σ^(−1/2) are made this many at a time.
_BLOCK_ROWS = 64


# Past this, the squares of the terms νᵢxᵢ would overflow.
_FARTHEST = 1e50
# A correlation matrix may differ from its transpose by this much, as rounded input does.
_ASYMMETRY = 1e-8
# Stands for an eigenvalue that rounding cannot tell from 0, so that formulas can divide by it.
_VANISHING = 1e-100
# With less noise than this share of a column's variance, Σ⁻¹μ would keep under six digits.
_LEAST_NOISE_SHARE = 1e-10


@dataclass(frozen=True)
class FullCovariance:
    """A positive definite `matrix`."""

    matrix: Array

    @cached_property
    def cholesky(self) -> Array:
        """The lower triangle L with LLᵀ = Σ. It raises LinAlgError if there is none."""
        return np.linalg.cholesky(self.matrix)

    @property
    def kind(self) -> str:
        """How Σ is held, in words."""
        return "full"

    def part(self, columns: Array) -> Self:
        """The covariance of the columns in a mask."""
        return type(self)(self.matrix[np.ix_(columns, columns)])

    def scaled(self, scale: Array) -> Self:
        """The covariance once each column is multiplied by its `scale`."""
        return type(self)(self.matrix * np.outer(scale, scale))

    def plus(self, variance: Array) -> Self:
        """The covariance once independent noise of this `variance` is added to each column."""
        return type(self)(self.matrix + np.diag(variance))

    def times(self, vector: Array) -> Array:
        """Σ · vector."""
        return self.matrix @ vector

    def solve(self, vector: Array) -> Array:
        """Σ⁻¹ · vector."""
        return linalg.cho_solve(linalg.cho_factor(self.matrix), vector)

    @cached_property
    def inverse_diagonal(self) -> Array:
        """The diagonal of Σ⁻¹: for each column, 1 over its variance given all the others."""
        return np.diag(np.linalg.inv(self.matrix)).copy()

    def least_eigenvalue(self) -> float:
        """The smallest eigenvalue, less all that rounding can add. It may be 0 or below."""
        values = np.linalg.eigvalsh(self.matrix)
        return float(values[0] - len(values) * _EPSILON * values[-1])

    def inverse_root(self, vector: Array) -> tuple[Array, Array]:
        """Σ^(−1/2) · vector, and the sum of the sizes of the entries in each row of Σ^(−1/2)."""
        values, vectors = np.linalg.eigh(self.matrix)
        root = (vectors / np.sqrt(values)) @ vectors.T
        return root @ vector, np.abs(root).sum(axis=1)

    def sample(self, rows: int, rng: np.random.Generator) -> Array:
        """Rows from N(0, Σ)."""
        return rng.standard_normal((rows, len(self.matrix))) @ self.cholesky.T


@dataclass(frozen=True)
class FactorCovariance:
    """diag(`noise`) + `loadings` · `loadings`ᵀ. Only `matrix` builds a d × d array."""

    noise: Array
    loadings: Array

    @property
    def matrix(self) -> Array:
        """Σ itself."""
        return np.diag(self.noise) + self.loadings @ self.loadings.T

    @property
    def kind(self) -> str:
        """How Σ is held, in words."""
        return f"{self.loadings.shape[1]}-factor"

    def part(self, columns: Array) -> Self:
        """The covariance of the columns in a mask."""
        return type(self)(self.noise[columns], self.loadings[columns])

    def scaled(self, scale: Array) -> Self:
        """The covariance once each column is multiplied by its `scale`."""
        return type(self)(self.noise * scale**2, self.loadings * scale[:, None])

    def plus(self, variance: Array) -> Self:
        """The covariance once independent noise of this `variance` is added to each column."""
        return type(self)(self.noise + variance, self.loadings)

    def times(self, vector: Array) -> Array:
        """Σ · vector."""
        return self.noise * vector + self.loadings @ (vector @ self.loadings)

    def solve(self, vector: Array) -> Array:
        """Σ⁻¹ · vector."""
        return vector / self.noise - self._correction @ (vector @ self._correction)

    @property
    def inverse_diagonal(self) -> Array:
        """The diagonal of Σ⁻¹: for each column, 1 over its variance given all the others."""
        return 1 / self.noise - np.square(self._correction).sum(axis=1)

    def least_eigenvalue(self) -> float:
        """The smallest eigenvalue, rounded down. It lies between the least noise and variance."""
        low = self.noise.min()
        high = (self.noise + np.square(self.loadings).sum(axis=1)).min()
        factors = self.loadings.shape[1]
        if factors < len(self.noise):
            # Some mix of the r + 1 quietest columns is free of every factor.
            high = min(high, np.partition(self.noise, factors)[factors])
        for _ in range(_BISECTIONS):
            middle = np.sqrt(low) * np.sqrt(high)
            if self._is_above(middle):
                low = middle
            else:
                high = middle
        return float(low * (1 - _EIGENVALUE_SLACK))

    def inverse_root(self, vector: Array) -> tuple[Array, Array]:
        """Σ^(−1/2) · vector, and the sum of the sizes of the entries in each row of Σ^(−1/2).

        Σ^(−1/2) = (2/π) ∫₀^∞ (Σ + t²)⁻¹ dt, so at a few nodes t it is a diagonal less a product of
        thin matrices. Its rows are made a block at a time, which takes time in proportion to d².
        """
        highest = self.noise.max() + np.square(self.loadings).sum()
        shifts, weights = _inverse_root_rule(self.noise.min(), highest)
        parts = [
            np.sqrt(weight) * self.plus(shift)._correction
            for shift, weight in zip(shifts, weights, strict=True)
        ]
        thin = np.hstack(parts)
        diagonal = 1 / np.sqrt(self.noise)
        on_diagonal = np.square(thin).sum(axis=1)
        row_sums = diagonal - 2 * on_diagonal
        for start in range(0, len(thin), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            row_sums[rows] += np.abs(thin[rows] @ thin.T).sum(axis=1)
        return diagonal * vector - thin @ (vector @ thin), row_sums

    def sample(self, rows: int, rng: np.random.Generator) -> Array:
        """Rows from N(0, Σ)."""
        d, factors = self.loadings.shape
        X = rng.standard_normal((rows, d))
        X *= np.sqrt(self.noise)
        X += rng.standard_normal((rows, factors)) @ self.loadings.T
        return X

    @cached_property
    def _correction(self) -> Array:
        """The d × r matrix C of Woodbury's identity, Σ⁻¹ = diag(1 / noise) − CCᵀ."""
        d, factors = self.loadings.shape
        deviation = np.sqrt(self.noise)[:, None]
        # Unlike the normal equations, QR does not square the condition number.
        basis, _ = np.linalg.qr(np.vstack([self.loadings / deviation, np.eye(factors)]))
        return basis[:d] / deviation

    def _is_above(self, value: float) -> bool:
        """Whether every eigenvalue is above `value`, by Haynsworth's law of inertia.

        With E = diag(noise − value), Σ − value has as many negative eigenvalues as E, less those of
        I + LᵀE⁻¹L. An eigenvalue whose sign rounding could change counts against the answer.
        """
        gaps = self.noise - value
        if not gaps.all():
            return False
        small = np.eye(self.loadings.shape[1]) + (self.loadings.T / gaps) @ self.loadings
        size = 1 + np.square(self.loadings).sum(axis=1) @ (1 / np.abs(gaps))
        negative = np.linalg.eigvalsh(small) < -len(gaps) * _EPSILON * size
        return bool(np.count_nonzero(negative) == np.count_nonzero(gaps < 0))


Covariance = FullCovariance | FactorCovariance


def _inverse_root_rule(lowest: float, highest: float) -> tuple[Array, Array]:
    """Shifts and weights with Σ weight / (λ + shift) ≈ 1/√λ, for λ from `lowest` to `highest`.

    It is the midpoint rule after the substitution t = √lowest · sn(u)/cn(u), which is due to Hale,
    Higham and Trefethen.
    """
    ratio = lowest / highest
    nodes = int(np.ceil(_NODES_PER_LOG * (3 - np.log(ratio)) / 2))
    step = ellipkm1(ratio) / (2 * nodes)
    sn, cn, dn, _ = ellipj(step * (np.arange(nodes) + 0.5), 1 - ratio)
    t = np.sqrt(lowest) * sn / cn
    weights = 2 / np.pi * step * np.sqrt(lowest) * dn / cn**2
    # The upper half mirrors the lower, which avoids dividing by a cn that is lost in rounding.
    mirrored = np.sqrt(lowest * highest) / t
    return np.append(t, mirrored) ** 2, np.append(weights, weights * mirrored / t)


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
