"""The paper's classifier."""

from filtrun.arrays import Array
from filtrun.models.gaussian.class_pairs import Pair
from filtrun.models.gaussian.gaussian_classifier import GaussianClassifier
from filtrun.models.gaussian.gaussian_rule import TruncatedRule, weighted_units
from filtrun.theory.filtration import keep_by_error, nested_sets
from filtrun.theory.tuning import Margins, most_robust


class FilTrunClassifier(GaussianClassifier):
    """sgn ⟨w(F), x_F − m_F⟩_k: filtration, then truncation (Algorithm 3.1).

    The margin is the sum of the kept units' terms without the `budget` largest and smallest, plus
    the trusted terms and half the log of the prior ratio. A radius is at most the budget. It is
    exact for two classes and numeric columns, and otherwise a lower bound.

    Parameters
    ----------
    budget : int or "auto"
        The changed units to withstand. "auto" is √units / 2, rounded down.
    keep : "search", "bound", "rule", "all" or columns
        F: the set with the lowest measured robust error, the one with the lowest upper bound
        (Remark 3.4), that of Remark 3.15, every unit, or the units of the given columns.
    covariance : "diagonal" or "full"
        The pooled covariance of each pair of classes. "full" has Ledoit–Wolf shrinkage.
    groups : a label for each column, or a dict of name → columns
        Columns that fail together, and so count as one unit.
    trusted : names, indices or a mask
        Columns that cannot be changed.
    class_weight : None, "balanced" or a dict
        Multiplies each class's prior.
    n_jobs : int or None
        Threads. None takes every core.
    """

    rule_type = TruncatedRule

    def _tune(self, pair: Pair, kept: Array | None) -> tuple[Array, float]:
        def margins(F: Array) -> Margins:
            return pair.trial(F).truncated(self._cut(F))

        if kept is None and pair.analytic:
            kept = keep_by_error(pair.unit_strength, self.budget_)
        elif kept is None:
            sets = nested_sets(pair.unit_strength, self.budget_)
            kept = most_robust(sets, margins, pair.side, pair.weight)
        F = weighted_units(pair.weights(kept), pair.kept_evidence(kept), pair.schema, pair.units)
        return kept, self._cut(F)

    def _cut(self, F: Array) -> int:
        """t: the budget, unless two classes differ in too few units for that."""
        return max(0, min(self.budget_, (int(F.sum()) - 1) // 2))
