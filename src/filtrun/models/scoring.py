"""Certified accuracy as a scikit-learn scorer."""

from dataclasses import dataclass
from typing import Any

from filtrun.data.limits import whole_number
from filtrun.models.pipelines import certify_through


@dataclass(frozen=True)
class CertifiedScorer:
    """What `certified_scorer` returns."""

    budget: int
    balanced: bool

    def __call__(self, estimator: Any, X: Any, y: Any) -> float:
        return certify_through(estimator, X).certified_accuracy(y, self.budget, self.balanced)


def certified_scorer(budget: int, balanced: bool = False) -> CertifiedScorer:
    """A scorer of certified accuracy, for `scoring=` in `GridSearchCV` and `cross_validate`.

    Parameters
    ----------
    budget : int
        A row counts if its label is right and its radius is at least this.
    balanced : bool
        Whether to take the mean over the classes, which a constant answer cannot win.

    Returns
    -------
    callable
        A function of an estimator, X and y that gives a share between 0 and 1. The estimator is a
        filtrun classifier. It may be frozen, or be the best of a search, or end a pipeline whose
        steps keep each cell to itself. For any other, the function raises and says why.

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
