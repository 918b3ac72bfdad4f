"""What an attacker may do. Certificates, training, attacks and audits all ask this one object."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.phrases import clipped
from filtrun.threat.units import Units, select_columns

ANY_WAY = 0
UP = 1
DOWN = -1
_DIRECTIONS = {"up": UP, "down": DOWN}
_ONLY = {UP: "increases only", DOWN: "decreases only"}


@dataclass(frozen=True, eq=False)
class Threat:
    """An attacker who changes up to `budget` units of a row.

    Attributes
    ----------
    units : Units
        What the budget counts, and which columns are trusted.
    budget : int
        The most units that may change in one row.
    directions : ndarray of int8
        For each column `UP`, `DOWN` or `ANY_WAY`. An `UP` cell can become any number at or above
        its own, and cannot go missing. A missing cell can become anything.
    protect : label or None
        The class that the attacker wants to escape. None means that every row is attacked.
    """

    units: Units
    budget: int
    directions: Array
    protect: Any = None

    @classmethod
    def of(cls, units: Units, budget: int) -> Self:
        """The attacker who may write anything, to a row of any class."""
        return cls(units, budget, np.zeros(len(units.of_column), np.int8))

    def with_budget(self, budget: int) -> Self:
        """The same attacker with another budget."""
        return replace(self, budget=budget)

    @cached_property
    def one_way(self) -> bool:
        """Whether some column has a direction."""
        return bool(self.directions.any())

    def permits(self, columns: Array, old: Array, new: Array) -> Array:
        """Whether cells of these columns may go from their `old` encoded values to `new` ones."""
        changeable = ~self.units.trusted[columns]
        if not self.one_way:
            return changeable & np.ones(np.broadcast(old, new).shape, bool)
        direction = self.directions[columns]
        free = (direction == ANY_WAY) | np.isnan(old)
        along = np.where(direction == UP, new >= old, new <= old)
        return (free | along) & changeable

    def exposes(self, labels: Array) -> Array:
        """The mask of the rows with these labels that the attacker goes after."""
        if self.protect is None:
            return np.ones(len(labels), bool)
        return np.asarray(labels == self.protect)

    def describe(self, budget: int | None = None) -> str:
        """A budget or radius in words: "5 of 215 columns, increases only"."""
        size = self.units.describe(self.budget if budget is None else budget)
        if not self.one_way:
            return size
        changeable = self.directions[~self.units.trusted]
        if (changeable == changeable[0]).all():
            return f"{size}, {_ONLY[int(changeable[0])]}"
        counts = {words: np.count_nonzero(changeable == way) for way, words in _ONLY.items()}
        limits = [f"{words} in {count:,}" for words, count in counts.items() if count]
        return f"{size}, {' and '.join(limits)} of the columns"


def evident_alarm(labels: Sequence[Any], setting: str = "protect") -> Any:
    """Of two labels, the one that is plainly an alarm: 1 beside 0, or true beside false.

    Any other pair is refused, since "normal" sorts after "attack", and -1 may be the outlier.
    """
    by_word = {str(label).casefold().removesuffix(".0"): label for label in labels}
    for quiet, alarm in (("0", "1"), ("false", "true")):
        if by_word.keys() == {quiet, alarm}:
            return by_word[alarm]
    first, second = (clipped(label) for label in labels)
    raise ValueError(
        "A rate of false alarms needs to know which class is the alarm. "
        f"Name it with {setting}: the classes are {first} and {second}."
    )


def column_directions(directions: Any, schema: Schema, units: Units) -> Array:
    """Each column's direction, from None, "up", "down" or a dict of column → direction."""
    found = np.zeros(schema.width, np.int8)
    if isinstance(directions, Mapping):
        for columns, word in directions.items():
            found[select_columns(columns, schema.labels, "directions")] = _direction(word)
    elif directions is not None:
        found[:] = _direction(directions)
    found[units.trusted] = ANY_WAY
    unordered = np.flatnonzero((found != ANY_WAY) & schema.categorical)
    if len(unordered):
        raise ValueError(
            f"Column {schema.labels[unordered[0]]!r} is categorical, so it has no up or down. "
            "Give a direction to each numeric column that has one, by its name."
        )
    return found


def _direction(word: object) -> int:
    if not isinstance(word, str) or word not in _DIRECTIONS:
        raise ValueError(
            f'directions must be "up", "down" or a dict of column → one of those, not {word!r}.'
        )
    return _DIRECTIONS[word]
