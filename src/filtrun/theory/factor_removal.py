"""The classifier that removes the factors robustly and then clips, with its certificate.

It takes the sign of

    S(e) = Σᵢ φᵢ(eᵢ − Bᵢᵀẑ) + bᵀẑ,

where e is the row in units of each column's own noise, ẑ is the robust estimate of its factors, and
φᵢ is a soft clip that keeps the term within ±c. docs/reference.md proves the certificate.

The estimate ẑ is the one solution of

    G(z) = Σᵢ Bᵢ·ψᵢ(eᵢ − Bᵢᵀz) − Qz = 0.

Bᵢ holds column i's loadings, ψᵢ is a soft clip, and Q is the prior. This is a ridge regression with
Huber's kind of loss. A column with larger loadings counts for less, so none has much influence.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import linalg
from scipy.special import erf

from filtrun.arrays import Array
from filtrun.theory.clipping import density
from filtrun.theory.mixture import Covariance, FactorCovariance, GaussianMixture
from filtrun.theory.side_evidence import SINGULAR, balanced_level, hardest_split

# ψ's level for a column with typical loadings, in standard deviations. A lower one would cut a
# column's influence very little more, and would make G less smooth.
_TYPICAL_LEVEL = 0.6
# A column that hardly loads on any factor gets this multiple of that level.
_MOST_LEVEL_RATIO = 5
# The levels depend on the factors' coordinates, and those on the levels. This many rounds settle.
_BALANCING_ROUNDS = 3
# Keeps the prior positive definite beyond any doubt from rounding.
_LEAST_PRIOR = 1e-10
# Each step from least squares towards ẑ cuts G by about √(r/d).
_STEPS = 3
# The first radius to try, in units of the influence, and its growth when it proves too small.
_FIRST_RADIUS = 1.7
_RADIUS_GROWTH = 1.3
_RADIUS_TRIALS = 5


# Rows are certified in blocks of about this many cells, so that the many passes stay in the cache.
_BLOCK_CELLS = 2**15
_LEAST_BLOCK_ROWS = 8
# Far more than the share of the terms' sizes that rounding can add to a score.
_ROUNDING = 1e-9


# The certificate takes d·r² products a row, and keeps a table of half that size.
_MOST_FACTORS = 32
_MOST_FACTOR_PRODUCTS = 2**27
# Factors are tried from the strongest down, in steps of this ratio of their variances, while they
# add at least this multiple of the noise to their direction.
_FACTOR_RATIO = 4
_WEAKEST_FACTOR = 0.25
# A soft clip does best with this multiple of the hard clip's slope, and this share of its height.
_STEEPNESS = 1.35
_HEIGHT_SHARE = 0.9
# A term's level, in standard deviations of its column, stays within this range.
_LEVELS = (0.3, 100.0)
# A sharp bend loses much when ẑ moves. So a level is widened by each of these multiples of the
# distance that the adversary can move the column's residual.
_WIDENINGS = (3, 1)


@dataclass(frozen=True)
class SoftClips:
    """For each column, t ↦ weight·(t − t·|t| / (4·level)) up to |t| = 2·level, and flat beyond.

    The slope is `weight` at 0, and falls to 0 along a line. The value ends at ±weight·level.
    """

    weights: Array
    levels: Array

    @cached_property
    def heights(self) -> Array:
        """The value at infinity."""
        return self.weights * self.levels

    @cached_property
    def curvatures(self) -> Array:
        """The size of the second derivative, wherever that is not 0."""
        return np.abs(self.weights) / (2 * self.levels)

    @property
    def mean_slopes(self) -> Array:
        """The mean slope at a standard normal number."""
        edge = 2 * self.levels
        inside = erf(edge / np.sqrt(2))
        mean_size_inside = 2 * (density(0 * edge) - density(edge))
        return self.weights * (inside - mean_size_inside / edge)

    def at(self, inputs: Array) -> tuple[Array, Array]:
        """The values and the slopes, for rows of inputs."""
        edge = 2 * self.levels
        values = np.minimum(inputs, edge)
        np.maximum(values, -edge, out=values)
        slopes = np.abs(values)
        slopes *= -self.weights / edge
        slopes += self.weights
        # The mean slope on the way from 0 is halfway between those at the two ends.
        values *= slopes + self.weights
        values *= 0.5
        return values, slopes

    def least_curvature(self, inputs: Array, reach: Array) -> Array:
        """The lowest second derivative within `reach` of each input.

        With the input signed as the weight is, a clip is concave from 0 to twice the level, convex
        on the mirror image of that range, and flat beyond them.
        """
        signed = inputs * np.sign(self.weights)
        meets_concave = np.abs(signed - self.levels) < self.levels + reach
        inside_convex = np.abs(signed + self.levels) <= self.levels - reach
        return np.subtract(inside_convex, meets_concave, dtype=np.int8) * self.curvatures


_TYPICAL_SLOPE = SoftClips(np.ones(1), np.full(1, _TYPICAL_LEVEL)).mean_slopes.item()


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
        """The estimator for standard normal factors, with about equal influence by column."""
        # The soft clip shrinks what the columns say, so the prior shrinks alike.
        prior = _TYPICAL_SLOPE * np.eye(loadings.shape[1])
        for _ in range(_BALANCING_ROUNDS):
            sizes = np.linalg.norm(loadings, axis=1)
            typical_size = (sizes @ sizes) / sizes.sum()
            ratio = typical_size / np.maximum(sizes, typical_size / _MOST_LEVEL_RATIO)
            # Large loadings get a lower weight, since a lower level would bend ψ too sharply.
            clips = SoftClips(np.minimum(ratio, 1), _TYPICAL_LEVEL * np.maximum(ratio, 1))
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

    def influence(self, budget: int) -> float:
        """The most that `budget` changes can add to G. They move ẑ by about as much."""
        by_column = 2 * self.clips.heights * self.sizes
        return float(np.sort(by_column)[::-1][:budget].sum())

    def radius(self, slope: Array, imbalance: Array, budget: int) -> Array:
        """For each row, a distance from z within which ẑ stays, whatever k columns become.

        `slope` holds ψ′ at z, and `imbalance` is G(z). The changes and the imbalance together pull
        with a force that is bounded. On the way to a distance ρ the clean columns pull back with at
        least ρ times the least eigenvalue of Q + Σ slopeᵢ·BᵢBᵢᵀ, where each slope is the lowest
        mean that ψᵢ′ can have on that way. ẑ lies within any ρ at which they win.
        """
        force = np.linalg.norm(imbalance, axis=1) + self.influence(budget)
        least_prior = np.linalg.eigvalsh(self.prior)[0]
        # The prior alone pulls back hard enough at this distance.
        radius = force / least_prior
        open_rows = np.arange(len(force))
        trial = _FIRST_RADIUS * force
        for _ in range(_RADIUS_TRIALS):
            fading = np.outer(trial, self.sizes * self.clips.curvatures / 2)
            least_slope = np.maximum(slope[open_rows] - fading, 0)
            least_eigenvalue = np.linalg.eigvalsh(self.prior + self.outer_sums(least_slope))[:, 0]
            needed = force[open_rows] / np.maximum(least_eigenvalue, least_prior)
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
        curvature -= np.abs(beta) * estimator.clips.curvatures
        least_eigenvalue = np.linalg.eigvalsh(estimator.outer_sums(curvature))[:, 0]
        second_order = np.minimum(least_eigenvalue, 0) * radius**2 / 2

        # A changed column gives up what it was credited with, and takes the lowest value there is.
        extent = self._extent(beta)
        credit = phi + beta * psi
        credit += np.abs(phi_slope + beta * psi_slope) * reach
        credit += np.maximum(curvature, 0) * reach**2 / 2
        drops = np.minimum(credit, extent) + extent
        largest_drops = np.partition(drops, -budget, axis=1)[:, -budget:]
        rounding = _ROUNDING * (extent.sum(axis=1) + np.abs(clean))
        return np.stack([clean, clean + second_order - largest_drops.sum(axis=1) - rounding])

    def _extent(self, beta: Array) -> Array:
        """The largest size of φᵢ + βᵢψᵢ. The two add up only if they have the same sign."""
        own = self.terms.heights
        added = beta * self.estimator.clips.heights
        return np.maximum(np.abs(own + added), np.maximum(np.abs(own), np.abs(added)))


def _in_blocks(function: Callable[[Array], Array], X: Array) -> Array:
    """The function's results for a few rows at a time, joined along their last axis."""
    size = max(_BLOCK_CELLS // X.shape[1], _LEAST_BLOCK_ROWS)
    return np.hstack([function(X[start : start + size]) for start in range(0, len(X), size)])


def factor_removers(mix: GaussianMixture, budget: int) -> Iterator[FactorRemover]:
    """Classifiers that remove more and more of the factors. Their weights suit the true Σ."""
    correlation = mix.dependence
    assert correlation is not None
    if mix.zeta_min <= SINGULAR:
        return
    noise, loadings = _leading_factors(correlation)
    split = hardest_split(mix.u, correlation, noise, budget)
    # Where the adversary can wipe out the terms, a height near 0 leaves the factors to decide.
    height = _HEIGHT_SHARE * balanced_level(np.abs(split.nu), budget) or _ROUNDING * mix.norm
    scale = 1 / (mix.sigma * np.sqrt(noise))
    direction = split.direction * np.sqrt(noise)
    for count in _factor_counts(np.square(loadings).sum(axis=0)):
        estimator = FactorEstimator.balanced(loadings[:, :count])
        factor_weights = direction @ estimator.loadings
        reach = estimator.influence(budget) * estimator.sizes
        for widening in _WIDENINGS:
            terms = _soft_terms(split.nu, height, widening * reach)
            yield FactorRemover(scale, estimator, terms, factor_weights, direction * scale)


def _soft_terms(nu: Array, height: float, widening: Array) -> SoftClips:
    """Soft versions of the terms clip(νᵢ·residualᵢ), none of which passes ±`height`."""
    lowest, highest = _LEVELS
    slopes = _STEEPNESS * nu
    weights = slopes / np.hypot(1, slopes * np.hypot(lowest, widening) / height)
    return SoftClips(weights, height / np.maximum(np.abs(weights), height / highest))


def _leading_factors(correlation: Covariance) -> tuple[Array, Array]:
    """Each column's own noise, and orthogonal loadings in units of it, strongest first.

    For a full Σ, the noise is a column's variance given all the others. That is close to the truth
    when a few factors explain the correlation. The certificate holds whether they do or not.
    """
    d = len(correlation.inverse_diagonal)
    most = min(_MOST_FACTORS, d, int(np.sqrt(_MOST_FACTOR_PRODUCTS / d)))
    if isinstance(correlation, FactorCovariance):
        noise = correlation.noise
        in_noise_units = correlation.loadings / np.sqrt(noise)[:, None]
        vectors, sizes, _ = np.linalg.svd(in_noise_units, full_matrices=False)
        return noise, (vectors * sizes)[:, :most]
    noise = 1 / correlation.inverse_diagonal
    matrix = correlation.scaled(1 / np.sqrt(noise)).matrix
    values, vectors = linalg.eigh(matrix, subset_by_index=(d - most, d - 1))
    return noise, (vectors * np.sqrt(np.maximum(values - 1, 0)))[:, ::-1]


def _factor_counts(variances: Array) -> list[int]:
    """How many of the factors to try, given their descending variances."""
    counts = set()
    bar = variances[0]
    while bar > _WEAKEST_FACTOR:
        bar = max(bar / _FACTOR_RATIO, _WEAKEST_FACTOR)
        counts.add(int(np.count_nonzero(variances > bar)))
    return sorted(counts)
