"""What an attacker may do. Certificates, training, attacks and audits all ask one `Threat`.

Its budget counts *units*. A unit is a group, or a column outside any group.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data.cells import is_gap
from filtrun.data.schema import KeyedLabel, Schema
from filtrun.phrases import clipped

ANY_WAY = 0
UP = 1
DOWN = -1
_DIRECTIONS = {"up": UP, "down": DOWN}
_ONLY = {UP: "increases only", DOWN: "decreases only"}

TRUSTED = -1
_NAMES_SHOWN = 5


@dataclass(frozen=True, eq=False)
class Units:
    """What a budget counts.

    Attributes
    ----------
    of_column : ndarray of int
        Each column's unit, or −1 if it is trusted. Units are numbered by their first columns.
    names : tuple of str
        Each unit's name: its group's, or its column's.

    Examples
    --------
    >>> units = Units.build(["x", "y", "heat", "site"], {"place": ["x", "y"]}, trusted="site")
    >>> units.names, units.of_column.tolist()
    (('place', 'heat'), [0, 0, 1, -1])
    """

    of_column: Array
    names: tuple[str, ...]

    @classmethod
    def build(cls, labels: Sequence[str], groups: Any = None, trusted: Any = None) -> Self:
        """The units of columns with these labels. A trusted column leaves its group."""
        if groups is None and trusted is None:
            return cls(np.arange(len(labels)), tuple(map(str, labels)))
        group_of = _group_of(groups, labels)
        changeable = np.flatnonzero(~select_columns(trusted, labels, "trusted"))
        of_column = np.full(len(labels), TRUSTED)
        names: list[str] = []
        unit_of_group: dict[Any, int] = {}
        for j in changeable.tolist():
            group = group_of[j]
            if group is None:
                of_column[j] = len(names)
                names.append(str(labels[j]))
                continue
            if group not in unit_of_group:
                unit_of_group[group] = len(names)
                names.append(str(group))
            of_column[j] = unit_of_group[group]
        return cls(of_column, tuple(names))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def trusted(self) -> Array:
        """The mask of the trusted columns."""
        return self.of_column == TRUSTED

    @cached_property
    def slots(self) -> Array:
        """`of_column`, with the trusted columns in one more unit at the end."""
        return np.where(self.trusted, len(self), self.of_column)

    @cached_property
    def sizes(self) -> Array:
        """How many columns each unit has."""
        return np.bincount(self.slots, minlength=len(self) + 1)[:-1]

    @cached_property
    def members(self) -> Array:
        """The columns, unit by unit, with the trusted ones last."""
        return np.argsort(self.slots, kind="stable")

    @cached_property
    def bounds(self) -> Array:
        """Where each unit starts in `members`, and then where the last one ends."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    @cached_property
    def plain(self) -> bool:
        """Whether each column is its own unit."""
        return len(self) == len(self.of_column)

    @property
    def noun(self) -> str:
        """What to call the units."""
        return "groups" if (self.sizes > 1).any() else "columns"

    def describe(self, budget: int) -> str:
        """A budget with its unit: "2 of 16 groups"."""
        return f"{budget} of {len(self)} {self.noun}"

    def total(self, values: Array) -> Array:
        """Sum the last axis, which has the columns, by unit."""
        if self.plain or not len(self):
            return values[..., : len(self)] * 1  # A copy, in which booleans are counts.
        inside = values[..., self.members[: self.bounds[-1]]]
        return np.add.reduceat(inside, self.bounds[:-1], axis=-1)

    def cells(self, rows: Array, units: Array) -> tuple[Array, Array]:
        """The rows and columns of all cells in some (row, unit) pairs."""
        if self.plain:
            return rows, units
        sizes = self.sizes[units]
        shift = np.repeat(self.bounds[units + 1] - np.cumsum(sizes), sizes)
        return np.repeat(rows, sizes), self.members[np.arange(len(shift)) + shift]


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


def select_columns(columns: Any, labels: Sequence[str], what: str) -> Array:
    """The mask of the columns that are given by names, positions or a mask."""
    mask = np.zeros(len(labels), bool)
    mask[_ColumnFinder(labels).positions(columns, what)] = True
    return mask


def _direction(word: object) -> int:
    if not isinstance(word, str) or word not in _DIRECTIONS:
        raise ValueError(
            f'directions must be "up", "down" or a dict of column → one of those, not {word!r}.'
        )
    return _DIRECTIONS[word]


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


class _ColumnFinder:
    """Finds the columns that a setting means. `what` is the setting's name, for messages."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = labels
        self.by_name = {name: j for j, name in enumerate(labels)}
        self.by_key = {name.key: j for j, name in enumerate(labels) if isinstance(name, KeyedLabel)}

    def positions(self, columns: Any, what: str) -> list[int]:
        if columns is None:
            return []
        given = list(columns) if _is_list(columns) else [columns]
        if not given or not all(isinstance(each, bool | np.bool_) for each in given):
            return [self._position(each, what) for each in given]
        if len(given) != len(self.labels):
            raise ValueError(
                f"{what} is a mask of {len(given)} columns, and X has {len(self.labels)}."
            )
        return np.flatnonzero(given).tolist()

    def _position(self, column: object, what: str) -> int:
        if isinstance(column, Integral):
            return self._numbered(int(column), what)
        if isinstance(column, str) and column in self.by_name:
            return self.by_name[column]
        first = ", ".join(map(repr, self.labels[:_NAMES_SHOWN]))
        raise ValueError(f"{what} names {column!r}, which is not a column. They begin {first}.")

    def _numbered(self, number: int, what: str) -> int:
        """The column at this position, or the one that has this number for its name."""
        width = len(self.labels)
        named = self.by_key.get(number)
        if not -width <= number < width:
            if named is None:
                raise ValueError(f"{what} has the index {number}, and X has {width} columns.")
            return named
        position = number % width
        if named not in (None, position):
            raise ValueError(
                f"{what} has {number}, which is ambiguous: it is one column's name and another's "
                f"position. Write 'x{named}' for the column named {number}, or 'x{position}' for "
                "the one at that position. Or make the names text: X.columns.astype(str)."
            )
        return position


def _group_of(groups: Any, labels: Sequence[str]) -> list[Any]:
    """Each column's group, or None."""
    group_of: list[Any] = [None] * len(labels)
    if groups is None:
        return group_of
    if not isinstance(groups, Mapping):
        given = list(groups) if _is_list(groups) else []
        if len(given) != len(labels):
            raise ValueError(
                f"groups must be one label for each of the {len(labels)} columns, or a dict of "
                f"name → columns. It has {len(given)} labels."
            )
        return [None if is_gap(group) else group for group in given]
    finder = _ColumnFinder(labels)
    for group, columns in groups.items():
        for j in finder.positions(columns, f"Group {group!r}"):
            if group_of[j] not in (None, group):
                raise ValueError(
                    f"Column {labels[j]!r} is in the groups {group_of[j]!r} and {group!r}. "
                    "A column can be in one group only: join the two."
                )
            group_of[j] = group
    return group_of


def reachable(schema: Schema, reach: float) -> tuple[Array, Array]:
    """The lowest and highest value that an attack with this reach writes to each numeric column."""
    if not reach:
        return schema.low.copy(), schema.high.copy()
    size = np.maximum(np.maximum(-schema.low, schema.high), 1)
    with np.errstate(over="ignore"):
        return schema.low - reach * size, schema.high + reach * size
