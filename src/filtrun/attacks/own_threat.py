"""The threat that a filtrun model was built for, in the columns of the table before it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.domain import Domain
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.models.certified_model import CertifiedModel
from filtrun.models.pipelines import passed_through, reordering_step, steps_of
from filtrun.threat.threat_model import ANY_WAY, TRUSTED, Units, column_directions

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
