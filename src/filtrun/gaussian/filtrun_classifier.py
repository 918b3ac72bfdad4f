"""The paper's classifier."""

import numpy as np

from filtrun.arrays import Array
from filtrun.gaussian.gaussian_classifier import DuelRow, GaussianClassifier, Tuning
from filtrun.gaussian.gaussian_rule import weighted_units
from filtrun.gaussian.pair_model import Pair, PairSample
from filtrun.gaussian.truncated_rule import TruncatedRule
from filtrun.theory.bounds import nested_sets
from filtrun.theory.tuning import LARGEST_BUDGET_AT_ONCE, Margins, keep_by_error, most_robust


class FilTrunClassifier(GaussianClassifier):
    """sgn ⟨w(F), x_F − m_F⟩_k: filtration, then truncation (Algorithm 3.1).

    The margin is the sum of the kept units' terms without the `budget` largest and smallest, plus
    the trusted terms and half the log of the prior ratio. A radius is at most the budget. It is
    exact for two classes and numeric columns, and otherwise a lower bound.

    Parameters
    ----------
    budget : int or "auto", default "auto"
        The number of changed units to withstand. "auto" is √units / 2, rounded down.
    keep : "search", "bound", "rule", "all" or columns, default "search"
        How to choose the units F that count. "search" takes the set with the lowest measured
        robust error, "bound" the one with the lowest upper bound (Remark 3.4), and "rule" that of
        Remark 3.15. "all" takes every unit, and a list of columns takes their units.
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
    threshold_ : float
        With two classes, the margin above which the answer is `classes_[1]`.
    temperature_ : float
        What `predict_proba` divides the scores by.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = FilTrunClassifier(budget=2).fit(X, y)
    >>> int(model.certify(X).radius.max())
    2
    """

    rule_type = TruncatedRule

    def _tune(self, pair: Pair, sample: PairSample | None, kept: Array | None) -> Tuning:
        if kept is not None:
            return Tuning(kept, self.budget_)
        if sample is None:
            return Tuning(keep_by_error(pair.unit_strength, self.budget_), self.budget_)
        if pair.is_diagonal and self.budget_ <= LARGEST_BUDGET_AT_ONCE:
            terms = sample.terms(np.ones(len(pair.units), bool))
            kept = terms.best_set(pair.unit_strength, self.budget_, sample.side, sample.weight)
            return Tuning(kept, self.budget_)

        def margins(units: Array) -> Margins:
            return sample.terms(units).truncated(self._cut(units))

        sets = nested_sets(pair.unit_strength, self.budget_)
        return Tuning(most_robust(sets, margins, sample.side, sample.weight), self.budget_)

    def _duel(self, pair: Pair, tuning: Tuning) -> DuelRow:
        duel = super()._duel(pair, tuning)
        units = weighted_units(duel.weights, duel.evidence, pair.schema, pair.units)
        return duel._replace(limits=self._cut(units))

    def _cut(self, units: Array) -> int:
        """t: the budget, unless two classes differ in too few units for that."""
        most = (int(units.sum()) - 1) // 2
        return max(0, min(self.budget_, most))
