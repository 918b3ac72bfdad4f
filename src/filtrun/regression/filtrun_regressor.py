"""The paper's truncation, for a numeric target."""

import numpy as np

from filtrun.arrays import Array
from filtrun.regression.certified_regressor import MinimaxRegressor
from filtrun.regression.ensemble_fitting import fit_ensemble
from filtrun.regression.ensemble_rule import EnsembleRule
from filtrun.regression.target_rows import Examples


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
