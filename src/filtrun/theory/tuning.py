"""Choosing F and the clip level c by measuring the robust error on a sample."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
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


@dataclass(frozen=True)
class TermSample:
    """Sample rows of a duel, with every term signed to favour the row's own class."""

    evidence: Array  # (rows, units in F), float32
    base: Array  # the offset and the trusted terms

    def truncated(self, t: int) -> Margins:
        """FilTrun's margins, when t terms are cut from each end and t are changed."""
        if not self.evidence.size:
            return self.base, self.base
        clean, worst = trimmed_sums(self.evidence, t, t), trimmed_sums(self.evidence, 0, 2 * t)
        return self.base + clean, self.base + worst

    def clipped(self, budget: int, level: float) -> Margins:
        """The clipped classifier's margins."""
        terms = np.clip(self.evidence, np.float32(-level), np.float32(level))
        changed = min(budget, terms.shape[1])
        rest = trimmed_sums(terms, 0, changed) if changed < terms.shape[1] else 0
        return self.base + terms.sum(axis=1), self.base + rest - changed * level

    def levels(self) -> Array:
        """Clip levels to try, from well above the typical term to well below it."""
        size = np.abs(self.evidence[:: 1 + self.evidence.size // 2**14])
        size = size[size > 0]
        if not size.size:
            return np.ones(1)
        low, high = np.quantile(size, [0.25, 0.999])
        return np.geomspace(float(high), max(low, high / 2**10), 12)

    def best_level(self, budget: int, side: Array, weight: Array) -> float:
        """The most robust clip level: the best of `levels`, or a third of a step from it."""
        levels = self.levels()
        if not budget or len(levels) == 1:
            return float(levels[0])
        level = most_robust(levels, lambda c: self.clipped(budget, c), side, weight)
        between = level * (levels[1] / levels[0]) ** np.array([0, -1 / 3, 1 / 3])
        return float(most_robust(between, lambda c: self.clipped(budget, c), side, weight))


def most_robust(
    settings: Iterable[T],
    margins: Callable[[T], Margins],
    side: Array,
    weight: Array,
    patience: int | None = None,
) -> T:
    """The useful setting with the lowest robust error, over rows with a class `side` and `weight`.

    The error is smoothed, so that a small sample can rank settings. With `patience`, the search
    ends after that many settings in a row have brought no gain.
    """
    tried, errors, leads = [], [], []
    balance = 0.5 / np.bincount(side)[side]
    for setting in settings:
        clean, worst = margins(setting)
        tried.append(setting)
        errors.append(weight @ expit(-worst / (0.15 * worst.std() + 1e-30)))
        leads.append(balance @ (clean > 0) - 0.5)
        if patience and len(errors) > np.argmin(errors) + patience:
            break
    useful = np.array(leads) >= min(_USEFUL * max(leads), max(leads))
    return tried[int(np.argmin(np.where(useful, errors, np.inf)))]
