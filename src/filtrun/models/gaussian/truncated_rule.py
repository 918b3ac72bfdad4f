"""The predictor of the paper's classifier."""

import numpy as np

from filtrun.arrays import Array
from filtrun.models.gaussian.gaussian_rule import GaussianRule


class TruncatedRule(GaussianRule):
    """Duels that sum the terms of F without the t largest and the t smallest."""

    def _complete(self) -> None:
        t = self.duels.limits
        leaves_a_term = 2 * t < np.maximum(self.duels.kept.sum(axis=1), 1)
        if not ((t >= 0) & (t % 1 == 0) & leaves_a_term).all():
            raise ValueError("The model's limits are out of range.")
        self.effort = 2 * (self.classes - 1)  # Selection costs about as much as the terms do.

    def _limited(self, terms: Array, pair: Array) -> tuple[Array, Array]:
        t = self.duels.limits[pair, None].astype(np.intp)
        cut = _extremes(terms, self.duels.kept[pair] > 0, t)
        return np.where(cut, 0, terms), cut

    def _gains(self, terms: Array, floors: Array, pair: Array, budget: int) -> Array:
        kept = self.duels.kept[pair] > 0
        lowest = np.min(terms, axis=1, initial=np.inf, where=kept, keepdims=True)
        # Up to t changes gain nothing by going below the row's lowest term. More do.
        past_the_cut = budget > self.duels.limits[pair, None]
        return terms - np.where(past_the_cut, floors, np.maximum(floors, lowest))


def _extremes(terms: Array, kept: Array, t: Array) -> Array:
    """The mask of each row's t lowest and t highest kept terms. Ties go by position."""
    cut = np.zeros(terms.shape, bool)
    if not t.any():
        return cut
    ordered = np.sort(np.where(kept, terms, np.inf), axis=1)
    rows = np.arange(len(terms))[:, None]
    low = ordered[rows, t - 1]
    high = ordered[rows, kept.sum(axis=1, keepdims=True) - np.maximum(t, 1)]
    for beyond, edge in ((terms < low, low), (terms > high, high)):
        beyond &= kept & (t > 0)
        places_left = t - beyond.sum(axis=1, keepdims=True)
        tied = kept & ~cut & (terms == edge)
        cut |= beyond | (tied & (tied.cumsum(axis=1) <= places_left))
    return cut
