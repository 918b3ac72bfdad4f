"""Putting one model through the attacks and faults, and holding each certificate to its word."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.domain import accepted_domain
from filtrun.attacks.driver import CHECKING_QUERIES, search_attack
from filtrun.attacks.faults import FAULTS, Faults
from filtrun.auditing.conditions import AuditConfig, AuditedModel
from filtrun.auditing.lasting_faults import LastingFaults
from filtrun.data import cells
from filtrun.data.tables import Table, as_table
from filtrun.report.findings import Example, Findings, LabelFindings, LastingFindings, ValueFindings
from filtrun.threat.enforcement import Attack, Changes, values_at
from filtrun.threat.threat_model import DOWN, UP, Threat

# A certified row is attacked too, as a check of the certificate, but only briefly.
_CERTIFIED_QUERIES = 16
_EXAMPLES = 3


class Examination(ABC):
    """One model's audit in progress. A subclass chooses the attacks, and logs their answers."""

    findings_type: ClassVar[type[Findings]]

    def __init__(self, model: AuditedModel, config: AuditConfig) -> None:
        self.model = model
        self.config = config
        self.domain = accepted_domain(config.domain, model.box.predict, config.table, config.threat)
        widest = config.threat.with_budget(config.budgets[-1])
        self.faults = Faults(config.table, self.domain, widest)
        self.rng = np.random.default_rng(config.seed)
        self.why_unproved = model.why_unproved(config.threat)
        self.fault_losses = {fault: {0: self._loss(model.box.label)} for fault in FAULTS}
        self.uses = np.zeros(len(config.threat.units), int)

    @abstractmethod
    def _own_attack(self, threat: Threat) -> None:
        """A filtrun model's attack on itself, where it keeps to the audit's threat too."""

    @abstractmethod
    def _black_box_attack(self, threat: Threat) -> None:
        """The search that every model faces."""

    @abstractmethod
    def _log_fault(self, budget: int, hit: Attack) -> None:
        """Enter the answers to all rows after a fault."""

    @abstractmethod
    def _own_findings(self) -> dict[str, Any]:
        """The fields that `findings_type` adds to `Findings`."""

    def steps(self) -> Iterator[Callable[[], None]]:
        """The work, in pieces that must be called in this order."""
        for budget in self.config.budgets[1:]:
            threat = self.config.threat.with_budget(budget)
            if self.model.bare is not None and hasattr(self.model.bare.rule_, "propose"):
                yield partial(self._own_attack, threat)
            yield partial(self._black_box_attack, threat)
            yield partial(self._random_faults, budget)

    def findings(self) -> Findings:
        """The results, once every step has been taken."""
        return self.findings_type(
            name=self.model.name,
            y=self.config.y,
            answers=self.model.box.label,
            exposed=self.config.exposed,
            why_unproved=self.why_unproved,
            faults=self.fault_losses,
            uses=self.uses,
            **self._own_findings(),
        )

    def _random_faults(self, budget: int) -> None:
        """Each fault, on random units of every exposed row."""
        strikes = self.config.strikes.first(budget)
        for fault, losses in self.fault_losses.items():
            hit = self.faults.inject(fault, strikes, self.model.box)
            losses[budget] = self._loss(hit.label)
            self._log_fault(budget, hit)

    def _search(self, threat: Threat, rows: Array, queries: Array, way: int | None) -> Attack:
        box = self.model.box.take(rows)
        table = self.config.table.take(rows)
        prepared = self.faults.prepared.take(rows)
        return search_attack(box, table, self.domain, threat, queries, self.rng, prepared, way)

    def _keeps_to(self, threat: Threat, changes: Changes, rows: Array) -> Array:
        """For some rows, whether the changes that index them are within a threat."""
        touched, _ = changes.units_touched(threat.units)
        fair = np.bincount(touched, minlength=len(rows)) <= threat.budget
        old = values_at(self.faults.prepared.cells, rows[changes.rows], changes.columns)
        fair[changes.rows[~threat.permits(changes.columns, old, changes.values)]] = False
        return fair

    def _count_uses(self, changes: Changes, won: Array) -> None:
        _, units = changes.where(won[changes.rows]).units_touched(self.config.threat.units)
        self.uses += np.bincount(units, minlength=len(self.uses))

    def _loss(self, answers: Array) -> Array:
        return self.findings_type.task.loss(answers, self.config.y)

    def _refuse_any(self, rows: Array, what: str) -> None:
        """Stop if these rows have broken their certificates. `what` has a place for the row."""
        if len(rows):
            row = self.config.source_rows[rows[0]]
            raise RuntimeError(f"{what.format(row)} That is a bug in filtrun: please report it.")


class LabelExamination(Examination):
    """A classifier's audit. A row that is broken at one budget is so at any larger."""

    findings_type = LabelFindings
    lasting: LastingFindings

    def __init__(self, model: AuditedModel, config: AuditConfig) -> None:
        super().__init__(model, config)
        right = model.box.label == config.y
        self.broken_at = np.where(right, np.inf, 0)
        # Without a proof, no row is safe at any budget that is tried.
        radius = 0 if self.why_unproved else model.radii(config.table, config.threat)
        self.radius = np.where(right, radius, -1)
        self.broken = 0
        self.examples: list[Example] = []

    def steps(self) -> Iterator[Callable[[], None]]:
        yield from super().steps()
        yield self._lasting_faults

    def _own_attack(self, threat: Threat) -> None:
        if len(rows := self._standing()):
            hit = self.model.bare.attack(self.config.table.take(rows).data, threat.budget)
            self._log_attack(rows, hit, hit.success & self._keeps_to(threat, hit.changes, rows))

    def _black_box_attack(self, threat: Threat) -> None:
        if len(rows := self._standing()):
            most = self.config.max_queries
            proved = self.radius[rows] >= threat.budget
            queries = np.where(proved, min(_CERTIFIED_QUERIES, most), most) - CHECKING_QUERIES
            hit = self._search(threat, rows, queries, way=None)
            self._log_attack(rows, hit, hit.success)

    def _log_fault(self, budget: int, hit: Attack) -> None:
        self._log(np.arange(len(hit.label)), hit.changes, hit.success)

    def _own_findings(self) -> dict[str, Any]:
        config = self.config
        return {
            "radius": None if self.why_unproved else self.radius,
            "broken_at": self.broken_at,
            "alarm_score": self.model.alarm_score(config.table, config.threat, config.y),
            "lasting": self.lasting,
            "broken": self.broken,
            "examples": tuple(self.examples),
        }

    def _lasting_faults(self) -> None:
        trials = LastingFaults(self.model.box, self.config, self.faults, self.radius, self._log)
        self.lasting = trials.findings(self.uses)

    def _standing(self) -> Array:
        """The exposed rows that are right, and that nothing has broken yet."""
        exposed = self.config.exposed
        return exposed[np.isinf(self.broken_at[exposed])]

    def _log(self, rows: Array, changes: Changes, moved: Array) -> None:
        """Enter changes to copies of these rows, and the mask of the copies whose label moved."""
        touched, _ = changes.units_touched(self.config.threat.units)
        sizes = np.bincount(touched, minlength=len(rows))[moved]
        rows = rows[moved]
        if (sizes == 0).any():
            raise ValueError(
                f"{self.model.name} gave two labels for the same row. An audit needs a predict "
                "that depends on the row alone."
            )
        within = rows[sizes <= self.radius[rows]]
        self._refuse_any(within, "The label of row {} moved within its radius.")
        self.broken_at[rows] = np.minimum(self.broken_at[rows], sizes)

    def _log_attack(self, rows: Array, hit: Attack, won: Array) -> None:
        """Enter an attack on these rows, and the mask of its successes."""
        self._log(rows, hit.changes, won)
        self._count_uses(hit.changes, won)
        self.broken += int(won.sum())
        # Examples from different classes say more.
        places = np.flatnonzero(won)
        firsts = np.unique(self.config.y[rows[places]].astype(str), return_index=True)[1]
        varied = [*places[firsts], *np.delete(places, firsts)]
        for place in varied[: _EXAMPLES - len(self.examples)]:
            self.examples.append(self._example(rows[place], hit, place))

    def _example(self, row: int, hit: Attack, place: int) -> Example:
        before = self.config.table.take(np.array([row]))
        after = as_table(hit.X).take(np.array([place]))
        names = self.domain.schema.labels
        changed = np.sort(hit.changes.columns[hit.changes.rows == place]).tolist()
        return Example(
            row=int(self.config.source_rows[row]),
            label=str(self.config.y[row]),
            attacked_label=str(hit.label[place]),
            cells=tuple((names[j], _shown(before, j), _shown(after, j)) for j in changed),
        )


class ValueExamination(Examination):
    """A regressor's audit. What one budget brings about, any larger one can."""

    findings_type = ValueFindings

    def __init__(self, model: AuditedModel, config: AuditConfig) -> None:
        super().__init__(model, config)
        self.rows = np.arange(len(config.y))
        self.bands = None
        if not self.why_unproved:
            self.bands = model.bands(config.table, config.threat, config.budgets)
        self.lowest = dict.fromkeys(config.budgets, model.box.label)
        self.highest = dict.fromkeys(config.budgets, model.box.label)

    def _own_attack(self, threat: Threat) -> None:
        hit = self.model.bare.attack(self.config.table.data, threat.budget, self.config.y)
        fair = self._keeps_to(threat, hit.changes, self.rows)
        self._log(threat.budget, np.where(fair, hit.label, self.model.box.label))

    def _black_box_attack(self, threat: Threat) -> None:
        queries_each_way = np.full(len(self.rows), self.config.max_queries // 2)
        for way in DOWN, UP:
            hit = self._search(threat, self.rows, queries_each_way, way)
            self._log(threat.budget, hit.label)
            if threat.budget == self.config.threat.budget:
                self._count_uses(hit.changes, hit.success)

    def _log_fault(self, budget: int, hit: Attack) -> None:
        self._log(budget, hit.label)

    def _own_findings(self) -> dict[str, Any]:
        return {"bands": self.bands, "lowest": self.lowest, "highest": self.highest}

    def _log(self, budget: int, values: Array) -> None:
        """Enter predictions that this budget brought about."""
        if self.bands is not None:
            outside = (values < self.bands[budget].low) | (values > self.bands[budget].high)
            self._refuse_any(self.rows[outside], "The prediction for row {} left its band.")
        for each in self.config.budgets:
            if each >= budget:
                self.lowest[each] = np.minimum(self.lowest[each], values)
                self.highest[each] = np.maximum(self.highest[each], values)


def _shown(row: Table, column: int) -> str:
    """One cell of a table of one row, as the report quotes it."""
    index, values = row.distinct(column)
    cell: Any = values[index[0]]
    if cells.meaning(cell) is None:
        return "missing"
    return f"{cell:.6g}" if isinstance(cell, float) else str(cell)
