"""Choosing F and the clip level c for the lowest robust error, measured on a sample or calculated.

A fit has a search for each pair of classes, and so may run thousands. Where it can, a search
measures all its settings in one pass over the sample.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from filtrun.arrays import Array, frozen
from filtrun.simd.selection import scratch
from filtrun.simd.vectors import VECTOR_BYTES
from filtrun.theory.bounds import drop_counts, without_strongest
from filtrun.theory.clipping import LEAST_SPREAD, Strengths, density
from filtrun.theory.kernels import search_margins
from filtrun.theory.truncation import trimmed_sums

T = TypeVar("T")
# Each row's margin for its own class: clean, and under the worst change within the budget.
Margins = tuple[Array, Array]

# One pass takes time in proportion to the budget. Past this, one setting at a time is as quick.
LARGEST_BUDGET_AT_ONCE = 128
_LANES = VECTOR_BYTES // np.dtype(np.float32).itemsize

# Answering with a constant is perfectly robust. A setting has to keep this share of the best
# setting's lead over guessing, in clean accuracy with the two classes weighted alike.
_USEFUL = 0.8

# The levels to try run between these quantiles of the terms' sizes, read from this many terms.
_LEVEL_QUANTILES = (0.25, 0.999)
_QUANTILE_TERMS = 2**14
# With 12 levels over at most this ratio, neighbours are less than a factor of 2 apart.
_LEVEL_STEPS = np.linspace(0, 1, 12)
_WIDEST_RATIO = 2**10
# The finer levels, in steps of the coarse ones from the best of those.
_NEARBY_STEPS = np.array([0, -1 / 3, 1 / 3])

# Strengths within this share of each other rank the sets alike, and are counted as one.
_RANKING_STEP = 0.01
# No term is this many standard deviations from its mean.
_FAR = 10
# A threshold is found to this share of the weakest column's standard deviation.
_THRESHOLD_TOLERANCE = 1e-6
# Keeps a quotient finite where no term is near the threshold.
_LEAST_CROWDING = 1e-300


@dataclass(frozen=True)
class TermSample:
    """Sample rows of a contest of two classes, with every term signed to favour the row's own.

    Attributes
    ----------
    evidence : ndarray of shape (rows, units in F)
        The terms that an adversary can change.
    base : ndarray of shape (rows,)
        The rest of each margin: the offset and the trusted terms.
    """

    evidence: Array
    base: Array

    def truncated(self, t: int) -> Margins:
        """FilTrun's margins, when t terms are cut from each end and t are changed."""
        if not self.evidence.size:
            return self.base, self.base
        clean = trimmed_sums(self.evidence, t, t)
        # The worst change sends the t largest terms to the bottom, where they are cut.
        worst = trimmed_sums(self.evidence, 0, 2 * t)
        return self.base + clean, self.base + worst

    def clipped(self, budget: int, level: float) -> Margins:
        """The clipped classifier's margins. The worst change sets the largest terms to −level."""
        terms = np.clip(self.evidence, np.float32(-level), np.float32(level))
        changed = min(budget, terms.shape[1])
        unchanged_sum = trimmed_sums(terms, 0, changed) if changed < terms.shape[1] else 0
        return self.base + terms.sum(axis=1), self.base + unchanged_sum - changed * level

    def levels(self) -> Array:
        """Clip levels to try, from well above the typical term to well below it."""
        stride = 1 + self.evidence.size // _QUANTILE_TERMS
        sizes = np.abs(self.evidence[::stride]).ravel()
        zeros = int(np.count_nonzero(sizes == 0))
        if zeros == len(sizes):
            return np.ones(1)
        low, high = (_quantile(sizes, zeros, share) for share in _LEVEL_QUANTILES)
        ratio = max(low / high, 1 / _WIDEST_RATIO)
        return high * ratio**_LEVEL_STEPS

    def best_level(self, budget: int, side: Array, weight: Array) -> float:
        """The most robust clip level: the best of `levels`, or a third of a step from it."""
        levels = self.levels()
        if not budget or len(levels) == 1:
            return float(levels[0])
        margins = self._clipped_by_level(budget)
        coarse = levels[_best_of(margins(levels), side, weight)]
        step = levels[1] / levels[0]
        nearby = coarse * step**_NEARBY_STEPS
        return float(nearby[_best_of(margins(nearby), side, weight)])

    def best_set(self, strength: Array, budget: int, side: Array, weight: Array) -> Array:
        """The most robust of FilTrun's nested sets, given every unit's terms.

        Those must not depend on which units are kept. Each set then adds some terms to the last.
        """
        drops = np.array(list(drop_counts(strength, budget)))
        if len(drops) == 1:
            return strength > 0
        strongest_first = np.argsort(-strength, kind="stable")[: np.count_nonzero(strength)]
        batches = self._batches(strongest_first[::-1])
        sizes = len(strongest_first) - drops[::-1]
        sums = np.empty((2, len(sizes), len(batches) * _LANES))
        rankings = scratch(2, 2 * budget * _LANES, np.float32)
        search_margins.sums_by_size(batches, budget, sizes, rankings, sums[0], sums[1])
        best = _best_of(self._with_base(sums[:, ::-1]), side, weight)
        return without_strongest(strength, drops[best])

    def _clipped_by_level(self, budget: int) -> Callable[[Array], Array]:
        """What gives the margins of `clipped` at several levels, as (2, levels, rows)."""
        if budget > LARGEST_BUDGET_AT_ONCE:
            return lambda levels: np.stack([self.clipped(budget, each) for each in levels], axis=1)
        units = self.evidence.shape[1]
        changed = min(budget, units)
        batches = self._batches(np.arange(units))
        highest = scratch(1, changed * _LANES, np.float32)[0]

        def margins(levels: Array) -> Array:
            sums = np.empty((2, len(levels), len(batches) * _LANES))
            search_margins.sums_by_level(batches, changed, levels, highest, sums[0], sums[1])
            return self._with_base(sums)

        return margins

    def _batches(self, units: Array) -> Array:
        """The terms of these units, in this order, as `search_margins` takes them."""
        count = math.ceil(len(self.evidence) / _LANES)
        batches = np.empty((count, len(units), _LANES), np.float32)
        search_margins.transpose_to_batches(
            frozen(self.evidence, np.float32), frozen(units), batches
        )
        return batches

    def _with_base(self, sums: Array) -> Array:
        """The rows' margins, from sums that go on to the end of the last batch."""
        return sums[:, :, : len(self.base)] + self.base


def smoothed_errors(worst: Array, weight: Array) -> Array:
    """Each setting's weight of failed rows, from its row of `worst` margins.

    A row counts about 1 if its margin is clearly negative, and about 0 if clearly positive.
    """
    errors = np.empty(len(worst))
    search_margins.smoothed_errors(frozen(worst, np.float64), frozen(weight, np.float64), errors)
    return errors


def most_robust(
    settings: Iterable[T],
    margins: Callable[[T], Margins],
    side: Array,
    weight: Array,
    patience: int | None = None,
) -> T:
    """The useful setting with the lowest smoothed robust error.

    Parameters
    ----------
    settings : iterable
        The settings to try, in order.
    margins : callable
        Gives the sample's margins under one setting.
    side : int array of shape (rows,)
        Each row's class, 0 or 1.
    weight : ndarray of shape (rows,)
        Each row's weight in the error.
    patience : int, optional
        The search ends after this many settings in a row have brought no gain.
    """
    tried = []
    leads: list[float] = []
    errors: list[float] = []
    for setting in settings:
        clean, worst = margins(setting)
        tried.append(setting)
        leads.extend(_leads(clean[None], side))
        errors.extend(smoothed_errors(worst[None], weight))
        if patience and len(errors) > np.argmin(errors) + patience:
            break
    return tried[_choice(leads, errors)]


def _best_of(margins: Array, side: Array, weight: Array) -> int:
    """The index of `most_robust`'s choice, from all the margins as (2, settings, rows)."""
    leads = _leads(margins[0], side)
    errors = smoothed_errors(margins[1], weight)
    return _choice(leads.tolist(), errors.tolist())


def _leads(clean: Array, side: Array) -> Array:
    """Each setting's lead over guessing, from its row of `clean` margins."""
    leads = np.empty(len(clean))
    search_margins.leads_over_guessing(frozen(clean, np.float64), frozen(side, np.intp), leads)
    return leads


def _choice(leads: list[float], errors: list[float]) -> int:
    """The first of the useful settings with the lowest error."""
    best_lead = max(leads)
    # Where even the best lead is negative, a share of it would rule out every setting.
    least_lead = min(_USEFUL * best_lead, best_lead)
    useful = [i for i, lead in enumerate(leads) if lead >= least_lead]
    return min(useful, key=errors.__getitem__)


def _quantile(sizes: Array, zeros: int, share: float) -> float:
    """A quantile of the sizes that are not 0, far sooner than `np.quantile`. It reorders them."""
    whole, part = divmod(share * (len(sizes) - zeros - 1), 1)
    place = zeros + int(whole)
    sizes.partition(place)
    below = float(sizes[place])
    above = float(sizes[place + 1 :].min()) if part else below
    return below + part * (above - below)


def keep_by_error(strength: Array, budget: int) -> Array:
    """The nested F with the lowest robust error under a diagonal covariance, without sampling."""
    ascending = np.sort(strength[strength > 0])
    if len(ascending) <= 2 * budget or not budget:
        return strength > 0

    def score(r: int) -> float:
        remaining = Strengths.rounded_down(ascending[: len(ascending) - r], _RANKING_STEP)
        return _worst_margin_score(remaining, 2 * budget)

    return without_strongest(strength, max(drop_counts(strength, budget), key=score))


def _worst_margin_score(columns: Strengths, cut: int) -> float:
    """Mean over deviation of FilTrun's worst margin, the sum without the `cut` largest terms.

    That sum is the maximum over t of Σ min(zᵢ, t) − cut·t, which is expanded to second order about
    the t that `cut` terms exceed on average.
    """
    nu = columns.nu
    count = columns.count
    if count.sum() <= cut:
        return -np.inf

    def surplus(t: float) -> float:
        return count @ ndtr(nu - t / nu) - cut

    far = nu[-1] * (nu[-1] + _FAR)
    t = brentq(surplus, -far, far, xtol=_THRESHOLD_TOLERANCE * nu[0], disp=False)
    mean, variance = columns.moments(-far, t)
    above = ndtr(nu - t / nu)
    crowding = count @ (density(t / nu - nu) / nu)
    # What each row gains by its own best t, over the t that is best on average.
    gain = count @ (above * (1 - above)) / (2 * crowding + _LEAST_CROWDING)
    return float((mean - cut * t + gain) / (np.sqrt(variance) + LEAST_SPREAD * nu[0]))
