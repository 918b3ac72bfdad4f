"""Filtration: the paper's ways to choose F, the units that a classifier keeps.

Every F here is nested: it drops the r strongest units. A unit's `strength` is |ν| for a column,
and the norm of that for a group. Units of strength 0 are never kept.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from filtrun.arrays import Array
from filtrun.theory.clipping import Strengths, density
from filtrun.theory.mixture import GaussianMixture

# A search over r steps by half of r, but by no more than this part of the whole range.
_FEWEST_STEPS = 8
# Strengths within this share of each other rank the sets alike, and are counted as one.
_RANKING_STEP = 0.01
# No term is this many standard deviations from its mean.
_FAR = 10
# A threshold is found to this share of the weakest column's standard deviation.
_THRESHOLD_TOLERANCE = 1e-6
# These keep a quotient finite where no term is near the threshold, or none varies.
_LEAST_CROWDING = 1e-300
_LEAST_SPREAD = 1e-9


def without_strongest(strength: Array, r: int) -> Array:
    """The mask of the units that remain when the r strongest are dropped."""
    kept = strength > 0
    kept[np.argsort(-strength, kind="stable")[:r]] = False
    return kept


def drop_counts(strength: Array, budget: int) -> Iterator[int]:
    """Values of r that leave more than 2k units: each of the first few, then ever further apart."""
    most = int(np.count_nonzero(strength)) - 2 * budget - 1
    r = 0
    while r <= max(most, 0):
        yield r
        r += max(1, min(r // 2, most // _FEWEST_STEPS))


def nested_sets(strength: Array, budget: int) -> Iterator[Array]:
    """F for each of the `drop_counts`."""
    return (without_strongest(strength, r) for r in drop_counts(strength, budget))


def keep_by_error(strength: Array, budget: int) -> Array:
    """The nested F with the lowest robust error under a diagonal covariance, without sampling."""
    ascending = np.sort(strength[strength > 0])
    if len(ascending) <= 2 * budget or not budget:
        return strength > 0

    def score(r: int) -> float:
        remaining = Strengths.rounded_down(ascending[: len(ascending) - r], _RANKING_STEP)
        return _worst_margin_score(remaining, 2 * budget)

    return without_strongest(strength, max(drop_counts(strength, budget), key=score))


def _worst_margin_score(columns: Strengths, cut: int) -> float:
    """Mean over deviation of FilTrun's worst margin, the sum without the `cut` largest terms.

    That sum is the maximum over t of Σ min(zᵢ, t) − cut·t, which is expanded to second order about
    the t that `cut` terms exceed on average.
    """
    nu = columns.nu
    count = columns.count
    if count.sum() <= cut:
        return -np.inf

    def surplus(t: float) -> float:
        return count @ ndtr(nu - t / nu) - cut

    far = nu[-1] * (nu[-1] + _FAR)
    t = brentq(surplus, -far, far, xtol=_THRESHOLD_TOLERANCE * nu[0], disp=False)
    mean, variance = columns.moments(-far, t)
    above = ndtr(nu - t / nu)
    crowding = count @ (density(t / nu - nu) / nu)
    # What each row gains by its own best t, over the t that is best on average.
    gain = count @ (above * (1 - above)) / (2 * crowding + _LEAST_CROWDING)
    return float((mean - cut * t + gain) / (np.sqrt(variance) + _LEAST_SPREAD * nu[0]))


def keep_by_rule(strength: Array, budget: int) -> Array:
    """Remark 3.15: F = [r(k) : d], with r(k) the first r at which ‖ν_[1:r]‖₁ ≥ k log d."""
    descending = -np.sort(-strength) / (np.linalg.norm(strength) or 1)
    dropped = int(np.searchsorted(descending.cumsum(), budget * np.log(len(strength))))
    kept = without_strongest(strength, dropped)
    if budget and kept.sum() <= 2 * budget:
        raise ValueError(
            f'keep="rule" (Remark 3.15) leaves {kept.sum()} columns, and budget={budget} needs '
            f'{2 * budget + 1}. Use keep="search", or a lower budget.'
        )
    return kept


def bound_argument(norm: Any, peak: Any, u_peak: Any, budget: int, d: int) -> Any:
    """The argument of Φ̄ in Theorem 3.2, for any norm of ν.

    `norm` is ‖ν(F)‖₂, `peak` is ‖Σ̃_F^(1/2) Σ_F^(−1/2)‖∞ ‖ν(F)‖∞, and `u_peak` is ‖u_F‖∞.
    """
    tail = np.sqrt(2 * np.log(d))
    return norm - 8 * budget * (tail + np.maximum(tail, u_peak)) * peak / norm


def full_bound_argument(mix: GaussianMixture, kept: Array, budget: int) -> float:
    """`bound_argument` for one F under a full covariance."""
    assert mix.dependence is not None
    sigma = mix.sigma[kept]
    nu, row_sums = mix.dependence.part(kept).scaled(sigma).inverse_root(mix.mean[kept])
    peak = (sigma * row_sums).max() * np.abs(nu).max()
    u_peak = np.abs(mix.u[kept]).max()
    return float(bound_argument(np.linalg.norm(nu), peak, u_peak, budget, mix.dim))


def keep_by_bound(strength: Array, budget: int, mix: GaussianMixture | None = None) -> Array:
    """Remark 3.4: the F with the lowest upper bound.

    That is exact for a diagonal covariance (Corollary 3.5). Given a `mix` with a full one, it is a
    search over nested sets.
    """
    if not strength.any():
        return strength > 0
    if mix is not None and not mix.is_diagonal:
        return max(nested_sets(strength, budget), key=lambda F: full_bound_argument(mix, F, budget))
    return without_strongest(strength, int(np.argmax(nested_arguments(strength, budget))))


def nested_arguments(strength: Array, budget: int) -> Array:
    """Corollary 3.5's argument for r = 0, 1, …, while more than 2k units remain."""
    ascending = np.sort(strength)
    ascending = ascending[np.searchsorted(ascending, 0, side="right") :]
    norms = np.sqrt(np.cumsum(ascending * ascending))
    smallest_set = min(2 * budget, len(ascending) - 1)
    peaks = ascending[smallest_set:]
    norms = np.maximum(norms[smallest_set:], peaks)  # Squares may underflow.
    # ‖u_F‖∞ matters only above √(2 log d), which is above 1. Leaving it out spares a pass.
    u_peaks = peaks if peaks[-1] > 1 else 0
    return bound_argument(norms, peaks, u_peaks, budget, max(len(strength), 2))[::-1]
