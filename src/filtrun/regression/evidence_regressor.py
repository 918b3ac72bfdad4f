"""The default regressor for real tables."""

import numpy as np

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.regression.certified_regressor import MinimaxRegressor
from filtrun.regression.ordinal_fitting import fit_ordinal_model
from filtrun.regression.ordinal_recipe import OrdinalRecipe
from filtrun.regression.ordinal_rule import OrdinalRule
from filtrun.regression.target_rows import Examples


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
