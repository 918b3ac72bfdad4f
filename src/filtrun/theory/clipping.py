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
# A weaker column counts as having no strength, since its fourth power would underflow.
_WEAKEST = 1e-100
# The normal density is 0 in float64 beyond this many standard deviations.
UNDERFLOW = 40
# Characteristic functions are multiplied in batches of about this many values, which fit a cache.
_BATCH_VALUES = 2**14
_LEAST_BATCH = 4

# The share by which strengths are rounded down, and the number of frequencies. The bound itself
# loses about 0.0002 to them. The search for a level needs far less.
_FINE_STEP = 2e-4
_FINE_TERMS = 2**15
_COARSE_STEP = 0.02
_COARSE_TERMS = 2**10

# The first search for a level runs from this many standard deviations above the strongest term's
# mean, where nothing is clipped, down to this share of a typical term, where only signs are left.
_UNCLIPPED = 8
_SIGNS_ONLY = 50
_GRID_LEVELS = 80
# With the bar this many standard deviations below the mean of S, the error is too small for the
# series to rank levels.
_UNRANKABLE = 4.5
# The second search runs over these powers of 2 times the first one's level, to this precision.
_OCTAVES = (-2, 3)
_OCTAVE_TOLERANCE = 0.03
# These keep a quotient finite where no term varies, and for a column of strength 0.
LEAST_SPREAD = 1e-9
TINY = 1e-100


@dataclass(frozen=True)
class Strengths:
    """The distinct values of |ν| other than 0, ascending, and how many columns have each."""

    nu: Array
    count: Array

    @classmethod
    def rounded_down(cls, strength: Array, step: float) -> Self:
        """Columns within a share `step` of each other all count as the weakest of them."""
        nu = np.sort(strength[strength > _WEAKEST])
        bucket = np.floor(np.log(nu) / step)
        starts = np.flatnonzero(np.diff(bucket, prepend=-np.inf))
        return cls(nu[starts], np.diff(starts, append=len(nu)))

    def moments(self, low: float, high: float) -> tuple[float, float]:
        """The mean and the variance of Σ clip(zᵢ, low, high)."""
        nu = self.nu
        a = _standardised(low, nu)
        b = _standardised(high, nu)
        below = ndtr(a)
        above = ndtr(-b)
        at_a = density(a)
        at_b = density(b)
        # The first two moments of a standard normal number that is clipped to [a, b].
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
    columns = Strengths.rounded_down(strength, _FINE_STEP)
    return _chance_below(columns, 2 * budget * level, level, _FINE_TERMS)


def best_level(strength: Array, budget: int) -> float:
    """The clip level c that minimises P(S ≤ 2kc).

    A search that takes S to be Gaussian comes close, and one on the probability itself ends it.
    """
    columns = Strengths.rounded_down(strength, _COARSE_STEP)
    if not columns.nu.size:
        return 1.0
    strongest = columns.nu[-1]
    highest = float(strongest * (strongest + _UNCLIPPED))
    if not budget:
        return highest

    def shortfall(level: float) -> float:
        mean, variance = columns.moments(-level, level)
        return (2 * budget * level - mean) / (np.sqrt(variance) + LEAST_SPREAD * level)

    typical = np.sqrt(columns.count @ np.minimum(columns.nu, 1) ** 2 / columns.count.sum())
    grid = np.geomspace(highest, typical / _SIGNS_ONLY, _GRID_LEVELS)
    rough = float(min(grid, key=shortfall))
    if shortfall(rough) < -_UNRANKABLE:
        return rough

    def error(octaves: float) -> float:
        level = rough * 2**octaves
        return _chance_below(columns, 2 * budget * level, level, _COARSE_TERMS)

    options = {"xatol": _OCTAVE_TOLERANCE}
    found = minimize_scalar(error, bounds=_OCTAVES, method="bounded", options=options)
    return float(rough * 2**found.x)


def interval_series(start: float, stop: float, terms: int) -> Array:
    """a, such that Re Σ aₙ e^(2πinx) is nowhere below the indicator of [start, stop] modulo 1.

    It is Selberg's polynomial, whose mean is 1/terms above the indicator's.
    """
    n = np.arange(1, terms)
    t = n / terms
    left = np.exp(-2j * np.pi * n * start)
    right = np.exp(-2j * np.pi * n * stop)
    taper = np.pi * t * (1 - t) / np.tan(np.pi * t) + t
    smoothed_indicator = taper * (left - right) / (1j * np.pi * n)
    bumps_at_the_ends = (1 - t) * (left + right) / terms
    return np.append(stop - start + 1 / terms, smoothed_indicator + bumps_at_the_ends)


def _chance_below(columns: Strengths, bar: float, level: float, terms: int) -> float:
    """P(S ≤ bar), from above: the mean of a periodic function that covers that event."""
    mean, _ = columns.moments(-level, level)
    # A term is a νᵢ-Lipschitz function of a standard normal, and lies within ±c.
    reach = _WINDOW * np.sqrt(columns.count @ np.minimum(columns.nu, level) ** 2)
    outside = float(np.exp(-(_WINDOW**2) / 2)) + _ROUNDING
    if abs(bar - mean) >= reach:
        return outside if bar < mean else 1.0
    period = 2 * reach
    series = interval_series((mean - reach) / period, bar / period, terms)

    # The strongest columns go first, since they let most frequencies be dropped.
    live = np.arange(terms)
    product = np.ones(terms, complex)
    stop = len(columns.nu)
    while stop:
        start = max(0, stop - max(_LEAST_BATCH, _BATCH_VALUES // len(live)))
        factors = _characteristic(columns.nu[start:stop, None], level, 2 * np.pi / period * live)
        product *= np.prod(factors ** columns.count[start:stop, None], axis=0)
        matters = np.abs(product) > _NEGLIGIBLE
        live = live[matters]
        product = product[matters]
        stop = start
    dropped = _NEGLIGIBLE * np.abs(series).sum()
    return min(1.0, float((series[live] @ product).real + dropped + outside))


def _characteristic(nu: Array, level: float, t: Array) -> Array:
    """E exp(it·clip(z, −c, c)) for z ~ N(ν², ν²)."""
    s = nu * t
    unclipped = np.exp(1j * s * nu - 0.5 * s * s)

    def beyond(edge: float) -> Array:
        """E[exp(itz) − exp(it·edge); z > edge], by way of the tail that is at most half."""
        b = _standardised(edge, nu)
        side = np.where(b < 0, -1, 1)
        at_edge = np.exp(1j * t * edge)
        faddeeva = wofz((side * s + 1j * np.abs(b)) / np.sqrt(2))
        tail = 0.5 * np.exp(-0.5 * b * b) * at_edge * faddeeva
        return np.where(b < 0, unclipped - tail, tail) - at_edge * ndtr(-b)

    return np.exp(-1j * t * level) + beyond(-level) - beyond(level)


def _standardised(edge: float, nu: Array) -> Array:
    """How many standard deviations `edge` is above the mean of z ~ N(ν², ν²)."""
    return np.clip(edge / nu - nu, -UNDERFLOW, UNDERFLOW)
