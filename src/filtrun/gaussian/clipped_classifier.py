"""The clipped classifier: the best one known for the paper's model."""

from filtrun.arrays import Array
from filtrun.gaussian.clipped_rule import ClippedRule
from filtrun.gaussian.gaussian_classifier import DuelRow, GaussianClassifier, Tuning
from filtrun.gaussian.pair_model import Pair, PairSample
from filtrun.theory.bounds import nested_sets
from filtrun.theory.clipping import best_level
from filtrun.theory.tuning import Margins, most_robust

# Equal numbers of terms at +c and −c are a common tie. This share of c gives it to the lower class
# by more than the certificate's allowance for rounding.
_TIE_BREAK = 2.0**-36


class ClippedClassifier(GaussianClassifier):
    """sgn Σ clip(wᵢ(xᵢ − mᵢ), −c, c), with c tuned to the budget.

    The margin also has the trusted terms and half the log of the prior ratio. A radius may pass
    the budget. It is exact for two classes, and otherwise a lower bound.

    Parameters
    ----------
    budget : int or "auto", default "auto"
        The number of changed units to withstand. "auto" is √units / 2, rounded down.
    keep : "search", "bound", "rule", "all" or columns, default "search"
        How to choose the units F that count, as for `FilTrunClassifier`. Under a diagonal
        covariance "search" keeps every unit, since clipping already limits the strong ones that
        filtration would drop.
    covariance : "diagonal" or "full", default "diagonal"
        The pooled covariance of each pair of classes. "full" has Ledoit–Wolf shrinkage.
    groups : a label for each column, or a dict of name → columns, optional
        Columns that fail together, and so count as one unit.
    trusted : names, indices or a mask, optional
        Columns that cannot be changed.
    class_weight : "balanced" or dict, optional
        Multiplies the prior of each class.
    n_jobs : int, optional
        The number of threads. None takes every core.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    budget_ : int
        The budget as a number.
    coef_ : ndarray, shape (pairs of classes, columns)
        The weights w of each duel.
    keep_ : ndarray of bool, shape (pairs of classes, units)
        The units F that count in each duel.
    clip_ : ndarray, shape (pairs of classes,)
        The level c of each duel.
    threshold_ : float
        With two classes, the margin above which the answer is `classes_[1]`.
    temperature_ : float
        What `predict_proba` divides the scores by.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = ClippedClassifier(budget=2).fit(X, y)
    >>> model.certify(X).certified_accuracy(y, budget=2) > 0.8
    True
    """

    rule_type = ClippedRule

    @property
    def clip_(self) -> Array:
        """c, for each pair of classes."""
        return self.rule_.arrays["limits"]

    def _tune(self, pair: Pair, sample: PairSample | None, kept: Array | None) -> Tuning:
        chosen = pair.unit_strength > 0 if kept is None else kept
        if sample is None:
            return Tuning(chosen, best_level(pair.unit_strength[chosen], self.budget_))
        level = sample.terms(chosen).best_level(self.budget_, sample.side, sample.weight)

        def margins(units: Array) -> Margins:
            return sample.terms(units).clipped(self.budget_, level)

        if kept is None and not pair.is_diagonal:
            sets = nested_sets(pair.unit_strength, self.budget_)
            chosen = most_robust(sets, margins, sample.side, sample.weight, patience=1)
        return Tuning(chosen, level)

    def _duel(self, pair: Pair, tuning: Tuning) -> DuelRow:
        duel = super()._duel(pair, tuning)
        return duel._replace(offsets=duel.offsets - _TIE_BREAK * tuning.limit)
