"""What every estimator adds to a predictor: the start of a fit, and scikit-learn's conventions."""

import math
from abc import ABCMeta
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from filtrun.data import limits
from filtrun.data.batching import thread_count
from filtrun.data.schema import Schema, labels_of
from filtrun.data.tables import Table, as_table
from filtrun.models.predictor import Predictor
from filtrun.models.provenance import Provenance
from filtrun.threat.threat_model import Threat, Units, select_columns
from filtrun.version import VERSION


class CertifiedModel(Predictor, BaseEstimator, metaclass=ABCMeta):
    """An estimator whose answers come with a proof about changed units.

    Once it is fitted, it has the attributes of a `Predictor`.
    """

    budget: int | str
    groups: Any
    trusted: Any

    def _is_candidate(self, table: Table, classes: int) -> bool:
        """Whether `filtrun fit` should try this model on a table. A quantity has 0 classes."""
        return True

    def _training_table(self, X: Any, y: Any) -> Table:
        """Begin a fit, and forget the last one."""
        self.__dict__.pop("rule_", None)
        table = as_table(X)
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        return table

    def _training_schema(self, table: Table) -> Schema:
        if self.trusted is None:
            return Schema.infer(table)
        return Schema.infer(table, select_columns(self.trusted, labels_of(table), "trusted"))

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

    @property
    def _budget_is_automatic(self) -> bool:
        return isinstance(self.budget, str) and self.budget == "auto"

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():  # This is far quicker than the check itself.
            check_is_fitted(self)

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
