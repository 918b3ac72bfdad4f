"""The public methods of every regressor."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_random_state

from filtrun.arrays import Array, frozen
from filtrun.data.batching import equal_runs
from filtrun.data.schema import Schema
from filtrun.models.certified_model import CertifiedModel, automatic_budget, joined, joined_fields
from filtrun.models.quantities import checked_targets
from filtrun.models.regression.regressor_rule import RegressorRule
from filtrun.models.regression.target_rows import Examples
from filtrun.models.results import Band, Breakdown
from filtrun.models.sample_weights import as_copies, checked_weights
from filtrun.threat.changes import Changes
from filtrun.threat.enforcement import Attack, carry_out

# An attack keeps to the training range, unless going this many times past it does more.
_FAR_REACH = 1e3
# An attack keeps many arrays as large as its rows.
_CELLS_AT_ONCE = 2**16


class CertifiedRegressor(RegressorMixin, CertifiedModel):
    """A regressor that gives each row a prediction, and a band that it cannot be moved out of."""

    rule_type: ClassVar[type[RegressorRule]]

    rule_: RegressorRule

    def __init__(
        self,
        budget: int | str = "auto",
        *,
        groups: Any = None,
        trusted: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.budget = budget
        self.groups = groups
        self.trusted = trusted
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def columns_read_(self) -> Array:
        """The mask of the columns that can have a say in an answer."""
        return self.rule_.columns_read

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from raw columns, which may hold numbers, categories and gaps.

        Parameters
        ----------
        X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
            The training rows.
        y : array-like, shape (rows,)
            Their targets, which must be finite. A wild one counts as the nearest that is not.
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
        weight = None
        if sample_weight is not None:
            weight = checked_weights(sample_weight, len(table))
            rows = np.flatnonzero(weight)
            if len(rows) < len(table):
                table = table.take(rows)
            targets = targets[rows]
            weight = as_copies(weight[rows])
        self._set_columns(Schema.infer(table), len(table))
        seed = check_random_state(self.random_state).randint(2**31)
        rng = np.random.default_rng(seed)
        examples = Examples.of(table, self.schema_, targets, weight, rng)
        # A target that rests on a few of many columns cannot bear the budget that all would give.
        if self._budget_is_automatic and self.budget_:
            telling = examples.telling_units(self.threat_, np.random.default_rng(seed))
            if telling:
                self.threat_ = self.threat_.with_budget(automatic_budget(telling))
        self.rule_ = self.rule_type(self._fit(examples, rng), self.schema_, self.threat_)
        return self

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
        return joined(self._map(table, self.rule_.values))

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
        return Band(*joined_fields(self._map(table, lambda tile: self.rule_.band(tile, changes))))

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
        parts = []
        for rows in equal_runs(len(table), 1 + len(table) * table.width // _CELLS_AT_ONCE):
            tile = frozen(self.schema_.sample(table, rows))
            changes = self.rule_.propose(tile, threat.budget, _FAR_REACH, anchors[rows])
            parts.append(changes._replace(rows=changes.rows + rows.start))
        return carry_out(Changes.join(parts), self.predict, table, self.schema_, threat, before)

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
        table = self._table(X)
        value = self.predict(table)
        evidence, cut = joined_fields(self._map(table, self.rule_.evidence, small=True))
        return Breakdown(value, value - evidence.sum(axis=1), evidence, cut, self.units_.names)

    @abstractmethod
    def _fit(self, examples: Examples, rng: np.random.Generator) -> dict[str, Array]:
        """The arrays of the predictor. `_set_columns` has been called."""
