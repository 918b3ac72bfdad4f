"""What any fitted model must do on a tile of encoded rows."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self, SupportsIndex

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.batching import CsrBatch
from filtrun.data.schema import Schema
from filtrun.models.calibration import probabilities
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
    is_slow = False  # whether a table can take long enough to want a progress bar
    takes_threads = True  # whether to use every core where `n_jobs` is not given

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


class Verdicts(NamedTuple):
    """The fields of a `Certificate`, with classes as indices."""

    label: Array
    radius: Array
    lost: Array


class Duel(NamedTuple):
    """The fields of an `Explanation` that a rule computes, with classes as indices."""

    label: Array
    rival: Array
    margin: Array
    base: Array
    evidence: Array
    cut: Array


class ClassifierRule(Rule):
    """A rule that chooses among `classes` classes. Its `evidence` gives a `Duel`."""

    def __init__(
        self, arrays: Mapping[str, Array], schema: Schema, threat: Threat, classes: int
    ) -> None:
        super().__init__(arrays, schema, threat)
        self.classes = classes

    @property
    def _arguments(self) -> tuple[Any, ...]:
        return *super()._arguments, self.classes

    @abstractmethod
    def verdicts(self, X: Array) -> Verdicts:
        """Each row's class index, its radius beyond its lost units, and how many those are."""

    def labels(self, X: Array) -> Array:
        """Each row's class index."""
        return self.verdicts(X).label


class ScoreRule(ClassifierRule):
    """A rule whose label is the class with the highest score. It needs only a `band`.

    With two classes it answers the second where its score is above `threshold`. The threshold
    moves labels, radii, attacks and duels, and leaves `scores` and `band` alone.
    """

    alarm = 1  # which of two classes is the one to detect, unless the threat protects one

    def __init__(
        self,
        arrays: Mapping[str, Array],
        schema: Schema,
        threat: Threat,
        classes: int,
        threshold: float = 0.0,
    ) -> None:
        super().__init__(arrays, schema, threat, classes)
        self.threshold = threshold

    @property
    def _arguments(self) -> tuple[Any, ...]:
        return *super()._arguments, self.threshold

    def with_threshold(self, threshold: float) -> Self:
        """The same rule with another threshold."""
        if self.arrays:
            return type(self)(self.arrays, self.schema, self.threat, self.classes, threshold)
        rule = copy.copy(self)
        rule.threshold = threshold
        return rule

    @abstractmethod
    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        """Each row's `scores`, and the lowest and highest that `budget` changed units make them.

        Lost units may change too, beyond the budget.
        """

    def scores(self, X: Array) -> Array:
        """The second class's margin for two classes, and otherwise a score for each class."""
        return self.band(X, 0)[0]

    def labels(self, X: Array) -> Array:
        return self._labels_of(self.scores(X))

    def verdicts(self, X: Array) -> Verdicts:
        label = self.labels(X)
        radius = np.zeros(len(X), np.intp)
        holds = np.ones(len(X), bool)
        while holds.any() and radius.max() < len(self.units):
            _, low, high = self.band(X, int(radius.max()) + 1)
            # The label's score goes to its lowest, and every rival's to its highest.
            is_label = label == 1 if low.ndim == 1 else label[:, None] == np.arange(self.classes)
            holds &= self._labels_of(np.where(is_label, low, high)) == label
            radius += holds
        units, trusted = self.lost_units(X)
        return Verdicts(label, radius, units.sum(axis=1) + trusted)

    def probabilities(self, scores: Array, temperature: float) -> Array:
        """Each class's probability, from `scores`."""
        return probabilities(scores, temperature)

    def _labels_of(self, scores: Array) -> Array:
        return (scores > self.threshold).astype(np.intp) if scores.ndim == 1 else scores.argmax(1)


class RegressorRule(Rule):
    """A rule that gives each row a finite number.

    Its `evidence` gives what each unit adds to each row's prediction, and where that was cut short.
    Its `propose` also takes each row's `anchor`, and aims farthest from that, or its start.
    """

    @property
    def is_constant(self) -> bool:
        """Whether it is known that no cell can move the prediction."""
        return False

    @abstractmethod
    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        """Each row's prediction, and the lowest and highest that `budget` changed units make it.

        Lost units may change too, beyond the budget.
        """

    def values(self, X: Array) -> Array:
        """Each row's prediction."""
        return self.band(X, 0)[0]
