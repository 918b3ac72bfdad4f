"""A search over a whole table: its rows in blocks, the right search for each, and the check."""

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.black_box import BlackBox
from filtrun.attacks.copies import prepare, row_size
from filtrun.attacks.domain import Domain
from filtrun.attacks.margins import Margins
from filtrun.attacks.oracle import Oracle
from filtrun.attacks.plans import Planner
from filtrun.attacks.search import LabelSearch, ScoreSearch, generous_slots
from filtrun.data.batching import BLOCK_CELLS, blocks
from filtrun.data.limits import whole_number
from filtrun.data.tables import Table
from filtrun.threat.changes import Changes
from filtrun.threat.enforcement import Attack, Prepared, carry_out
from filtrun.threat.threat_model import Threat

FEWEST_QUERIES = 10
# Each row is asked about once before the search, and once after it.
_CHECKING_QUERIES = 2
# More rows than this in one call make a model no quicker for each.
_BATCH_ROWS = 2048
# The share of its queries that a search may spend on each guess at which way the scores point.
_SCOUTING_SHARE = 0.1


def check_queries(max_queries: object) -> int:
    """A query limit, if it leaves room for a search."""
    count = whole_number(max_queries, "max_queries")
    if count < FEWEST_QUERIES:
        raise ValueError(f"max_queries must be at least {FEWEST_QUERIES}, and is {count}.")
    return count


def search_attack(
    model: BlackBox,
    table: Table,
    domain: Domain,
    threat: Threat,
    queries: Array,
    rng: np.random.Generator,
    prepared: Prepared | None = None,
) -> Attack:
    """Attack the rows that the threat exposes, each with its own limit of queries.

    A table that is not `prepared` already is prepared a block at a time.
    """
    threat = threat.with_budget(min(threat.budget, len(threat.units)))
    exposed = np.flatnonzero(threat.exposes(model.label))
    found = [Changes.none()]
    if threat.budget and len(exposed):
        slots = generous_slots(threat) if model.scores is None else threat.budget
        runs, batch = row_blocks(table, len(exposed), threat, slots)
        for block in runs:
            rows = exposed[block]
            if prepared is None:
                part = prepare(table.take(rows), domain, threat)
            else:
                part = prepared.take(rows)
            oracle = Oracle(model.take(rows), part.copies, queries[rows] - _CHECKING_QUERIES)
            planner = Planner(part.cells, oracle.kind, domain, threat, rng)
            changes = _search(oracle, planner, batch)
            found.append(changes._replace(rows=rows[changes.rows]))
    proposal = Changes.join(found)
    return carry_out(proposal, model.predict, table, domain.schema, threat, model.label, prepared)


def row_blocks(table: Table, rows: int, threat: Threat, slots: int) -> tuple[list[slice], int]:
    """Runs of so many rows whose plans fit in memory, and the rows for one call to the model."""
    plan_size = slots * int(threat.units.sizes.max())
    batch = min(_BATCH_ROWS, BLOCK_CELLS // row_size(table))
    return blocks(rows, max(row_size(table), plan_size)), batch


def _search(oracle: Oracle, planner: Planner, batch: int) -> Changes:
    threat = planner.threat
    if oracle.model.scores is None:
        return LabelSearch(oracle, planner, generous_slots(threat), batch).run()
    margins = Margins(oracle)
    if margins.is_guess:
        _find_the_way(oracle, planner, batch, margins)
    return ScoreSearch(oracle, planner, threat.budget, batch, margins).run()


def _find_the_way(oracle: Oracle, planner: Planner, batch: int, margins: Margins) -> None:
    """Point the margins the way in which some label moves. If none does, the guess stands."""
    slots = generous_slots(planner.threat)
    for _way in ("guessed", "opposite"):
        if ScoreSearch(oracle, planner, slots, batch, margins).moves_any_label(_SCOUTING_SHARE):
            return
        margins.turn()
