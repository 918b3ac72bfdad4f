"""Putting one regressor through the attacks and faults, budget by budget."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.domain import accepted_domain
from filtrun.attacks.faults import FAULTS, Faults
from filtrun.attacks.sparse import push_attack
from filtrun.auditing.conditions import Subject, Terms, keeps_to
from filtrun.report.error_findings import ErrorFindings
from filtrun.threat.enforcement import Attack
from filtrun.threat.threat_model import DOWN, UP, Threat


class ErrorExamination:
    """One regressor's audit in progress. It also holds each band to its word."""

    def __init__(self, subject: Subject, terms: Terms) -> None:
        self.subject = subject
        self.terms = terms
        self.domain = accepted_domain(terms.domain, subject.box.predict, terms.table, terms.threat)
        self.faults = Faults(terms.table, self.domain, terms.threat.with_budget(terms.budgets[-1]))
        self.rng = np.random.default_rng(terms.seed)
        bands = subject.bands(terms.table, terms.threat, terms.budgets)
        self.why_unproved = bands if isinstance(bands, str) else None
        self.bands = None if isinstance(bands, str) else bands
        clean = subject.box.label
        self.lowest = dict.fromkeys(terms.budgets, clean)
        self.highest = dict.fromkeys(terms.budgets, clean)
        self.under = {fault: {0: clean} for fault in FAULTS}
        self.uses = np.zeros(len(terms.threat.units), int)

    def steps(self) -> Iterator[Callable[[], None]]:
        """The work, in pieces."""
        for budget in self.terms.budgets[1:]:
            threat = self.terms.threat.with_budget(budget)
            yield partial(self._own_attack, threat)
            yield partial(self._search, threat, DOWN)
            yield partial(self._search, threat, UP)
            yield partial(self._random_faults, threat)

    def findings(self) -> ErrorFindings:
        """The results, once every step has been taken."""
        return ErrorFindings(
            name=self.subject.name,
            y=self.terms.y,
            value=self.subject.box.label,
            bands=self.bands,
            why_unproved=self.why_unproved,
            lowest=self.lowest,
            highest=self.highest,
            faults=self.under,
            uses=self.uses,
        )

    def _own_attack(self, threat: Threat) -> None:
        """A filtrun regressor's attack on itself, where it keeps to the audit's threat too."""
        if self.subject.bare is None:
            return
        hit = self.subject.bare.attack(self.terms.table.data, threat.budget, self.terms.y)
        rows = np.arange(len(hit.label))
        fair = keeps_to(threat, hit.changes, rows, self.faults.prepared)
        self._note(threat.budget, np.where(fair, hit.label, self.subject.box.label))

    def _search(self, threat: Threat, way: int) -> None:
        """The black-box attack, which spends half of its queries on each way."""
        terms = self.terms
        queries = terms.max_queries // 2
        prepared = self.faults.prepared
        box = self.subject.box
        hit = push_attack(box, terms.table, self.domain, threat, way, queries, self.rng, prepared)
        self._note(threat.budget, hit.label)
        if threat.budget == terms.threat.budget:
            self._count_uses(hit)

    def _random_faults(self, threat: Threat) -> None:
        """Each fault, on random units of every row."""
        strikes = self.terms.strikes.first(threat.budget)
        for fault, values in self.under.items():
            values[threat.budget] = self.faults.inject(fault, strikes, self.subject.box).label
            self._note(threat.budget, values[threat.budget])

    def _count_uses(self, hit: Attack) -> None:
        moving = hit.changes.where(hit.success[hit.changes.rows])
        _, units = moving.units_touched(self.terms.threat.units)
        self.uses += np.bincount(units, minlength=len(self.uses))

    def _note(self, budget: int, values: Array) -> None:
        """Enter predictions that this budget brought about. Any larger one can do the same."""
        if self.bands is not None:
            band = self.bands[budget]
            if len(outside := np.flatnonzero((values < band.low) | (values > band.high))):
                raise RuntimeError(
                    f"The prediction for row {self.terms.source_rows[outside[0]]} left its band. "
                    "That is a bug in filtrun: please report it."
                )
        for each in self.terms.budgets:
            if each >= budget:
                self.lowest[each] = np.minimum(self.lowest[each], values)
                self.highest[each] = np.maximum(self.highest[each], values)
