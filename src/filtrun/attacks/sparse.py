"""`sparse_attack`: a black-box attack that changes a few units of each row."""

from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.copies import copier
from filtrun.attacks.domain import DEFAULT_REACH, Domain
from filtrun.attacks.oracle import Function, Oracle
from filtrun.attacks.plans import Planner
from filtrun.attacks.search import LabelSearch, ScoreSearch
from filtrun.data.batching import blocks
from filtrun.data.frames import as_table
from filtrun.data.limits import whole_number
from filtrun.data.tables import Table
from filtrun.threat.enforcement import Attack, Changes, carry_out
from filtrun.threat.threat_model import Threat
from filtrun.threat.units import Units

FEWEST_QUERIES = 10
# `carry_out` asks about each row twice: as it was, and as it is.
_CHECKING_QUERIES = 2


def sparse_attack(
    predict: Function,
    X: Any,
    budget: int,
    domain: Any = None,
    scores: Function | None = None,
    groups: Any = None,
    trusted: Any = None,
    max_queries: int = 1000,
    random_state: Any = 0,
    *,
    reach: float = DEFAULT_REACH,
) -> Attack:
    """Try to move any model's label for each row of X, by changing `budget` units of it.

    `predict` takes rows in X's container and types. `scores`, such as `decision_function` or
    `predict_proba`, makes the search stronger. The two together see at most `max_queries` versions
    of each row, the final check included.

    A changed cell gets a value that its column has in `domain` (the training rows; by default, X),
    or an extreme: `reach` times the column's largest size past its range, as far as its type
    allows. `reach=0` keeps to the values in `domain`.
    """
    if not callable(predict):
        raise TypeError("predict must be a function of rows, such as model.predict.")
    budget, table = whole_number(budget, "budget"), as_table(X)
    rng = np.random.default_rng(random_state)
    allowed = Domain.of(table, table if domain is None else as_table(domain), reach, rng)
    units = Units.build(table.names or allowed.schema.labels, groups, trusted)
    allowed.require_writable(units)
    queries = np.full(len(table), check_queries(max_queries))
    return search_attack(predict, scores, table, allowed, units, budget, queries, rng)


def check_queries(max_queries: object) -> int:
    """A query limit, if it leaves room for a search."""
    if (count := whole_number(max_queries, "max_queries")) < FEWEST_QUERIES:
        raise ValueError(f"max_queries must be at least {FEWEST_QUERIES}, and is {count}.")
    return count


def search_attack(
    predict: Function,
    scores: Function | None,
    table: Table,
    domain: Domain,
    units: Units,
    budget: int,
    queries: Array,
    rng: np.random.Generator,
) -> Attack:
    """`sparse_attack` on checked arguments, with a query limit for each row."""
    schema, k = domain.schema, min(budget, len(units))
    search = LabelSearch if scores is None else ScoreSearch
    plan_cells = search.slots(k, len(units)) * int(units.sizes.max(initial=0))
    found = [Changes(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for rows in blocks(len(table), max(table.width, plan_cells)) if k else []:
        part, left = table.take(rows), queries[rows] - _CHECKING_QUERIES
        oracle = Oracle(predict, scores, part, copier(part, domain, units), left)
        planner = Planner(schema.sample(table, rows), oracle.kind, domain.palette, units, rng)
        changes = search(oracle, planner, k).run()
        found.append(changes._replace(rows=changes.rows + rows.start))
    return carry_out(Changes.join(found), predict, table, schema, Threat.of(units, k))
