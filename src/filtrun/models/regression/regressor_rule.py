"""What a fitted regressor must do on a tile of encoded rows."""

from abc import abstractmethod
from typing import Any

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.models.rule import Rule
from filtrun.threat.changes import Changes
from filtrun.threat.threat_model import DOWN, UP


class RegressorRule(Rule):
    """A rule that gives each row a finite number."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.arrays, self.schema, self.threat)

    @abstractmethod
    def values(self, X: Array) -> Array:
        """Each row's prediction."""

    @abstractmethod
    def evidence(self, X: Array) -> tuple[Array, Array]:
        """What each unit adds to each row's prediction, and where that was cut short."""

    @abstractmethod
    def push(self, X: Array, budget: int, way: int, reach: float) -> Changes:
        """Changes to `budget` units of each row, which move its prediction `UP` or `DOWN`."""

    def propose(self, X: Array, budget: int, reach: float, anchor: Array | None = None) -> Changes:
        """For each row, the mildest push that ends farthest from its anchor, or from its start."""
        anchor = self.values(X) if anchor is None else anchor
        tried = [Changes.none()]
        for each_reach in sorted({0.0, reach}):
            tried += [self.push(X, budget, way, each_reach) for way in (DOWN, UP)]
        distances = [np.abs(self.values_after(X, changes) - anchor) for changes in tried]
        return best_of(tried, np.argmax(distances, axis=0))

    def values_after(self, X: Array, changes: Changes) -> Array:
        """The predictions for a changed copy of the rows."""
        changed = X.astype(np.float64)
        changed[changes.rows, changes.columns] = changes.values
        return self.values(frozen(changed))


def best_of(tried: list[Changes], winner: Array) -> Changes:
    """For each row, its changes in the attempt whose place in the list `winner` gives."""
    kept = [each.where(winner[each.rows] == place) for place, each in enumerate(tried)]
    return Changes.join(kept)
