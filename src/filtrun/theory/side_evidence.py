"""Splitting a correlated row into independent columns and evidence that cannot be corrupted.

Write Σ = D + R, with D diagonal and R a covariance. For any vector v, a row is the sum of two
independent parts:

    x = (y·(μ − Rv) + ε) + s,    ε ~ N(0, D),    s ~ N(y·Rv, R).

A classifier that is handed s, uncorrupted, can only do better. It then faces a diagonal model with
ν = D^(−1/2)(μ − Rv), beside trusted evidence of the strength √(vᵀRv). So the optimal error of that
problem is a lower bound for every v, and for every D ⪯ Σ, which means that Σ − D is still a
covariance. This module looks for a large D, and for the v that makes the bound highest.
docs/reference.md has the proof.

Everything here is in standardised columns, where μ is `mix.u` and Σ is the correlation matrix.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.optimize import brentq
from scipy.special import erfcx, ndtr

from filtrun.arrays import Array
from filtrun.theory.clipping import TINY, UNDERFLOW, Strengths, density
from filtrun.theory.mixture import Covariance, FactorCovariance, FullCovariance, GaussianMixture

# No term is this many standard deviations from its mean.
_FAR = 8
# The clip level is bisected between this share of its highest value and that value, to about 3%.
_LOWEST_LEVEL = 1e-6
_BISECTIONS = 9
# The reweighted solves at each level. Each level starts from the last one's weights.
_SOLVES = 3
# A column that is always clipped gets this chance of not being so, which keeps its noise finite.
_LEAST_UNCLIPPED = 1e-9
# A balanced level is found to this share.
_LEVEL_TOLERANCE = 1e-3
# Strengths within this share of each other rank the splits alike, and are counted as one.
_RANKING_STEP = 0.002


# With a smaller eigenvalue than this, a correlation matrix cannot be inverted reliably.
SINGULAR = 1e-10

# The barrier's weight, times d, is about the share by which D falls short of the best. It starts
# at the first of these, and shrinks after each full step until it reaches the second.
_FIRST_GAP = 1.0
_LAST_GAP = 0.01
_SHRINK = 0.5
_MOST_STEPS = 24
_MOST_HALVINGS = 20
# This share of the importance is spread evenly, so that no column's noise is driven to 0.
_EVEN_SHARE = 0.1


@dataclass(frozen=True)
class MeanSplit:
    """One way to share the mean between independent columns and trusted evidence.

    Attributes
    ----------
    direction : ndarray of shape (d,)
        v. The trusted evidence is vᵀs.
    nu : ndarray of shape (d,)
        The signed strengths of the independent columns.
    trusted : float
        The strength of the trusted evidence.
    """

    direction: Array
    nu: Array
    trusted: float

    @classmethod
    def along(
        cls, direction: Array, mean: Array, covariance: Covariance, noise: Array
    ) -> "MeanSplit":
        """The split for one v, with D = diag(`noise`). It is exact however v was found."""
        shared_mean = covariance.times(direction) - noise * direction
        nu = (mean - shared_mean) / np.sqrt(noise)
        return cls(direction, nu, float(np.sqrt(max(direction @ shared_mean, 0))))

    def separation(self, budget: int) -> float:
        """About Φ̄⁻¹ of the split's optimal error, from a Gaussian approximation."""
        strength = np.abs(self.nu)
        level = balanced_level(strength, budget)
        mean, variance = Strengths.rounded_down(strength, _RANKING_STEP).moments(-level, level)
        margin = max(mean - 2 * budget * level, 0)
        return float(np.hypot(margin / (np.sqrt(variance) + TINY), self.trusted))


def hardest_split(mean: Array, covariance: Covariance, noise: Array, budget: int) -> MeanSplit:
    """The split with the highest optimal error, as far as a short search finds it.

    With no adversary it is v = Σ⁻¹μ. An adversary makes the columns worth less than trusted
    evidence, so more of the mean should go to them. At the best v, each column counts as if its
    noise were Dᵢ/Pᵢ, where Pᵢ is the chance that its term is not clipped. The search solves for
    that v at a given clip level, and bisects for the level that the budget calls for.
    """
    splits = [MeanSplit.along(covariance.solve(mean), mean, covariance, noise)]
    norm = np.sqrt(splits[0].direction @ mean)
    high = norm * (norm + _FAR)
    low = _LOWEST_LEVEL * high
    for _ in range(_BISECTIONS):
        level = np.sqrt(low) * np.sqrt(high)
        split = splits[-1]
        for _ in range(_SOLVES):
            added_noise = noise * (1 / _unclipped(np.abs(split.nu), level) - 1)
            split = MeanSplit.along(
                covariance.plus(added_noise).solve(mean), mean, covariance, noise
            )
        splits.append(split)
        if flip_chances(np.abs(split.nu), level).sum() > 2 * budget:
            low = level
        else:
            high = level
    return min(splits, key=lambda split: split.separation(budget))


def flip_chances(strength: Array, level: float) -> Array:
    """For each column, the chance that it must be flipped to hide all evidence past `level`.

    It is E max(0, 1 − e^(2(level − z))), for the column's term z ~ N(ν², ν²).
    """
    edge = level / (strength + TINY)
    above_mean = np.clip(edge - strength, -UNDERFLOW, UNDERFLOW)
    # e^(2·level) · Φ̄(edge + ν), in a form that cannot overflow.
    kept = density(above_mean) * np.sqrt(np.pi / 2) * erfcx((edge + strength) / np.sqrt(2))
    return ndtr(-above_mean) - kept


def balanced_level(strength: Array, budget: int) -> float:
    """The clip level at which 2k columns are flipped on average, or 0 if fewer always are."""

    def surplus(level: float) -> float:
        return float(flip_chances(strength, level).sum() - 2 * budget)

    if surplus(0) <= 0:
        return 0.0
    # Twice the strongest term's reach, since rounding can lose `_FAR` beside a huge strength.
    highest = 2 * strength.max() * (strength.max() + _FAR)
    return float(brentq(surplus, 0, highest, rtol=_LEVEL_TOLERANCE, disp=False))


def _unclipped(strength: Array, level: float) -> Array:
    """The chance that each column's term lies within ±`level`."""
    edge = level / (strength + TINY)
    return np.maximum(ndtr(edge - strength) - ndtr(-edge - strength), _LEAST_UNCLIPPED)


def plain_strengths(mix: GaussianMixture) -> Iterator[Array]:
    """|ν| of diagonal models with all of the mean and no more noise than `mix` (Lemma D.1).

    One has a multiple of the columns' variances. The other has a multiple of their variances given
    all other columns, which is closer when only some columns are strongly correlated.
    """
    correlation = mix.dependence
    assert correlation is not None
    yield np.abs(mix.u) / np.sqrt(mix.zeta_min)
    if mix.zeta_min > SINGULAR:
        scale = np.sqrt(correlation.inverse_diagonal)
        least = correlation.scaled(scale).least_eigenvalue()
        if least > 0:
            yield np.abs(mix.u) * scale / np.sqrt(least)


def independent_noise(mix: GaussianMixture, budget: int) -> Array | None:
    """The diagonal of a large D ⪯ Σ, or None if rounding leaves none that is certain."""
    correlation = mix.dependence
    assert correlation is not None
    if isinstance(correlation, FactorCovariance):
        return correlation.noise
    if mix.zeta_min <= SINGULAR:
        return None
    start = _fitted(1 / correlation.inverse_diagonal, correlation)
    if start is None:
        return None
    return _fitted(_enlarged(start / 2, mix.u, correlation, budget), correlation)


def _fitted(noise: Array, correlation: FullCovariance) -> Array | None:
    """The largest multiple of `noise` that is ⪯ Σ. This check alone makes the bound sound."""
    least = correlation.scaled(1 / np.sqrt(noise)).least_eigenvalue()
    return least * noise if least > 0 else None


def _enlarged(noise: Array, mean: Array, correlation: FullCovariance, budget: int) -> Array:
    """Newton's method for the maximum of Σ αᵢ log Dᵢ + η log det(Σ − D), as η shrinks.

    The second term is a barrier that keeps D ⪯ Σ. The importance αᵢ is how often the adversary
    would change column i, since that is where more noise raises the bound.
    """
    d = len(noise)
    weights = np.abs(correlation.solve(mean))
    inverse = _inverse_of_rest(correlation, noise)
    gap = _FIRST_GAP
    next_gap = _FIRST_GAP
    for _ in range(_MOST_STEPS):
        if inverse is None or gap < _LAST_GAP:
            break
        importance = _importance(weights * np.sqrt(noise), budget)
        scaled_inverse = inverse * np.outer(np.sqrt(noise), np.sqrt(noise))
        gradient = importance - next_gap / d * np.diag(scaled_inverse)
        # With the old weight in the Hessian, the step follows the path of the maxima as η shrinks.
        hessian = np.diag(importance) + gap / d * scaled_inverse**2
        growth = linalg.cho_solve(linalg.cho_factor(hessian), gradient)

        gap = next_gap
        for halvings in range(_MOST_HALVINGS):  # noqa: B007
            # A step is taken only if one that is a third longer would still be inside.
            if _is_inside(correlation, noise * (1 + 4 / 3 * growth)):
                noise = noise * (1 + growth)
                break
            growth /= 2
        if not halvings:
            next_gap = gap * _SHRINK
        inverse = _inverse_of_rest(correlation, noise)
    return noise


def _importance(strength: Array, budget: int) -> Array:
    """Each column's share of the adversary's changes."""
    flips = np.maximum(flip_chances(strength, balanced_level(strength, budget)), 0)
    total = flips.sum() or 1.0
    return (1 - _EVEN_SHARE) * flips / total + _EVEN_SHARE / len(strength)


def _is_inside(correlation: FullCovariance, noise: Array) -> bool:
    """Whether D is positive and Σ − D is positive definite."""
    if noise.min() <= 0:
        return False
    _, failed = linalg.lapack.dpotrf(correlation.plus(-noise).matrix)
    return not failed


def _inverse_of_rest(correlation: FullCovariance, noise: Array) -> Array | None:
    """(Σ − D)⁻¹, or None if rounding makes Σ − D look indefinite."""
    root, failed = linalg.lapack.dpotrf(correlation.plus(-noise).matrix)
    if failed:
        return None
    upper, _ = linalg.lapack.dpotri(root)
    return upper + np.triu(upper, 1).T
