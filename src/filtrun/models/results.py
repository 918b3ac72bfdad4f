"""What `certify` and `explain` return."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.data.limits import whole_number


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """For each row, no change to `radius` of its units moves its `label`."""

    label: Array
    radius: Array
    lost: Array = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.lost is None:
            object.__setattr__(self, "lost", np.zeros(len(self.label), np.intp))

    def radius_if_right(self, y: Any) -> Array:
        """Each row's radius, or −1 where its label is not the one in y."""
        y = np.asarray(y)
        if y.shape not in (self.label.shape, (*self.label.shape, 1)):
            raise ValueError(
                f"y must have one label for each of {len(self)} rows: it is {y.shape}."
            )
        if isinstance(y.flat[0], str) != isinstance(self.label[0], str):
            raise ValueError(
                f"y has labels like {y.flat[0]!r} and the model's are like {self.label[0]!r}. "
                "Give y in the type that the model was fitted with."
            )
        return np.where(self.label == y.ravel(), self.radius, -1)

    def certified_accuracy(self, y: Any, budget: int, balanced: bool = False) -> float:
        """The share of rows with the right label and a radius of at least `budget`.

        Budget 0 gives clean accuracy. `balanced` gives the mean of the classes' shares.
        """
        certified = self.radius_if_right(y) >= whole_number(budget, "budget")
        if not balanced:
            return float(certified.mean())
        index = np.unique(np.asarray(y).ravel(), return_inverse=True)[1]
        return float(np.mean(np.bincount(index, certified) / np.bincount(index)))

    def median_radius(self, y: Any) -> float:
        """The median radius, in which a wrong row counts as −1."""
        return float(np.median(self.radius_if_right(y)))

    def __len__(self) -> int:
        return len(self.label)

    def __repr__(self) -> str:
        low, middle, high = np.percentile(self.radius, [0, 50, 100])
        return f"Certificate({len(self)} rows, radius {low:g} to {high:g}, median {middle:g})"


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Each row's closest duel: `margin` = `base` + the sum of `evidence` over the `units`.

    Positive numbers favour `label` over `rival`. `evidence` is what a unit adds to the margin, and
    `cut` marks the units whose evidence was truncated to 0 or clipped. `base` is what no change
    can move: the offset and the trusted columns.
    """

    label: Array
    rival: Array
    margin: Array
    base: Array
    evidence: Array
    cut: Array
    units: tuple[str, ...]

    def __repr__(self) -> str:
        return f"Explanation({len(self.label)} rows, {len(self.units)} units)"
