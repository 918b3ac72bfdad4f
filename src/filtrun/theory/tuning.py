"""Choosing F and the clip level c by measuring the robust error on a sample."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
from scipy.special import expit

from filtrun.arrays import Array
from filtrun.theory.truncation import trimmed_sums

T = TypeVar("T")
# Each row's margin for its own class: clean, and under the worst change within the budget.
Margins = tuple[Array, Array]

# Answering with a constant is perfectly robust. A setting has to keep this share of the best
# setting's lead over guessing, in clean accuracy with the two classes weighted alike.
_USEFUL = 0.8
# A margin counts as partly wrong within about this share of the margins' standard deviation, so
# that a small sample can rank settings.
_SMOOTHING = 0.15
# Keeps the smoothing from dividing by 0 where all margins are equal.
_TINY = 1e-30

# The levels to try run between these quantiles of the terms' sizes, read from this many terms.
_LEVEL_QUANTILES = (0.25, 0.999)
_QUANTILE_TERMS = 2**14
# With this many levels over at most this ratio, neighbours are less than a factor of 2 apart.
_LEVELS = 12
_WIDEST_RATIO = 2**10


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
        sizes = np.abs(self.evidence[::stride])
        sizes = sizes[sizes > 0]
        if not sizes.size:
            return np.ones(1)
        low, high = np.quantile(sizes, _LEVEL_QUANTILES)
        return np.geomspace(float(high), max(low, high / _WIDEST_RATIO), _LEVELS)

    def best_level(self, budget: int, side: Array, weight: Array) -> float:
        """The most robust clip level: the best of `levels`, or a third of a step from it."""
        levels = self.levels()
        if not budget or len(levels) == 1:
            return float(levels[0])
        margins = partial(self.clipped, budget)
        coarse = most_robust(levels, margins, side, weight)
        step = levels[1] / levels[0]
        nearby = coarse * step ** np.array([0, -1 / 3, 1 / 3])
        return float(most_robust(nearby, margins, side, weight))


def smoothed_failures(worst: Array) -> Array:
    """For each worst margin, about 1 if it is clearly negative, and about 0 if clearly positive."""
    return expit(-worst / (_SMOOTHING * worst.std() + _TINY))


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
    errors = []
    leads = []
    balanced_weight = 0.5 / np.bincount(side)[side]
    for setting in settings:
        clean, worst = margins(setting)
        tried.append(setting)
        errors.append(weight @ smoothed_failures(worst))
        leads.append(balanced_weight @ (clean > 0) - 0.5)
        if patience and len(errors) > np.argmin(errors) + patience:
            break
    # Where even the best lead is negative, a share of it would rule out every setting.
    least_lead = min(_USEFUL * max(leads), max(leads))
    useful = np.array(leads) >= least_lead
    return tried[int(np.argmin(np.where(useful, errors, np.inf)))]
