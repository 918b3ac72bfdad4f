"""Diagonal matrices D ⪯ Σ: the noise that the columns can be said to have independently.

D ⪯ Σ means that Σ − D is still a covariance. Every such D gives a lower bound, and a larger one
gives a higher bound. Everything here is in standardised columns.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from filtrun.arrays import Array
from filtrun.theory.covariances import FactorCovariance, FullCovariance
from filtrun.theory.mixture import GaussianMixture
from filtrun.theory.side_evidence import balanced_level, flip_chances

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
        pressure = inverse * np.outer(np.sqrt(noise), np.sqrt(noise))
        gradient = importance - next_gap / d * np.diag(pressure)
        # With the old weight in the Hessian, the step follows the path of the maxima as η shrinks.
        hessian = np.diag(importance) + gap / d * pressure**2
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
