"""The public methods of every classifier: input checks, blocks of rows, threads and results."""

import math
from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from filtrun.arrays import Array, frozen
from filtrun.data import limits
from filtrun.data.batching import blocks, in_threads, thread_count
from filtrun.data.frames import as_table
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.models.class_labels import encode_labels, weigh_classes
from filtrun.models.results import Certificate, Explanation
from filtrun.models.rule import Rule
from filtrun.threat.enforcement import Attack, Changes, carry_out
from filtrun.threat.units import Units

T = TypeVar("T")

# An attack tries the training range first, and goes further only for rows that need it.
_REACHES = (0.0, 1e3, math.inf)
# Attacks and explanations keep several arrays as large as their rows.
_CELLS_AT_ONCE = 2**17


class CertifiedClassifier(ClassifierMixin, BaseEstimator, metaclass=ABCMeta):
    """A classifier that gives each row a label and a radius.

    After `fit` it has `classes_`, `budget_` (the budget as a number), `schema_` (how cells are
    read), `units_` (what a budget counts) and `rule_` (the predictor).
    """

    rule_type: ClassVar[type[Rule]]

    budget: int | str
    groups: Any
    trusted: Any
    class_weight: Any
    n_jobs: int | None
    # Plain JSON values that `save` and `load` carry along, such as the name of the target column.
    notes_: dict[str, Any]

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to raw columns: numbers, categories and gaps, in an array, sparse matrix or frame."""
        self.__dict__.pop("rule_", None)
        table = as_table(X)
        validate_data(self, table.data, y, skip_check_array=True)
        classes, index = encode_labels(y, len(table))
        self._set_columns(Schema.infer(table), classes)
        self.rule_ = self._fit(table, index, weigh_classes(self.class_weight, classes, index))
        return self

    def predict(self, X: Any) -> Array:
        """Each row's label. A tie goes to the class that comes first in `classes_`."""
        table = self._table(X)
        return self.classes_.take(_joined(self._map(table, self.rule_.labels)))

    def decision_function(self, X: Any) -> Array:
        """The margin of `classes_[1]` for two classes, and otherwise each class's score."""
        table = self._table(X)
        return _joined(self._map(table, self.rule_.scores))

    def certify(self, X: Any) -> Certificate:
        """Each row's label and radius: no change to that many of its units moves the label."""
        table = self._table(X)
        label, radius = map(_joined, zip(*self._map(table, self.rule_.radii), strict=True))
        return Certificate(self.classes_.take(label), radius)

    def attack(self, X: Any, budget: int | None = None) -> Attack:
        """Try to move each row's label by changing `budget` units (by default, `budget_`).

        Cells get real categories, whole numbers in whole columns, and values from the training
        range, unless only others move the label.
        """
        table = self._table(X)
        k = self.budget_ if budget is None else limits.whole_number(budget, "budget")
        found = self._map(table, lambda rows: (len(rows), self._propose(rows, k)), small=True)
        starts = np.cumsum([0] + [size for size, _ in found])[:-1]
        parts = [c._replace(rows=c.rows + s) for (_, c), s in zip(found, starts, strict=True)]
        return carry_out(Changes.join(parts), self.predict, table, self.schema_, self.units_, k)

    def explain(self, X: Any) -> Explanation:
        """Each row's closest duel: the rival class, the margin, and what each unit adds to it."""
        table = self._table(X)
        duels = self._map(table, self.rule_.evidence, small=True)
        label, rival, margin, base, evidence, cut = map(_joined, zip(*duels, strict=True))
        label, rival = self.classes_.take(label), self.classes_.take(rival)
        return Explanation(label, rival, margin, base, evidence, cut, self.units_.names)

    @abstractmethod
    def _fit(self, table: Table, y: Array, class_weight: Array) -> Rule:
        """The predictor for rows with class indices y. `_set_columns` has been called."""

    def _set_columns(self, schema: Schema, classes: Array) -> None:
        """Settle the classes, units and budget."""
        thread_count(self.n_jobs)
        units = Units.build(schema.labels, self.groups, self.trusted)
        usable = int(np.count_nonzero(units.total(schema.varies)))
        if isinstance(self.budget, str) and self.budget == "auto":
            self.budget_ = math.isqrt(usable) // 2
        else:
            self.budget_ = limits.check_budget(self.budget, usable, units.noun)
        self.schema_, self.units_, self.classes_ = schema, units, classes
        self.n_features_in_, self.notes_ = schema.width, {}

    def _table(self, X: Any) -> Table:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        table = as_table(X)
        if table.names != self.schema_.names or table.width != self.schema_.width:
            validate_data(self, table.data, reset=False, skip_check_array=True)
        return table

    def _map(self, table: Table, work: Callable[[Array], T], small: bool = False) -> list[T]:
        """`work` of each tile of encoded rows, in order. `small` bounds the size of a tile."""
        step = self.rule_.rows_at_once
        step = min(step, 1 + _CELLS_AT_ONCE // table.width) if small else step

        def run(rows: slice) -> list[T]:
            tiles = self.schema_.tiles(table, rows)
            return [
                work(tile[i : i + step]) for _, tile in tiles for i in range(0, len(tile), step)
            ]

        parts = blocks(len(table), table.width, self.n_jobs, self.rule_.effort)
        return [result for results in in_threads(run, parts, self.n_jobs) for result in results]

    def _propose(self, X: Array, budget: int) -> Changes:
        """For each row, the mildest proposal that moves its label, or else the mildest of all."""
        label, radius = self.rule_.radii(X)
        mildest = self.rule_.propose(X, budget, _REACHES[0])
        found, rows = [], np.flatnonzero(radius < budget)
        failed = np.ones(len(X), bool)
        for reach in _REACHES:
            if not len(rows):
                break
            trial = X[rows].astype(np.float64, copy=False)
            if reach:
                changes = self.rule_.propose(frozen(trial), budget, reach)
            else:
                changes = mildest.where(radius[mildest.rows] < budget)
                changes = changes._replace(rows=np.searchsorted(rows, changes.rows))
            trial[changes.rows, changes.columns] = changes.values
            moved = self.rule_.labels(frozen(trial)) != label[rows]
            found.append(changes._replace(rows=rows[changes.rows]).where(moved[changes.rows]))
            failed[rows[moved]] = False
            rows = rows[~moved]
        return Changes.join([*found, mildest.where(failed[mildest.rows])])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "rule_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


def _joined(parts: Any) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
