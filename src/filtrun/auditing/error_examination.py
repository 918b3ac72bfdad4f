"""Putting one regressor through the attacks and faults, budget by budget."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.domain import accepted_domain
from filtrun.attacks.faults import FAULTS, Faults
from filtrun.attacks.sparse import push_attack
from filtrun.auditing.conditions import AuditConfig, AuditedModel, keeps_to
from filtrun.report.error_findings import ErrorFindings
from filtrun.threat.enforcement import Attack
from filtrun.threat.threat_model import DOWN, UP, Threat


class ErrorExamination:
    """One regressor's audit in progress. It also holds each band to its word."""

    def __init__(self, model: AuditedModel, config: AuditConfig) -> None:
        self.model = model
        self.config = config
        self.domain = accepted_domain(config.domain, model.box.predict, config.table, config.threat)
        self.faults = Faults(
            config.table, self.domain, config.threat.with_budget(config.budgets[-1])
        )
        self.rng = np.random.default_rng(config.seed)
        bands = model.bands(config.table, config.threat, config.budgets)
        self.why_unproved = bands if isinstance(bands, str) else None
        self.bands = None if isinstance(bands, str) else bands
        clean = model.box.label
        self.lowest = dict.fromkeys(config.budgets, clean)
        self.highest = dict.fromkeys(config.budgets, clean)
        self.under = {fault: {0: clean} for fault in FAULTS}
        self.uses = np.zeros(len(config.threat.units), int)

    def steps(self) -> Iterator[Callable[[], None]]:
        """The work, in pieces."""
        for budget in self.config.budgets[1:]:
            threat = self.config.threat.with_budget(budget)
            yield partial(self._own_attack, threat)
            yield partial(self._search, threat, DOWN)
            yield partial(self._search, threat, UP)
            yield partial(self._random_faults, threat)

    def findings(self) -> ErrorFindings:
        """The results, once every step has been taken."""
        return ErrorFindings(
            name=self.model.name,
            y=self.config.y,
            value=self.model.box.label,
            bands=self.bands,
            why_unproved=self.why_unproved,
            lowest=self.lowest,
            highest=self.highest,
            faults=self.under,
            uses=self.uses,
        )

    def _own_attack(self, threat: Threat) -> None:
        """A filtrun regressor's attack on itself, where it keeps to the audit's threat too."""
        if self.model.bare is None:
            return
        hit = self.model.bare.attack(self.config.table.data, threat.budget, self.config.y)
        rows = np.arange(len(hit.label))
        fair = keeps_to(threat, hit.changes, rows, self.faults.prepared)
        self._note(threat.budget, np.where(fair, hit.label, self.model.box.label))

    def _search(self, threat: Threat, way: int) -> None:
        """The black-box attack, which spends half of its queries on each way."""
        config = self.config
        queries = config.max_queries // 2
        prepared = self.faults.prepared
        box = self.model.box
        hit = push_attack(box, config.table, self.domain, threat, way, queries, self.rng, prepared)
        self._note(threat.budget, hit.label)
        if threat.budget == config.threat.budget:
            self._count_uses(hit)

    def _random_faults(self, threat: Threat) -> None:
        """Each fault, on random units of every row."""
        strikes = self.config.strikes.first(threat.budget)
        for fault, values in self.under.items():
            values[threat.budget] = self.faults.inject(fault, strikes, self.model.box).label
            self._note(threat.budget, values[threat.budget])

    def _count_uses(self, hit: Attack) -> None:
        moving = hit.changes.where(hit.success[hit.changes.rows])
        _, units = moving.units_touched(self.config.threat.units)
        self.uses += np.bincount(units, minlength=len(self.uses))

    def _note(self, budget: int, values: Array) -> None:
        """Enter predictions that this budget brought about. Any larger one can do the same."""
        if self.bands is not None:
            band = self.bands[budget]
            if len(outside := np.flatnonzero((values < band.low) | (values > band.high))):
                raise RuntimeError(
                    f"The prediction for row {self.config.source_rows[outside[0]]} left its band. "
                    "That is a bug in filtrun: please report it."
                )
        for each in self.config.budgets:
            if each >= budget:
                self.lowest[each] = np.minimum(self.lowest[each], values)
                self.highest[each] = np.maximum(self.highest[each], values)
