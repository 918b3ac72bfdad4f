"""The classifier that removes the factors robustly and then clips, with its certificate.

It takes the sign of

    S(e) = Σᵢ φᵢ(eᵢ − Bᵢᵀẑ) + bᵀẑ,

where e is the row in units of each column's own noise, ẑ is the robust estimate of its factors, and
φᵢ is a soft clip that keeps the term within ±c. docs/bracket.md proves the certificate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from filtrun.arrays import Array
from filtrun.theory.factor_estimation import FactorEstimator
from filtrun.theory.soft_clips import SoftClips

# Rows are certified in blocks of about this many cells, so that the many passes stay in the cache.
_BLOCK_CELLS = 2**15
_LEAST_BLOCK_ROWS = 8
# Far more than the share of the terms' sizes that rounding can add to a score.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class FactorRemover:
    """The classifier, for rows in the columns' own units.

    Attributes
    ----------
    scale : ndarray of shape (d,)
        Takes a row x to e.
    estimator : FactorEstimator
        Defines ẑ.
    terms : SoftClips
        φ.
    factor_weights : ndarray of shape (r,)
        b.
    linear_weights : ndarray of shape (d,)
        The weights of a linear score of x that is close to S.
    """

    scale: Array
    estimator: FactorEstimator
    terms: SoftClips
    factor_weights: Array
    linear_weights: Array

    def rough_scores(self, X: Array) -> Array:
        """S with least squares in the place of ẑ. It is quick and close, and proves nothing."""
        return _in_blocks(self._rough_scores, X)

    def margins(self, X: Array, budget: int) -> tuple[Array, Array]:
        """About each row's S, and a number that S stays above under any `budget` changes."""
        clean, worst = _in_blocks(partial(self._margins, budget=budget), X)
        return clean, worst

    def _rough_scores(self, X: Array) -> Array:
        rows = X * self.scale
        factors = self.estimator.least_squares(rows)
        phi, _ = self.terms.at(self.estimator.residuals(rows, factors))
        return phi.sum(axis=1) + factors @ self.factor_weights

    def _margins(self, X: Array, budget: int) -> Array:
        estimator = self.estimator
        rows = X * self.scale
        anchor = estimator.approximate(rows)
        residuals = estimator.residuals(rows, anchor)
        psi, psi_slope = estimator.clips.at(residuals)
        phi, phi_slope = self.terms.at(residuals)
        imbalance = estimator.imbalance(psi, anchor)

        # G is 0 at every row's ẑ, so adding λᵀG changes no score. This λ makes the sum flat in z.
        gradient = self.factor_weights - phi_slope @ estimator.loadings
        hessian = estimator.prior + estimator.outer_sums(psi_slope)
        multiplier = np.linalg.solve(hessian, gradient[:, :, None])[:, :, 0]
        beta = multiplier @ estimator.loadings.T
        clean = phi.sum(axis=1) + anchor @ self.factor_weights
        clean += (multiplier * imbalance).sum(axis=1)

        # What moving ẑ can still take from the unchanged columns is of the second order.
        radius = estimator.radius(psi_slope, imbalance, budget)
        reach = np.outer(radius, estimator.sizes)
        curvature = self.terms.least_curvature(residuals, reach)
        curvature -= np.abs(beta) * estimator.clips.bends
        least_bend = np.linalg.eigvalsh(estimator.outer_sums(curvature))[:, 0]
        bending = np.minimum(least_bend, 0) * radius**2 / 2

        # A changed column gives up what it was credited with, and takes the lowest value there is.
        extent = self._extent(beta)
        credit = phi + beta * psi
        credit += np.abs(phi_slope + beta * psi_slope) * reach
        credit += np.maximum(curvature, 0) * reach**2 / 2
        drops = np.minimum(credit, extent) + extent
        largest_drops = np.partition(drops, -budget, axis=1)[:, -budget:]
        rounding = _ROUNDING * (extent.sum(axis=1) + np.abs(clean))
        return np.stack([clean, clean + bending - largest_drops.sum(axis=1) - rounding])

    def _extent(self, beta: Array) -> Array:
        """The largest size of φᵢ + βᵢψᵢ. The two add up only if they have the same sign."""
        own = self.terms.heights
        added = beta * self.estimator.clips.heights
        return np.maximum(np.abs(own + added), np.maximum(np.abs(own), np.abs(added)))


def _in_blocks(function: Callable[[Array], Array], X: Array) -> Array:
    """The function's results for a few rows at a time, joined along their last axis."""
    size = max(_BLOCK_CELLS // X.shape[1], _LEAST_BLOCK_ROWS)
    return np.hstack([function(X[start : start + size]) for start in range(0, len(X), size)])
