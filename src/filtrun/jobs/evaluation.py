"""Clean and certified accuracy on held-out rows, overall and by class."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.estimates import Estimate
from filtrun.models.certified_classifier import CertifiedClassifier


@dataclass(frozen=True)
class Accuracy:
    """Of some rows, the shares that are right, and right with a radius of at least the budget."""

    rows: int
    clean: Estimate
    certified: Estimate

    @classmethod
    def of(cls, radius: Array, budget: int) -> "Accuracy":
        """From radii in which a wrong row has −1."""
        clean, certified = (
            Estimate.of_share(int(np.sum(radius >= k)), len(radius)) for k in (0, budget)
        )
        return cls(len(radius), clean, certified)


@dataclass(frozen=True)
class Evaluation:
    """A model's figures at its budget, with 95% intervals."""

    overall: Accuracy
    by_class: dict[Any, Accuracy]
    majority: float  # the share of the largest class, which a constant answer would certify
    median_radius: float
    never_given: list[Any]  # classes of the model that some rows have, and none was given


def evaluate(model: CertifiedClassifier, X: Any, y: Any) -> Evaluation:
    """The figures for rows that took no part in fitting or choosing the model."""
    certificate = model.certify(X)
    radius = certificate.radius_if_right(y)
    classes, index = np.unique(np.asarray(y).ravel(), return_inverse=True)
    by_class = {
        label: Accuracy.of(radius[index == i], model.budget_)
        for i, label in enumerate(classes.tolist())
    }
    unused = set(model.classes_.tolist()).difference(certificate.label.tolist())
    return Evaluation(
        Accuracy.of(radius, model.budget_),
        by_class,
        float(np.bincount(index).max() / len(index)),
        float(np.median(radius)),
        [label for label in by_class if label in unused],
    )
