"""Section 3.3: where the two bounds meet, under a diagonal covariance.

λ_c and Ψ_d are taken from ν/‖ν‖₂ with its columns in descending order, so any norm will do.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from filtrun.arrays import Array
from filtrun.theory.mixture import GaussianMixture

# A running sum of a million squares is off by less than this share, and must still reach c².
_SLACK = 1e-10


@dataclass(frozen=True)
class BudgetBound:
    """A bound, `error`, on the optimal robust error at `budget`, which need not be whole."""

    budget: float
    error: float


def lambda_c(mix: GaussianMixture, c: Any) -> Any:
    """λ_c of (3.13): the fewest of the strongest columns that hold a share c of ‖ν‖₂."""
    return plain(_count(_descending(mix), within(c, "c")))


def psi(mix: GaussianMixture, c: Any) -> Any:
    """Ψ_d(c) = log_d ‖ν_[1:λ_c]‖₁ of (3.17). At c = 0 it is its limit from above."""
    nu = _descending(mix)
    count = np.maximum(_count(nu, within(c, "c")), 1)
    total = np.cumsum(nu)[count - 1] if count.ndim else nu[: int(count)].sum()
    return plain(np.log(total) / log_dim(mix))


def psi_inverse(mix: GaussianMixture, alpha: Any) -> Any:
    """(3.18) for Ψ_d: inf {Φ̄(‖ν‖₂√(1 − c²)) : Ψ_d(c) ≥ α}, or ½ if there is no such c."""
    nu = _descending(mix)
    needed = np.exp(within(alpha, "alpha") * log_dim(mix)) * (1 - _SLACK)
    first = np.searchsorted(np.cumsum(nu), needed)
    rest = np.cumsum(np.square(nu[::-1]))[::-1].take(first, mode="clip") * (first < len(nu))
    return plain(ndtr(-mix.norm * np.sqrt(rest)))


def upper_bound_at(mix: GaussianMixture, c: float) -> BudgetBound:
    """Theorem 3.13, part 1, for 0 ≤ c < 1: the bound at the budget ‖ν_[1:λ_c]‖₁ / (‖ν‖₂ log d).

    It is Corollary 3.5 for F = [λ_c : d]. With ‖ν‖₂ = 1 it is the formula as printed.
    """
    nu, log = _descending(mix), log_dim(mix)
    count = int(_count(nu, within(c, "c")))
    if c == 1:
        raise ValueError("Part 1 of Theorem 3.13 needs c below 1.")
    tail, left = np.sqrt(2 * log), np.sqrt(1 - c * c)
    loss = 8 * (tail + max(tail, mix.norm * nu[max(count - 1, 0)])) / (left * log)
    error = 1 / tail + ndtr(loss - mix.norm * left)
    return BudgetBound(float(nu[:count].sum() / log), float(error))


def lower_bound_at(mix: GaussianMixture, c: float) -> BudgetBound:
    """Theorem 3.13, part 2, for 0 < c ≤ 1: the bound at the budget ‖ν_[1:λ_c]‖₁ log d."""
    nu, log = _descending(mix), log_dim(mix)
    count = int(_count(nu, within(c, "c")))
    if c == 0:
        raise ValueError("Part 2 of Theorem 3.13 needs c above 0.")
    error = ndtr(-mix.norm * np.sqrt(1 - c * c)) - 1 / log
    return BudgetBound(float(mix.norm * nu[:count].sum() * log), float(error))


def log_dim(mix: GaussianMixture) -> float:
    """log d, which the paper's formulas divide by."""
    if mix.dim < 2:
        raise ValueError("The paper's bounds divide by log d, and need at least 2 columns.")
    return float(np.log(mix.dim))


def within(value: Any, name: str) -> Array:
    """A number or an array of numbers, if all are from 0 to 1."""
    array = np.asarray(value, float)
    if not ((array >= 0) & (array <= 1)).all():
        raise ValueError(f"{name} must be from 0 to 1, and is {value!r}.")
    return array


def plain(result: Any) -> Any:
    """A Python number for one value, and otherwise the array."""
    return result if np.ndim(result) else result.item()


def _descending(mix: GaussianMixture) -> Array:
    mix.require_diagonal("Section 3.3")
    if not mix.norm:
        raise ValueError("mean is 0 in every column, so ν has no direction to take λ_c from.")
    nu = np.abs(mix.u)
    nu /= mix.norm
    nu.sort()
    return nu[::-1]


def _count(nu: Array, c: Array) -> Array:
    squares = np.square(nu)
    np.cumsum(squares, out=squares)
    count = np.searchsorted(squares, c * c * squares[-1] * (1 - _SLACK)) + (c > 0)
    return np.where(c == 1, len(nu) - np.searchsorted(nu[::-1], 0, side="right"), count)
