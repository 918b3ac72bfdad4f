"""What every model in an audit faces: the rows, the threat and its budgets."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.domain import Domain
from filtrun.attacks.faults import Strikes
from filtrun.attacks.own_threat import OwnThreat, chosen_directions, our_model_of
from filtrun.auditing.subject import Subject
from filtrun.auditing.true_labels import protected_class
from filtrun.data import limits
from filtrun.data.tables import Table
from filtrun.models.certified_model import automatic_budget
from filtrun.threat.changes import Changes, values_at
from filtrun.threat.enforcement import Prepared
from filtrun.threat.threat_model import Threat
from filtrun.threat.units import Units

# By default there are about this many budgets, and they reach at least the other number.
_USUAL_BUDGETS = 6
_LEAST_TOP_BUDGET = 3
_MOST_BUDGETS = 100


@dataclass(frozen=True, eq=False)
class Terms:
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
    lead: Subject,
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


def keeps_to(threat: Threat, changes: Changes, rows: Array, prepared: Prepared) -> Array:
    """For some rows of a table, whether the changes that index them are within a threat."""
    touched, _ = changes.units_touched(threat.units)
    fair = np.bincount(touched, minlength=len(rows)) <= threat.budget
    old = values_at(prepared.cells, rows[changes.rows], changes.columns)
    fair[changes.rows[~threat.permits(changes.columns, old, changes.values)]] = False
    return fair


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
