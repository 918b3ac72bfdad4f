"""The bracket's lower end: a coupling of the two classes, whose mean value is below L*(k).

With ℓᵢ = 2νᵢxᵢ, draw a set A of at most 2k columns with the chance w(|A|)·Π_A g(ℓᵢ) / Z(ℓ), and
flip the signs on A. For R = Σ_{i∉A} ℓᵢ − log Z(ℓ) + log Z(−ℓ′), and any g ≥ 0 and w > 0,

    L*(k) ≥ ½ E min(1, e^(−R)) = E 1 / (1 + e^|R|).

The second form has the lower variance. g and w may depend on the row's |ℓ|, which no flip changes.
They are tuned on one sample, and the mean is measured on another. docs/reference.md has the proof.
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
from filtrun.theory.clipping import TINY
from filtrun.theory.kernels.coupling_draws import log_ratios
from filtrun.theory.sampling import Run, best_stake, in_chunks, mean_from_below, rows_for_margin

# These limits on log w keep whatever underflows in the kernel negligible.
_MOST_SLOPE = 12
_LEAST_LOG_WEIGHT = -100
_MOST_BONUS = 30
# Past this |ℓ|, a column is all but sure to need a flip, and counts no further.
_EVIDENCE_CAP = 2

# A column is weak, and never flipped, if an ℓ that is this many standard deviations above its mean
# is still below this share of the level at which flips start.
_WEAK_DEVIATIONS = 4
_WEAK_SHARE = 0.7

# What the kernel takes, against drawing one normal number: for each row, for each column that may
# be flipped, and for each entry of that column's line in the table.
_ROW_WORK = 20
_COLUMN_WORK = 5
_ENTRY_WORK = 1 / 8


# The kernel's table may take 256 MB.
_TABLE_CELLS = 2**25
# The confidence margin that the default sample aims at, unless another is asked for.
_MARGIN = 0.001

# Work is counted as in `MergedColumns.work`. Tuning passes over its sample some dozens of times.
_TUNING_WORK = 2**24
_LEAST_TUNING_ROWS = 32
_MOST_TUNING_ROWS = 4000
_REPORT_WORK = 2**30
_USUAL_REPORT_ROWS = 10_000
_LEAST_REPORT_ROWS = 1000

# Where fewer columns than this differ, rows vary enough to repay a coupling for each stratum.
_FEW_DIFFERING = 15
_STRATA = 5
_STRATUM_ROWS = 400

# The balanced level is a mean over this many cells, and is found to this share.
_BALANCE_CELLS = 2**18
_BALANCE_TOLERANCE = 0.01
# The best level is a little below the balanced one.
_LEVEL_SHARES = (0.65, 0.8, 0.9, 1)
# A budget is crowded once 2k is this share of the number of columns that differ.
_CROWDED = 0.8
# The search for w starts at the best of these pairs of slope·√(2k) and bonus, with these steps.
_STARTS = np.array([(0, 0), (0, 1.2), (-1.5, 0), (-4, -1.5)])
_FIRST_STEPS = np.array([(0, 0), (-0.7, 0), (0, 0.7)])
_SEARCH_LIMITS = {"maxfev": 30, "fatol": 1e-4, "xatol": np.inf}

# Rows of ℓ, and the uniform numbers that draw a set for each.
Sample = tuple[Array, Array]


@dataclass(frozen=True)
class Coupling:
    """One choice of g and w.

    Attributes
    ----------
    size : int
        The most columns that are flipped, which is 2k.
    level : float
        g(ℓ) is close to max(0, e^(ℓ − level) − 1).
    slope : float
        w(j) = e^(j·slope). The default makes nearly every set as large as it can be.
    bonus : float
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
        # The kernel takes a rising slope as a factor θ of g, and a falling one as part of w.
        theta = math.exp(np.clip(self.slope, 0, _MOST_SLOPE))
        log_w = min(self.slope, 0) * np.arange(self.size + 1)
        w = np.exp(np.maximum(log_w, _LEAST_LOG_WEIGHT))
        w[-1] = math.exp(np.clip(self.bonus, -_MOST_BONUS, _MOST_BONUS))
        work = np.empty((4, d))
        table = np.empty((d + 2, self.size + 1))
        ratios = np.empty(rows)
        log_ratios(frozen(ell), frozen(uniform), float(self.level), theta, w, work, table, ratios)
        return expit(-np.abs(ratios))


@dataclass(frozen=True)
class StratifiedCoupling:
    """A coupling for each range of `absolute_evidence`, with the `edges` between them."""

    edges: Array
    couplings: list[Coupling]

    def values(self, ell: Array, uniform: Array) -> Array:
        """`Coupling.values`, with each row's own coupling."""
        if not self.edges.size:
            return self.couplings[0].values(ell, uniform)
        stratum = np.digitize(absolute_evidence(ell), self.edges)
        values = np.empty(len(ell))
        for index, coupling in enumerate(self.couplings):
            rows = stratum == index
            values[rows] = coupling.values(ell[rows], uniform[rows])
        return values

    def draw(self, columns: "MergedColumns", rows: int, rng: np.random.Generator) -> Array:
        """The values of fresh rows."""
        return self.values(*columns.sample(rows, self.couplings[0].size, rng))


def absolute_evidence(ell: Array) -> Array:
    """About twice the number of a row's columns that have to be flipped. Signs play no part."""
    return np.minimum(np.abs(ell[:, 1:]), _EVIDENCE_CAP).sum(axis=1)


@dataclass(frozen=True)
class MergedColumns:
    """|ν|, with all the evidence that is never flipped merged into the first column."""

    nu: Array

    @classmethod
    def merged(cls, strength: Array, level: float, trusted: float = 0.0) -> Self:
        """Merge the `trusted` evidence and the columns that are too weak to be worth flipping.

        They matter only through the sum of their ℓ, which is one more Gaussian.
        """
        weak = 2 * strength * (strength + _WEAK_DEVIATIONS) < _WEAK_SHARE * level
        fixed = np.hypot(np.linalg.norm(strength[weak]), trusted)
        return cls(np.append(fixed, strength[~weak]))

    def sample(self, rows: int, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Rows of ℓ, and the uniform numbers that draw a set for each."""
        ell = rng.standard_normal((rows, len(self.nu)))
        ell += self.nu
        ell *= 2 * self.nu
        return ell, rng.random((rows, size + 1))

    def work(self, coupling: Coupling) -> float:
        """About what one row costs, against drawing one normal number."""
        above_level = ndtr(self.nu - coupling.level / (2 * self.nu + TINY)).sum()
        each = _COLUMN_WORK + coupling.size * _ENTRY_WORK
        return float(len(self.nu) + above_level * each + _ROW_WORK)


def coupling_bound(
    strength: Array,
    budget: int,
    clip: float,
    run: Run,
    *,
    trusted: float = 0.0,
    margin: float = _MARGIN,
) -> float:
    """A number below L*(k) for N(±strength, I), except with the probability `run.risk`.

    `clip` is the best clip level for z = ℓ/2, near which the best coupling starts to flip.
    `trusted` is the strength of one more column, which the adversary cannot change. Without
    `run.rows`, the sample is sized for a confidence `margin`.
    """
    size = 2 * budget
    differing = differing_columns(strength)
    # The trusted column alone has this error. Two rows share its value with twice that chance.
    ceiling = float(ndtr(-trusted))
    closest = ceiling * _chance_of_few_differences(differing, size)
    if closest > ceiling - margin / 2:
        return closest

    columns = MergedColumns.merged(strength, 2 * clip, trusted)
    what = "pairs of a column and a change"
    limits.require(len(columns.nu) * size, _TABLE_CELLS, what, "Use a lower budget.")
    row_work = columns.work(Coupling(size, 2 * clip))
    tuning_seed, report_seed = run.seed.spawn(2)

    affordable = min(_TUNING_WORK // row_work, run.rows or _MOST_TUNING_ROWS)
    tuning_rows = int(np.clip(affordable, _LEAST_TUNING_ROWS, _MOST_TUNING_ROWS))
    sample = columns.sample(tuning_rows, size, np.random.default_rng(tuning_seed))
    varied = differing_columns(columns.nu[1:]) < _FEW_DIFFERING
    stratum_count = _STRATA if varied and tuning_rows >= _STRATA * _STRATUM_ROWS else 1
    strata = _tuned_strata(sample, size, stratum_count, crowded=size > _CROWDED * differing)
    pilot = strata.values(*sample)

    rows = run.rows
    if rows is None:
        wanted = max(rows_for_margin(pilot, margin, run.risk), _USUAL_REPORT_ROWS)
        rows = int(max(min(wanted, _REPORT_WORK // row_work), _LEAST_REPORT_ROWS))
    values = in_chunks(
        partial(strata.draw, columns), rows, len(columns.nu), report_seed, run.n_jobs
    )
    return max(closest, mean_from_below(values, run.risk, best_stake(pilot, rows, run.risk)))


def differing_columns(strength: Array) -> float:
    """Σ (1 − 2Φ̄(|νᵢ|)): how many columns differ, on average, in the closest coupling."""
    return float(erf(strength / np.sqrt(2)).sum())


def _chance_of_few_differences(differing: float, size: int) -> float:
    """Chernoff's lower bound on P(at most `size` columns differ), when each is coupled alone."""
    too_many = size + 1
    if not 0 < differing < too_many:
        return 0.0
    log_chance_of_too_many = too_many * (1 + math.log(differing / too_many)) - differing
    return -math.expm1(log_chance_of_too_many)


def _tuned_strata(sample: Sample, size: int, count: int, crowded: bool) -> StratifiedCoupling:
    """Up to `count` strata with equal shares of the sample, each with its best coupling."""
    ell, uniform = sample
    evidence = absolute_evidence(ell)
    edges = np.unique(np.quantile(evidence, np.arange(1, count) / count, method="lower"))
    edges = edges[edges > evidence.min()]
    stratum = np.digitize(evidence, edges)
    members = (stratum == index for index in range(len(edges) + 1))
    couplings = [_tuned((ell[rows], uniform[rows]), size, crowded) for rows in members]
    return StratifiedCoupling(edges, couplings)


def _balanced_level(ell: Array, size: int) -> float:
    """The level at which flipping with the odds g would flip `size` columns on average."""
    rows = 1 + _BALANCE_CELLS // ell.shape[1]
    sizes = np.abs(ell[:rows, 1:])
    # Each cell's chance of being positive, given its size, with a row's share of the mean.
    positive = expit(sizes) / len(sizes)

    def surplus(level: float) -> float:
        flipped = -np.expm1(np.minimum(level - sizes, 0))
        return float(np.sum(positive * flipped) - size)

    if surplus(0) <= 0:
        return 0.0
    return float(brentq(surplus, 0, sizes.max(), rtol=_BALANCE_TOLERANCE, disp=False))


def _tuned(sample: Sample, size: int, crowded: bool) -> Coupling:
    """The coupling with the highest bound on the sample.

    Sets of the full size are best, unless the budget is `crowded`: near or above the number of
    columns that differ. Then w has to be searched as well.
    """

    def loss(coupling: Coupling) -> float:
        return -float(coupling.values(*sample).mean())

    def at_level_zero(point: Any) -> Coupling:
        return Coupling(size, level=0.0, slope=point[0] / math.sqrt(size), bonus=point[1])

    def loss_at(point: Any) -> float:
        return loss(at_level_zero(point))

    level = _balanced_level(sample[0], size)
    candidates = [Coupling(size, share * level) for share in _LEVEL_SHARES]
    if crowded:
        start = min(_STARTS, key=loss_at)
        options = {"initial_simplex": start + _FIRST_STEPS, **_SEARCH_LIMITS}
        best = minimize(loss_at, start, method="Nelder-Mead", options=options)
        candidates.append(at_level_zero(best.x))
    return min(candidates, key=loss)
