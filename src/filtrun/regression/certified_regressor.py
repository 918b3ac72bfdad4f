"""How the evidence and FilTrun regressors are fitted."""

import math
import warnings
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import check_random_state

from filtrun.arrays import Array
from filtrun.data.tables import Table
from filtrun.models.estimators import CertifiedRegressor, automatic_budget
from filtrun.models.rule import RegressorRule
from filtrun.regression.target_rows import Examples

# A model has learned nothing if its error on its own training rows is this share of a constant's.
_NO_BETTER = 0.98
# That error is measured on this many rows, or on fewer of a table so wide that they pass the cells.
_CHECKED_ROWS = (64, 4096)
_CHECKED_CELLS = 2**24
# From a warning's method, through `_fit` and `fit`, to the caller.
_CALLER = 4


class MinimaxRegressor(CertifiedRegressor):
    """A regressor that is trained to lower its worst-case error, and a share of its clean one."""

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

    def _fit(self, table: Table, targets: Array, weight: Array | None) -> RegressorRule:
        seed = check_random_state(self.random_state).randint(2**31)
        rng = np.random.default_rng(seed)
        examples = Examples.of(table, self.schema_, targets, weight, rng)
        # A target that rests on a few of many columns cannot bear the budget that all would give.
        if self._budget_is_automatic and self.budget_:
            telling = examples.telling_units(self.threat_, np.random.default_rng(seed))
            if telling:
                self.threat_ = self.threat_.with_budget(automatic_budget(telling))
        self.rule_ = self.rule_type(self._learn(examples, rng), self.schema_, self.threat_)
        self._warn_if_useless(examples)
        return self.rule_

    def _warn_if_useless(self, examples: Examples) -> None:
        noun = self.units_.noun
        if not examples.scale:
            message = "The model is a constant, as the target is. Check that y is the right column."
        elif self.is_constant_ or not self._beats_a_constant(examples):
            verdict = "a constant" if self.is_constant_ else "no better than a constant"
            remedy = "more rows, or columns that tell of the target"
            if self.budget_:
                remedy = f"a lower budget, trusting the {noun} that cannot be changed, {remedy}"
            message = f"The model is {verdict}. What may help: {remedy}."
        elif self._budget_is_automatic and not self.budget_:
            message = (
                f"The automatic budget is 0, since too few {noun} tell of the target, so the "
                "model withstands no change and its bands have no width. Give budget=1 to see "
                "what that costs, or budget=0 to accept this."
            )
        else:
            return
        warnings.warn(message, stacklevel=_CALLER)

    def _beats_a_constant(self, examples: Examples) -> bool:
        """Whether the clean error is lower than the median's, on training rows or on their bulk."""
        rows = examples.rows
        count = np.clip(_CHECKED_CELLS // self.schema_.width, *_CHECKED_ROWS)
        # Even steps down from the farthest target take in the rare ranges too.
        places = np.argsort(-np.abs(examples.y))[:: math.ceil(len(examples) / count)]
        value = self._array(rows.table.take(rows.rows[places]), self.rule_.values)
        y = examples.y[places]
        error = np.abs((value - examples.centre) / examples.scale - y)
        gain = rows.weight[places] * (_NO_BETTER * np.abs(y) - error)
        return bool(gain.sum() > 0 or gain[examples.regime[places] == 0].sum() > 0)

    @abstractmethod
    def _learn(self, examples: Examples, rng: np.random.Generator) -> dict[str, Array]:
        """The arrays of the predictor. `_set_columns` has been called."""
