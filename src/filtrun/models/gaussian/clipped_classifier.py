"""The clipped classifier: the best one known for the paper's model."""

from filtrun.arrays import Array
from filtrun.models.gaussian.class_pairs import Pair
from filtrun.models.gaussian.gaussian_classifier import GaussianClassifier
from filtrun.models.gaussian.gaussian_rule import ClippedRule
from filtrun.theory.clipping import best_level
from filtrun.theory.filtration import nested_sets
from filtrun.theory.tuning import Margins, most_robust


class ClippedClassifier(GaussianClassifier):
    """sgn Σ clip(wᵢ(xᵢ − mᵢ), −c, c), with c tuned to the budget.

    The margin also has the trusted terms and half the log of the prior ratio. A radius may pass
    the budget. It is exact for two classes, and otherwise a lower bound. The parameters are those
    of `FilTrunClassifier`. Under a diagonal covariance, keep="search" keeps every unit: clipping
    already limits the strong ones that filtration would drop.
    """

    rule_type = ClippedRule

    @property
    def clip_(self) -> Array:
        """c, for each pair of classes."""
        return self.rule_.arrays["limits"]

    def _tune(self, pair: Pair, kept: Array | None) -> tuple[Array, float]:
        k, sample = self.budget_, (pair.side, pair.weight)
        F = pair.unit_strength > 0 if kept is None else kept
        if pair.analytic:
            return F, best_level(pair.unit_strength[F], k)
        level = pair.trial(F).best_level(k, *sample)

        def margins(F: Array) -> Margins:
            return pair.trial(F).clipped(k, level)

        if kept is None and pair.mix.correlation is not None:
            F = most_robust(nested_sets(pair.unit_strength, k), margins, *sample, patience=1)
        return F, level
