"""A model under audit, and what its certificates mean under the audit's threat."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.black_box import BlackBox, classes_of
from filtrun.attacks.boosters import scores_of
from filtrun.attacks.own_threat import OwnThreat
from filtrun.auditing.true_labels import require_same_coding
from filtrun.data.tables import Table
from filtrun.models.pipelines import certify_through, steps_of
from filtrun.models.results import Band
from filtrun.threat.threat_model import ANY_WAY, Threat
from filtrun.threat.units import Units


@dataclass(frozen=True, eq=False)
class Subject:
    """Any model or pipeline, or a function from rows to labels or numbers.

    Attributes
    ----------
    model : object
        The model as it was given.
    name : str
        What the report calls it.
    box : BlackBox
        The model as attacks see it, with its labels for the audit's rows.
    own : OwnThreat or str
        The threat that it gives certificates for, or the reason that it gives none.
    """

    model: Any
    name: str
    box: BlackBox
    own: OwnThreat | str

    @classmethod
    def of(cls, model: Any, table: Table, y: Array | None) -> Self:
        """A model that answers the table's rows with labels like y, or with numbers for no y."""
        predict = getattr(model, "predict", model)
        if not callable(predict):
            raise TypeError(f"A {type(model).__name__} has no predict method to audit.")
        last = steps_of(model)[-1]
        name = getattr(last, "__name__", type(last).__name__)
        if y is not None:
            box = BlackBox.of(predict, scores_of(model), table, y)
            require_same_coding(y, box.label, classes_of(model), name)
        elif classes_of(model) is None:
            box = BlackBox.of_regressor(predict, table)
        else:
            raise ValueError(f"{name} is a classifier, and this audit is of regressors.")
        return cls(model, name, box, OwnThreat.of(model, table))

    @property
    def bare(self) -> Any:
        """The filtrun model, if no step comes before it: then its attack is on the table."""
        if isinstance(self.own, str) or len(steps_of(self.model)) > 1:
            return None
        return self.own.model

    def alarm_score(self, table: Table, threat: Threat, y: Array) -> Array | None:
        """Each row's score for the protected class, less its best for another, if it has any."""
        if threat.protect is None or self.box.scores is None:
            return None
        scores = np.asarray(self.box.scores(table.data), float).reshape(len(table), -1)
        if scores.shape[1] == 1:  # A single score is that of the second of two classes.
            scores = np.hstack([np.zeros_like(scores), scores])
        classes = np.unique(y) if self.box.score_classes is None else self.box.score_classes
        protected = threat.exposes(classes)
        if len(classes) != scores.shape[1] or protected.sum() != 1:
            return None
        return scores[:, protected.argmax()] - scores[:, ~protected].max(axis=1)

    def radii(self, table: Table, threat: Threat) -> Array | str:
        """Each row's radius under the audit's threat, or the reason that none is proved."""
        if isinstance(self.own, str):
            return self.own
        if (reason := _why_not_covered(threat, self.own)) is not None:
            return reason
        own_radius = certify_through(self.model, table.data).radius
        return np.searchsorted(_costs(threat.units, self.own), own_radius, side="right")

    def bands(self, table: Table, threat: Threat, budgets: Iterable[int]) -> dict[int, Band] | str:
        """A regressor's bands at the audit's budgets, or the reason that none is proved."""
        if isinstance(self.own, str):
            return self.own
        if (reason := _why_not_covered(threat, self.own)) is not None:
            return reason
        costs = [0, *_costs(threat.units, self.own).tolist()]
        return {k: certify_through(self.model, table.data, budget=costs[k]) for k in budgets}


def _why_not_covered(threat: Threat, own: OwnThreat) -> str | None:
    """What the audit's attacker can do that the model's own cannot, if there is anything."""
    changeable = ~threat.units.trusted
    if (changeable & own.trusted).any():
        return "it trusts a column that this audit changes"
    one_way = changeable & (own.directions != ANY_WAY)
    if one_way.any() and own.reordering_step is not None:
        return f"its proof is for one-way changes, which {own.reordering_step} might turn round"
    if (threat.directions != own.directions)[one_way].any():
        return "its proof is for one-way changes, and this audit moves a column the other way"
    return None


def _costs(units: Units, own: OwnThreat) -> Array:
    """The most of the model's units that 1, 2, … of the audit's units can span."""
    read = ~units.trusted & (own.unit_of >= 0)
    pairs = np.unique(np.column_stack([units.of_column, own.unit_of])[read], axis=0)
    widest_first = np.sort(np.bincount(pairs[:, 0], minlength=len(units)))[::-1]
    return np.minimum(np.cumsum(widest_first), len(np.unique(pairs[:, 1])))
