"""The evidence regressor, which is the default, and the paper's truncation for a numeric target."""

import math
import warnings
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import check_random_state

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.data.tables import Table
from filtrun.models.estimators import CertifiedRegressor, automatic_budget
from filtrun.models.rule import RegressorRule
from filtrun.regression.ensemble_rule import EnsembleRule
from filtrun.regression.ensemble_training import fit_ensemble
from filtrun.regression.ordinal_rule import OrdinalRule
from filtrun.regression.ordinal_training import OrdinalRecipe, fit_ordinal_model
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


class EvidenceRegressor(MinimaxRegressor):
    """An ordinal model, whose 16 cutpoints each weigh the evidence that the target lies above.

    A cutpoint adds up one bounded vote from each unit, by the bins that the unit's cells fall in.
    The prediction rises through that cutpoint's part of the range as far as the sum says. All the
    cutpoints are trained together, so that no `budget` units can move the prediction far. The model
    assumes nothing about the data.

    Parameters
    ----------
    budget : int or "auto"
        The changed units to withstand. "auto" is half the square root of the number of units that
        clearly depend on the target, rounded down.
    groups : a label for each column, or a dict of name → columns
        Columns that fail together, and so count as one unit.
    trusted : names, indices or a mask
        Columns that cannot be changed.
    random_state : int, RandomState or None
        A seed fixes the model.
    n_jobs : int or None
        Threads. None takes every core.

    Attributes
    ----------
    budget_ : int
        The budget as a number.
    columns_read_ : ndarray of bool
        The columns that can have a say in an answer.
    is_constant_ : bool
        Whether the model ignores its input. `fit` warns if so.

    Examples
    --------
    >>> from filtrun import EvidenceRegressor
    >>> rng = np.random.default_rng(0)
    >>> y = rng.uniform(0, 100, 300)
    >>> X = np.exp(y[:, None] / 20 + 0.3 * rng.normal(size=(300, 20)))
    >>> band = EvidenceRegressor(budget=2).fit(X[:200], y[:200]).certify(X[200:])
    >>> bool(band.worst_error(y[200:]).mean() < 10)
    True
    """

    rule_type = OrdinalRule
    _recipe = OrdinalRecipe()

    def _learn(self, examples: Examples, rng: np.random.Generator) -> dict[str, Array]:
        largest_group = int(self.units_.sizes.max(initial=0))
        limits.require(largest_group, limits.GROUP_COLUMNS, "columns in one group", "Split it.")
        return fit_ordinal_model(examples, self.threat_, self._recipe, rng)


class FilTrunRegressor(MinimaxRegressor):
    """The trimmed mean of ridge models, each of which reads its own share of the units.

    At least `budget` votes are dropped at each end, so that no corrupt one can drag the mean. The
    number of models, their penalties and the trim are chosen by leaving each row out in turn. It
    suits spectra and other tables in which any few columns give a linear reading of the target.

    Parameters
    ----------
    budget : int or "auto"
        The changed units to withstand. "auto" is half the square root of the number of units that
        clearly depend on the target, rounded down.
    groups : a label for each column, or a dict of name → columns
        Columns that fail together, and so count as one unit.
    trusted : names, indices or a mask
        Columns that cannot be changed. Every ridge model reads them.
    random_state : int, RandomState or None
        A seed fixes the model. It samples a long table, and splits the rows of each category.
    n_jobs : int or None
        Threads. None takes every core.

    Attributes
    ----------
    budget_ : int
        The budget as a number.
    columns_read_ : ndarray of bool
        The columns that can have a say in an answer.
    is_constant_ : bool
        Whether the model ignores its input. `fit` warns if so.

    Examples
    --------
    >>> from filtrun import FilTrunRegressor
    >>> rng = np.random.default_rng(0)
    >>> y = rng.uniform(0, 100, 300)
    >>> X = y[:, None] + rng.normal(size=(300, 20))
    >>> band = FilTrunRegressor(budget=3).fit(X[:200], y[:200]).certify(X[200:])
    >>> bool(band.worst_error(y[200:]).mean() < 2)
    True
    """

    rule_type = EnsembleRule

    def _learn(self, examples: Examples, rng: np.random.Generator) -> dict[str, Array]:
        return fit_ensemble(examples, self.threat_, rng)
