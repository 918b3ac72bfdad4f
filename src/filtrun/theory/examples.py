"""The paper's three families of models, each with Σ = I and ‖ν‖₂ = 1, and their limits."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtr

from filtrun.data import limits
from filtrun.theory.asymptotics import plain, within
from filtrun.theory.mixture import GaussianMixture


def uniform(d: int) -> GaussianMixture:
    """Example 3.6: every column has the mean 1/√d."""
    return GaussianMixture(np.ones(_dimension(d, least=1)) / np.sqrt(d))


def spike(d: int) -> GaussianMixture:
    """Example 3.7: the first column has the mean d^(−1/3), and the others share the rest."""
    mean = np.full(_dimension(d, least=2), np.sqrt((1 - d ** (-2 / 3)) / (d - 1)))
    mean[0] = d ** (-1 / 3)
    return GaussianMixture(mean)


def blocks(d: int) -> GaussianMixture:
    """Example 3.21: for d = 2ⁿ − 1, block i = 1…n has 2^(i−1) columns of (n·2^(i−1))^(−1/2)."""
    n = _dimension(d, least=1).bit_length()
    if d != 2**n - 1:
        raise ValueError(
            f"blocks needs d = 2ⁿ − 1, and d is {d}. Use {2 ** (n - 1) - 1} or {2**n - 1}."
        )
    sizes = 2 ** np.arange(n)
    return GaussianMixture(np.repeat((n * sizes) ** -0.5, sizes))


EXAMPLES: dict[str, Callable[[int], GaussianMixture]] = {
    "uniform": uniform,
    "spike": spike,
    "blocks": blocks,
}


def example(name: str, d: int) -> GaussianMixture:
    """The example with this name, in d columns."""
    return EXAMPLES[_known(name)](d)


def psi_limit(name: str, c: Any) -> Any:
    """Ψ∞(c) of Theorem 3.18 for an example: c²/2 for "blocks", and ½ for the other two."""
    c = within(c, "c")
    return plain(c**2 / 2 if _known(name) == "blocks" else np.full(c.shape, 0.5))


def error_limit(name: str, alpha: Any) -> Any:
    """Ψ∞⁻¹(α) of Corollary 3.19 for an example: the limit of L*(d^α), away from a jump.

    Up to α = ½ it is Φ̄(√(1 − 2α)) for "blocks" and Φ̄(1) for the other two, and then it is ½.
    """
    alpha = within(alpha, "alpha")
    left = 1 - 2 * alpha if _known(name) == "blocks" else alpha <= 0.5
    return plain(ndtr(-np.sqrt(np.maximum(left, 0.0))))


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
