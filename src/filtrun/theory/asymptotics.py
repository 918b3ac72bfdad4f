"""Section 3.3: where the two bounds meet under a diagonal covariance, and the example models.

λ_c and Ψ_d are taken from ν/‖ν‖₂ with its columns in descending order, so any norm will do.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.theory.mixture import GaussianMixture, factor_mixture

# A running sum of a million squares is off by less than this share, and must still reach c².
_SLACK = 1e-10


@dataclass(frozen=True)
class BudgetBound:
    """A bound on the optimal robust error, and the budget at which it holds.

    Attributes
    ----------
    budget : float
        The number of changed columns, which need not be whole.
    error : float
        The bound. It may be below 0 or above 1, and then says nothing.

    Examples
    --------
    >>> from filtrun import theory
    >>> bound = theory.lower_bound_at(theory.uniform(100), c=1)
    >>> round(bound.budget, 2), round(bound.error, 3)
    (46.05, 0.283)
    """

    budget: float
    error: float


def lambda_c(mix: GaussianMixture, c: Any) -> Any:
    """λ_c of (3.13): the fewest of the strongest columns that hold a share c of ‖ν‖₂.

    Parameters
    ----------
    mix : GaussianMixture
        A model with a diagonal covariance.
    c : float or array
        Shares, from 0 to 1.

    Returns
    -------
    int or ndarray
        The number of columns, for each share.

    Examples
    --------
    >>> from filtrun import theory
    >>> theory.lambda_c(theory.uniform(100), 0.5)
    25
    """
    return _plain(_columns_holding(_descending(mix), _within(c, "c")))


def psi(mix: GaussianMixture, c: Any) -> Any:
    """Ψ_d(c) = log_d ‖ν_[1:λ_c]‖₁ of (3.17).

    Erasing a share c of ‖ν‖₂ takes a budget of about d to this power.

    Parameters
    ----------
    mix : GaussianMixture
        A model with a diagonal covariance.
    c : float or array
        Shares, from 0 to 1. At 0 the result is the limit from above.

    Returns
    -------
    float or ndarray
        The power, for each share.

    Examples
    --------
    >>> from filtrun import theory
    >>> round(theory.psi(theory.uniform(100), 1), 3)
    0.5
    """
    nu = _descending(mix)
    count = np.maximum(_columns_holding(nu, _within(c, "c")), 1)
    # For one share, a plain sum is several times faster than a running one.
    total = np.cumsum(nu)[count - 1] if count.ndim else nu[: int(count)].sum()
    return _plain(np.log(total) / log_dim(mix))


def psi_inverse(mix: GaussianMixture, alpha: Any) -> Any:
    """(3.18) for Ψ_d: inf {Φ̄(‖ν‖₂√(1 − c²)) : Ψ_d(c) ≥ α}, or ½ if there is no such c.

    Parameters
    ----------
    mix : GaussianMixture
        A model with a diagonal covariance.
    alpha : float or array
        Powers from 0 to 1, each of which stands for the budget d^α.

    Returns
    -------
    float or ndarray
        The Bayes error of the columns that this budget cannot erase, for each power.

    Examples
    --------
    >>> from filtrun import theory
    >>> theory.psi_inverse(theory.uniform(100), [0.25, 0.75]).round(3)
    array([0.203, 0.5  ])
    """
    nu = _descending(mix)
    budget = np.exp(_within(alpha, "alpha") * log_dim(mix))
    first_left = np.searchsorted(np.cumsum(nu), budget * (1 - _SLACK))
    squares_from = np.cumsum(np.square(nu[::-1]))[::-1]
    squares_left = np.where(first_left < len(nu), squares_from.take(first_left, mode="clip"), 0)
    return _plain(ndtr(-mix.norm * np.sqrt(squares_left)))


def upper_bound_at(mix: GaussianMixture, c: float) -> BudgetBound:
    """Theorem 3.13, part 1: an upper bound at the budget ‖ν_[1:λ_c]‖₁ / (‖ν‖₂ log d).

    It is Corollary 3.5 for F = [λ_c : d]. With ‖ν‖₂ = 1 it is the formula as printed.

    Parameters
    ----------
    mix : GaussianMixture
        A model with a diagonal covariance.
    c : float
        The share of ‖ν‖₂ that the classifier gives up: 0 or more, and below 1.

    Returns
    -------
    BudgetBound
        The budget, and a number that the optimal error does not exceed there.

    Examples
    --------
    >>> from filtrun import theory
    >>> bound = theory.upper_bound_at(theory.uniform(10_000), 0.5)
    >>> round(bound.budget, 2), round(bound.error, 2)
    (2.71, 1.23)
    """
    nu = _descending(mix)
    log_d = log_dim(mix)
    count = int(_columns_holding(nu, _within(c, "c")))
    if c == 1:
        raise ValueError("Part 1 of Theorem 3.13 needs c below 1.")
    tail = np.sqrt(2 * log_d)
    share_left = np.sqrt(1 - c * c)
    strongest_left = mix.norm * nu[max(count - 1, 0)]
    loss = 8 * (tail + max(tail, strongest_left)) / (share_left * log_d)
    error = 1 / tail + ndtr(loss - mix.norm * share_left)
    return BudgetBound(budget=float(nu[:count].sum() / log_d), error=float(error))


def lower_bound_at(mix: GaussianMixture, c: float) -> BudgetBound:
    """Theorem 3.13, part 2: a lower bound at the budget ‖ν_[1:λ_c]‖₁ log d.

    Parameters
    ----------
    mix : GaussianMixture
        A model with a diagonal covariance.
    c : float
        The share of ‖ν‖₂ that the adversary erases: above 0, and 1 or less.

    Returns
    -------
    BudgetBound
        The budget, and a number that the optimal error is not below there.

    Examples
    --------
    >>> from filtrun import theory
    >>> bound = theory.lower_bound_at(theory.uniform(10_000), 0.5)
    >>> round(bound.budget), round(bound.error, 3)
    (230, 0.085)
    """
    nu = _descending(mix)
    log_d = log_dim(mix)
    count = int(_columns_holding(nu, _within(c, "c")))
    if c == 0:
        raise ValueError("Part 2 of Theorem 3.13 needs c above 0.")
    error = ndtr(-mix.norm * np.sqrt(1 - c * c)) - 1 / log_d
    return BudgetBound(budget=float(mix.norm * nu[:count].sum() * log_d), error=float(error))


def log_dim(mix: GaussianMixture) -> float:
    """log d, which the paper's formulas divide by."""
    if mix.dim < 2:
        raise ValueError("The paper's bounds divide by log d, and need at least 2 columns.")
    return float(np.log(mix.dim))


def _within(value: Any, name: str) -> Array:
    """A number or an array of numbers, if all are from 0 to 1."""
    array = np.asarray(value, float)
    if not ((array >= 0) & (array <= 1)).all():
        raise ValueError(f"{name} must be from 0 to 1, and is {value!r}.")
    return array


def _plain(result: Any) -> Any:
    """A Python number for one value, and otherwise the array."""
    return result if np.ndim(result) else result.item()


def _descending(mix: GaussianMixture) -> Array:
    """|ν| / ‖ν‖₂, from the strongest column down."""
    mix.require_diagonal("Section 3.3")
    if not mix.norm:
        raise ValueError("mean is 0 in every column, so ν has no direction to take λ_c from.")
    nu = np.abs(mix.u)
    nu /= mix.norm
    nu.sort()
    return nu[::-1]


def _columns_holding(nu: Array, c: Array) -> Array:
    """λ_c for each share c, from a descending ν."""
    squares = np.square(nu)
    np.cumsum(squares, out=squares)
    last_needed = np.searchsorted(squares, c * c * squares[-1] * (1 - _SLACK))
    count = np.where(c > 0, last_needed + 1, 0)
    # The whole norm takes every column that is not 0, even one that the slack would let go.
    zeros = np.searchsorted(nu[::-1], 0, side="right")
    return np.where(c == 1, len(nu) - zeros, count)


def uniform(d: int) -> GaussianMixture:
    """Example 3.6: every column has the mean 1/√d.

    Parameters
    ----------
    d : int
        The number of columns.

    Returns
    -------
    GaussianMixture
        The model, with Σ = I and ‖ν‖₂ = 1.

    Examples
    --------
    >>> from filtrun import theory
    >>> theory.uniform(4).mean
    array([0.5, 0.5, 0.5, 0.5])
    """
    d = _dimension(d, least=1)
    return GaussianMixture(np.ones(d) / np.sqrt(d))


def spike(d: int) -> GaussianMixture:
    """Example 3.7: the first column has the mean d^(−1/3), and the others share the rest.

    Parameters
    ----------
    d : int
        The number of columns, 2 or more.

    Returns
    -------
    GaussianMixture
        The model, with Σ = I and ‖ν‖₂ = 1.

    Examples
    --------
    >>> from filtrun import theory
    >>> theory.spike(1000).mean[:3].round(3)
    array([0.1  , 0.031, 0.031])
    """
    d = _dimension(d, least=2)
    mean = np.full(d, np.sqrt((1 - d ** (-2 / 3)) / (d - 1)))
    mean[0] = d ** (-1 / 3)
    return GaussianMixture(mean)


def blocks(d: int) -> GaussianMixture:
    """Example 3.21: n blocks of 1, 2, 4, … equal columns, each block with the same share of ‖ν‖₂².

    Block i = 1, …, n has 2^(i−1) columns, with the mean (n·2^(i−1))^(−1/2).

    Parameters
    ----------
    d : int
        The number of columns, which must be 2ⁿ − 1.

    Returns
    -------
    GaussianMixture
        The model, with Σ = I and ‖ν‖₂ = 1.

    Examples
    --------
    >>> from filtrun import theory
    >>> theory.blocks(7).mean.round(2)
    array([0.58, 0.41, 0.41, 0.29, 0.29, 0.29, 0.29])
    """
    n = _dimension(d, least=1).bit_length()
    if d != 2**n - 1:
        raise ValueError(
            f"blocks needs d = 2ⁿ − 1, and d is {d}. Use {2 ** (n - 1) - 1} or {2**n - 1}."
        )
    sizes = 2 ** np.arange(n)
    return GaussianMixture(np.repeat((n * sizes) ** -0.5, sizes))


def shared_factors(d: int, factors: int, scale: float = 1.0, share: float = 0.2) -> GaussianMixture:
    """A factor model with ‖ν‖₂ = 1, the noise 1, and fixed random loadings from N(0, scale²).

    About a `share` of ‖ν‖₂² lies along the first factor, if the factors are strong. The rest is
    spread over the columns in equal parts with random signs.
    """
    rng = np.random.default_rng(0)
    loadings = scale * rng.standard_normal((d, factors))
    signs = rng.choice([-1.0, 1.0], d)
    mean = np.sqrt((1 - share) / d) * signs + np.sqrt(share) * loadings[:, 0]
    return factor_mixture(mean / factor_mixture(mean, 1, loadings).norm, 1, loadings)


EXAMPLES: dict[str, Callable[[int], GaussianMixture]] = {
    "uniform": uniform,
    "spike": spike,
    "blocks": blocks,
}


def example(name: str, d: int) -> GaussianMixture:
    """The example with this name, in d columns."""
    return EXAMPLES[_known(name)](d)


def psi_limit(name: str, c: Any) -> Any:
    """Ψ∞(c) of Theorem 3.18: the limit of `psi` for an example, as d grows.

    Parameters
    ----------
    name : "uniform", "spike" or "blocks"
        The example.
    c : float or array
        Shares of ‖ν‖₂, from 0 to 1.

    Returns
    -------
    float or ndarray
        c²/2 for "blocks", and ½ for the other two.

    Examples
    --------
    >>> from filtrun import theory
    >>> theory.psi_limit("blocks", 0.5)
    0.125
    """
    c = _within(c, "c")
    return _plain(np.where(_known(name) == "blocks", c**2 / 2, 0.5))


def error_limit(name: str, alpha: Any) -> Any:
    """Ψ∞⁻¹(α) of Corollary 3.19: the limit of L*(d^α) for an example, away from a jump.

    Parameters
    ----------
    name : "uniform", "spike" or "blocks"
        The example.
    alpha : float or array
        Powers from 0 to 1, each of which stands for the budget d^α.

    Returns
    -------
    float or ndarray
        Up to α = ½, it is Φ̄(√(1 − 2α)) for "blocks" and Φ̄(1) for the other two. Above that it
        is ½. The square root corrects the formula that Example 3.21 prints.

    Examples
    --------
    >>> from filtrun import theory
    >>> theory.error_limit("uniform", [0.4, 0.6]).round(3)
    array([0.159, 0.5  ])
    """
    alpha = _within(alpha, "alpha")
    if _known(name) == "blocks":
        squares_left = np.maximum(1 - 2 * alpha, 0.0)
    else:
        squares_left = np.where(alpha <= 0.5, 1.0, 0.0)
    return _plain(ndtr(-np.sqrt(squares_left)))


def _known(name: str) -> str:
    if name not in EXAMPLES:
        raise ValueError(f"{name!r} is not an example. Use one of {', '.join(EXAMPLES)}.")
    return name


def _dimension(d: int, least: int) -> int:
    d = limits.whole_number(d, "d")
    limits.require(d, limits.COLUMNS, "columns", "Use a lower d.")
    if d < least:
        raise ValueError(f"d must be at least {least}, and is {d}.")
    return d
