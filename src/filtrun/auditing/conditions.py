"""What an audit is of: its models, their rows and true labels, the threat and its budgets."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.utils import column_or_1d

from filtrun.arrays import Array
from filtrun.attacks.black_box import BlackBox, classes_of, scores_of
from filtrun.attacks.domain import Domain
from filtrun.attacks.faults import Strikes
from filtrun.auditing.sparse_attack import OwnThreat, chosen_directions, our_model_of
from filtrun.data import cells, limits
from filtrun.data.tables import Table, factorize
from filtrun.models.estimators import automatic_budget
from filtrun.models.pipelines import certify, steps_of
from filtrun.models.results import Band
from filtrun.phrases import listed
from filtrun.threat.threat_model import ANY_WAY, Threat, Units

# By default there are about this many budgets, and they reach at least the other number.
_USUAL_BUDGETS = 6
_LEAST_TOP_BUDGET = 3
_MOST_BUDGETS = 100


@dataclass(frozen=True, eq=False)
class AuditedModel:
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

    def why_unproved(self, threat: Threat) -> str | None:
        """The reason that no certificate holds under the audit's threat, if there is one."""
        if isinstance(own := self.own, str):
            return own
        changeable = ~threat.units.trusted
        if (changeable & own.trusted).any():
            return "it trusts a column that this audit changes"
        one_way = changeable & (own.directions != ANY_WAY)
        if one_way.any() and (step := own.reordering_step) is not None:
            return f"its proof is for one-way changes, which {step} might turn round"
        if (threat.directions != own.directions)[one_way].any():
            return "its proof is for one-way changes, and this audit moves a column the other way"
        return None

    def radii(self, table: Table, threat: Threat) -> Array:
        """Each row's radius in the audit's units."""
        own_radius = certify(self.model, table.data).radius
        return np.searchsorted(self._costs(threat.units), own_radius, side="right")

    def bands(self, table: Table, threat: Threat, budgets: Iterable[int]) -> dict[int, Band]:
        """A regressor's bands at the audit's budgets."""
        costs = [0, *self._costs(threat.units).tolist()]
        return {k: certify(self.model, table.data, budget=costs[k]) for k in budgets}

    def _costs(self, units: Units) -> Array:
        """The most of the model's units that 1, 2, … of the audit's units can span."""
        assert isinstance(self.own, OwnThreat)
        read = ~units.trusted & (self.own.unit_of >= 0)
        pairs = np.unique(np.column_stack([units.of_column, self.own.unit_of])[read], axis=0)
        widest_first = np.sort(np.bincount(pairs[:, 0], minlength=len(units)))[::-1]
        return np.minimum(np.cumsum(widest_first), len(np.unique(pairs[:, 1])))


@dataclass(frozen=True, eq=False)
class AuditConfig:
    """The conditions of one audit.

    Attributes
    ----------
    table, y
        The rows and their true labels.
    source_rows : ndarray of int
        Each row's place in the user's X.
    threat : Threat
        The attacker, with the budget that the finding is about.
    budgets : tuple of int
        Every budget to try, from 0 up.
    domain : Domain
        What may be written.
    max_queries : int
        The search's limit for each row at each budget.
    seed : int
        Fixes the faults and the search.
    """

    table: Table
    y: Array
    source_rows: Array
    threat: Threat
    budgets: tuple[int, ...]
    domain: Domain
    max_queries: int
    seed: int

    @cached_property
    def exposed(self) -> Array:
        """The rows that face attacks and faults."""
        return np.flatnonzero(self.threat.exposes(self.y))

    @cached_property
    def strikes(self) -> Strikes:
        """Where random faults strike, for every model and fault. A larger budget adds units."""
        widest = self.threat.with_budget(self.budgets[-1])
        return Strikes.at_random(self.exposed, widest, np.random.default_rng(self.seed))


def settle_threat(
    lead: AuditedModel,
    domain: Domain,
    y: Array,
    *,
    groups: Any,
    trusted: Any,
    directions: Any,
    protect: Any,
) -> Threat:
    """The threat that the arguments state. Where one is None, the lead model's own stands in."""
    if isinstance(lead.own, OwnThreat):
        groups = lead.own.groups if groups is None else groups
        trusted = lead.own.trusted if trusted is None else trusted
    units = Units.build(domain.schema.labels, groups, trusted)
    if not len(units):
        raise ValueError("Every column is trusted, so there is nothing to audit. Trust fewer.")

    budget = automatic_budget(len(units))
    if (ours := our_model_of(lead.model)) is not None:
        budget = ours.budget_
        protect = ours.threat_.protect if protect is None else protect
    every_class = protect is None or not np.size(protect)
    return Threat(
        units,
        budget=min(max(budget, 1), len(units)),
        directions=chosen_directions(directions, lead.own, domain, units),
        protect=None if every_class else protected_class(protect, y),
    )


def settle_budgets(given: Any, threat: Threat) -> tuple[int, ...]:
    """The budgets to try, from 0 up. By default they pass through the threat's, up to twice it."""
    most = len(threat.units)
    if given is None:
        step = math.ceil(2 * threat.budget / _USUAL_BUDGETS)
        top = min(max(2 * threat.budget, _LEAST_TOP_BUDGET), most)
        given = [1, *range(threat.budget % step, top + 1, step)]
    several = given if isinstance(given, Iterable) else [given]
    budgets = sorted({0, *(limits.whole_number(k, "Each budget") for k in several)})
    if len(budgets) == 1 or budgets[-1] > most:
        raise ValueError(
            f"Budgets must be from 1 to {most}, the number of {threat.units.noun} that can change. "
            f"The largest here is {budgets[-1]}."
        )
    limits.require(len(budgets) - 1, _MOST_BUDGETS, "budgets", "Choose a few.")
    return tuple(budgets)


def checked_labels(y: Any, rows: int) -> Array:
    """y as an array with one class label for each row."""
    y = column_or_1d(np.asarray(y))
    if len(y) != rows:
        raise ValueError(f"X has {rows} rows and y has {len(y)} labels. Give one label a row.")
    values = factorize(y.tolist())[1]
    if any(map(cells.is_gap, values)):
        raise ValueError("y has missing labels. Drop those rows.")
    limits.require(len(values), limits.CLASSES, "classes", "An audit needs class labels.")
    return y


def require_same_coding(y: Array, given: Array, classes: Array | None, name: str) -> None:
    """Refuse a model that spells the classes in another way than y does: 0/1 against ±1, say.

    `given` has the model's label for each row, and `classes` all that it can give, if it says.
    """
    true = set(y.tolist())
    known = set(given.tolist())
    if classes is not None and known <= set(classes.tolist()):
        known = set(classes.tolist())
    never_given = sum(label not in known for label in y.tolist())
    never_true = sum(label not in true for label in given.tolist())
    # A class that is new to the model is only wrong. Under another spelling, about as many rows
    # are given a label that y lacks.
    respelled = never_given > 0 and 2 * never_true >= never_given
    if respelled or known.isdisjoint(true):
        raise ValueError(
            f"y has the labels {_listed(true)}, and {name} gives {_listed(known)}. "
            "Give y as the model was fitted with it."
        )


def protected_class(protect: Any, y: Array) -> Any:
    """The label in y that `protect` names."""
    classes = np.unique(y).tolist()
    if np.ndim(protect) or protect not in classes:
        raise ValueError(
            f"The class to protect is {protect!r}, and no row to audit has that label. They have "
            f"{_listed(set(classes))}. To corrupt the rows of every class, pass protect=[]."
        )
    return classes[classes.index(protect)]


def _listed(labels: set[Any]) -> str:
    return listed(sorted(map(repr, labels)))
