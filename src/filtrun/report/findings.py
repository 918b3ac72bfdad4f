"""What an audit found out about one model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from filtrun.arrays import Array
from filtrun.estimates import Estimate
from filtrun.models.results import Band
from filtrun.task import CLASSIFICATION, REGRESSION, Task

# Figures by name. One that does not apply is None.
NamedFigures = dict[str, Estimate | None]


@dataclass(frozen=True)
class Example:
    """One row that an attack broke.

    Attributes
    ----------
    row : int
        The row's place in X, or in the file that `filtrun audit` read, from 0.
    label, attacked_label : str
        Its label before the attack, and after it.
    cells : tuple
        For each changed cell: its column, its value before, and its value after.
    """

    row: int
    label: str
    attacked_label: str
    cells: tuple[tuple[str, str, str], ...]


@dataclass(frozen=True)
class LastingFault:
    """One fault on the same units of every row.

    Attributes
    ----------
    fault : str
        The kind of fault, such as "stuck".
    units : tuple of str
        The names of the units that it strikes.
    accuracy : Estimate
        The share of rows that are then right.
    """

    fault: str
    units: tuple[str, ...]
    accuracy: Estimate


@dataclass(frozen=True, eq=False)
class LastingFindings:
    """What happens when the same units are broken in every row.

    Attributes
    ----------
    by_unit : dict
        For each unit's name, the accuracy under each fault on that unit alone. The unit with the
        lowest accuracy comes first.
    worst_unit : LastingFault
        The lowest figure of `by_unit`.
    bad_days : tuple of LastingFault
        For each fault, the most harmful units that were found within the audit's budget.
    """

    by_unit: dict[str, dict[str, float]]
    worst_unit: LastingFault
    bad_days: tuple[LastingFault, ...]

    @property
    def worst_day(self) -> LastingFault:
        """The one of `bad_days` with the lowest accuracy."""
        return min(self.bad_days, key=lambda day: day.accuracy.value)


@dataclass(frozen=True, eq=False, repr=False)
class Findings(ABC):
    """One model's results, row by row. A figure is an accuracy, or a mean absolute error.

    A method's `rows` picks the rows of its figure. By default they are the `exposed` ones.

    Attributes
    ----------
    name : str
        What the report calls the model.
    y, answers : ndarray
        The truth, and the model's label or number for each clean row.
    exposed : ndarray of int
        The rows that faced attacks and faults: those of the protected class, or else all.
    why_unproved : str or None
        The reason that nothing is proved.
    faults : dict
        By fault and then by budget, each row's loss under it.
    uses : ndarray of int
        For each unit, the successful attacks that changed it.
    """

    task: ClassVar[Task]

    name: str
    y: Array
    answers: Array
    exposed: Array
    why_unproved: str | None
    faults: dict[str, dict[int, Array]]
    uses: Array

    @abstractmethod
    def _found_loss(self, budget: int) -> Array:
        """Each row's highest loss under any attack or fault within the budget."""

    @abstractmethod
    def _proved_loss(self, budget: int) -> Array | None:
        """The proved ceiling of each row's loss."""

    def clean(self, rows: Array | None = None) -> Estimate:
        """The figure of the rows as they are."""
        return self.attacked(0, rows)

    def attacked(self, budget: int, rows: Array | None = None) -> Estimate:
        """The figure with each row at the worst that any attack or fault in the budget found."""
        return self._figure(self._found_loss(budget), rows)

    def certified(self, budget: int, rows: Array | None = None) -> Estimate | None:
        """The figure that is proved under any change within the budget, if there is one."""
        loss = self._proved_loss(budget)
        return None if loss is None else self._figure(loss, rows)

    def faulted(self, fault: str, budget: int) -> Estimate:
        """The figure with one kind of fault on `budget` random units of each row."""
        return self._figure(self.faults[fault][budget], None)

    def by_budget(self, budget: int) -> NamedFigures:
        """Every figure at one budget: certified, attacked, and under each fault."""
        faults = {fault: self.faulted(fault, budget) for fault in self.faults}
        return {"certified": self.certified(budget), "attacked": self.attacked(budget), **faults}

    def most_used(self, count: int) -> list[int]:
        """Up to `count` units, from the one that successful attacks changed most often."""
        order = np.argsort(-self.uses, kind="stable")[:count]
        return order[self.uses[order] > 0].tolist()

    def _figure(self, loss: Array, rows: Array | None) -> Estimate:
        return self.task.estimate(loss[self.exposed if rows is None else rows])

    def __repr__(self) -> str:
        return f"Findings({self.name}, {len(self.y)} rows)"


@dataclass(frozen=True, eq=False, repr=False)
class LabelFindings(Findings):
    """A classifier's results.

    Attributes
    ----------
    radius : ndarray of int, or None
        Each row's radius, with −1 for a wrong row. It is None if nothing is proved.
    broken_at : ndarray
        The fewest units whose change moved each row's label: 0 for a wrong row, or else infinity.
    alarm_score : ndarray or None
        How far each clean row leans to the protected class, if the model has scores.
    lasting : LastingFindings
        The results with the same units broken in every row.
    broken : int
        The number of successful attacks.
    examples : tuple of Example
        A few of them.
    """

    task = CLASSIFICATION

    radius: Array | None
    broken_at: Array
    alarm_score: Array | None
    lasting: LastingFindings
    broken: int
    examples: tuple[Example, ...]

    def _found_loss(self, budget: int) -> Array:
        return self.broken_at <= budget

    def _proved_loss(self, budget: int) -> Array | None:
        return None if self.radius is None else self.radius < budget


@dataclass(frozen=True, eq=False, repr=False)
class ValueFindings(Findings):
    """A regressor's results.

    Attributes
    ----------
    bands : dict of int to Band, or None
        The proven bands at each budget. It is None if nothing is proved.
    lowest, highest : dict of int to ndarray
        At each budget, the extremes that any attack or fault brought each prediction to.
    """

    task = REGRESSION

    bands: dict[int, Band] | None
    lowest: dict[int, Array]
    highest: dict[int, Array]

    def _found_loss(self, budget: int) -> Array:
        return Band(self.answers, self.lowest[budget], self.highest[budget]).worst_error(self.y)

    def _proved_loss(self, budget: int) -> Array | None:
        return None if self.bands is None else self.bands[budget].worst_error(self.y)
