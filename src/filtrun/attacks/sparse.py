"""`sparse_attack`, and the driver that runs a search over a whole table and checks its result."""

from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.black_box import BlackBox, Function
from filtrun.attacks.copies import prepare, row_size
from filtrun.attacks.domain import DEFAULT_REACH, Domain
from filtrun.attacks.own_threat import (
    OwnThreat,
    chosen_directions,
    our_model_of,
    own_schema,
)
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
from filtrun.data.tables import Table, as_table
from filtrun.threat.enforcement import Attack, Changes, Prepared, carry_out
from filtrun.threat.threat_model import Threat, Units

FEWEST_QUERIES = 10
# Each row is asked about once before the search, and once after it.
CHECKING_QUERIES = 2
# More rows than this in one call make a model no quicker for each.
_BATCH_ROWS = 2048
# The share of its queries that a search may spend on each guess at which way the scores point.
_SCOUTING_SHARE = 0.1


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
    directions: Any = None,
) -> Attack:
    """Try to move any model's label for each row of X, by changing a few of the row's units.

    Parameters
    ----------
    predict : callable
        Takes rows in X's container and types, and gives a label for each. Probabilities are read
        as the labels 0 to n − 1, and guide the search. If this is the `predict` of a filtrun
        classifier that protects a class, only the rows that it gives that class are attacked.
    X : array, sparse matrix or data frame
        The rows to attack.
    budget : int
        The most units to change in one row. A unit is a group, or a column outside any group.
    domain : array, sparse matrix or data frame, optional
        The rows whose values may be written, such as the training rows. By default, X.
    scores : callable, optional
        The model's `decision_function` or `predict_proba`, which makes the search stronger.
    groups : dict or sequence, optional
        Columns that change together: a dict of name → columns, or a label for each column.
    trusted : sequence, optional
        Columns that cannot change, by name, index or mask.
    max_queries : int, default=1000
        The most versions of one row that `predict` and `scores` see, the final check included.
    random_state : int or numpy.random.Generator, default=0
        Fixes the search.
    reach : float, default=1000
        A cell may also get an extreme: this many times its column's largest size past the column's
        range, as far as its type allows. 0 keeps to the values in `domain`.
    directions : "up", "down" or dict, optional
        The one way in which all columns can move, or a dict of column → way. By default, those of
        the filtrun classifier that `predict` belongs to. `{}` lets every column move either way.

    Returns
    -------
    Attack
        The changed rows, their labels, and which of those moved.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> tree = DecisionTreeClassifier(random_state=0).fit(X, y)
    >>> sparse_attack(tree.predict, X, budget=2)
    Attack(178 rows, 178 labels moved)
    >>> attack = sparse_attack(tree.predict, X, budget=2, max_queries=50, directions="up")
    >>> bool((attack.X >= X).all())
    True
    """
    if not callable(predict):
        raise TypeError("predict must be a function of rows, such as model.predict.")
    budget = whole_number(budget, "budget")
    table = as_table(X)
    queries = np.full(len(table), check_queries(max_queries) - CHECKING_QUERIES)
    rng = np.random.default_rng(random_state)
    model = BlackBox.of(predict, scores, table)

    owner = getattr(predict, "__self__", None)
    source = table if domain is None else as_table(domain)
    allowed = Domain.of(table, source, reach, rng, own_schema(owner))
    units = Units.build(allowed.schema.labels, groups, trusted)
    ways = chosen_directions(directions, OwnThreat.of(owner, table), allowed, units)
    ours = our_model_of(owner)
    protect = None if ours is None else ours.threat_.protect
    threat = Threat(units, budget, ways, protect)
    allowed.require_writable(threat)
    return search_attack(model, table, allowed, threat, queries, rng)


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
