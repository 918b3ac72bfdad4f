"""What an audit found for one regressor, and mean errors with their intervals."""

from dataclasses import dataclass

import numpy as np

from filtrun.arrays import Array
from filtrun.estimates import Estimate
from filtrun.models.amounts import amount
from filtrun.models.results import Band
from filtrun.threat.threat_model import Threat
from filtrun.threat.units import Units

# A normal variable lies within this many standard deviations of its mean 95% of the time.
_NORMAL_95 = 1.96


def mean_error(
    errors: Array, weight: Array | None = None, original: Array | None = None
) -> Estimate:
    """The weighted mean of some errors, with the normal 95% interval.

    Rows with the same value of `original` are copies, and count as one in the interval.
    """
    shares = np.full(len(errors), 1 / len(errors)) if weight is None else weight / weight.sum()
    mean = float(shares @ errors)
    deviations = shares * (errors - mean)
    if original is not None:
        deviations = np.bincount(original, deviations)
    doubt = _NORMAL_95 * float(np.linalg.norm(deviations))
    return Estimate(mean, max(mean - doubt, 0), mean + doubt)


def with_interval(error: Estimate | None) -> str:
    """A mean error and its interval, or a dash for none."""
    if error is None:
        return "-"
    return f"{amount(error.value)} ({amount(error.low)} to {amount(error.high)})"


@dataclass(frozen=True, eq=False, repr=False)
class ErrorFindings:
    """One regressor's predictions in an audit. Each method gives a mean absolute error.

    Attributes
    ----------
    name : str
        What the report calls the model.
    y, value : ndarray
        The true targets, and the predictions for the clean rows.
    bands : dict of int to Band, or None
        The proven bands at each budget. It is None if nothing is proved.
    why_unproved : str or None
        The reason that nothing is proved.
    lowest, highest : dict of int to ndarray
        At each budget, the extremes that any attack or fault brought each prediction to.
    faults : dict
        For each fault and budget, the predictions under it.
    uses : ndarray of int
        How often the search changed each unit, at the audit's budget.
    """

    name: str
    y: Array
    value: Array
    bands: dict[int, Band] | None
    why_unproved: str | None
    lowest: dict[int, Array]
    highest: dict[int, Array]
    faults: dict[str, dict[int, Array]]
    uses: Array

    def clean(self) -> Estimate:
        """On the rows as they were given."""
        return mean_error(np.abs(self.value - self.y))

    def certified(self, budget: int) -> Estimate | None:
        """The ceiling that no change within the budget can pass, or None if none is proved."""
        return None if self.bands is None else mean_error(self.bands[budget].worst_error(self.y))

    def attacked(self, budget: int) -> Estimate:
        """With each row at the worst that was found."""
        found = Band(self.value, self.lowest[budget], self.highest[budget])
        return mean_error(found.worst_error(self.y))

    def faulted(self, fault: str, budget: int) -> Estimate:
        """With a fault on random units of each row."""
        return mean_error(np.abs(self.faults[fault][budget] - self.y))

    def by_budget(self, budget: int) -> dict[str, Estimate | None]:
        """Every error at one budget: certified, attacked, and under each fault."""
        faults = {fault: self.faulted(fault, budget) for fault in self.faults}
        return {"certified": self.certified(budget), "attacked": self.attacked(budget), **faults}

    def most_used(self, count: int) -> list[int]:
        """Up to `count` units, from the one that the search changed most often."""
        order = np.argsort(-self.uses, kind="stable")[:count]
        return order[self.uses[order] > 0].tolist()

    def __repr__(self) -> str:
        return f"ErrorFindings({self.name!r}, clean error {amount(self.clean().value)})"


@dataclass(frozen=True, eq=False, repr=False)
class ErrorMeasurements:
    """The findings for a regressor and then its baseline. `RegressionAudit` has the fields."""

    models: tuple[ErrorFindings, ...]
    budgets: tuple[int, ...]
    threat: Threat
    y: Array
    total_rows: int
    max_queries: int
    reach: float

    @property
    def budget(self) -> int:
        """The one of `budgets` that the finding is about."""
        return self.threat.budget

    @property
    def units(self) -> Units:
        """What a budget counts."""
        return self.threat.units

    @property
    def constant_error(self) -> float:
        """The error, under any attack, of always answering with the rows' median."""
        return float(np.abs(self.y - np.median(self.y)).mean())
