"""Accuracy over all rows and by class, as both a fit and an audit report it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.estimates import Estimate

# To count as better than a trivial answer, a model must avoid this share of that answer's errors.
# A model that is constant but for a row or two would otherwise pass.
_LEAST_GAIN = 0.1


def share_of(hits: Array) -> Estimate:
    """The share of a mask that is true, with its 95% interval."""
    return Estimate.of_share(int(np.count_nonzero(hits)), len(hits))


def rows_of_each_class(y: Any) -> dict[Any, Array]:
    """The places of each label in y, with the labels in sorted order."""
    labels, index = np.unique(np.asarray(y).ravel(), return_inverse=True)
    return {label: np.flatnonzero(index == i) for i, label in enumerate(labels.tolist())}


@dataclass(frozen=True)
class Accuracy:
    """The figures of some rows at one budget.

    Attributes
    ----------
    rows : int
        How many rows there are.
    clean : Estimate
        The share that is right.
    certified : Estimate
        The share that is right, with a radius of at least the budget.
    """

    rows: int
    clean: Estimate
    certified: Estimate

    @classmethod
    def of(cls, radius: Array, budget: int) -> "Accuracy":
        """From radii in which a wrong row has −1."""
        return cls(len(radius), share_of(radius >= 0), share_of(radius >= budget))


@dataclass(frozen=True)
class Summary:
    """A model's accuracy at one budget, and how it compares with a constant answer's.

    Attributes
    ----------
    overall : Accuracy
        The figures of all rows.
    by_class : dict
        The figures of each class's rows, by their true label.
    """

    overall: Accuracy
    by_class: dict[Any, Accuracy]

    @staticmethod
    def of(radius: Array, y: Any, budget: int) -> "Summary":
        """From the true labels, and radii in which a wrong row has −1."""
        classes = rows_of_each_class(y)
        by_class = {label: Accuracy.of(radius[rows], budget) for label, rows in classes.items()}
        return Summary(Accuracy.of(radius, budget), by_class)

    @property
    def commonest_class(self) -> Any:
        """The label that most rows have."""
        return max(self.by_class, key=lambda label: self.by_class[label].rows)

    @property
    def majority(self) -> float:
        """The commonest class's share. Always answering with it scores this, under any attack."""
        return self.by_class[self.commonest_class].rows / self.overall.rows

    @property
    def mean_recall(self) -> float:
        """The mean of the classes' clean accuracies."""
        return float(np.mean([each.clean.value for each in self.by_class.values()]))

    @property
    def beats_commonest_class(self) -> bool:
        """Whether clean accuracy is clearly above `majority`. Rows of one class cannot deny it."""
        return len(self.by_class) == 1 or _beats(self.overall.clean.value, self.majority)

    @property
    def beats_chance(self) -> bool:
        """Whether `mean_recall` is clearly above that of a constant answer."""
        return _beats(self.mean_recall, 1 / len(self.by_class))


def _beats(accuracy: float, trivial: float) -> bool:
    return accuracy - trivial > _LEAST_GAIN * (1 - trivial)
