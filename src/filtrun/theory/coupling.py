"""A coupling of the two classes, whose mean value is below the optimal robust error.

With ℓᵢ = 2νᵢxᵢ, draw a set A of at most 2k columns with the chance w(|A|)·Π_A g(ℓᵢ) / Z(ℓ), and
flip the signs on A. For R = Σ_{i∉A} ℓᵢ − log Z(ℓ) + log Z(−ℓ′), and any g ≥ 0 and w > 0,

    L*(k) ≥ ½ E min(1, e^(−R)) = E 1 / (1 + e^|R|).

The second form has the lower variance. g and w may depend on the row's |ℓ|, which no flip changes.
docs/bracket.md has the proof.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, ndtr

from filtrun.arrays import Array, frozen
from filtrun.theory.kernels.coupling_draws import log_ratios

# These limits on log w keep whatever underflows in the kernel negligible.
_MOST_SLOPE = 12
_LEAST_LOG_WEIGHT = -100
_MOST_BONUS = 30
# Past this |ℓ|, a column is all but sure to need a flip, and counts no further.
_LOUDEST = 2

# A column is weak, and never flipped, if an ℓ that is this many standard deviations above its mean
# is still below this share of the level at which flips start.
_WEAK_DEVIATIONS = 4
_WEAK_SHARE = 0.7

# What the kernel takes, against drawing one normal number: for each row, for each column that may
# be flipped, and for each entry of that column's line in the table.
_ROW_WORK = 20
_COLUMN_WORK = 5
_ENTRY_WORK = 1 / 8
# Keeps a quotient finite for a column of strength 0.
_TINY = 1e-100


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
class Tiers:
    """A coupling for each range of `loudness`, with the `edges` between them."""

    edges: Array
    couplings: list[Coupling]

    def values(self, ell: Array, uniform: Array) -> Array:
        """`Coupling.values`, with each row's own coupling."""
        if not self.edges.size:
            return self.couplings[0].values(ell, uniform)
        tier = np.digitize(loudness(ell), self.edges)
        values = np.empty(len(ell))
        for index, coupling in enumerate(self.couplings):
            rows = tier == index
            values[rows] = coupling.values(ell[rows], uniform[rows])
        return values


def loudness(ell: Array) -> Array:
    """About twice the number of a row's columns that have to be flipped. Signs play no part."""
    return np.minimum(np.abs(ell[:, 1:]), _LOUDEST).sum(axis=1)


@dataclass(frozen=True)
class Columns:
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
        above_level = ndtr(self.nu - coupling.level / (2 * self.nu + _TINY)).sum()
        each = _COLUMN_WORK + coupling.size * _ENTRY_WORK
        return float(len(self.nu) + above_level * each + _ROW_WORK)
