"""Clean and certified accuracy on held-out rows, overall and by class."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.report.accuracy import Summary


@dataclass(frozen=True)
class Evaluation(Summary):
    """A model's figures at its budget: those of a `Summary`, and two more.

    Attributes
    ----------
    median_radius : float
        The median of the radii, in which a wrong row has −1.
    never_given : list
        The model's classes that some rows have, and that none was given.
    """

    median_radius: float
    never_given: list[Any]


def evaluate(model: CertifiedClassifier, X: Any, y: Any) -> Evaluation:
    """The figures for rows that took no part in fitting or choosing the model."""
    certificate = model.certify(X)
    radius = certificate.radius_if_right(y)
    summary = Summary.of(radius, y, model.budget_)
    unused = set(model.classes_.tolist()).difference(certificate.label.tolist())
    return Evaluation(
        overall=summary.overall,
        by_class=summary.by_class,
        median_radius=float(np.median(radius)),
        never_given=[label for label in summary.by_class if label in unused],
    )
