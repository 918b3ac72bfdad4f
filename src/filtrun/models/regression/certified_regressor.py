"""How every regressor is fitted. `ValuePredictor` has the methods with which it answers."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_random_state

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.models.certified_model import CertifiedModel, automatic_budget
from filtrun.models.quantities import checked_targets
from filtrun.models.regression.regressor_rule import RegressorRule
from filtrun.models.regression.target_rows import Examples
from filtrun.models.regression.value_predictor import ValuePredictor
from filtrun.models.sample_weights import as_copies, checked_weights


class CertifiedRegressor(RegressorMixin, ValuePredictor, CertifiedModel):
    """A regressor that gives each row a prediction, and a band that it cannot be moved out of."""

    rule_type: ClassVar[type[RegressorRule]]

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

    @abstractmethod
    def _fit(self, examples: Examples, rng: np.random.Generator) -> dict[str, Array]:
        """The arrays of the predictor. `_set_columns` has been called."""
