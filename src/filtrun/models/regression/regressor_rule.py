"""What a fitted regressor must do on a tile of encoded rows."""

from abc import abstractmethod
from typing import Any

from filtrun.arrays import Array
from filtrun.models.rule import Rule
from filtrun.threat.enforcement import Changes


class RegressorRule(Rule):
    """A rule that gives each row a finite number."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.arrays, self.schema, self.threat)

    @property
    @abstractmethod
    def is_constant(self) -> bool:
        """Whether the arrays leave no cell a way to move the prediction."""

    @abstractmethod
    def values(self, X: Array) -> Array:
        """Each row's prediction."""

    @abstractmethod
    def evidence(self, X: Array) -> tuple[Array, Array]:
        """What each unit adds to each row's prediction, and where that was cut short."""

    @abstractmethod
    def propose(self, X: Array, budget: int, reach: float, anchor: Array | None = None) -> Changes:
        """For each row, the mildest changes that end farthest from its anchor, or its start."""
