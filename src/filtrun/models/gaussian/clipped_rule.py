"""The predictor of the clipped classifier."""

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.models.classifier_rule import Verdicts
from filtrun.models.gaussian.gaussian_rule import GaussianRule
from filtrun.models.gaussian.kernels import plain_duel
from filtrun.models.gaussian.kernels.duel_terms import SATURATION
from filtrun.models.gaussian.kernels.unit_evidence import Contests


class ClippedRule(GaussianRule):
    """Duels that sum the units' terms, each clipped to ±c.

    Two classes with plain numeric columns take the quicker loops of `plain_duel`.
    """

    def _complete(self) -> None:
        if not ((self.duels.limits > 0) & (self.duels.limits <= SATURATION)).all():
            raise ValueError("The model's limits are out of range.")
        self.effort = self.classes - 1
        self.duels = self.duels._replace(clipped=True)
        if self.schema.categories:
            self.duels = self.duels._replace(floors=frozen(self._floors()))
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
        lower, higher = map(np.ascontiguousarray, np.triu_indices(self.classes, 1))
        sides = (Contests(lower, higher), Contests(higher, lower))
        terms = np.stack([self._worst_rows(side, np.inf).terms for side in sides], axis=1)
        level = self.duels.limits[:, None, None]
        return np.clip(terms, -level, level)
