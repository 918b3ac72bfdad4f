"""What an audit found out about one model."""

from dataclasses import dataclass

import numpy as np

from filtrun.arrays import Array
from filtrun.estimates import Estimate


@dataclass(frozen=True)
class Example:
    """One row of X that an attack broke. `cells` has each changed column, before and after."""

    row: int
    label: str
    attacked_label: str
    cells: tuple[tuple[str, str, str], ...]


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """One model's results, row by row. `rows` picks some of them for a figure."""

    name: str
    radius: (
        Array | None
    )  # −1 for a wrong row; None if nothing is proved, and `why_unproved` says why
    why_unproved: str | None
    broken_at: Array  # the fewest units whose change moved the label: 0 for a wrong row, or inf
    faults: dict[str, dict[int, Array]]  # by fault and budget, the rows that were then right
    uses: Array  # for each unit, the successful attacks that changed it
    broken: int  # the successful attacks
    examples: tuple[Example, ...]

    def clean(self, rows: Array | None = None) -> Estimate:
        """Accuracy on the rows as they are."""
        return self.attacked(0, rows)

    def attacked(self, budget: int, rows: Array | None = None) -> Estimate:
        """The share that is right, and stayed right under every attack and fault in the budget."""
        return _share(self.broken_at > budget, rows)

    def certified(self, budget: int, rows: Array | None = None) -> Estimate | None:
        """The share that is proved right under any change within the budget."""
        return None if self.radius is None else _share(self.radius >= budget, rows)

    def faulted(self, fault: str, budget: int) -> Estimate:
        """Accuracy with one kind of fault on `budget` random units of each row."""
        return _share(self.faults[fault][budget], None)

    def most_used(self, count: int) -> Array:
        """The units that successful attacks changed most often, in that order."""
        return np.argsort(-self.uses, kind="stable")[: min(count, np.count_nonzero(self.uses))]

    def __repr__(self) -> str:
        return f"Findings({self.name}, {len(self.broken_at)} rows)"


def _share(hits: Array, rows: Array | None) -> Estimate:
    hits = hits if rows is None else hits[rows]
    return Estimate.of_share(int(hits.sum()), len(hits))
