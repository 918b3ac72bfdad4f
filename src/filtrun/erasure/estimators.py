"""`ErasureClassifier` and `ErasureRegressor`: a proof around any model."""

import math
import warnings
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_random_state

from filtrun.arrays import Array
from filtrun.attacks.black_box import classes_of
from filtrun.data.schema import labels_of
from filtrun.data.tables import Table
from filtrun.erasure.imputation import require_fillable
from filtrun.erasure.input_form import InputForm
from filtrun.erasure.rule import (
    ErasureLabelRule,
    ErasureValueRule,
    Overrulings,
    overrulings,
)
from filtrun.erasure.sets import MOST_ERASURES, Erasures, erasure_count, pooled_units
from filtrun.erasure.training import ErasureTrainer, FoldedRows
from filtrun.models.estimators import CertifiedModel, CertifiedRegressor, ScoreClassifier
from filtrun.phrases import listed
from filtrun.progress import progress_bar
from filtrun.threat.threat_model import Units

# `filtrun fit` tries the network where a row has up to this many erasures. With more, the units
# are thin, and the evidence model is both better and quicker.
_CANDIDATE_ERASURES = 2500
# From a warning's method, through `_fit` and `fit`, to the caller.
_CALLER = 4


@dataclass(frozen=True)
class Presented:
    """A fitted model, and a function that turns training rows into the rows that it takes.

    The command line reads a table in its own types, and wraps a user's model as one of these.
    """

    estimator: Any
    present: Any

    def __sklearn_clone__(self) -> "Presented":
        return self  # A deep copy would cost as much as the model, and some cannot be copied.


class _ErasureModel(CertifiedModel):
    """What the classifier and the regressor share."""

    rule_: Any

    def __init__(
        self,
        estimator: Any = None,
        budget: int | str = 1,
        slack: float | str = "auto",
        groups: Any = None,
        trusted: Any = None,
        *,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.budget = budget
        self.slack = slack
        self.groups = groups
        self.trusted = trusted
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def slack_(self) -> float:
        """The slack as a number."""
        return self.rule_.slack

    @property
    def blocks_(self) -> Array:
        """Each unit's block. Units share one only if they had to be pooled."""
        return self.rule_.erasures.of_unit

    @property
    def estimator_(self) -> Any:
        """The fitted model that is wrapped, or None for the network."""
        return self.rule_.estimator

    @property
    def price_(self) -> tuple[float, float]:
        """The held-out accuracy or mean absolute error of the model alone, and under the rule."""
        return self.rule_.price

    def explain(self, X: Any) -> Any:
        """As for any model, with what the model `said`. `cut` marks the units to blame.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            Rows with the training columns, in their order.

        Returns
        -------
        Explanation or Breakdown
            The second is a regressor's.
        """
        why = super().explain(X)
        return replace(why, said=self.overrulings(X).said)

    def overrulings(self, X: Any) -> Overrulings:
        """What the model said of each row, where the rule overruled it, and who is to blame.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            Rows with the training columns, in their order.

        Returns
        -------
        Overrulings

        Examples
        --------
        >>> from sklearn.frozen import FrozenEstimator
        >>> y = np.arange(100.0)
        >>> mean = FrozenEstimator(lambda rows: rows.mean(axis=1))
        >>> model = ErasureRegressor(mean, slack=5).fit(np.column_stack([y] * 5), y)
        >>> found = model.overrulings([[40, 40, 90, 40, 40]])
        >>> found.said.tolist(), np.array(found.units)[found.blamed[0]].tolist()
        ([50.0], ['x2'])
        """
        return overrulings(self, X)

    def _is_candidate(self, table: Table, classes: int) -> bool:
        if self.estimator is not None:
            return True
        budget = 1 if isinstance(self.budget, str) else self.budget
        units = Units.build(labels_of(table), self.groups, self.trusted)
        return erasure_count(len(units), budget) <= _CANDIDATE_ERASURES

    def _budget_for(self, usable: int, noun: str) -> int:
        return self._budget_of_one_by_default(usable, noun)

    def _train(
        self, table: Table, y: Array, weight: Array | None, scale: Array, classes: Array | None
    ) -> tuple[dict[str, Array], Any]:
        """The arrays of the rule, and the fitted model that it wraps or None."""
        slack = self._stated_slack()
        schema = self.schema_
        erasures = Erasures.of(pooled_units(self.threat_), self.threat_)
        if self.estimator is not None:
            require_fillable(schema)
        if erasures.blocks < len(self.units_):
            warnings.warn(
                f"A budget of {self.threat_.describe()} would take over {MOST_ERASURES:,} erasures "
                f"for each row, so they are pooled in {erasures.blocks} blocks. The radii are "
                "still true. The evidence model may prove more on so many.",
                stacklevel=_CALLER,
            )
        copies = np.ones(len(y)) if weight is None else weight
        examples = FoldedRows.of(schema.encode(table), y, copies, scale, classes)
        seed = int(check_random_state(self.random_state).randint(2**31))
        with progress_bar("Fitting", patient=True) as progress:
            trainer = ErasureTrainer(examples, schema, erasures, slack, seed, progress)
            if self.estimator is None:
                return trainer.network(), None
            form = InputForm.of(table, schema, getattr(self.estimator, "present", None))
            if (model := frozen_model(self.estimator)) is not None:
                return trainer.frozen(model, form), model
            model, arrays = trainer.refitted(self.estimator, form)
            return arrays, model

    def _stated_slack(self) -> float | None:
        slack = self.slack
        if isinstance(slack, str) and slack == "auto":
            return None
        if isinstance(slack, bool) or not isinstance(slack, Real) or not 0 <= slack < math.inf:
            raise ValueError(f'slack must be "auto" or a number from 0 up, and is {slack!r}.')
        return float(slack)


def frozen_model(estimator: Any) -> Any:
    """The model that stays as it is: a frozen one, or one that has no `fit`. Otherwise None."""
    if isinstance(estimator, FrozenEstimator | Presented):
        return estimator.estimator
    if hasattr(estimator, "fit"):
        return None
    if not callable(getattr(estimator, "predict", estimator)):
        raise TypeError(
            f"estimator must be a model or a function of rows, and is a {type(estimator).__name__}."
            " To set the budget, write budget=."
        )
    return estimator


class ErasureClassifier(_ErasureModel, ScoreClassifier):
    """Any classifier's own answer, overruled only where its answers with units erased disprove it.

    The model answers each row with every 2 · `budget` units erased. Its score on the whole row is
    then clipped to what those answers allow, give or take the `slack`. A class's score is its
    probability less the best other's.

    Parameters
    ----------
    estimator : model, function or None
        A `FrozenEstimator` or a function of rows stays as it is: give `fit` rows that it has not
        seen. Of any other estimator, `fit` trains a copy to answer with units erased. None takes a
        small network of filtrun's own.
    budget : int
        The changed units to withstand. No radius is larger.
    slack : float or "auto"
        How sure the erased answers must be to overrule the model, and so to certify a row, from 0
        to 1. "auto" is the least that costs one point at most of the model's own held-out accuracy,
        overall and balanced. Around a model of yours it is 0.05 or more. The network may pay a
        second point, if that buys five of certified accuracy.
    groups : a label for each column, or a dict of name → columns
        Columns that fail together, and so count as one unit.
    trusted : names, indices or a mask
        Columns that cannot be changed. They are never erased.
    class_weight : None, "balanced" or a dict
        The weight of a row of each class.
    random_state : int, RandomState or None
        A seed fixes all that `fit` does, apart from an estimator's own randomness.
    n_jobs : int or None
        Threads. None takes every core for the network, and one for a model of yours.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    slack_ : float
        The slack as a number.
    price_ : (float, float)
        The held-out accuracy of the model alone, and under the rule.
    estimator_ : object or None
        The fitted model that is wrapped.
    blocks_ : ndarray of int
        Each unit's block. Units share one only if they had to be pooled.

    Warns
    -----
    UserWarning
        If units had to be pooled, or the automatic slack certifies hardly any row.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.ensemble import ExtraTreesClassifier
    >>> from sklearn.frozen import FrozenEstimator
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> mine = ExtraTreesClassifier(10, random_state=0).fit(X[::3], y[::3])
    >>> model = ErasureClassifier(FrozenEstimator(mine)).fit(X[1::3], y[1::3])
    >>> model.certify(X[2::3]).certified_accuracy(y[2::3], budget=1) > 0.8
    True
    """

    rule_: ErasureLabelRule

    def __init__(
        self,
        estimator: Any = None,
        budget: int | str = 1,
        slack: float | str = "auto",
        groups: Any = None,
        trusted: Any = None,
        *,
        class_weight: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            estimator, budget, slack, groups, trusted, random_state=random_state, n_jobs=n_jobs
        )
        self.class_weight = class_weight

    def _fit(
        self, table: Table, y: Array, class_weight: Array, sample_weight: Array | None
    ) -> ErasureLabelRule:
        scale = class_weight[y]
        y = self._take_frozen_classes(y)
        arrays, model = self._train(table, y, sample_weight, scale, self.classes_)
        self.temperature_ = 1.0
        return ErasureLabelRule(arrays, self.schema_, self.threat_, len(self.classes_), 0.0, model)

    def _take_frozen_classes(self, y: Array) -> Array:
        """The class indices among a frozen model's classes, of which the rows may lack some."""
        frozen = None if self.estimator is None else frozen_model(self.estimator)
        if (known := classes_of(frozen)) is None:
            return y
        labels = sorted(known.tolist())
        if unknown := [label for label in self.classes_.tolist() if label not in labels]:
            raise ValueError(
                f"y has the label {unknown[0]!r}, and the model's classes are {listed(labels)}."
            )
        index = np.array([labels.index(label) for label in self.classes_.tolist()])
        if len(labels) > len(self.classes_):
            self.classes_ = np.sort(known)
        return index[y]


class ErasureRegressor(_ErasureModel, CertifiedRegressor):
    """Any regressor's own prediction, clipped to what its answers with units erased allow.

    The model answers each row with every 2 · `budget` units erased. Whatever `budget` units hold,
    the prediction stays within the range of those answers, give or take the `slack`.

    Parameters
    ----------
    estimator : model, function or None
        As for `ErasureClassifier`.
    budget : int
        The changed units to withstand. The band for a larger one is the whole range of predictions.
    slack : float or "auto"
        How far the prediction may stray from the erased answers, on the target's scale. "auto" is
        the least that adds 5% at most to the model's own held-out error.
    groups, trusted, random_state, n_jobs
        As for `ErasureClassifier`.

    Attributes
    ----------
    slack_ : float
        The slack as a number.
    price_ : (float, float)
        The held-out mean absolute error of the model alone, and under the rule.
    estimator_, blocks_
        As for `ErasureClassifier`.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> y = np.arange(100.0)
    >>> model = ErasureRegressor(Ridge()).fit(np.column_stack([y] * 5), y)
    >>> bool(abs(model.predict([[40, 40, 40, 40, 1e9]])[0] - 40) < 2)
    True
    """

    rule_: ErasureValueRule

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # scikit-learn scores a target that rests on one column, which the network will not lean on.
        tags.regressor_tags.poor_score = self.estimator is None and self.budget != 0
        return tags

    def _fit(self, table: Table, targets: Array, weight: Array | None) -> ErasureValueRule:
        arrays, model = self._train(table, targets, weight, np.ones(len(targets)), None)
        return ErasureValueRule(arrays, self.schema_, self.threat_, model)
