"""What a fitted classifier must do on a tile of encoded rows."""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.models.rule import Rule
from filtrun.threat.threat_model import Threat


class Verdicts(NamedTuple):
    """The fields of a `Certificate`, with classes as indices."""

    label: Array
    radius: Array
    lost: Array


class Duel(NamedTuple):
    """The fields of an `Explanation` that a rule computes, with classes as indices."""

    label: Array
    rival: Array
    margin: Array
    base: Array
    evidence: Array
    cut: Array


class ClassifierRule(Rule):
    """A rule that chooses among `classes` classes. Its `evidence` gives a `Duel`."""

    def __init__(
        self, arrays: Mapping[str, Array], schema: Schema, threat: Threat, classes: int
    ) -> None:
        super().__init__(arrays, schema, threat)
        self.classes = classes

    @property
    def _arguments(self) -> tuple[Any, ...]:
        return *super()._arguments, self.classes

    @abstractmethod
    def verdicts(self, X: Array) -> Verdicts:
        """Each row's class index, its radius beyond its lost units, and how many those are."""

    def labels(self, X: Array) -> Array:
        """Each row's class index."""
        return self.verdicts(X).label


class ScoreRule(ClassifierRule):
    """A rule whose label is the class with the highest score. It needs only a `band`.

    With two classes it answers the second where its score is above `threshold`. The threshold
    moves labels, radii, attacks and duels, and leaves `scores` and `band` alone.
    """

    def __init__(
        self,
        arrays: Mapping[str, Array],
        schema: Schema,
        threat: Threat,
        classes: int,
        threshold: float = 0.0,
    ) -> None:
        super().__init__(arrays, schema, threat, classes)
        self.threshold = threshold

    @property
    def _arguments(self) -> tuple[Any, ...]:
        return *super()._arguments, self.threshold

    def with_threshold(self, threshold: float) -> Self:
        """The same rule with another threshold."""
        if self.arrays:
            return type(self)(self.arrays, self.schema, self.threat, self.classes, threshold)
        rule = copy.copy(self)
        rule.threshold = threshold
        return rule

    @abstractmethod
    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        """Each row's `scores`, and the lowest and highest that `budget` changed units make them.

        Lost units may change too, beyond the budget.
        """

    def scores(self, X: Array) -> Array:
        """The second class's margin for two classes, and otherwise a score for each class."""
        return self.band(X, 0)[0]

    def labels(self, X: Array) -> Array:
        return self._labels_of(self.scores(X))

    def verdicts(self, X: Array) -> Verdicts:
        label = self.labels(X)
        radius = np.zeros(len(X), np.intp)
        holds = np.ones(len(X), bool)
        while holds.any() and radius.max() < len(self.units):
            _, low, high = self.band(X, int(radius.max()) + 1)
            # The label's score goes to its lowest, and every rival's to its highest.
            is_label = label == 1 if low.ndim == 1 else label[:, None] == np.arange(self.classes)
            holds &= self._labels_of(np.where(is_label, low, high)) == label
            radius += holds
        units, trusted = self.lost_units(X)
        return Verdicts(label, radius, units.sum(axis=1) + trusted)

    def _labels_of(self, scores: Array) -> Array:
        return (scores > self.threshold).astype(np.intp) if scores.ndim == 1 else scores.argmax(1)


class RegressorRule(Rule):
    """A rule that gives each row a finite number.

    Its `evidence` gives what each unit adds to each row's prediction, and where that was cut short.
    Its `propose` also takes each row's `anchor`, and aims farthest from that, or its start.
    """

    @property
    def is_constant(self) -> bool:
        """Whether it is known that no cell can move the prediction."""
        return False

    @abstractmethod
    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        """Each row's prediction, and the lowest and highest that `budget` changed units make it.

        Lost units may change too, beyond the budget.
        """

    def values(self, X: Array) -> Array:
        """Each row's prediction."""
        return self.band(X, 0)[0]
