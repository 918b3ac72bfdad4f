"""How every model is fitted: what an estimator adds to a predictor, by scikit-learn's rules."""

import math
import warnings
from abc import ABCMeta, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.data.batching import thread_count
from filtrun.data.schema import Schema, labels_of
from filtrun.data.tables import Table, as_table
from filtrun.data.targets import (
    as_copies,
    checked_targets,
    checked_weights,
    encode_labels,
    fences,
    weigh_classes,
)
from filtrun.data.training_rows import TrainingRows
from filtrun.models.label_predictor import LabelPredictor, ScorePredictor
from filtrun.models.predictor import Predictor
from filtrun.models.provenance import Provenance
from filtrun.models.rule import ClassifierRule, RegressorRule
from filtrun.models.value_predictor import ValuePredictor
from filtrun.suspects.training import fit_detector
from filtrun.threat.threat_model import Threat, Units, select_columns
from filtrun.version import VERSION

# From a warning's method, through `_budget_for`, `_set_columns` and `fit`, to the caller.
_CALLER = 5


class CertifiedModel(Predictor, BaseEstimator, metaclass=ABCMeta):
    """An estimator whose answers come with a proof about changed units.

    Once it is fitted, it has the attributes of a `Predictor`.
    """

    budget: int | str
    groups: Any
    trusted: Any
    _overlap = 0  # Training rows that are up to so many places apart share readings, as windows do.

    def _is_candidate(self, table: Table, classes: int) -> bool:
        """Whether `filtrun fit` should try this model on a table. A quantity has 0 classes."""
        return True

    def _training_table(self, X: Any, y: Any) -> Table:
        """Begin a fit, and forget the last one."""
        self.__dict__.pop("rule_", None)
        table = as_table(X)
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        return table

    def _training_schema(self, table: Table) -> Schema:
        if self.trusted is None:
            return Schema.infer(table)
        return Schema.infer(table, select_columns(self.trusted, labels_of(table), "trusted"))

    def _set_columns(self, schema: Schema, rows: int | None = None) -> None:
        """Settle the schema, the units and the budget, for a fit to so many rows."""
        thread_count(self.n_jobs)  # A bad setting is refused before any training.
        units = Units.build(schema.labels, self.groups, self.trusted)
        usable = int(np.count_nonzero(units.total(schema.varies)))
        budget = self._budget_for(usable, units.noun)
        self._set_schema(schema)
        self.threat_ = Threat.of(units, budget)
        self.file_form_ = None
        self.provenance_ = Provenance(VERSION, rows)
        self.format_version_ = None

    def _budget_for(self, usable: int, noun: str) -> int:
        """The budget as a number, for so many units that vary."""
        if self._budget_is_automatic:
            return automatic_budget(usable)
        return limits.check_budget(self.budget, usable, noun)

    def _budget_of_one_by_default(self, usable: int, noun: str) -> int:
        """`_budget_for`, where 1 is the default, so a table too narrow for it is not refused."""
        if not self._budget_is_automatic and (self.budget != 1 or usable > 2):
            return limits.check_budget(self.budget, usable, noun)
        if usable <= 2 and not self._budget_is_automatic:
            warnings.warn(
                f"These rows cannot bear a budget of 1, which needs 3 usable {noun}, so the "
                "budget is 0 and nothing is proved.",
                stacklevel=_CALLER,
            )
        return int(usable > 2)

    @property
    def _budget_is_automatic(self) -> bool:
        return isinstance(self.budget, str) and self.budget == "auto"

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():  # This is far quicker than the check itself.
            check_is_fitted(self)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "rule_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        return tags


def automatic_budget(usable_units: int) -> int:
    """What budget="auto" means: half the square root of the usable units, rounded down."""
    return math.isqrt(usable_units) // 2


class CertifiedClassifier(ClassifierMixin, LabelPredictor, CertifiedModel):
    """A classifier that gives each row a label and a radius.

    Once it is fitted, it has the attributes of a `LabelPredictor`.
    """

    class_weight: Any
    _learns_suspects = True  # A trial that is only measured has no use for them.

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from raw columns, which may hold numbers, categories and gaps.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            The training rows.
        y : array-like, shape (rows,)
            Their labels.
        sample_weight : array-like, shape (rows,), optional
            How much each row counts. Whole numbers count as that many copies of the row, and of
            other weights only the ratios matter. A row of weight 0 is left out.

        Returns
        -------
        self

        Examples
        --------
        >>> from filtrun import ClippedClassifier
        >>> X = [[0.0], [1.0], [5.0], [6.0], [9.0]]
        >>> y = ["low", "low", "high", "high", "unsure"]
        >>> ClippedClassifier().fit(X, y, sample_weight=[1, 2, 1, 1, 0]).classes_.tolist()
        ['high', 'low']
        """
        table = self._training_table(X, y)
        classes, index = encode_labels(y, len(table))
        weight = None
        if sample_weight is not None:
            weight = checked_weights(sample_weight, len(table))
            if not weight.all():
                rows = np.flatnonzero(weight)
                table = table.take(rows)
                classes, index = _classes_left(classes, index[rows])
                weight = weight[rows]
            weight = as_copies(weight)
        self.classes_ = classes
        self._set_columns(self._training_schema(table), len(table))
        class_weight = weigh_classes(self.class_weight, classes, index, weight)
        self.rule_ = self._fit(table, index, class_weight, weight)
        if self._learns_suspects:
            training = TrainingRows.of(table, self.schema_, index, weight)
            self.detector_ = fit_detector(training, self.units_)
        return self

    @abstractmethod
    def _fit(
        self, table: Table, y: Array, class_weight: Array, sample_weight: Array | None
    ) -> ClassifierRule:
        """The rule for rows with class indices y.

        `_set_columns` has been called. `sample_weight` is None, or positive for every row: whole
        numbers of copies, or else weights with a mean of 1.
        """


class ScoreClassifier(ScorePredictor, CertifiedClassifier):
    """A classifier whose labels come from scores. Its `_fit` also sets `temperature_`."""


def _classes_left(classes: Array, index: Array) -> tuple[Array, Array]:
    """The classes that still occur in `index`, and each row's index among them."""
    left, index = np.unique(index, return_inverse=True)
    if len(left) < 2:
        raise ValueError(
            f"Only the class {classes[left].tolist()[0]!r} has rows with a sample_weight above "
            "zero. A classifier needs two classes or more."
        )
    return classes[left], index


class CertifiedRegressor(RegressorMixin, ValuePredictor, CertifiedModel):
    """A regressor that gives each row a prediction, and a band that it cannot be moved out of."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from raw columns, which may hold numbers, categories and gaps.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            The training rows.
        y : array-like, shape (rows,)
            Their targets, which must be finite. A row is left out if its target is *wild*: alone
            and far beyond all the others, as a total is.
        sample_weight : array-like, shape (rows,), optional
            How much each row counts. Whole numbers count as that many copies of the row, and of
            other weights only the ratios matter. A row of weight 0 is left out.

        Returns
        -------
        self

        Examples
        --------
        >>> from filtrun import FilTrunRegressor
        >>> model = FilTrunRegressor().fit([[0], [1], [2], [3]], [0, 2, 4, -50], [1, 1, 1, 0])
        >>> model.predict([[1.5]]).round(2).tolist()
        [3.0]
        """
        table = self._training_table(X, y)
        targets = checked_targets(y, len(table))
        given = checked_weights(1 if sample_weight is None else sample_weight, len(table))
        low, high = fences(targets, given)
        rows = np.flatnonzero((given > 0) & (low <= targets) & (targets <= high))
        if len(rows) < len(table):
            table = table.take(rows)
        targets = targets[rows]
        weight = as_copies(given[rows])
        self._set_columns(self._training_schema(table), int(np.count_nonzero(given)))
        self.rule_ = self._fit(table, targets, weight)
        return self

    @abstractmethod
    def _fit(self, table: Table, targets: Array, weight: Array | None) -> RegressorRule:
        """The rule for some rows. The weights are as for a classifier."""
