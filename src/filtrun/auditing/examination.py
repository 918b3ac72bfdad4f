"""Putting one model through the attacks and faults, budget by budget."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.domain import accepted_domain
from filtrun.attacks.faults import FAULTS, Faults
from filtrun.attacks.sparse import search_attack
from filtrun.auditing.conditions import AuditConfig, AuditedModel, keeps_to
from filtrun.auditing.lasting_faults import LastingFaults
from filtrun.auditing.ledger import AttackLog
from filtrun.data import cells
from filtrun.data.frames import as_table
from filtrun.data.tables import Table
from filtrun.report.findings import Example, Findings, LastingFindings
from filtrun.threat.enforcement import Attack
from filtrun.threat.threat_model import Threat

# A certified row is attacked too, as a check of the certificate, but only briefly.
_CERTIFIED_QUERIES = 16
_EXAMPLES = 3


class Examination:
    """One model's audit in progress."""

    lasting: LastingFindings

    def __init__(self, model: AuditedModel, config: AuditConfig) -> None:
        self.model = model
        self.config = config
        self.ledger = AttackLog(model, config)
        self.domain = accepted_domain(config.domain, model.box.predict, config.table, config.threat)
        self.faults = Faults(
            config.table, self.domain, config.threat.with_budget(config.budgets[-1])
        )
        self.rng = np.random.default_rng(config.seed)
        self.right_under = {fault: {0: self.ledger.right} for fault in FAULTS}
        self.uses = np.zeros(len(config.threat.units), int)
        self.broken = 0
        self.examples: list[Example] = []

    def steps(self) -> Iterator[Callable[[], None]]:
        """The work, in pieces that must be called in this order."""
        for budget in self.config.budgets[1:]:
            threat = self.config.threat.with_budget(budget)
            yield partial(self._own_attack, threat)
            yield partial(self._search, threat)
            yield partial(self._random_faults, threat)
        yield self._lasting_faults

    def findings(self) -> Findings:
        """The results, once every step has been taken."""
        return Findings(
            name=self.model.name,
            label=self.model.box.label,
            alarm_score=self.model.alarm_score(
                self.config.table, self.config.threat, self.config.y
            ),
            exposed=self.config.exposed,
            radius=self.ledger.radius,
            why_unproved=self.ledger.why_unproved,
            broken_at=self.ledger.broken_at,
            faults=self.right_under,
            lasting=self.lasting,
            uses=self.uses,
            broken=self.broken,
            examples=tuple(self.examples),
        )

    def _own_attack(self, threat: Threat) -> None:
        """A filtrun classifier's attack on itself, where it keeps to the audit's threat too."""
        rows = self.ledger.standing()
        if self.model.bare is None or not len(rows):
            return
        hit = self.model.bare.attack(self.config.table.take(rows).data, threat.budget)
        fair = keeps_to(threat, hit.changes, rows, self.faults.prepared)
        self._record(rows, hit, hit.success & fair)

    def _search(self, threat: Threat) -> None:
        """The black-box attack."""
        rows = self.ledger.standing()
        if not len(rows):
            return
        most = self.config.max_queries
        proved = self.ledger.proved(rows, threat.budget)
        queries = np.where(proved, min(_CERTIFIED_QUERIES, most), most)
        model = self.model.box.take(rows)
        table = self.config.table.take(rows)
        prepared = self.faults.prepared.take(rows)
        hit = search_attack(model, table, self.domain, threat, queries, self.rng, prepared)
        self._record(rows, hit, hit.success)

    def _random_faults(self, threat: Threat) -> None:
        """Each fault, on random units of every exposed row."""
        strikes = self.config.strikes.first(threat.budget)
        for fault, right in self.right_under.items():
            hit = self.faults.inject(fault, strikes, self.model.box)
            right[threat.budget] = hit.label == self.config.y
            self.ledger.note(np.arange(len(hit.label)), hit.changes, hit.success)

    def _lasting_faults(self) -> None:
        """Each fault, on the same units of every exposed row."""
        trials = LastingFaults(self.model.box, self.config, self.faults, self.ledger)
        self.lasting = trials.findings(self.uses)

    def _record(self, rows: Array, hit: Attack, won: Array) -> None:
        """Enter an attack on these rows, and the mask of its successes."""
        self.ledger.note(rows, hit.changes, won)
        _, units = hit.changes.where(won[hit.changes.rows]).units_touched(self.config.threat.units)
        self.uses += np.bincount(units, minlength=len(self.uses))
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


def _shown(row: Table, column: int) -> str:
    """One cell of a table of one row, as the report quotes it."""
    index, values = row.distinct(column)
    cell: Any = values[index[0]]
    if cells.meaning(cell) is None:
        return "missing"
    return f"{cell:.6g}" if isinstance(cell, float) else str(cell)
