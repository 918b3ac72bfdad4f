"""A lower bound on the optimal robust error, from a coupling of the two classes.

With ℓᵢ = 2νᵢxᵢ, draw a set A of at most 2k columns with the chance w(|A|)·Π_A g(ℓᵢ) / Z(ℓ), and
flip the signs on A. For R = Σ_{i∉A} ℓᵢ − log Z(ℓ) + log Z(−ℓ′), and any g ≥ 0 and w > 0,

    L*(k) ≥ ½ E min(1, e^(−R)) = E 1 / (1 + e^|R|).

The second form has the lower variance. docs/theory.md has the proof.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import erf, expit, ndtr

from filtrun.core import limits
from filtrun.kernels.compile import Array, frozen
from filtrun.kernels.coupling import log_ratios
from filtrun.theory.sampling import in_chunks

TABLE_CELLS = 2**25
_TUNING_WORK = 2**24
_REPORT_WORK = 2**30
# The confidence margin that the default sample aims at.
_MARGIN = 0.001


@dataclass(frozen=True)
class Coupling:
    """One choice of g and w: g(ℓ) ≈ max(0, e^(ℓ − level) − 1), and w(j) = e^(j·slope).

    Sets of the full size get the further factor e^bonus. If the slope is negative, that factor
    is their whole weight.
    """

    size: int
    level: float
    slope: float = 10.0
    bonus: float = 0.0

    def values(self, ell: Array, uniform: Array) -> Array:
        """1 / (1 + e^|R|) for each row of ℓ, whose first column is never flipped."""
        rows, d = ell.shape
        # These limits keep whatever underflows in the kernel negligible.
        theta = math.exp(min(max(self.slope, 0), 12))
        w = np.exp(np.maximum(min(self.slope, 0) * np.arange(self.size + 1), -100))
        w[-1] = math.exp(np.clip(self.bonus, -30, 30))
        work, table, ratios = np.empty((4, d)), np.empty((d + 2, self.size + 1)), np.empty(rows)
        log_ratios(frozen(ell), frozen(uniform), float(self.level), theta, w, work, table, ratios)
        return expit(-np.abs(ratios))


@dataclass(frozen=True)
class Columns:
    """|ν|, with the columns too weak to be worth flipping merged into the first."""

    nu: Array

    @classmethod
    def merged(cls, strength: Array, level: float) -> Self:
        """The weak columns matter only through the sum of their ℓ, which is one more Gaussian."""
        weak = 2 * strength * (strength + 4) < 0.7 * level
        return cls(np.append(np.linalg.norm(strength[weak]), strength[~weak]))

    def sample(self, rows: int, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Rows of ℓ, and the uniform numbers that draw a set for each."""
        ell = rng.standard_normal((rows, len(self.nu)))
        ell += self.nu
        ell *= 2 * self.nu
        return ell, rng.random((rows, size + 1))

    def work(self, coupling: Coupling) -> float:
        """About what one row costs, against drawing one normal number."""
        above = ndtr(self.nu - coupling.level / (2 * self.nu + 1e-100)).sum()
        return float(len(self.nu) + above * (5 + coupling.size / 8) + 20)


def coupling_bound(
    strength: Array,
    budget: int,
    clip: float,
    risk: float,
    rows: int | None,
    seed: np.random.SeedSequence,
    n_jobs: int | None,
) -> float:
    """A number below L*(k) for N(±strength, I), except with a probability of at most `risk`.

    `clip` is the best clip level for z = ℓ/2, near which the best coupling starts to flip.
    """
    size, differing = 2 * budget, differing_columns(strength)
    closest = _closest_coupling_bound(differing, size)
    if closest > 0.5 - _MARGIN / 2:
        return closest
    columns = Columns.merged(strength, 2 * clip)
    what = "pairs of a column and a change"
    limits.require(len(columns.nu) * size, TABLE_CELLS, what, "Use a lower budget.")
    tuning, reporting = seed.spawn(2)
    start = Coupling(size, 2 * clip)
    count = int(np.clip(_TUNING_WORK // columns.work(start), 32, min(max(rows or 4000, 32), 4000)))
    sample = columns.sample(count, size, np.random.default_rng(tuning))
    coupling = _tuned(start, sample, crowded=size > 0.85 * differing)
    pilot = coupling.values(*sample)
    spread = math.sqrt(2 * math.log(1 / risk)) / (pilot.std() + 1e-9)
    if rows is None:
        wanted = 2 * math.log(1 / risk) * (pilot.std() / _MARGIN) ** 2
        rows = int(max(min(max(wanted, 10_000), _REPORT_WORK // columns.work(coupling)), 1000))
    draw = partial(_draw, columns, coupling)
    values = in_chunks(draw, rows, len(columns.nu), reporting, n_jobs)
    stake = min(0.9, pilot.mean() * spread / math.sqrt(rows))
    return max(closest, mean_from_below(values, risk, stake))


def differing_columns(strength: Array) -> float:
    """Σ (1 − 2Φ̄(|νᵢ|)): how many columns differ, on average, in the closest coupling."""
    return float(erf(strength / np.sqrt(2)).sum())


def _closest_coupling_bound(differing: float, size: int) -> float:
    """½ P(at most `size` columns differ) when each is coupled alone, by Chernoff's bound."""
    if not 0 < differing < size + 1:
        return 0.0
    return -math.expm1((size + 1) * (1 + math.log(differing / (size + 1))) - differing) / 2


def mean_from_below(values: Array, risk: float, stake: float) -> float:
    """A number below the mean m of independent values ≥ 0, except with probability `risk`.

    For a stake b in (0, 1) that was fixed beforehand, Π (1 − b + b·value/m) has the mean 1, so by
    Markov's inequality it rarely reaches 1/risk. It falls as m rises. No normality is assumed.
    """

    def excess(m: float) -> float:
        return float(np.log1p(stake * (values / m - 1)).sum() + math.log(risk))

    mean = float(values.mean())
    if mean < 1e-200 or excess(1e-9 * mean) <= 0:
        return 0.0
    return float(brentq(excess, 1e-9 * mean, mean, xtol=1e-9 * mean)) * (1 - 1e-8)


def _draw(columns: Columns, coupling: Coupling, rows: int, rng: np.random.Generator) -> Array:
    return coupling.values(*columns.sample(rows, coupling.size, rng))


def _tuned(start: Coupling, sample: tuple[Array, Array], crowded: bool) -> Coupling:
    """The coupling with the highest bound on the sample.

    Sets of the full size are best, unless the budget is `crowded`: near or above the number of
    columns that differ. Then w has to be searched as well.
    """
    size = start.size

    def loss(coupling: Coupling) -> float:
        return -float(coupling.values(*sample).mean())

    found = [Coupling(size, share * start.level) for share in (0.6, 0.75, 0.88, 1)]
    if crowded:

        def flat(point: Any) -> Coupling:
            return Coupling(size, 0.0, point[0] / math.sqrt(size), point[1])

        grid = np.array([(0, 0), (0, 1.2), (-1.5, 0), (-4, -1.5)])
        first = min(grid, key=lambda point: loss(flat(point)))
        simplex = first + np.array([(0, 0), (-0.7, 0), (0, 0.7)])
        options = {"initial_simplex": simplex, "maxfev": 30, "fatol": 1e-4, "xatol": np.inf}
        best = minimize(lambda p: loss(flat(p)), first, method="Nelder-Mead", options=options)
        found.append(flat(best.x))
    return min(found, key=loss)
