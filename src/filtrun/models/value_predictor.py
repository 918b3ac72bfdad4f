"""The methods with which every regressor answers."""

from typing import Any

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.targets import checked_targets
from filtrun.models.predictor import Predictor
from filtrun.models.results import Band, Breakdown
from filtrun.models.rule import FAR_REACH, RegressorRule
from filtrun.threat.enforcement import Attack, Changes, carry_out


class ValuePredictor(Predictor):
    """A fitted regressor, which gives each row a prediction and a band that holds it."""

    rule_: RegressorRule

    @property
    def is_constant_(self) -> bool:
        """Whether the model ignores its input, and gives every row the same prediction."""
        return self.rule_.is_constant

    def predict(self, X: Any) -> Array:
        """Each row's prediction. It is finite, whatever the row holds.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            Rows with the training columns, in their order.

        Returns
        -------
        ndarray of float, shape (rows,)

        Examples
        --------
        >>> from filtrun import FilTrunRegressor
        >>> y = np.arange(100.0)
        >>> model = FilTrunRegressor(budget=1).fit(np.column_stack([y] * 5), y)
        >>> model.predict([[40, 40, 40, 40, np.inf]]).round().tolist()
        [40.0]
        """
        table = self._table(X)
        return self._array(table, self.rule_.values)

    def certify(self, X: Any, budget: int | None = None) -> Band:
        """Each row's prediction, with bounds that no change to `budget` units can take it past.

        A row's lost units may change too, beyond the budget. The bounds allow for rounding. They
        are about the prediction, and say nothing of the true value.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            Rows with the training columns, in their order.
        budget : int, optional
            The number of units that may change. The default is `budget_`.

        Returns
        -------
        Band
            `value` is what `predict` returns, and `low` and `high` are the bounds.

        Examples
        --------
        >>> from filtrun import FilTrunRegressor
        >>> y = np.arange(100.0)
        >>> model = FilTrunRegressor(budget=1).fit(np.column_stack([y] * 3), y)
        >>> band = model.certify([[30, 40, 45]])
        >>> np.round([band.low[0], band.value[0], band.high[0]]).tolist()
        [30.0, 40.0, 45.0]
        """
        table = self._table(X)
        changes = self._budget_or_own(budget)
        return Band(*self._fields(table, lambda tile: self.rule_.band(tile, changes)))

    def attack(self, X: Any, budget: int | None = None, y: Any = None) -> Attack:
        """Move each row's prediction as far as can be found, by changing `budget` of its units.

        Cells get real categories, whole numbers in whole columns, and values from the training
        range, unless others move the prediction further.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            Rows with the training columns, in their order. They are not modified.
        budget : int, optional
            The number of units that may change. The default is `budget_`.
        y : array-like, shape (rows,), optional
            The true targets. With them, the attack aims at the largest error, and without them
            at the largest move.

        Returns
        -------
        Attack
            The changed rows. `label` has their predictions, and `success` marks those that moved.

        Examples
        --------
        >>> from filtrun import FilTrunRegressor
        >>> y = np.arange(100.0)
        >>> model = FilTrunRegressor(budget=1).fit(np.column_stack([y] * 3), y)
        >>> model.attack([[30.0, 40.0, 45.0]]).label.round().tolist()
        [30.0]
        """
        table = self._table(X)
        threat = self.threat_.with_budget(self._budget_or_own(budget))
        before = self.predict(table)
        anchors = before if y is None else checked_targets(y, len(table))
        if not hasattr(self.rule_, "propose"):
            return self._fallback_attack(self.predict, None, table, threat, anchors)

        def propose(tile: Array, rows: slice) -> Changes:
            cells = frozen(tile, np.float64)  # The changed rows will be of this type too.
            return self.rule_.propose(cells, threat.budget, FAR_REACH, anchors[rows])

        changes = self._changes(table, propose)
        return carry_out(changes, self.predict, table, self.schema_, threat, before)

    def explain(self, X: Any) -> Breakdown:
        """Each row's prediction, as a base plus what each unit adds to it.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            Rows with the training columns, in their order.

        Returns
        -------
        Breakdown

        Examples
        --------
        >>> from filtrun import FilTrunRegressor
        >>> y = np.arange(101.0)
        >>> model = FilTrunRegressor(budget=1).fit(np.column_stack([y] * 3), y)
        >>> why = model.explain([[60, 70, 1000]])
        >>> why.base.round().tolist(), why.evidence.round().tolist()
        ([50.0], [[0.0, 20.0, 0.0]])
        """
        table = self._table_to_explain(X)
        value = self.predict(table)
        evidence, cut = self._fields(table, self.rule_.evidence, small=True)
        return Breakdown(value, value - evidence.sum(axis=1), evidence, cut, self.units_.names)
