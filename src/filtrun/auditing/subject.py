"""A model under audit, and what its certificates mean in the audit's units."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.oracle import Function
from filtrun.data.tables import Table
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.models.pipelines import certify_through, steps_of
from filtrun.models.results import Certificate
from filtrun.threat.units import Units


@dataclass(frozen=True, eq=False)
class Subject:
    """Any classifier or pipeline. `ours` is its last step, if that certifies the whole."""

    model: Any
    name: str
    ours: CertifiedClassifier | None = None
    # For each of the table's columns, its unit in `ours`: −1 if trusted, and −2 if dropped before.
    unit_of: Array | None = None
    why_unproved: str = "it is not a filtrun classifier"

    @classmethod
    def of(cls, model: Any, table: Table) -> Self:
        if not callable(getattr(model, "predict", None)):
            raise TypeError(f"A {type(model).__name__} has no predict method to audit.")
        *steps, last = steps_of(model)
        name = type(last).__name__
        if not isinstance(last, CertifiedClassifier):
            return cls(model, name)
        first = table.take(slice(0, 1)).data
        model.predict(first)  # Its own error for the wrong columns is not one about certificates.
        try:
            certify_through(model, first)
        except ValueError as error:
            return cls(model, name, why_unproved=str(error).removesuffix("."))
        unit_of = np.full(table.width, -2)
        unit_of[_surviving(steps, table.width)] = last.units_.of_column
        return cls(model, name, last, unit_of)

    @property
    def scores(self) -> Function | None:
        return getattr(self.model, "decision_function", getattr(self.model, "predict_proba", None))

    @property
    def bare(self) -> CertifiedClassifier | None:
        """`ours`, if it reads the table itself: only then is its own attack one on the table."""
        return self.ours if len(steps_of(self.model)) == 1 else None

    def own_units(self) -> tuple[list[str | None] | None, Array | None]:
        """The groups and trusted columns that the model was built for, in the table's columns."""
        if self.ours is None or self.unit_of is None:
            return None, None
        units = self.ours.units_
        groups = [units.names[u] if u >= 0 and units.sizes[u] > 1 else None for u in self.unit_of]
        return groups, self.unit_of == -1

    def certify(self, table: Table, units: Units) -> Certificate | str:
        """The certificate with its radii counted in `units`, or the reason that there is none."""
        if self.ours is None or self.unit_of is None:
            return self.why_unproved
        if (self.unit_of[~units.trusted] == -1).any():
            return "it trusts a column that this audit changes"
        # One of the audit's units may span several of the model's: assume the widest change.
        read = ~units.trusted & (self.unit_of >= 0)
        pairs = np.unique(np.column_stack([units.of_column, self.unit_of])[read], axis=0)
        spans = np.sort(np.bincount(pairs[:, 0], minlength=len(units)))[::-1]
        cost = np.minimum(np.cumsum(spans), len(np.unique(pairs[:, 1])))
        own = certify_through(self.model, table.data)
        return Certificate(own.label, np.searchsorted(cost, own.radius, side="right"))


def _surviving(steps: list[Any], width: int) -> Array:
    """The input column behind each output column of steps that keep or drop columns."""
    columns = np.arange(width)
    for step in steps:
        names = list(getattr(step, "feature_names_in_", map(str, range(len(columns)))))
        place = {name: j for j, name in enumerate(names)}
        columns = columns[[place[name] for name in step.get_feature_names_out(names)]]
    return columns
