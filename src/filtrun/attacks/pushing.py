"""A black-box attack on a regressor: random search for the changes that move its answer most."""

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.black_box import BlackBox
from filtrun.attacks.campaign import row_blocks
from filtrun.attacks.domain import Domain
from filtrun.attacks.oracle import Oracle
from filtrun.attacks.plans import Planner, Plans
from filtrun.attacks.search import REAL_GROUPS_SHARE, Descent
from filtrun.data.tables import Table
from filtrun.threat.changes import Changes
from filtrun.threat.enforcement import Attack, Prepared, carry_out
from filtrun.threat.threat_model import Threat


class PushSearch(Descent):
    """Lowers −way · prediction until the queries are spent. No plan ever counts as done."""

    def __init__(self, oracle: Oracle, planner: Planner, batch: int, way: int) -> None:
        super().__init__(oracle, planner, planner.threat.budget, batch)
        self.way = way

    def run(self) -> Changes:
        if self.planner.real_groups:
            self._search(REAL_GROUPS_SHARE)
            self.planner.real_groups = False
        self._search(1.0)
        return self.planner.changes(self.rows, self.best)

    def _losses(self, rows: Array, plans: Plans) -> Array:
        return -self.way * self.oracle.scores(rows, self.planner.changes(rows, plans))[:, 0]

    def _succeeds(self, rows: Array) -> Array:
        return np.zeros(len(rows), bool)

    def _restart_stalled(self, rows: Array) -> None:
        """A fresh start would give up a plan that counts, however far it has come."""


def push_attack(
    model: BlackBox,
    table: Table,
    domain: Domain,
    threat: Threat,
    way: int,
    queries: int,
    rng: np.random.Generator,
    prepared: Prepared,
) -> Attack:
    """Move every row's prediction `UP` or `DOWN`, with so many queries for each."""
    found = []
    runs, batch = row_blocks(table, len(table), threat, threat.budget)
    for run in runs:
        rows = np.arange(len(table))[run]
        part = prepared.take(rows)
        oracle = Oracle(model.take(rows), part.copies, np.full(len(rows), queries))
        # All rows go the same way, so any can borrow from any other.
        planner = Planner(part.cells, np.zeros(len(rows), np.intp), domain, threat, rng)
        changes = PushSearch(oracle, planner, batch, way).run()
        found.append(changes._replace(rows=rows[changes.rows]))
    proposal = Changes.join(found)
    return carry_out(proposal, model.predict, table, domain.schema, threat, model.label, prepared)
