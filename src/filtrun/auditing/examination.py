"""Putting one model through the attacks and faults, budget by budget."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.domain import Domain
from filtrun.attacks.faults import FAULTS, inject
from filtrun.attacks.sparse import search_attack
from filtrun.auditing.subject import Subject
from filtrun.data import cells
from filtrun.data.frames import as_table
from filtrun.data.tables import Table
from filtrun.models.results import Certificate
from filtrun.report.findings import Example, Findings
from filtrun.threat.enforcement import Attack
from filtrun.threat.units import Units

# A certified row is attacked too, as a check of the certificate, but only briefly.
_CERTIFIED_QUERIES = 16
_EXAMPLES = 3


@dataclass(frozen=True, eq=False)
class Terms:
    """What every model in an audit faces."""

    table: Table
    y: Array
    source_rows: Array  # each row's place in the user's X
    units: Units
    domain: Domain
    max_queries: int
    seed: int


class Trial:
    """One model's audit in progress. Budgets come in rising order, and a broken row stays so."""

    def __init__(self, subject: Subject, terms: Terms) -> None:
        self.subject, self.terms, self.predict = subject, terms, subject.model.predict
        table = terms.table
        label = np.asarray(self.predict(table.data))
        right = Certificate(label, np.zeros(len(label), int)).radius_if_right(terms.y) == 0
        proof = subject.certify(table, terms.units)
        self.why_unproved = proof if isinstance(proof, str) else None
        self.radius = None if isinstance(proof, str) else proof.radius_if_right(terms.y)
        self.domain = terms.domain.accepted_by(self.predict, table, terms.units)
        self.rng = np.random.default_rng(terms.seed)
        self.broken_at = np.where(right, np.inf, 0)
        self.faults = {fault: {0: right} for fault in FAULTS}
        self.uses, self.broken = np.zeros(len(terms.units), int), 0
        self.examples: list[Example] = []

    def attack(self, budget: int) -> None:
        """The model's own attack, and then the black-box one on the rows that still stand."""
        terms, bare = self.terms, self.subject.bare
        if bare is not None and len(rows := self._standing()):
            self._record(rows, bare.attack(terms.table.take(rows).data, budget), budget)
        if len(rows := self._standing()):
            queries = np.full(len(rows), terms.max_queries)
            if self.radius is not None:
                queries[self.radius[rows] >= budget] = min(_CERTIFIED_QUERIES, terms.max_queries)
            model, part = (self.predict, self.subject.scores), terms.table.take(rows)
            hit = search_attack(*model, part, self.domain, terms.units, budget, queries, self.rng)
            self._record(rows, hit, budget)

    def fault(self, budget: int) -> None:
        """Each fault, on every row."""
        table, units = self.terms.table, self.terms.units
        for fault, right in self.faults.items():
            hit = inject(fault, self.predict, table, self.domain, units, budget, self.terms.seed)
            right[budget] = hit.label == self.terms.y
            self._break(np.arange(len(table)), hit, budget)

    def findings(self) -> Findings:
        return Findings(
            self.subject.name,
            self.radius,
            self.why_unproved,
            self.broken_at,
            self.faults,
            self.uses,
            self.broken,
            tuple(self.examples),
        )

    def _standing(self) -> Array:
        return np.flatnonzero(np.isinf(self.broken_at))

    def _break(self, rows: Array, hit: Attack, budget: int) -> tuple[Array, Array]:
        """Note the successes that keep to the audit's units. Returns them, and their units."""
        units = self.terms.units
        touched = units.total(hit.changed) > 0
        size = touched.sum(axis=1)
        # A model's own attack counts the model's units, which may not be the audit's.
        fair = (size <= budget) & ~hit.changed[:, units.trusted].any(axis=1)
        won = np.flatnonzero(hit.success & fair)
        if (size[won] == 0).any():
            raise ValueError(
                f"{self.subject.name} gave two labels for the same row. An audit needs a predict "
                "that depends on the row alone."
            )
        if self.radius is not None and len(false := won[size[won] <= self.radius[rows[won]]]):
            raise RuntimeError(
                f"The label of row {self.terms.source_rows[rows[false[0]]]} moved within its "
                "radius. That is a bug in filtrun: please report it."
            )
        self.broken_at[rows[won]] = np.minimum(self.broken_at[rows[won]], size[won])
        return won, touched[won]

    def _record(self, rows: Array, hit: Attack, budget: int) -> None:
        won, touched = self._break(rows, hit, budget)
        self.uses += touched.sum(axis=0)
        self.broken += len(won)
        # Examples from different classes say more.
        firsts = np.unique(self.terms.y[rows[won]].astype(str), return_index=True)[1]
        for i in [*won[firsts], *np.delete(won, firsts)][: _EXAMPLES - len(self.examples)]:
            self.examples.append(self._example(rows[i], hit, i))

    def _example(self, row: int, hit: Attack, place: int) -> Example:
        terms = self.terms
        before, after = terms.table.take(np.array([row])), as_table(hit.X).take(np.array([place]))
        labels = terms.table.names or terms.domain.schema.labels
        changed = np.flatnonzero(hit.changed[place]).tolist()
        shown = tuple((labels[j], _shown(before, j), _shown(after, j)) for j in changed)
        return Example(int(terms.source_rows[row]), str(terms.y[row]), str(hit.label[place]), shown)


def _shown(row: Table, column: int) -> str:
    index, values = row.distinct(column)
    cell: Any = values[index[0]]
    if cells.meaning(cell) is None:
        return "missing"
    return f"{cell:.6g}" if isinstance(cell, float) else str(cell)
