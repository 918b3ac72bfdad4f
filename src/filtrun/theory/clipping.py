"""The clipped classifier's robust error under a diagonal covariance, without sampling.

For the true class zᵢ ~ N(νᵢ², νᵢ²), and k changes lower S = Σ clip(zᵢ, −c, c) by at most 2kc.
So the robust error is at most P(S ≤ 2kc), which the terms' characteristic functions give.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import ndtr, wofz

from filtrun.arrays import Array

# S is sub-Gaussian, and is taken to lie within this many of its scales from its mean.
_WINDOW = 6.5
# A frequency is dropped, and paid for, once its characteristic function is known to be below this.
_NEGLIGIBLE = 1e-12
# Far more than the rounding of a million factors, each good to 1e-13, can add up to.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Strengths:
    """The distinct values of |ν| other than 0, ascending, and how many columns have each."""

    nu: Array
    count: Array

    @classmethod
    def rounded_down(cls, strength: Array, step: float) -> Self:
        """Columns within a share `step` of each other all count as the weakest of them."""
        nu = np.sort(strength[strength > 1e-100])
        starts = np.flatnonzero(np.diff(np.floor(np.log(nu) / step), prepend=-np.inf))
        return cls(nu[starts], np.diff(starts, append=len(nu)))

    def moments(self, low: float, high: float) -> tuple[float, float]:
        """The mean and the variance of Σ clip(zᵢ, low, high)."""
        nu = self.nu
        a, b = np.clip(low / nu - nu, -40, 40), np.clip(high / nu - nu, -40, 40)
        below, above, at_a, at_b = ndtr(a), ndtr(-b), density(a), density(b)
        first = a * below + b * above + at_a - at_b
        second = a * a * below + b * b * above + ndtr(b) - below + a * at_a - b * at_b
        mean = np.clip(nu * (nu + first), low, high)
        variance = nu**2 * np.maximum(second - first**2, 0)
        return float(self.count @ mean), float(self.count @ variance)


def density(x: Array) -> Array:
    """The standard normal density."""
    return np.exp(-0.5 * x * x) / np.sqrt(2 * np.pi)


def clipped_error_bound(strength: Array, budget: int, level: float) -> float:
    """An upper bound on the optimal robust error, which includes every numerical error.

    It is P(S ≤ 2kc) plus about 0.0002. Weaker columns only raise the optimal error (Lemma D.1),
    so ν may be rounded down.
    """
    return _below(Strengths.rounded_down(strength, 2e-4), 2 * budget * level, level, 2**15)


def best_level(strength: Array, budget: int) -> float:
    """The clip level c that minimises P(S ≤ 2kc)."""
    columns = Strengths.rounded_down(strength, 0.02)
    if not columns.nu.size:
        return 1.0
    top = float(columns.nu[-1] * (columns.nu[-1] + 8))
    if not budget:
        return top

    def shortfall(level: float) -> float:
        mean, variance = columns.moments(-level, level)
        return (2 * budget * level - mean) / (np.sqrt(variance) + 1e-9 * level)

    typical = np.sqrt(columns.count @ np.minimum(columns.nu, 1) ** 2 / columns.count.sum())
    level = float(min(np.geomspace(top, typical / 50, 80), key=shortfall))
    if shortfall(level) < -4.5:  # The error is too small for the series to rank levels.
        return level
    found = minimize_scalar(
        lambda x: _below(columns, 2 * budget * level * 2**x, level * 2**x, 2**10),
        bounds=(-2, 3),
        method="bounded",
        options={"xatol": 0.03},
    )
    return float(level * 2**found.x)


def interval_series(start: float, stop: float, terms: int) -> Array:
    """a, such that Re Σ aₙ e^(2πinx) is nowhere below the indicator of [start, stop] modulo 1.

    It is Selberg's polynomial, whose mean is 1/terms above the indicator's.
    """
    n = np.arange(1, terms)
    t, left, right = n / terms, np.exp(-2j * np.pi * n * start), np.exp(-2j * np.pi * n * stop)
    taper = np.pi * t * (1 - t) / np.tan(np.pi * t) + t
    series = taper * (left - right) / (1j * np.pi * n) + (1 - t) * (left + right) / terms
    return np.append(stop - start + 1 / terms, series)


def _below(columns: Strengths, bar: float, level: float, terms: int) -> float:
    """P(S ≤ bar), from above: the mean of a periodic function that covers that event."""
    mean = columns.moments(-level, level)[0]
    # A term is a νᵢ-Lipschitz function of a standard normal, and lies within ±c.
    reach = _WINDOW * np.sqrt(columns.count @ np.minimum(columns.nu, level) ** 2)
    outside = float(np.exp(-(_WINDOW**2) / 2)) + _ROUNDING
    if abs(bar - mean) >= reach:
        return outside if bar < mean else 1.0
    period = 2 * reach
    series = interval_series((mean - reach) / period, bar / period, terms)
    live, product = np.arange(terms), np.ones(terms, complex)
    stop = len(columns.nu)
    while stop:
        part = slice(max(0, stop - max(4, 2**14 // len(live))), stop)
        factors = _characteristic(columns.nu[part, None], level, 2 * np.pi / period * live)
        product *= np.prod(factors ** columns.count[part, None], axis=0)
        matters = np.abs(product) > _NEGLIGIBLE
        live, product, stop = live[matters], product[matters], part.start
    dropped = _NEGLIGIBLE * np.abs(series).sum()
    return min(1.0, float((series[live] @ product).real + dropped + outside))


def _characteristic(nu: Array, level: float, t: Array) -> Array:
    """E exp(it·clip(z, −c, c)) for z ~ N(ν², ν²)."""
    s = nu * t
    whole = np.exp(1j * s * nu - 0.5 * s * s)

    def beyond(edge: float) -> Array:
        """E[exp(itz) − exp(it·edge); z > edge], by way of the tail that is at most half."""
        b = np.clip(edge / nu - nu, -40, 40)
        side, turn = np.where(b < 0, -1, 1), np.exp(1j * t * edge)
        tail = 0.5 * np.exp(-0.5 * b * b) * turn * wofz((side * s + 1j * np.abs(b)) / np.sqrt(2))
        return np.where(b < 0, whole - tail, tail) - turn * ndtr(-b)

    return np.exp(-1j * t * level) + beyond(-level) - beyond(level)
