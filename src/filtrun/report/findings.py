"""What an audit found out about one model."""

from dataclasses import dataclass

import numpy as np

from filtrun.arrays import Array
from filtrun.estimates import Estimate
from filtrun.report.accuracy import Accuracy, Summary, share_of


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
class Findings:
    """One model's results, row by row.

    A method's `rows` picks the rows of its figure. By default they are the `exposed` ones.

    Attributes
    ----------
    name : str
        What the report calls the model.
    label : ndarray
        The model's label for each clean row.
    alarm_score : ndarray or None
        How far each clean row leans to the protected class, if the model has scores.
    exposed : ndarray of int
        The rows that faced attacks and faults: those of the protected class, or else all.
    radius : ndarray of int, or None
        Each row's radius, with −1 for a wrong row. It is None if nothing is proved.
    why_unproved : str or None
        The reason that nothing is proved.
    broken_at : ndarray
        The fewest units whose change moved each row's label: 0 for a wrong row, or else infinity.
    faults : dict
        By fault and then by budget, the mask of the rows that were right under it.
    lasting : LastingFindings
        The results with the same units broken in every row.
    uses : ndarray of int
        For each unit, the successful attacks that changed it.
    broken : int
        The number of successful attacks.
    examples : tuple of Example
        A few of them.
    """

    name: str
    label: Array
    alarm_score: Array | None
    exposed: Array
    radius: Array | None
    why_unproved: str | None
    broken_at: Array
    faults: dict[str, dict[int, Array]]
    lasting: LastingFindings
    uses: Array
    broken: int
    examples: tuple[Example, ...]

    def clean(self, rows: Array | None = None) -> Estimate:
        """Accuracy on the rows as they are."""
        return self.attacked(0, rows)

    def attacked(self, budget: int, rows: Array | None = None) -> Estimate:
        """The share that is right, and stayed right under every attack and fault in the budget."""
        return share_of(self.broken_at[self._or_exposed(rows)] > budget)

    def certified(self, budget: int, rows: Array | None = None) -> Estimate | None:
        """The share that is proved right under any change within the budget."""
        if self.radius is None:
            return None
        return Accuracy.of(self.radius[self._or_exposed(rows)], budget).certified

    def faulted(self, fault: str, budget: int) -> Estimate:
        """Accuracy with one kind of fault on `budget` random units of each row."""
        return share_of(self.faults[fault][budget][self.exposed])

    def summary(self, y: Array, budget: int) -> Summary:
        """The figures of all rows and of each class. With no proof, a right row has radius 0."""
        radius = np.where(self.broken_at > 0, 0, -1) if self.radius is None else self.radius
        return Summary.of(radius, y, budget)

    def most_used(self, count: int) -> Array:
        """The units that successful attacks changed most often, in that order."""
        used = np.count_nonzero(self.uses)
        return np.argsort(-self.uses, kind="stable")[: min(count, used)]

    def _or_exposed(self, rows: Array | None) -> Array:
        return self.exposed if rows is None else rows

    def __repr__(self) -> str:
        return f"Findings({self.name}, {len(self.broken_at)} rows)"
