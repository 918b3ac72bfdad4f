"""Units: the things that a budget counts. A unit is a group, or a column outside any group."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data.cells import is_gap


def select_columns(columns: Any, labels: Sequence[str], what: str) -> Array:
    """The mask of the columns that are given by names, indices or a mask."""
    mask = np.zeros(len(labels), bool)
    mask[_indices(columns, {name: j for j, name in enumerate(labels)}, what)] = True
    return mask


def _indices(columns: Any, index: Mapping[str, int], what: str) -> list[int]:
    if columns is None:
        return []
    many = isinstance(columns, Iterable) and not isinstance(columns, str)
    given, width = list(columns) if many else [columns], len(index)
    if given and all(isinstance(each, bool | np.bool_) for each in given):
        if len(given) != width:
            raise ValueError(f"{what} is a mask of {len(given)} columns, and X has {width}.")
        return np.flatnonzero(given).tolist()
    for each in given:
        if isinstance(each, Integral) and not -width <= int(each) < width:
            raise ValueError(f"{what} has the index {each}, and X has {width} columns.")
        if not isinstance(each, Integral) and not (isinstance(each, str) and each in index):
            first = ", ".join(repr(name) for name, _ in zip(index, range(5), strict=False))
            raise ValueError(f"{what} names {each!r}, which is not a column. They begin {first}.")
    return [index[each] if isinstance(each, str) else int(each) % width for each in given]


def _group_of(groups: Any, labels: Sequence[str]) -> list[Any]:
    """Each column's group, or None."""
    if not isinstance(groups, Mapping):
        given = list(groups) if isinstance(groups, Iterable) and not isinstance(groups, str) else []
        if len(given) != len(labels):
            raise ValueError(
                f"groups must be one label for each of the {len(labels)} columns, or a dict of "
                f"name → columns. It has {len(given)} labels."
            )
        return [None if is_gap(group) else group for group in given]
    index = {name: j for j, name in enumerate(labels)}
    group_of: list[Any] = [None] * len(labels)
    for group, columns in groups.items():
        for j in _indices(columns, index, f"Group {group!r}"):
            if group_of[j] not in (None, group):
                raise ValueError(
                    f"Column {labels[j]!r} is in the groups {group_of[j]!r} and {group!r}. "
                    "A column can be in one group only: join the two."
                )
            group_of[j] = group
    return group_of


@dataclass(frozen=True, eq=False)
class Units:
    """Each column's unit, numbered by first column, with −1 for a trusted column."""

    of_column: Array
    names: tuple[str, ...]

    @classmethod
    def build(cls, labels: Sequence[str], groups: Any = None, trusted: Any = None) -> Self:
        """The units of columns with these labels. A trusted column leaves its group."""
        if groups is None and trusted is None:
            return cls(np.arange(len(labels)), tuple(labels))
        group_of = [None] * len(labels) if groups is None else _group_of(groups, labels)
        of_column = np.full(len(labels), -1)
        units: dict[tuple[bool, Any], int] = {}
        for j in np.flatnonzero(~select_columns(trusted, labels, "trusted")).tolist():
            key = (False, j) if group_of[j] is None else (True, group_of[j])
            of_column[j] = units.setdefault(key, len(units))
        return cls(of_column, tuple(str(key) if grouped else labels[key] for grouped, key in units))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def trusted(self) -> Array:
        return self.of_column < 0

    @cached_property
    def slots(self) -> Array:
        """`of_column`, with the trusted columns in one more unit at the end."""
        return np.where(self.trusted, len(self), self.of_column)

    @cached_property
    def sizes(self) -> Array:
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
        return "groups" if (self.sizes > 1).any() else "columns"

    def describe(self, budget: int) -> str:
        """A budget with its unit: "2 of 16 groups"."""
        return f"{budget} of {len(self)} {self.noun}"

    def total(self, values: Array) -> Array:
        """Sum the last axis, which has the columns, by unit."""
        if self.plain or not len(self):
            return values[..., : len(self)] * 1
        inside = values[..., self.members[: self.bounds[-1]]]
        return np.add.reduceat(inside, self.bounds[:-1], axis=-1)

    def cells(self, rows: Array, units: Array) -> tuple[Array, Array]:
        """The rows and columns of all cells in some (row, unit) pairs."""
        sizes = self.sizes[units]
        shift = np.repeat(self.bounds[units + 1] - np.cumsum(sizes), sizes)
        return np.repeat(rows, sizes), self.members[np.arange(len(shift)) + shift]
