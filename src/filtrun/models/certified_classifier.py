"""How every classifier is fitted. `LabelPredictor` has the methods with which it answers."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from filtrun.arrays import Array
from filtrun.data.tables import Table
from filtrun.data.targets import as_copies, checked_weights, encode_labels, weigh_classes
from filtrun.data.training_rows import TrainingRows
from filtrun.models.certified_model import CertifiedModel
from filtrun.models.classifier_rule import ClassifierRule
from filtrun.models.label_predictor import LabelPredictor, ScorePredictor
from filtrun.suspects.detector_fit import fit_detector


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
