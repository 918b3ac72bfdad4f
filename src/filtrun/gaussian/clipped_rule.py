"""The predictor of the clipped classifier."""

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.gaussian.gaussian_rule import GaussianRule
from filtrun.gaussian.kernels import plain_duel
from filtrun.gaussian.kernels.clipped_duel import Clipping
from filtrun.gaussian.kernels.duel_terms import SATURATION
from filtrun.models.rule import Verdicts


class ClippedRule(GaussianRule):
    """Duels that sum the units' terms, each clipped to ±c.

    Two classes with plain numeric columns take the quicker loops of `plain_duel`.
    """

    def _complete(self) -> None:
        if not ((self.duels.limits > 0) & (self.duels.limits <= SATURATION)).all():
            raise ValueError("The model's limits are out of range.")
        self.effort = self.classes - 1
        self.duels = self.duels._replace(clipped=True)
        self.form = Clipping(frozen(self._floors()))
        self._plain = self.duels.plain and self.classes == 2
        self._plain_and_unfiltered = self._plain and not self.duels.filtered

    def labels(self, X: Array) -> Array:
        if not self._plain:
            return super().labels(X)
        return (self.scores(X) > self.threshold).view(np.uint8)

    def scores(self, X: Array) -> Array:
        if not self._plain:
            return super().scores(X)
        margins = np.empty(len(X))
        plain_duel.plain_margins(X, self.duels, self._buffers(), margins)
        return margins

    def verdicts(self, X: Array) -> Verdicts:
        if not self._plain_and_unfiltered:
            return super().verdicts(X)
        out = np.empty((2, len(X)), np.intp)
        watched = self._padded_watched
        all_answered = plain_duel.plain_verdicts(X, self.duels, watched, self._buffers(), out)
        label, radius = out[0], out[1]
        lost = np.zeros(len(X), np.intp)
        if not all_answered:
            left = radius == plain_duel.UNANSWERED
            _, radius[left], lost[left] = super().verdicts(frozen(X[left]))
        return Verdicts(label, radius, lost)

    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        if not self._plain_and_unfiltered or not budget:
            return super().band(X, budget)
        out = np.empty((3, len(X)))
        budget = min(budget, len(self.units))
        plain_duel.plain_bands(X, self.duels, budget, self._padded_watched, self._buffers(), out)
        value, low, high = out[0], out[1], out[2]
        left = np.isnan(low)
        if np.count_nonzero(left):
            _, low[left], high[left] = super().band(frozen(X[left]), budget)
        return value, low, high

    def _floors(self) -> Array:
        """The lowest clipped evidence of each unit, which for categories may be above −c."""
        duels = self.duels
        if not self.schema.categories:
            return np.empty((len(duels.limits), 2, 0))
        # One more unit takes the trusted columns. Sums go in the kernels' order, to round alike.
        sums = np.zeros((len(duels.limits), 2, len(self.units) + 1))
        for column, start in duels.categorical:
            evidence = duels.evidence[:, start : start + len(self.schema.categories[column])]
            unit = self.units.slots[column]
            # A gap has the evidence 0.
            sums[:, 0, unit] -= evidence.max(axis=1, initial=0)
            sums[:, 1, unit] += evidence.min(axis=1, initial=0)
        has_number = self.units.total(duels.weights != 0) > 0
        lowest = np.where(has_number[:, None], -np.inf, sums[:, :, :-1])
        return np.maximum(lowest, -duels.limits[:, None, None])
