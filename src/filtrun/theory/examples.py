"""The paper's three families of models with their limits, and one family with shared factors."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtr

from filtrun.data import limits
from filtrun.theory.asymptotics import plain, within
from filtrun.theory.mixture import GaussianMixture, factor_mixture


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
    c = within(c, "c")
    if _known(name) == "blocks":
        return plain(c**2 / 2)
    return plain(np.full(c.shape, 0.5))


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
    alpha = within(alpha, "alpha")
    if _known(name) == "blocks":
        squares_left = np.maximum(1 - 2 * alpha, 0.0)
    else:
        squares_left = np.where(alpha <= 0.5, 1.0, 0.0)
    return plain(ndtr(-np.sqrt(squares_left)))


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
