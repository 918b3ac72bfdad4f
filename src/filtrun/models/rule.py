"""What a fitted model must do on a block of encoded rows. The base class does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.threat.enforcement import Changes
from filtrun.threat.units import Units


class Duel(NamedTuple):
    """The fields of an `Explanation` that a rule computes, with classes as indices."""

    label: Array
    rival: Array
    margin: Array
    base: Array
    evidence: Array
    cut: Array


class Rule(ABC):
    """A predictor made of plain arrays, which knows nothing of training.

    `arrays` is all that a model file stores of it. The constructor checks them, since kernels do
    not check bounds, and derives whatever else the kernels need.
    """

    rows_at_once = 2**20  # more rows than this would push its work out of the cache
    effort: int  # the work that one cell takes, against one multiplication

    def __init__(self, arrays: Mapping[str, Array], schema: Schema, units: Units, classes: int):
        self.arrays, self.schema, self.units, self.classes = dict(arrays), schema, units, classes

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.arrays, self.schema, self.units, self.classes)

    def _checked(self, name: str, dtype: type, *shape: int) -> Array:
        """One of the arrays, if it is finite and has this type and shape."""
        array = self.arrays[name]
        if array.dtype != dtype or array.shape != shape or not np.isfinite(array).all():
            raise ValueError(
                f"The model's {name} are not finite {dtype.__name__} of shape {shape}."
            )
        return frozen(array)

    @abstractmethod
    def labels(self, X: Array) -> Array:
        """Each row's class index."""

    @abstractmethod
    def scores(self, X: Array) -> Array:
        """The higher class's margin for two classes, and otherwise a score for each class."""

    @abstractmethod
    def radii(self, X: Array) -> tuple[Array, Array]:
        """Each row's class index and radius."""

    @abstractmethod
    def propose(self, X: Array, budget: int, reach: float) -> Changes:
        """The most harmful changes found to `budget` units of each row.

        With `reach` 0, values come from the training range. Otherwise they may be missing, or lie
        up to `reach` times its size beyond it.
        """

    @abstractmethod
    def evidence(self, X: Array) -> Duel:
        """Each row's closest duel."""


def reachable(schema: Schema, reach: float) -> tuple[Array, Array]:
    """The lowest and highest value that an attack with this reach writes to each numeric column."""
    with np.errstate(over="ignore"):
        beyond = reach * np.maximum(np.maximum(-schema.low, schema.high), 1) if reach else 0
        return schema.low - beyond, schema.high + beyond


def largest_gains(gain: Array, budget: int, units: Units) -> tuple[Array, Array]:
    """The cells of each row's `budget` units with the most `gain`, where that is positive."""
    budget = min(budget, len(units))
    chosen = np.argpartition(-gain, budget - 1, axis=1)[:, :budget] if budget else gain[:, :0]
    chosen = chosen.astype(np.intp)
    rows, places = np.nonzero(np.take_along_axis(gain, chosen, axis=1) > 0)
    return units.cells(rows, chosen[rows, places])
