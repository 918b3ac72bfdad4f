"""What a fitted classifier must do on a tile of encoded rows."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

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
    """A rule that chooses among `classes` classes.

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
        super().__init__(arrays, schema, threat)
        self.classes = classes
        self.threshold = threshold

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.arrays, self.schema, self.threat, self.classes, self.threshold)

    def with_threshold(self, threshold: float) -> Self:
        """The same rule with another threshold."""
        return type(self)(self.arrays, self.schema, self.threat, self.classes, threshold)

    @abstractmethod
    def labels(self, X: Array) -> Array:
        """Each row's class index."""

    @abstractmethod
    def scores(self, X: Array) -> Array:
        """The second class's margin for two classes, and otherwise a score for each class."""

    @abstractmethod
    def verdicts(self, X: Array) -> Verdicts:
        """Each row's class index, its radius beyond its lost units, and how many those are."""

    @abstractmethod
    def evidence(self, X: Array) -> Duel:
        """Each row's closest duel."""
