"""`sparse_attack` on any model, and the threat that one of ours brings to it through a pipeline."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.black_box import BlackBox, Function
from filtrun.attacks.domain import DEFAULT_REACH, Domain
from filtrun.attacks.driver import CHECKING_QUERIES, check_queries, search_attack
from filtrun.data.limits import whole_number
from filtrun.data.schema import Schema
from filtrun.data.tables import Table, as_table
from filtrun.models.estimators import CertifiedModel
from filtrun.models.pipelines import passed_through, reordering_step, steps_of
from filtrun.threat.enforcement import Attack
from filtrun.threat.threat_model import ANY_WAY, TRUSTED, Threat, Units, column_directions

# In `OwnThreat.unit_of`, a column that never reaches the model.
DROPPED = -2


@dataclass(frozen=True, eq=False)
class OwnThreat:
    """A model's threat, with an entry for each column of the table that its pipeline reads.

    Attributes
    ----------
    model : CertifiedModel
        The last step.
    unit_of : ndarray of int
        The column's unit in the model, or `TRUSTED`, or `DROPPED`.
    directions : ndarray of int8
        The way in which the model takes the column to move.
    reordering_step : str or None
        The name of a step after which a cell may have moved the other way.
    """

    model: CertifiedModel
    unit_of: Array
    directions: Array
    reordering_step: str | None

    @classmethod
    def of(cls, model: Any, table: Table) -> Self | str:
        """The threat of a filtrun model or pipeline, or the reason that it has none."""
        ours = our_model_of(model)
        if ours is None:
            return "it is not a filtrun model"
        steps = steps_of(model)[:-1]
        try:
            passed_through(steps, table.take(slice(0, 1)).data)
        except ValueError as error:
            return str(error).removesuffix(".")
        surviving = _surviving(steps, table.width)
        unit_of = np.full(table.width, DROPPED)
        unit_of[surviving] = ours.units_.of_column
        directions = np.full(table.width, ANY_WAY, np.int8)
        directions[surviving] = ours.threat_.directions
        step = reordering_step(steps)
        return cls(ours, unit_of, directions, None if step is None else type(step).__name__)

    @property
    def groups(self) -> list[str | None]:
        """Each column's group, as `groups=` takes them."""
        units = self.model.units_
        return [
            units.names[unit] if unit >= 0 and units.sizes[unit] > 1 else None
            for unit in self.unit_of.tolist()
        ]

    @property
    def trusted(self) -> Array:
        """The mask of the trusted columns."""
        return self.unit_of == TRUSTED


def our_model_of(model: Any) -> CertifiedModel | None:
    """The filtrun model that a model is or ends in, if there is one."""
    steps = steps_of(model)
    return steps[-1] if steps and isinstance(steps[-1], CertifiedModel) else None


def own_schema(model: Any) -> Schema | None:
    """How a filtrun model with no step before it reads its cells."""
    ours = our_model_of(model)
    if ours is None or len(steps_of(model)) > 1:
        return None
    return ours.schema_


def chosen_directions(given: Any, own: OwnThreat | str, domain: Domain, units: Units) -> Array:
    """Each column's direction: as it was given, or else as in the model's own threat."""
    if given is not None or isinstance(own, str):
        return column_directions(given, domain.schema, units)
    directions = own.directions.copy()
    directions[units.trusted | domain.schema.categorical] = ANY_WAY
    return directions


def _surviving(steps: list[Any], width: int) -> Array:
    """The input column behind each output column of steps that keep or drop columns."""
    columns = np.arange(width)
    for step in steps:
        names = list(getattr(step, "feature_names_in_", map(str, range(len(columns)))))
        place = {name: j for j, name in enumerate(names)}
        columns = columns[[place[name] for name in step.get_feature_names_out(names)]]
    return columns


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
