"""Certified accuracy, or worst-case error, as a scikit-learn scorer."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from sklearn.utils.metadata_routing import MetadataRequest

from filtrun.data.limits import whole_number
from filtrun.data.targets import checked_weights
from filtrun.models.certified_regressor import CertifiedRegressor
from filtrun.models.pipelines import certify_through, steps_of


@dataclass(unsafe_hash=True)
class CertifiedScorer:
    """What `certified_scorer` returns."""

    budget: int
    balanced: bool
    weight_request: bool | str | None = field(default=True, compare=False, repr=False)

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        rows = len(y)
        weight = np.ones(rows) if sample_weight is None else checked_weights(sample_weight, rows)
        counted = weight > 0
        if isinstance(steps_of(estimator)[-1], CertifiedRegressor):
            if self.balanced:
                raise ValueError("balanced is for classes, and a regressor has none. Leave it out.")
            errors = certify_through(estimator, X, budget=self.budget).worst_error(y)
            return -float(np.average(errors[counted], weights=weight[counted]))
        certified = certify_through(estimator, X).radius_if_right(y) >= self.budget
        if not self.balanced:
            return float(np.average(certified, weights=weight))
        _, classes = np.unique(np.ravel(y)[counted], return_inverse=True)
        certified_weight = np.bincount(classes, (weight * certified)[counted])
        return float(np.mean(certified_weight / np.bincount(classes, weight[counted])))

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Under metadata routing: whether to take the weights, or the name to take them by."""
        self.weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """What scikit-learn should route to this scorer."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=self.weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """Without routing, a search with several scorers asks each one this."""
        return True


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
        A function of an estimator, X, y and perhaps `sample_weight` that gives the score. The
        estimator is a filtrun classifier or regressor. It may be frozen, or be the best of a
        search, or end a pipeline whose steps keep each cell to itself. For any other, the function
        raises and says why. Under metadata routing it asks for the weights, unless its
        `set_score_request` says otherwise.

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
