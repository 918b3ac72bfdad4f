"""Certified accuracy, or worst-case error, as a scikit-learn scorer."""

from dataclasses import dataclass
from typing import Any

from filtrun.data.limits import whole_number
from filtrun.models.pipelines import certify_through, steps_of
from filtrun.models.regression.certified_regressor import CertifiedRegressor


@dataclass(frozen=True)
class CertifiedScorer:
    """What `certified_scorer` returns."""

    budget: int
    balanced: bool

    def __call__(self, estimator: Any, X: Any, y: Any) -> float:
        if not isinstance(steps_of(estimator)[-1], CertifiedRegressor):
            return certify_through(estimator, X).certified_accuracy(y, self.budget, self.balanced)
        if self.balanced:
            raise ValueError("balanced is for classes, and a regressor has none. Leave it out.")
        return -float(certify_through(estimator, X, budget=self.budget).worst_error(y).mean())


def certified_scorer(budget: int, balanced: bool = False) -> CertifiedScorer:
    """A scorer of certified accuracy, for `scoring=` in `GridSearchCV` and `cross_validate`.

    For a regressor it gives minus the mean worst-case error, since scikit-learn maximises scores.

    Parameters
    ----------
    budget : int
        A row counts if its label is right and its radius is at least this. A regressor's band is
        for this many changed units.
    balanced : bool
        Whether to take the mean over the classes, which a constant answer cannot win.

    Returns
    -------
    callable
        A function of an estimator, X and y that gives the score. The estimator is a filtrun
        classifier or regressor. It may be frozen, or be the best of a search, or end a pipeline
        whose steps keep each cell to itself. For any other, the function raises and says why.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.model_selection import GridSearchCV
    >>> from filtrun import FilTrunClassifier, certified_scorer
    >>> search = GridSearchCV(FilTrunClassifier(), {"budget": [0, 2]}, scoring=certified_scorer(1))
    >>> search.fit(*load_wine(return_X_y=True)).best_params_
    {'budget': 2}
    """
    return CertifiedScorer(whole_number(budget, "budget"), balanced)
