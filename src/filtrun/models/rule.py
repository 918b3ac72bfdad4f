"""What any fitted model must do on a tile of encoded rows."""

from abc import ABC
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, SupportsIndex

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
    """What answers for a fitted model. It knows nothing of training.

    `arrays` is all that a model file stores of it, and is empty if it is made of other things. The
    constructor checks them, since kernels do not check bounds, and derives whatever else it needs.

    A rule may have two more methods. With `evidence(X)` its model can explain a row. With
    `propose(X, budget, reach)` it attacks itself, where the black-box search would otherwise:
    that gives the most harmful `Changes` found to `budget` units of each row. With `reach` 0 their
    values come from the training range. Otherwise they may be missing, or lie up to `reach` times
    its size beyond it.
    """

    rows_at_once = 2**20  # more rows than this would push its work out of the cache
    least_rows = 1  # fewer rows than this would not repay a call's own cost
    effort = 1  # the work that one cell takes, against one multiplication

    evidence: Callable[..., Any]
    propose: Callable[..., Changes]

    def __init__(self, arrays: Mapping[str, Array], schema: Schema, threat: Threat) -> None:
        self.arrays = dict(arrays)
        self.schema = schema
        self.threat = threat
        self.units = threat.units
        self.trained_budget = threat.budget  # unless the arrays say that training lowered it

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # What is derived from arrays is larger than they are, and would come back writable.
        return (type(self), self._arguments) if self.arrays else super().__reduce_ex__(protocol)

    @property
    def _arguments(self) -> tuple[Any, ...]:
        """What the constructor makes this rule of."""
        return self.arrays, self.schema, self.threat

    def _checked(self, name: str, dtype: type, *shape: int) -> Array:
        """One of the arrays, if it is finite and has this type and shape."""
        array = self.arrays[name]
        if array.dtype != dtype or array.shape != shape or not np.isfinite(array).all():
            raise ValueError(
                f"The model's {name} are not finite {dtype.__name__} of shape {shape}."
            )
        return frozen(array)

    @property
    def columns_read(self) -> Array:
        """The mask of the columns that can have a say in an answer."""
        return np.ones(self.schema.width, bool)

    @property
    def takes_csr_batches(self) -> bool:
        """Whether X may be a `CsrBatch`, except to explain or to attack a regressor."""
        return False

    @cached_property
    def watched(self) -> Array:
        """The mask of the columns in which a missing or unreadable cell is *lost*.

        A unit with a lost cell is taken at its worst, and so is a trusted column with one.
        """
        return self.columns_read & ~self.schema.often_missing

    def lost_units(self, X: Array) -> tuple[Array, Array]:
        """The mask of each row's lost units, and how many trusted columns it has lost."""
        is_lost = np.isnan(X) & self.watched
        return self.units.total(is_lost) > 0, is_lost[:, self.units.trusted].sum(axis=1)
