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
    """Certified accuracy at `budget`, for `scoring=` in `GridSearchCV` and `cross_validate`.

    `balanced` takes the mean over classes, which a constant answer cannot win.
    """
    return CertifiedScorer(whole_number(budget, "budget"), balanced)
