"""A robust estimate of a row's factors, and how far k changed columns can move it.

For a row e of columns whose own noise has the variance 1, the estimate ẑ is the one solution of

    G(z) = Σᵢ Bᵢ·ψᵢ(eᵢ − Bᵢᵀz) − Qz = 0.

Bᵢ holds column i's loadings, ψᵢ is a soft clip, and Q is the prior. This is a ridge regression with
Huber's kind of loss. A column with larger loadings counts for less, so none has much pull.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from filtrun.arrays import Array
from filtrun.theory.soft_clips import SoftClips

# ψ's level for a column with typical loadings, in standard deviations. A lower one would cut a
# column's pull very little more, and would make G less smooth.
_TYPICAL_LEVEL = 0.6
_TYPICAL_SLOPE = SoftClips(np.ones(1), np.full(1, _TYPICAL_LEVEL)).mean_slopes.item()
# A column that hardly loads on any factor gets this multiple of that level.
_MOST_ROOM = 5
# The levels depend on the factors' coordinates, and those on the levels. This many rounds settle.
_BALANCING_ROUNDS = 3
# Keeps the prior positive definite beyond any doubt from rounding.
_LEAST_PRIOR = 1e-10
# Each step from least squares towards ẑ cuts G by about √(r/d).
_STEPS = 3
# The first radius to try, in units of the pull, and the room added when a radius proves too small.
_FIRST_RADIUS = 1.7
_RADIUS_GROWTH = 1.3
_RADIUS_TRIALS = 5


@dataclass(frozen=True)
class FactorEstimator:
    """The equation G(z) = 0, in coordinates in which G's mean slope is minus the identity.

    Attributes
    ----------
    loadings : ndarray of shape (d, r)
        B.
    prior : ndarray of shape (r, r)
        Q, which is positive definite.
    clips : SoftClips
        ψ.
    """

    loadings: Array
    prior: Array
    clips: SoftClips

    @classmethod
    def balanced(cls, loadings: Array) -> Self:
        """The estimator for standard normal factors, with about the same pull for every column."""
        # The soft clip shrinks what the columns say, so the prior shrinks alike.
        prior = _TYPICAL_SLOPE * np.eye(loadings.shape[1])
        for _ in range(_BALANCING_ROUNDS):
            sizes = np.linalg.norm(loadings, axis=1)
            typical_size = (sizes @ sizes) / sizes.sum()
            room = typical_size / np.maximum(sizes, typical_size / _MOST_ROOM)
            # Large loadings get a lower weight, since a lower level would bend ψ too sharply.
            clips = SoftClips(np.minimum(room, 1), _TYPICAL_LEVEL * np.maximum(room, 1))
            values, vectors = np.linalg.eigh(prior + (loadings.T * clips.mean_slopes) @ loadings)
            whitening = vectors / np.sqrt(values)
            loadings = loadings @ whitening
            prior = whitening.T @ prior @ whitening
        return cls(loadings, prior + _LEAST_PRIOR * np.eye(len(prior)), clips)

    @cached_property
    def sizes(self) -> Array:
        """‖Bᵢ‖: the most that a column's residual moves when z moves by 1."""
        return np.linalg.norm(self.loadings, axis=1)

    def least_squares(self, rows: Array) -> Array:
        """Each row's ridge estimate of its factors, which one changed cell can move anywhere."""
        return rows @ self._ridge

    def approximate(self, rows: Array) -> Array:
        """A point close to each row's ẑ. The bounds allow for whatever distance is left."""
        factors = self.least_squares(rows)
        for _ in range(_STEPS):
            clipped, _ = self.clips.at(self.residuals(rows, factors))
            factors += self.imbalance(clipped, factors)
        return factors

    def residuals(self, rows: Array, factors: Array) -> Array:
        """eᵢ − Bᵢᵀz, for each row and its z."""
        return rows - factors @ self.loadings.T

    def imbalance(self, clipped: Array, factors: Array) -> Array:
        """G(z), from the values of ψ at z."""
        return clipped @ self.loadings - factors @ self.prior

    def outer_sums(self, weights: Array) -> Array:
        """Σᵢ weightᵢ · BᵢBᵢᵀ, for each row of weights."""
        factors = len(self.prior)
        first, second = np.triu_indices(factors)
        sums = np.empty((len(weights), factors, factors))
        sums[:, first, second] = sums[:, second, first] = weights @ self._products
        return sums

    def pull(self, budget: int) -> float:
        """The most that `budget` changes can add to G. They move ẑ by about as much."""
        return float(self._pulls[:budget].sum())

    def radius(self, slope: Array, imbalance: Array, budget: int) -> Array:
        """For each row, a distance from z within which ẑ stays, whatever k columns become.

        `slope` holds ψ′ at z, and `imbalance` is G(z). The changes and the imbalance together pull
        with a force that is bounded. On the way to a distance ρ the clean columns pull back with at
        least ρ times the least eigenvalue of Q + Σ slopeᵢ·BᵢBᵢᵀ, where each slope is the lowest
        mean that ψᵢ′ can have on that way. ẑ lies within any ρ at which they win.
        """
        pull = np.linalg.norm(imbalance, axis=1) + self.pull(budget)
        # The prior alone pulls back hard enough at this distance.
        radius = pull / self._least_prior
        open_rows = np.arange(len(pull))
        trial = _FIRST_RADIUS * pull
        for _ in range(_RADIUS_TRIALS):
            fading = np.outer(trial, self.sizes * self.clips.bends / 2)
            least_slope = np.maximum(slope[open_rows] - fading, 0)
            stiffness = np.linalg.eigvalsh(self.prior + self.outer_sums(least_slope))[:, 0]
            needed = pull[open_rows] / np.maximum(stiffness, self._least_prior)
            settled = needed <= trial
            radius[open_rows[settled]] = needed[settled]
            open_rows = open_rows[~settled]
            trial = _RADIUS_GROWTH * needed[~settled]
            if not open_rows.size:
                break
        return radius

    @cached_property
    def _ridge(self) -> Array:
        """The matrix that takes rows to the factors' mean given the row."""
        precision = self.prior / _TYPICAL_SLOPE + self.loadings.T @ self.loadings
        return np.linalg.solve(precision, self.loadings.T).T

    @cached_property
    def _products(self) -> Array:
        """The upper triangle of each BᵢBᵢᵀ."""
        first, second = np.triu_indices(len(self.prior))
        return self.loadings[:, first] * self.loadings[:, second]

    @cached_property
    def _pulls(self) -> Array:
        """The most that a change to each column can add to G, in descending order."""
        return np.sort(2 * self.clips.heights * self.sizes)[::-1]

    @cached_property
    def _least_prior(self) -> float:
        return float(np.linalg.eigvalsh(self.prior)[0])
