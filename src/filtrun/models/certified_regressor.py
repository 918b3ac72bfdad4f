"""How every regressor is fitted."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from filtrun.arrays import Array
from filtrun.data.tables import Table
from filtrun.data.targets import as_copies, checked_targets, checked_weights, fences
from filtrun.models.certified_model import CertifiedModel
from filtrun.models.classifier_rule import RegressorRule
from filtrun.models.value_predictor import ValuePredictor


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
