"""What any fitted model must do on a tile of encoded rows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.batching import CsrBatch
from filtrun.data.schema import Schema
from filtrun.threat.enforcement import Changes
from filtrun.threat.threat_model import Threat

Tile = Array | CsrBatch
# An attack keeps to the training range, unless going this many times past it does more.
FAR_REACH = 1e3


class Rule(ABC):
    """A predictor made of plain arrays, which knows nothing of training.

    `arrays` is all that a model file stores of it. The constructor checks them, since kernels do
    not check bounds, and derives whatever else the kernels need.
    """

    rows_at_once = 2**20  # more rows than this would push its work out of the cache
    least_rows = 1  # fewer rows than this would not repay a call's own cost
    effort: int  # the work that one cell takes, against one multiplication

    def __init__(self, arrays: Mapping[str, Array], schema: Schema, threat: Threat) -> None:
        self.arrays = dict(arrays)
        self.schema = schema
        self.threat = threat
        self.units = threat.units
        self.trained_budget = threat.budget  # unless the arrays say that training lowered it

    def _checked(self, name: str, dtype: type, *shape: int) -> Array:
        """One of the arrays, if it is finite and has this type and shape."""
        array = self.arrays[name]
        if array.dtype != dtype or array.shape != shape or not np.isfinite(array).all():
            raise ValueError(
                f"The model's {name} are not finite {dtype.__name__} of shape {shape}."
            )
        return frozen(array)

    @property
    @abstractmethod
    def columns_read(self) -> Array:
        """The mask of the columns that can have a say in an answer."""

    @property
    def takes_csr_batches(self) -> bool:
        """Whether X may be a `CsrBatch`, except to explain or to attack a regressor."""
        return False

    @property
    def stored_rows_at_once(self) -> int:
        """The most rows for a `CsrBatch`."""
        return self.rows_at_once

    @cached_property
    def watched(self) -> Array:
        """The mask of the columns in which a missing or unreadable cell is *lost*.

        A unit with a lost cell is taken at its worst, and so is a trusted column with one.
        """
        return self.columns_read & ~self.schema.often_missing

    @abstractmethod
    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        """Each row's output, and the lowest and highest that `budget` changed units can make it.

        Lost units may change too, beyond the budget.
        """

    @abstractmethod
    def propose(self, X: Array, budget: int, reach: float) -> Changes:
        """The most harmful changes found to `budget` units of each row.

        With `reach` 0, values come from the training range. Otherwise they may be missing, or lie
        up to `reach` times its size beyond it.
        """


def reachable(schema: Schema, reach: float) -> tuple[Array, Array]:
    """The lowest and highest value that an attack with this reach writes to each numeric column."""
    if not reach:
        return schema.low.copy(), schema.high.copy()
    size = np.maximum(np.maximum(-schema.low, schema.high), 1)
    with np.errstate(over="ignore"):
        return schema.low - reach * size, schema.high + reach * size
