"""Two ways to hold a covariance matrix: in full, or as a diagonal plus a few factors.

Both have the same methods, so that the rest of the theory need not ask which one it has.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg
from scipy.special import ellipj, ellipkm1

from filtrun.arrays import Array

_EPSILON = np.finfo(float).eps
# Halvings of the range of an eigenvalue's logarithm, and the share that the result is lowered by.
_BISECTIONS = 48
_EIGENVALUE_SLACK = 1e-9
# The rule for Σ^(−1/2) is off by about exp(−2π² · nodes / (log κ + 3)) at the condition number κ.
# This many nodes for each unit of log κ + 3 make that 1e-13.
_NODES_PER_LOG = 1.5
# Rows of Σ^(−1/2) are made this many at a time.
_BLOCK_ROWS = 64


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
