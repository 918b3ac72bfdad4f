"""`sparse_attack`: a black-box attack that changes a few units of each row."""

from typing import Any

import numpy as np

from filtrun.attacks.black_box import BlackBox
from filtrun.attacks.boosters import Function
from filtrun.attacks.campaign import check_queries, search_attack
from filtrun.attacks.domain import DEFAULT_REACH, Domain
from filtrun.attacks.own_threat import (
    OwnThreat,
    chosen_directions,
    our_model_of,
    own_schema,
)
from filtrun.data.frames import as_table
from filtrun.data.limits import whole_number
from filtrun.threat.enforcement import Attack
from filtrun.threat.threat_model import Threat
from filtrun.threat.units import Units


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
    queries = np.full(len(table), check_queries(max_queries))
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
