"""What every certified model needs: its columns, its threat, and a way through a table's rows."""

import math
from abc import ABCMeta
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.data.batching import blocks, in_threads, thread_count
from filtrun.data.column_names import require_same_columns
from filtrun.data.file_form import FileForm
from filtrun.data.frames import as_table
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.models.provenance import Provenance
from filtrun.models.rule import Rule
from filtrun.threat.threat_model import Threat
from filtrun.threat.units import Units
from filtrun.version import VERSION

T = TypeVar("T")

# Attacks and explanations keep several arrays as large as their rows.
_CELLS_AT_ONCE = 2**17


class CertifiedModel(BaseEstimator, metaclass=ABCMeta):
    """An estimator whose answers come with a proof about changed units.

    Attributes
    ----------
    schema_ : Schema
        How each column's cells are read.
    threat_ : Threat
        What the attacker may do.
    rule_ : Rule
        The predictor.
    file_form_ : FileForm or None
        How the training file was read, if `filtrun fit` made the model.
    provenance_ : Provenance
        The release that fitted the model, its number of training rows and its held-out figures.
    format_version_ : int or None
        The format of the file that the model was loaded from, if it was.
    """

    budget: int | str
    groups: Any
    trusted: Any
    n_jobs: int | None

    schema_: Schema
    threat_: Threat
    rule_: Rule
    provenance_: Provenance
    format_version_: int | None
    _file_form: FileForm | None

    @property
    def file_form_(self) -> FileForm | None:
        """How the training file was read. Its decimal mark holds for text in Python too."""
        return self._file_form

    @file_form_.setter
    def file_form_(self, form: FileForm | None) -> None:
        self._file_form = form
        decimal = form.decimal if form else "."
        if decimal != self.schema_.decimal:
            self.schema_ = replace(self.schema_, decimal=decimal)

    @property
    def budget_(self) -> int:
        """The budget as a number."""
        return self.threat_.budget

    @property
    def trained_budget_(self) -> int:
        """The budget that training aimed at: `budget_`, unless training had to lower it."""
        return self.budget_

    @property
    def units_(self) -> Units:
        """What the budget counts."""
        return self.threat_.units

    def _training_table(self, X: Any, y: Any) -> Table:
        """Begin a fit, and forget the last one."""
        self.__dict__.pop("rule_", None)
        table = as_table(X)
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        return table

    def _set_columns(self, schema: Schema, rows: int | None = None) -> None:
        """Settle the schema, the units and the budget, for a fit to so many rows."""
        thread_count(self.n_jobs)  # A bad setting is refused before any training.
        units = Units.build(schema.labels, self.groups, self.trusted)
        usable = int(np.count_nonzero(units.total(schema.varies)))
        if self._budget_is_automatic:
            budget = automatic_budget(usable)
        else:
            budget = limits.check_budget(self.budget, usable, units.noun)
        self._set_schema(schema)
        self.threat_ = Threat.of(units, budget)
        self.file_form_ = None
        self.provenance_ = Provenance(VERSION, rows)
        self.format_version_ = None

    def _set_schema(self, schema: Schema) -> None:
        """Keep the schema, and the attributes in which scikit-learn looks for the columns."""
        self.schema_ = schema
        self.n_features_in_ = schema.width
        if schema.names:
            self.feature_names_in_ = np.array(schema.names, object)
        else:
            self.__dict__.pop("feature_names_in_", None)

    @property
    def _budget_is_automatic(self) -> bool:
        return isinstance(self.budget, str) and self.budget == "auto"

    def _budget_or_own(self, budget: int | None) -> int:
        """A budget that was given to a method, checked, or else the model's own."""
        return self.budget_ if budget is None else limits.whole_number(budget, "budget")

    def _table(self, X: Any) -> Table:
        """Rows to answer, if the model is fitted and they have its columns."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        table = as_table(X)
        require_same_columns(table, self.schema_, type(self).__name__)
        return table

    def _map(self, table: Table, work: Callable[[Array], T], small: bool = False) -> list[T]:
        """`work` of each tile of encoded rows, in order. `small` bounds the size of a tile."""
        step = self.rule_.rows_at_once
        if small:
            step = min(step, 1 + _CELLS_AT_ONCE // table.width)

        def run(rows: slice) -> list[T]:
            return [
                work(tile[start : start + step])
                for _, tile in self.schema_.tiles(table, rows)
                for start in range(0, len(tile), step)
            ]

        parts = blocks(len(table), table.width, self.n_jobs, self.rule_.effort)
        return [result for results in in_threads(run, parts, self.n_jobs) for result in results]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "rule_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        return tags


def automatic_budget(usable_units: int) -> int:
    """What budget="auto" means: half the square root of the usable units, rounded down."""
    return math.isqrt(usable_units) // 2


def joined(parts: Sequence[Array]) -> Array:
    """The tiles' arrays as one."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def joined_fields(parts: Sequence[Sequence[Array]]) -> list[Array]:
    """The tiles' tuples of arrays as one array for each field."""
    return [joined(field) for field in zip(*parts, strict=True)]
