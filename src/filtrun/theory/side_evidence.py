"""Splitting a correlated row into independent columns and evidence that cannot be corrupted.

Write Σ = D + R, with D diagonal and R a covariance. For any vector v, a row is the sum of two
independent parts:

    x = (y·(μ − Rv) + ε) + s,    ε ~ N(0, D),    s ~ N(y·Rv, R).

A classifier that is handed s, uncorrupted, can only do better. It then faces a diagonal model with
ν = D^(−1/2)(μ − Rv), beside trusted evidence of the strength √(vᵀRv). So the optimal error of that
problem is a lower bound for every v, and this module looks for the v that makes it highest.
docs/bracket.md has the proof.

Everything here is in standardised columns, where μ is `mix.u` and Σ is the correlation matrix.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import erfcx, ndtr

from filtrun.arrays import Array
from filtrun.theory.clipping import Strengths, density
from filtrun.theory.covariances import Covariance

# No term is this many standard deviations from its mean.
_FAR = 8
# The normal density is 0 in float64 beyond this many standard deviations.
_UNDERFLOW = 40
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
# Keeps a quotient finite for a column of strength 0.
_TINY = 1e-100


@dataclass(frozen=True)
class Split:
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
    def along(cls, direction: Array, mean: Array, covariance: Covariance, noise: Array) -> "Split":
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
        return float(np.hypot(margin / (np.sqrt(variance) + _TINY), self.trusted))


def hardest_split(mean: Array, covariance: Covariance, noise: Array, budget: int) -> Split:
    """The split with the highest optimal error, as far as a short search finds it.

    With no adversary it is v = Σ⁻¹μ. An adversary makes the columns worth less than trusted
    evidence, so more of the mean should go to them. At the best v, each column counts as if its
    noise were Dᵢ/Pᵢ, where Pᵢ is the chance that its term is not clipped. The search solves for
    that v at a given clip level, and bisects for the level that the budget calls for.
    """
    splits = [Split.along(covariance.solve(mean), mean, covariance, noise)]
    norm = np.sqrt(splits[0].direction @ mean)
    high = norm * (norm + _FAR)
    low = _LOWEST_LEVEL * high
    for _ in range(_BISECTIONS):
        level = np.sqrt(low) * np.sqrt(high)
        split = splits[-1]
        for _ in range(_SOLVES):
            added_noise = noise * (1 / _unclipped(np.abs(split.nu), level) - 1)
            split = Split.along(covariance.plus(added_noise).solve(mean), mean, covariance, noise)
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
    edge = level / (strength + _TINY)
    above_mean = np.clip(edge - strength, -_UNDERFLOW, _UNDERFLOW)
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
    edge = level / (strength + _TINY)
    return np.maximum(ndtr(edge - strength) - ndtr(-edge - strength), _LEAST_UNCLIPPED)
