"""The erasure rule: a model's own score, clipped to what its erased answers allow.

Let s(T) be the score of a row without the blocks T. Over the changes S, let

    A = max over S of (min over T ⊇ S of s(T)),    B = min over S of (max over T ⊇ S of s(T)).

Any two changes lie in one erasure, so A ≤ B. The answer is the model's score on the whole row,
clipped to [A − slack, B + slack]. If the corrupt blocks lie in S, no s(T) with T ⊇ S moves, and so
the answer stays between the least and the greatest of those, give or take the slack.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from filtrun.arrays import Array, arrays_under
from filtrun.data.schema import Schema
from filtrun.erasure.bounds import (
    Answerer,
    ScoreBounds,
    labels_of,
    rows_at_once,
    settle_labels,
    toward,
)
from filtrun.erasure.gaussian import Blend
from filtrun.erasure.network import Network
from filtrun.erasure.sets import Erasures
from filtrun.models.predictor import Predictor
from filtrun.models.rule import Duel, RegressorRule, Rule, ScoreRule, Verdicts
from filtrun.phrases import counted
from filtrun.threat.threat_model import Threat


class Overruled(NamedTuple):
    """The fields of `Overrulings`, with classes as indices."""

    said: Array
    overruled: Array
    blamed: Array


@dataclass(frozen=True, eq=False, repr=False)
class Overrulings:
    """What a model said of each row on its own, and where the erasure rule overruled it.

    Attributes
    ----------
    said : ndarray, shape (rows,)
        The model's own label or value.
    overruled : ndarray of bool, shape (rows,)
        Where `predict` gives another.
    blamed : ndarray of bool, shape (rows, units)
        In an overruled row, the units that are in every set without which the model is proved
        wrong. Either they are broken, or the row is a real case that shows in them alone. If
        either of two sets would do, no unit is blamed.
    units : tuple of str
        The units' names.
    """

    said: Array
    overruled: Array
    blamed: Array
    units: tuple[str, ...]

    def __repr__(self) -> str:
        return f"Overrulings({counted(len(self.said), 'row')}, {self.overruled.sum():,} overruled)"


def overrulings(model: Predictor, X: Any) -> Overrulings:
    """`Overrulings` for any predictor that has an `ErasureRule`."""
    table = model._table(X)
    assert isinstance(model.rule_, ErasureRule)
    said, overruled, blamed = model._fields(table, model.rule_.overruled)
    if hasattr(model, "classes_"):
        said = model.classes_.take(said)
    return Overrulings(said, overruled, blamed, model.units_.names)


class ErasureRule(Rule):
    """What the rules for classes and for a quantity share.

    Its arrays are `blocks`, `slack`, `limits` and `price`. Then come those of the network and of
    any Gaussians beside it, or else `blend` and those of the user's model and of the imputer.

    Attributes
    ----------
    erasures : Erasures
        What it asks about.
    slack : float
        How far the model's own score may stray from the erased ones.
    price : (float, float)
        The held-out accuracy or error of the model alone, and under the rule.
    estimator : object or None
        The user's model, or None for our network.
    """

    def _assemble(self, outputs: int, estimator: Any) -> None:
        self.erasures = Erasures.of(self._checked("blocks", np.int64, len(self.units)), self.threat)
        self.slack = float(self._checked("slack", np.float64, 1)[0])
        self._least, self._most = self._checked("limits", np.float64, 2).tolist()
        if self.slack < 0 or self._least > self._most:
            raise ValueError("The model's slack or limits are out of range.")
        own_loss, loss = self.arrays["price"].tolist()
        self.price = (own_loss, loss) if outputs == 1 else (1 - own_loss, 1 - loss)
        self.estimator = estimator
        self.answerer: Any = self._wrapped(outputs) if self.wraps else self._network(outputs)
        self.rows_at_once = rows_at_once(self.answerer, self.erasures)
        self.effort = len(self.erasures.sets)
        # A user's model has threads of its own, and may not be safe in ours.
        self.is_slow = True
        self.takes_threads = not self.wraps

    @property
    def wraps(self) -> bool:
        """Whether it answers through a model of the user's."""
        return "blend" in self.arrays

    def _network(self, outputs: int) -> Answerer:
        network = Network(arrays_under("network.", self.arrays), self.schema, self.erasures)
        if network.outputs != outputs or ("targets" in network.arrays) != (outputs == 1):
            raise ValueError("The network's outputs do not suit the model's target.")
        gaussians = arrays_under("gaussians.", self.arrays)
        return Blend(network, gaussians) if gaussians else network

    def _wrapped(self, outputs: int) -> Answerer:
        # These load scikit-learn, which a process that answers with the network has no need of.
        from filtrun.erasure.imputation import Imputer
        from filtrun.erasure.wrapping import Caller, WrappedModel

        limits = self._least, self._most
        caller = Caller.from_arrays(arrays_under("model.", self.arrays), self.estimator, limits)
        blend = float(self._checked("blend", np.float64, 1)[0])
        if (caller.count, len(caller.form.columns)) != (outputs, self.schema.width):
            raise ValueError("The wrapped model does not have the classes or columns of the rest.")
        imputer = Imputer(arrays_under("imputer.", self.arrays), self.erasures, outputs)
        return WrappedModel(caller, imputer, np.clip(blend, 0, 1))

    def attach(self, estimator: Any) -> None:
        """Give a rule from a file its model, if that is the very one that it was fitted around."""
        caller = replace(self.answerer.caller, model=estimator)
        caller.require_same_model(arrays_under("model.", self.arrays))
        self.estimator = estimator
        self.answerer.caller = caller

    def overruled(self, X: Array) -> Overruled:
        """What the model said, where the rule says otherwise, and the units that are to blame."""
        return self._overruled(self._bounds(X))

    @abstractmethod
    def _overruled(self, bounds: ScoreBounds) -> Overruled: ...

    def _bounds(self, X: Array) -> ScoreBounds:
        return ScoreBounds(self.answerer, self.erasures, X)

    def _exact(self, bounds: ScoreBounds) -> Array:
        bounds.settle_scores(self.slack)
        return bounds.clipped(self.slack)

    def _lost(self, X: Array) -> tuple[Array, Array, Array]:
        """Each row's lost blocks, its count of losses, and whether one is in a trusted column."""
        units, trusted = self.lost_units(X)
        blocks = self.erasures.blocks_with(units)
        return blocks, units.sum(axis=1) + trusted, trusted > 0

    def _band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        bounds = self._bounds(X)
        lost, count, is_blind = self._lost(X)
        is_fixed = count + budget == 0
        is_covered = ~is_blind & (lost.sum(axis=1) + budget <= self.erasures.budget)
        bounds.ask(is_covered & ~is_fixed)
        value = self._exact(bounds)
        reach = self.slack + self.answerer.rounding
        low = self.erasures.guaranteed(bounds.low, lost, budget) - reach
        high = reach - self.erasures.guaranteed(-bounds.high, lost, budget)
        low[is_blind], high[is_blind] = -np.inf, np.inf
        low[is_fixed] = value[is_fixed] - self.answerer.rounding
        high[is_fixed] = value[is_fixed] + self.answerer.rounding
        return value, low.clip(self._least, self._most), high.clip(self._least, self._most)

    def _blamed(self, proving: Array) -> Array:
        """The mask of the units in all of each row's changes in a mask. No change blames none."""
        outside = proving.astype(np.float32) @ (~self.erasures.changes).astype(np.float32)
        return ((outside == 0) & np.any(proving, axis=1, keepdims=True))[:, self.erasures.of_unit]

    def _unit_effects(self, bounds: ScoreBounds) -> Array:
        """`effects`, shared evenly among the units of each block."""
        of_unit = self.erasures.of_unit
        return bounds.effects()[:, of_unit] / np.bincount(of_unit)[of_unit, None]


class ErasureLabelRule(ErasureRule, ScoreRule):
    """The rule for classes. A class's score is its probability less the best other's."""

    def __init__(
        self,
        arrays: Mapping[str, Array],
        schema: Schema,
        threat: Threat,
        classes: int,
        threshold: float = 0.0,
        estimator: Any = None,
    ) -> None:
        super().__init__(arrays, schema, threat, classes, threshold)
        self._assemble(classes, estimator)

    @property
    def _arguments(self) -> tuple[Any, ...]:
        return *super()._arguments, self.estimator

    def with_threshold(self, threshold: float) -> Self:
        rule = object.__new__(type(self))
        rule.__dict__.update(self.__dict__, threshold=threshold)
        return rule

    def _labels(self, bounds: ScoreBounds) -> Array:
        settle_labels(bounds, self.slack, self.threshold)
        return labels_of(bounds.clipped(self.slack), self.threshold)

    def labels(self, X: Array) -> Array:
        return self._labels(self._bounds(X))

    def scores(self, X: Array) -> Array:
        return self._shaped(self._exact(self._bounds(X)))

    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        value, low, high = map(self._shaped, self._band(X, budget))
        return value, low, high

    def _shaped(self, scores: Array) -> Array:
        return scores[:, 0] if self.classes == 2 else scores

    def probabilities(self, scores: Array, temperature: float) -> Array:
        """The nearest probabilities with these margins: the model's own, where none is clipped."""
        if scores.ndim == 1:
            return np.column_stack([1 - scores, 1 + scores]) / 2
        gaps = np.minimum(scores, 0) - np.minimum(scores.max(axis=1, keepdims=True), 0)
        # The projection on the simplex adds one number to all gaps, and cuts them off at 0.
        totals = np.cumsum(-np.sort(-gaps, axis=1), axis=1)
        lift = ((1 - totals) / np.arange(1, self.classes + 1)).min(axis=1, keepdims=True)
        return np.maximum(gaps + lift, 0)

    def verdicts(self, X: Array) -> Verdicts:
        bounds = self._bounds(X)
        label = self._labels(bounds)
        lost, count, is_blind = self._lost(X)

        def withstands(budget: int) -> Array:
            """Unless an erasure that is still to be asked about says otherwise."""
            lead = self._lead(bounds, label)[..., None]
            return ~is_blind & (self.erasures.guaranteed(lead, lost, budget)[:, 0] > 0)

        bounds.ask_while(lambda: withstands(1))
        radius = np.zeros(len(X), np.intp)
        for budget in range(1, self.erasures.budget + 1):
            radius += withstands(budget)
        return Verdicts(label, radius, count)

    def _lead(self, bounds: ScoreBounds, label: Array) -> Array:
        """By how much each change is *cleared*: the label leads by over the slack without it."""
        reach = self.slack + self.answerer.rounding
        return toward(label, bounds.low, bounds.high, self.threshold, reach)[0]

    def _overruled(self, bounds: ScoreBounds) -> Overruled:
        label = self._labels(bounds)
        said = labels_of(bounds.own, self.threshold)
        is_overruled = label != said
        bounds.ask(is_overruled)
        cleared = toward(label, bounds.low, bounds.high, self.threshold, self.slack)[0] >= 0
        refuting = toward(said, bounds.low, bounds.high, self.threshold, self.slack)[1] <= 0
        proving = np.where(cleared.any(axis=1, keepdims=True), cleared, refuting)
        return Overruled(said, is_overruled, self._blamed(proving & is_overruled[:, None]))

    def evidence(self, X: Array) -> Duel:
        bounds = self._bounds(X)
        scores = self._exact(bounds)
        label = labels_of(scores, self.threshold)
        effects = self._unit_effects(bounds)
        rival = 1 - label
        if self.classes > 2:
            rival = np.where(np.arange(self.classes) == label[:, None], -np.inf, scores).argmax(1)
        margin = toward(label, scores, scores, self.threshold)[0]
        evidence = toward(label, effects, effects, 0.0)[0]
        blamed = self._overruled(bounds).blamed
        evidence[blamed] = 0
        return Duel(label, rival, margin, margin - evidence.sum(axis=1), evidence, blamed)


class ErasureValueRule(ErasureRule, RegressorRule):
    """The rule for a quantity. Its score is the prediction itself."""

    def __init__(
        self, arrays: Mapping[str, Array], schema: Schema, threat: Threat, estimator: Any = None
    ) -> None:
        super().__init__(arrays, schema, threat)
        self._assemble(1, estimator)

    @property
    def _arguments(self) -> tuple[Any, ...]:
        return *super()._arguments, self.estimator

    def values(self, X: Array) -> Array:
        return self._exact(self._bounds(X))[:, 0]

    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        value, low, high = (each[:, 0] for each in self._band(X, budget))
        return value, low, high

    def _overruled(self, bounds: ScoreBounds) -> Overruled:
        proving = bounds.settle_scores(self.slack)
        return Overruled(bounds.own[:, 0], np.any(proving, axis=1), self._blamed(proving))

    def evidence(self, X: Array) -> tuple[Array, Array]:
        bounds = self._bounds(X)
        blamed = self._overruled(bounds).blamed
        return np.where(blamed, 0, self._unit_effects(bounds)[..., 0]), blamed
