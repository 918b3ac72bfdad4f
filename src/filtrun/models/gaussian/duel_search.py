"""The searches of `theory.tuning`, with all the settings of a duel measured together.

A fit has a duel for each pair of classes, and so may search thousands of times. These functions
choose what that module's would, and the tests hold them to it.
"""

import math

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.models.gaussian.kernels import sample_sums
from filtrun.simd.selection import scratch
from filtrun.simd.vectors import VECTOR_BYTES
from filtrun.theory import tuning
from filtrun.theory.filtration import drop_counts, without_strongest
from filtrun.theory.tuning import TermSample

# These take time in proportion to the budget. Past this, one setting at a time is as quick.
LARGEST_BUDGET_AT_ONCE = 128
_LANES = VECTOR_BYTES // np.dtype(np.float32).itemsize
_LEVEL_STEPS = np.linspace(0, 1, tuning._LEVELS)
# The finer levels, in steps of the coarse ones from the best of those.
_NEARBY_STEPS = np.array([0, -1 / 3, 1 / 3])


def best_level(terms: TermSample, budget: int, side: Array, weight: Array) -> float:
    """The most robust clip level, as `TermSample.best_level` finds it."""
    if budget > LARGEST_BUDGET_AT_ONCE:
        return terms.best_level(budget, side, weight)
    levels = _levels(terms.evidence)
    if not budget or len(levels) == 1:
        return float(levels[0])
    units = terms.evidence.shape[1]
    changed = min(budget, units)
    bundles = _bundles(terms.evidence, np.arange(units))
    highest = scratch(1, changed * _LANES, np.float32)[0]

    def best_of(tried: Array) -> float:
        sums = np.empty((2, len(tried), len(bundles) * _LANES))
        sample_sums.sums_by_level(bundles, changed, tried, highest, sums[0], sums[1])
        return float(tried[_most_robust(sums, terms.base, side, weight)])

    step = levels[1] / levels[0]
    return best_of(best_of(levels) * step**_NEARBY_STEPS)


def best_set(terms: TermSample, strength: Array, budget: int, side: Array, weight: Array) -> Array:
    """The most robust of FilTrun's nested sets, given every unit's terms.

    Those must not depend on which units are kept. Each set then adds some terms to the last.
    """
    drops = np.array(list(drop_counts(strength, budget)))
    if len(drops) == 1:
        return strength > 0
    strongest_first = np.argsort(-strength, kind="stable")[: np.count_nonzero(strength)]
    bundles = _bundles(terms.evidence, strongest_first[::-1])
    sizes = len(strongest_first) - drops[::-1]
    sums = np.empty((2, len(sizes), len(bundles) * _LANES))
    rankings = scratch(2, 2 * budget * _LANES, np.float32)
    sample_sums.sums_by_size(bundles, budget, sizes, rankings, sums[0], sums[1])
    best = _most_robust(sums[:, ::-1].copy(), terms.base, side, weight)
    return without_strongest(strength, drops[best])


def _bundles(evidence: Array, units: Array) -> Array:
    """The terms of these units, in this order, as `sample_sums` takes them."""
    bundles = np.empty((math.ceil(len(evidence) / _LANES), len(units), _LANES), np.float32)
    sample_sums.bundle(frozen(evidence, np.float32), frozen(units), bundles)
    return bundles


def _levels(evidence: Array) -> Array:
    """`TermSample.levels`, with selections that NumPy vectorises."""
    stride = 1 + evidence.size // tuning._QUANTILE_TERMS
    sizes = np.abs(evidence[::stride]).ravel()
    zeros = int(np.count_nonzero(sizes == 0))
    if zeros == len(sizes):
        return np.ones(1)
    low, high = (_quantile(sizes, zeros, share) for share in tuning._LEVEL_QUANTILES)
    ratio = max(low / high, 1 / tuning._WIDEST_RATIO)
    return high * ratio**_LEVEL_STEPS


def _quantile(sizes: Array, zeros: int, share: float) -> float:
    """A quantile of the sizes that are not 0. It reorders them."""
    whole, part = divmod(share * (len(sizes) - zeros - 1), 1)
    place = zeros + int(whole)
    sizes.partition(place)
    below = float(sizes[place])
    above = float(sizes[place + 1 :].min()) if part else below
    return below + part * (above - below)


def _most_robust(sums: Array, base: Array, side: Array, weight: Array) -> int:
    """The index of `most_robust`'s choice, from the clean and the worst sums of each setting."""
    judge = sample_sums.Judge(base, side, weight, tuning._SMOOTHING, tuning._USEFUL)
    return int(sample_sums.most_robust_setting(sums[0], sums[1], judge, np.empty(sums.shape[1])))
