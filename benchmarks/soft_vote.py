"""A peer for grouped columns: the sum of the class probabilities of one LDA for each group."""

from typing import Any, Self

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from filtrun import Certificate


class SoftVote:
    """Labels are the integers 0, 1, …"""

    def __init__(self, groups: np.ndarray) -> None:
        self.columns = [groups == group for group in np.unique(groups)]

    def fit(self, X: Any, y: np.ndarray) -> Self:
        self.models = [LinearDiscriminantAnalysis().fit(X[:, own], y) for own in self.columns]
        return self

    def certify(self, X: Any) -> Certificate:
        """A corrupt group can at worst give a rival the probability 1."""
        parts = zip(self.models, self.columns, strict=True)
        votes = np.stack([model.predict_proba(X[:, own]) for model, own in parts])
        label = votes.sum(axis=0).argmax(axis=1)
        rows = np.arange(len(label))
        lead = votes[:, rows, label, None] - votes
        worst = lead.sum(axis=0) - np.cumsum(-np.sort(-(lead + 1), axis=0), axis=0)
        worst[:, rows, label] = np.inf
        return Certificate(label, (worst > 0).sum(axis=0).min(axis=1))
