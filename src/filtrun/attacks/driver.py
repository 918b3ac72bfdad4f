"""The driver that runs a search over a whole table, and checks its result."""

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.black_box import BlackBox, Function
from filtrun.attacks.copies import prepare, row_size
from filtrun.attacks.domain import DEFAULT_REACH, Domain
from filtrun.attacks.plans import Planner
from filtrun.attacks.search import (
    LabelSearch,
    Margins,
    Oracle,
    PushSearch,
    ScoreSearch,
    generous_slots,
)
from filtrun.data.batching import BLOCK_CELLS, blocks
from filtrun.data.limits import whole_number
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.threat.enforcement import Attack, Changes, Prepared, carry_out
from filtrun.threat.threat_model import DOWN, UP, Threat

FEWEST_QUERIES = 10
# Each row is asked about once before the search, and once after it.
CHECKING_QUERIES = 2
# More rows than this in one call make a model no quicker for each.
_BATCH_ROWS = 2048
# The share of its queries that a search may spend on each guess at which way the scores point.
_SCOUTING_SHARE = 0.1
_FALLBACK_QUERIES = 1000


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
    way: int | None = None,
) -> Attack:
    """Attack the rows that the threat exposes, each with its own number of queries to search with.

    The aim is another label, or else to move a regressor's answer this `way`: `UP` or `DOWN`. A
    table that is not `prepared` already is prepared a block at a time.
    """
    threat = threat.with_budget(min(threat.budget, len(threat.units)))
    exposed = np.flatnonzero(threat.exposes(model.label))
    found = [Changes.none()]
    if threat.budget and len(exposed):
        slots = generous_slots(threat) if model.scores is None else threat.budget
        plan_size = slots * int(threat.units.sizes.max())
        batch = min(_BATCH_ROWS, BLOCK_CELLS // row_size(table))
        for block in blocks(len(exposed), max(row_size(table), plan_size)):
            rows = exposed[block]
            if prepared is None:
                part = prepare(table.take(rows), domain, threat)
            else:
                part = prepared.take(rows)
            oracle = Oracle(model.take(rows), part.copies, queries[rows])
            # Rows that all go the same way can borrow from any other.
            kind = oracle.kind if way is None else np.zeros(len(rows), np.intp)
            changes = _search(oracle, Planner(part.cells, kind, domain, threat, rng), batch, way)
            found.append(changes._replace(rows=rows[changes.rows]))
    proposal = Changes.join(found)
    return carry_out(proposal, model.predict, table, domain.schema, threat, model.label, prepared)


def fallback_attack(
    predict: Function,
    scores: Function | None,
    table: Table,
    schema: Schema,
    threat: Threat,
    anchors: Array | None = None,
    source: Table | None = None,
) -> Attack:
    """The attack on a model of ours that has none of its own.

    With `anchors` the model is a regressor, and each row's prediction ends as far from its anchor
    as can be found. Cells get the values of `source`, which by default is the table itself.
    """
    rng = np.random.default_rng(0)
    domain = Domain.of(table, table if source is None else source, DEFAULT_REACH, rng, schema)
    queries = np.full(len(table), _FALLBACK_QUERIES)
    if anchors is None:
        return search_attack(
            BlackBox.of(predict, scores, table), table, domain, threat, queries, rng
        )
    model = BlackBox.of_regressor(predict, table)
    down, up = (
        search_attack(model, table, domain, threat, queries // 2, rng, way=way)
        for way in (DOWN, UP)
    )
    goes_up = np.abs(up.label - anchors) > np.abs(down.label - anchors)
    changes = Changes.join(
        [
            up.changes.where(goes_up[up.changes.rows]),
            down.changes.where(~goes_up[down.changes.rows]),
        ]
    )
    return carry_out(changes, predict, table, domain.schema, threat, model.label)


def _search(oracle: Oracle, planner: Planner, batch: int, way: int | None) -> Changes:
    threat = planner.threat
    if way is not None:
        return PushSearch(oracle, planner, batch, way).run()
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
