"""The paper's model: y = ±1 with equal chances, and x ~ N(yμ, Σ)."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg
from scipy.special import ndtr

from filtrun.arrays import Array, frozen
from filtrun.data import limits

# Past this, the squares of the terms νᵢxᵢ would overflow.
_FARTHEST = 1e50


class GaussianMixture:
    """x ~ N(y·mean, covariance) for y = ±1 (Section 2).

    `covariance` is None (the identity), a number, a diagonal or a full matrix. It is kept as
    `sigma`, the standard deviations, and `correlation`, which is None if Σ is diagonal.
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
        self.correlation: Array | None = None
        if matrix.ndim == 2 and np.count_nonzero(matrix) > d:
            correlation = matrix / np.outer(self.sigma, self.sigma)
            if not np.allclose(correlation, correlation.T, rtol=0, atol=1e-8):
                raise ValueError("covariance is not symmetric. Try (Σ + Σᵀ) / 2.")
            self.correlation = frozen((correlation + correlation.T) / 2)
            try:
                self._cholesky = np.linalg.cholesky(self.correlation)
            except np.linalg.LinAlgError:
                message = "covariance is not positive definite. Add a little to its diagonal."
                raise ValueError(message) from None

    @property
    def dim(self) -> int:
        return len(self.mean)

    @property
    def covariance(self) -> Array:
        """Σ: its diagonal if it is diagonal, and otherwise the matrix."""
        if self.correlation is None:
            return self.sigma**2
        return self.correlation * np.outer(self.sigma, self.sigma)

    @cached_property
    def u(self) -> Array:
        """μᵢ / σᵢ, of (3.11). It is ν if Σ is diagonal."""
        return frozen(self.mean / self.sigma)

    @cached_property
    def zeta_min(self) -> float:
        """ζ_min, the smallest eigenvalue of the correlation matrix, rounded down."""
        if self.correlation is None:
            return 1.0
        values = np.linalg.eigvalsh(self.correlation)
        return float(max(values[0] - self.dim * np.finfo(float).eps * values[-1], 1e-100))

    def require_diagonal(self, what: str) -> None:
        """Refuse a full covariance."""
        if self.correlation is not None:
            raise ValueError(
                f"{what} is defined for a diagonal covariance, and this one is full. "
                "To ignore the correlations, use GaussianMixture(mix.mean, mix.sigma**2)."
            )

    def solve(self, columns: Array) -> Array:
        """w(F) = Σ_F⁻¹ μ_F of (3.2) for the columns in a mask, and 0 for the others."""
        w = np.where(columns, self.u, 0.0)
        if self.correlation is not None and columns.any():
            part = self.correlation[np.ix_(columns, columns)]
            w[columns] = linalg.cho_solve(linalg.cho_factor(part), w[columns])
        return w / self.sigma

    @cached_property
    def norm(self) -> float:
        """‖ν‖₂ = ‖Σ^(−1/2) μ‖₂."""
        if self.correlation is None:
            return float(linalg.norm(self.u, check_finite=False))
        return float(np.sqrt(self.solve(np.ones(self.dim, bool)) @ self.mean))

    @property
    def bayes_error(self) -> float:
        """Φ̄(‖ν‖₂): the lowest error of any classifier, with no adversary."""
        return float(ndtr(-self.norm))

    def sample(self, n: int, random_state: Any = 0) -> tuple[Array, Array]:
        """n rows X, and their labels y, which are −1 or 1."""
        rng = np.random.default_rng(random_state)
        y = 2 * rng.integers(2, size=limits.whole_number(n, "n")) - 1
        X = rng.standard_normal((n, self.dim))
        if self.correlation is not None:
            X = X @ self._cholesky.T
        # The noise is symmetric, so its sign may follow y, which spares a temporary array.
        X *= self.sigma
        X += self.mean
        X *= y[:, None]
        return X, y

    def __repr__(self) -> str:
        kind = "diagonal" if self.correlation is None else "full"
        return f"GaussianMixture({self.dim} columns, {kind} covariance, ‖ν‖₂ = {self.norm:.4g})"
