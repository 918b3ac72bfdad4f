"""The predictor of the paper's classifier."""

import numpy as np

from filtrun.gaussian.gaussian_rule import GaussianRule
from filtrun.gaussian.kernels.truncated_duel import Truncation


class TruncatedRule(GaussianRule):
    """Duels that sum the terms of F without the t largest and the t smallest."""

    def _complete(self) -> None:
        t = self.duels.limits
        leaves_a_term = 2 * t < np.maximum(self.duels.kept.sum(axis=1), 1)
        if not ((t >= 0) & (t % 1 == 0) & leaves_a_term).all():
            raise ValueError("The model's limits are out of range.")
        self.form = Truncation()
        self.effort = 2 * (self.classes - 1)  # Selection costs about as much as the terms do.
