"""What differs between classes and a quantity, so that all else is written once.

Fitting, sweeping and auditing see a model's answer to a row as a *loss*: 1 or 0 for a wrong or a
right label, and the absolute error for a number. Users see a *figure*, which is an accuracy or a
mean absolute error.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.data.tables import factorize
from filtrun.data.targets import checked_targets, encode_labels, quantiles, rows_by_class, strata
from filtrun.estimates import Estimate
from filtrun.models.label_predictor import LabelPredictor
from filtrun.phrases import amount
from filtrun.windows.predictor import unwindowed

# A numeric target is cut into this many ranges, which stand in for classes.
_RANGES = 4
_RANGE_WIDTH = len("(10.0-100.0)")


@dataclass(frozen=True, eq=False)
class Losses:
    """How a model did on some rows.

    Attributes
    ----------
    clean : ndarray
        Each row's loss as it is.
    worst : ndarray
        The proved ceiling of its loss, under any change within the budget.
    radius : ndarray of int, or None
        For a classifier, its radius, or −1 if its label is wrong.
    """

    clean: Array
    worst: Array
    radius: Array | None = None

    @staticmethod
    def join(parts: Sequence["Losses"]) -> "Losses":
        """The rows of one part after another."""
        radii = [part.radius for part in parts if part.radius is not None]
        return Losses(
            np.concatenate([part.clean for part in parts]),
            np.concatenate([part.worst for part in parts]),
            np.concatenate(radii) if radii else None,
        )

    def take(self, rows: Array) -> "Losses":
        """Some of the rows."""
        radius = None if self.radius is None else self.radius[rows]
        return Losses(self.clean[rows], self.worst[rows], radius)


class Task(ABC):
    """A kind of target: how it is split, what an answer loses, its baselines, and its words.

    Attributes
    ----------
    name : str
        What `--task` calls it.
    role : str
        What its models are called.
    figure_name, proved_name : str
        The words of which a figure's name is made, as in "certified_accuracy" and "worst_error".
    title, proved_title : str
        The same, as a heading has them.
    stratum, constant_words, score_words : str
        What `strata` and `constant` give, and what `score_weights` mean, for a sentence.
    score_weights : (float, float)
        The weights of the clean and the worst loss in the score by which a model is chosen.
    least_gain : float
        The share of a constant answer's loss that a model must avoid, to count as better.
    """

    name: str
    role: str
    figure_name: str
    proved_name: str
    title: str
    proved_title: str
    stratum: str
    constant_words: str
    score_words: str
    score_weights: tuple[float, float]
    least_gain: float

    @abstractmethod
    def targets(self, y: Any, rows: int) -> Array:
        """The checked targets of so many training rows."""

    @abstractmethod
    def strata(self, y: Array) -> Array:
        """A number for each row, of which every held-out part should have its share."""

    def classes(self, y: Array) -> dict[Any, Array]:
        """The places of each class's rows, in the labels' order. A quantity has none."""
        return {}

    @abstractmethod
    def loss(self, answers: Any, y: Array) -> Array:
        """Each row's loss, for any model's answers or for one answer to all."""

    @abstractmethod
    def losses(self, certified: Any, y: Array, budget: int) -> Losses:
        """The losses that `certify` proved at a budget."""

    @abstractmethod
    def constant(self, y: Array, weight: Array | None = None) -> Any:
        """The one answer with the least loss on some rows."""

    @abstractmethod
    def trees(self, model: Any, X: Any, y: Array, weight: Array | None = None) -> Any:
        """Boosted trees, fitted to the cells as a model of ours reads them."""

    @abstractmethod
    def figure(self, loss: Any) -> Any:
        """The figure of a mean loss. It also turns a figure back into its loss."""

    @abstractmethod
    def estimate(
        self, loss: Array, weight: Array | None = None, original: Array | None = None
    ) -> Estimate:
        """The figure of some rows, with its 95% interval. Copies share their `original`."""

    @abstractmethod
    def spelled(self, figure: float) -> str:
        """A figure as text."""

    @abstractmethod
    def with_range(self, figure: Estimate) -> str:
        """A figure and the range around it, for a table."""

    def beats(self, figure: float, trivial: float) -> bool:
        """Whether a figure is better than a trivial answer's by enough to matter."""
        return bool(self.figure(figure) < (1 - self.least_gain) * self.figure(trivial))


class Classification(Task):
    """The target is a class. A figure is an accuracy."""

    name = "classify"
    role = "classifier"
    figure_name = "accuracy"
    proved_name = "certified"
    title = "Accuracy"
    proved_title = "Certified"
    stratum = "class"
    constant_words = "commonest class"
    score_words = "the mean of clean and certified accuracy"
    score_weights = (0.5, 0.5)
    least_gain = 0.1

    def targets(self, y: Any, rows: int) -> Array:
        classes, index = encode_labels(y, rows)
        return classes[index]

    def strata(self, y: Array) -> Array:
        return factorize(y.tolist())[0]  # Sorting a long column of text would take seconds.

    def classes(self, y: Array) -> dict[Any, Array]:
        index, labels = factorize(y.tolist())
        rows = dict(zip(labels, rows_by_class(np.arange(len(y)), index), strict=True))
        return {label: rows[label] for label in sorted(labels)}

    def loss(self, answers: Any, y: Array) -> Array:
        return np.asarray(answers != y, float)

    def losses(self, certified: Any, y: Array, budget: int) -> Losses:
        radius = certified.radius_if_right(y)
        return Losses((radius < 0).astype(float), (radius < budget).astype(float), radius)

    def constant(self, y: Array, weight: Array | None = None) -> Any:
        labels, index = np.unique(y, return_inverse=True)
        return labels.tolist()[np.bincount(index, weight).argmax()]

    def trees(self, model: Any, X: Any, y: Array, weight: Array | None = None) -> Any:
        from filtrun.trees import BoostedTrees  # `inspect` must not load scikit-learn.

        return BoostedTrees(model, X, y, weight)

    def figure(self, loss: Any) -> Any:
        return 1 - loss

    def estimate(
        self, loss: Array, weight: Array | None = None, original: Array | None = None
    ) -> Estimate:
        return Estimate.of_hits(loss == 0, weight, original)

    def spelled(self, figure: float) -> str:
        return f"{figure:.1%}"

    def with_range(self, figure: Estimate) -> str:
        ends = f"({100 * figure.low:.1f}-{100 * figure.high:.1f})"
        return f"{figure.value:.1%} {ends:>{_RANGE_WIDTH}}"


class Regression(Task):
    """The target is a quantity. A figure is a mean absolute error."""

    name = "regress"
    role = "regressor"
    figure_name = "error"
    proved_name = "worst"
    title = "Mean absolute error"
    proved_title = "Worst case"
    stratum = "quarter of the targets"
    constant_words = "median"
    score_words = "the worst-case error plus a quarter of the clean"
    score_weights = (0.25, 1.0)
    least_gain = 0.05

    def targets(self, y: Any, rows: int) -> Array:
        return checked_targets(y, rows)

    def strata(self, y: Array) -> Array:
        return strata(y, _RANGES)

    def loss(self, answers: Any, y: Array) -> Array:
        return np.abs(answers - y)

    def losses(self, certified: Any, y: Array, budget: int) -> Losses:
        return Losses(self.loss(certified.value, y), certified.worst_error(y))

    def constant(self, y: Array, weight: Array | None = None) -> Any:
        return float(quantiles(y, 0.5, weight))

    def trees(self, model: Any, X: Any, y: Array, weight: Array | None = None) -> Any:
        from filtrun.trees import BoostedRegressionTrees  # `inspect` must not load scikit-learn.

        return BoostedRegressionTrees(model, X, y, weight)

    def figure(self, loss: Any) -> Any:
        return loss

    def estimate(
        self, loss: Array, weight: Array | None = None, original: Array | None = None
    ) -> Estimate:
        return Estimate.of_errors(loss, weight, original)

    def spelled(self, figure: float) -> str:
        return amount(figure)

    def with_range(self, figure: Estimate) -> str:
        return f"{amount(figure.value)} ({amount(figure.low)} to {amount(figure.high)})"


CLASSIFICATION = Classification()
REGRESSION = Regression()
TASKS: dict[str, Task] = {task.name: task for task in (CLASSIFICATION, REGRESSION)}


def task_of(model: Any) -> Task:
    """The task of one of our models, fitted or not."""
    return CLASSIFICATION if isinstance(unwindowed(model), LabelPredictor) else REGRESSION
