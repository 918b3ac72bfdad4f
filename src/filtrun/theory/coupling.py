"""A lower bound on the optimal robust error, from a coupling of the two classes.

With ℓᵢ = 2νᵢxᵢ, draw a set A of at most 2k columns with the chance w(|A|)·Π_A g(ℓᵢ) / Z(ℓ), and
flip the signs on A. For R = Σ_{i∉A} ℓᵢ − log Z(ℓ) + log Z(−ℓ′), and any g ≥ 0 and w > 0,

    L*(k) ≥ ½ E min(1, e^(−R)) = E 1 / (1 + e^|R|).

The second form has the lower variance. g and w may depend on the row's |ℓ|, which no flip changes.
docs/theory.md has the proof.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import erf, expit, ndtr

from filtrun.arrays import Array, frozen
from filtrun.data import limits
from filtrun.theory.kernels.coupling_draws import log_ratios
from filtrun.theory.sampling import in_chunks

TABLE_CELLS = 2**25
_TUNING_WORK = 2**24
_REPORT_WORK = 2**30
# The confidence margin that the default sample aims at.
_MARGIN = 0.001
# Where fewer columns than this differ, rows vary enough to repay a coupling for each of some tiers.
_FEW_DIFFERING = 15
_TIERS = 5
_TIER_ROWS = 400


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
class Tiers:
    """A coupling for each range of `loudness`, with the `edges` between them."""

    edges: Array
    couplings: list[Coupling]

    def values(self, ell: Array, uniform: Array) -> Array:
        """`Coupling.values`, with each row's own coupling."""
        if not self.edges.size:
            return self.couplings[0].values(ell, uniform)
        tier, out = np.digitize(loudness(ell), self.edges), np.empty(len(ell))
        for index, coupling in enumerate(self.couplings):
            out[tier == index] = coupling.values(ell[tier == index], uniform[tier == index])
        return out


def loudness(ell: Array) -> Array:
    """About twice the number of a row's columns that have to be flipped. Signs play no part."""
    return np.minimum(np.abs(ell[:, 1:]), 2).sum(axis=1)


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
    work = columns.work(Coupling(size, 2 * clip))
    count = int(np.clip(_TUNING_WORK // work, 32, min(max(rows or 4000, 32), 4000)))
    sample = columns.sample(count, size, np.random.default_rng(tuning))
    varied = differing_columns(columns.nu[1:]) < _FEW_DIFFERING and count >= _TIERS * _TIER_ROWS
    tiers = _tuned_tiers(sample, size, _TIERS if varied else 1, crowded=size > 0.8 * differing)
    pilot = tiers.values(*sample)
    spread = math.sqrt(2 * math.log(1 / risk)) / (pilot.std() + 1e-9)
    if rows is None:
        wanted = 2 * math.log(1 / risk) * (pilot.std() / _MARGIN) ** 2
        rows = int(max(min(max(wanted, 10_000), _REPORT_WORK // work), 1000))
    draw = partial(_draw, columns, tiers)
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


def _draw(columns: Columns, tiers: Tiers, rows: int, rng: np.random.Generator) -> Array:
    return tiers.values(*columns.sample(rows, tiers.couplings[0].size, rng))


def _tuned_tiers(sample: tuple[Array, Array], size: int, count: int, crowded: bool) -> Tiers:
    """Up to `count` tiers with equal shares of the sample, each with its best coupling."""
    ell, uniform = sample
    loud = loudness(ell)
    edges = np.unique(np.quantile(loud, np.arange(1, count) / count, method="lower"))
    edges = edges[edges > loud.min()]
    masks = np.digitize(loud, edges) == np.arange(len(edges) + 1)[:, None]
    return Tiers(edges, [_tuned((ell[rows], uniform[rows]), size, crowded) for rows in masks])


def _balanced_level(ell: Array, size: int) -> float:
    """The level at which flipping with the odds g would flip `size` columns on average."""
    sizes = np.abs(ell[: 1 + 2**18 // ell.shape[1], 1:])
    positive = expit(sizes) / len(sizes)

    def surplus(level: float) -> float:
        return float(-np.sum(positive * np.expm1(np.minimum(level - sizes, 0))) - size)

    if surplus(0) <= 0:
        return 0.0
    return float(brentq(surplus, 0, sizes.max(), rtol=0.01, disp=False))


def _tuned(sample: tuple[Array, Array], size: int, crowded: bool) -> Coupling:
    """The coupling with the highest bound on the sample.

    Sets of the full size are best, unless the budget is `crowded`: near or above the number of
    columns that differ. Then w has to be searched as well.
    """
    level = _balanced_level(sample[0], size)

    def loss(coupling: Coupling) -> float:
        return -float(coupling.values(*sample).mean())

    found = [Coupling(size, share * level) for share in (0.65, 0.8, 0.9, 1)]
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
