"""Clean and certified accuracy on held-out rows, overall and by class."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.estimates import Estimate
from filtrun.report.accuracy import Accuracy, Summary, rows_of_each_class


@dataclass(frozen=True, eq=False)
class Truth:
    """The true labels of some rows, and how much each row counts.

    Attributes
    ----------
    y : ndarray
        The labels.
    weight : ndarray
        Each row's weight, which is above 0.
    original : ndarray of int
        A number that a row shares with its copies, and with no other row.
    """

    y: Array
    weight: Array
    original: Array

    @classmethod
    def plain(cls, y: Any) -> Self:
        """Rows that each count once."""
        return cls(np.asarray(y), np.ones(len(y)), np.arange(len(y)))

    def take(self, rows: Array) -> "Truth":
        """Some of the rows."""
        return Truth(self.y[rows], self.weight[rows], self.original[rows])

    def share(self, hits: Array) -> Estimate:
        """The weighted share of a mask that is true, with its 95% interval.

        Copies and uneven weights tell less than as many plain rows, so the interval is Wilson's
        for Kish's effective number of rows: (Σw)² / Σw², with a row's copies as one w.
        """
        value = float(np.average(hits, weights=self.weight))
        totals = np.bincount(self.original, self.weight / self.weight.max())
        effective_rows = round(totals.sum() ** 2 / (totals @ totals))
        interval = Estimate.of_share(round(value * effective_rows), effective_rows)
        return Estimate(value, interval.low, interval.high)

    def accuracy(self, radius: Array, budget: int) -> Accuracy:
        """The figures of the rows, from radii in which a wrong row has −1."""
        return Accuracy(len(radius), self.share(radius >= 0), self.share(radius >= budget))


@dataclass(frozen=True)
class Evaluation(Summary):
    """A model's figures at its budget: those of a `Summary`, and two more.

    Attributes
    ----------
    class_shares : dict
        Each class's share of the rows' weight.
    median_radius : int
        The weighted median of the radii, in which a wrong row has −1.
    """

    class_shares: dict[Any, float]
    median_radius: int

    @property
    def commonest_class(self) -> Any:
        """The label with the most weight."""
        return max(self.class_shares, key=self.class_shares.__getitem__)

    @property
    def majority(self) -> float:
        """The commonest class's share. Always answering with it scores this, under any attack."""
        return self.class_shares[self.commonest_class]

    def false_alarms(self, protect: Any) -> Estimate | None:
        """The share of the other class's rows that were given `protect`, if it has rows here."""
        others = [figures for label, figures in self.by_class.items() if label != protect]
        if not others:
            return None
        quiet = max(others, key=lambda figures: figures.rows).clean
        return Estimate(1 - quiet.value, 1 - quiet.high, 1 - quiet.low)


def evaluate(radius: Array, truth: Truth, budget: int) -> Evaluation:
    """The figures of rows that a model was not fitted on, from radii with −1 for a wrong row."""
    classes = rows_of_each_class(truth.y)
    total = truth.weight.sum()
    return Evaluation(
        overall=truth.accuracy(radius, budget),
        by_class={
            label: truth.take(rows).accuracy(radius[rows], budget)
            for label, rows in classes.items()
        },
        class_shares={label: truth.weight[rows].sum() / total for label, rows in classes.items()},
        median_radius=int(np.quantile(radius, 0.5, method="inverted_cdf", weights=truth.weight)),
    )
