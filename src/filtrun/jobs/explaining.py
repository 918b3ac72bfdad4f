"""One row's answer, the reasons for it, and the change that would move it."""

from dataclasses import dataclass

import numpy as np

from filtrun.arrays import Array
from filtrun.jobs.change_search import Change, smallest_change, worst_change
from filtrun.jobs.single_row import SingleRow
from filtrun.models.label_predictor import LabelPredictor
from filtrun.models.predictor import Predictor
from filtrun.models.results import Band, Breakdown, Explanation
from filtrun.models.value_predictor import ValuePredictor


@dataclass(frozen=True, eq=False)
class ExplainedLabel:
    """A classifier's answer to one row.

    Attributes
    ----------
    duel : Explanation
        The label, the runner-up, and what each unit says.
    radius : int
        How many units may change, besides the lost ones.
    immovable : bool
        Whether it is proved that no change within the threat moves the label, of any size.
    change : Change or None
        The smallest change that was found to move it.
    """

    duel: Explanation
    radius: int
    immovable: bool
    change: Change | None


@dataclass(frozen=True, eq=False)
class ExplainedValue:
    """A regressor's answer to one row.

    Attributes
    ----------
    breakdown : Breakdown
        The value, and what each unit adds to it.
    band : Band
        Its bounds at the model's budget.
    change : Change or None
        The change within the budget that was found to move it farthest.
    """

    breakdown: Breakdown
    band: Band
    change: Change | None


def explain_label(model: LabelPredictor, row: SingleRow) -> ExplainedLabel:
    """Certify and explain a row, and search for the smallest change that moves its label."""
    radius = int(model.certify(row.table).radius[0])
    read = _units_with(model.columns_read_, model)
    intact = read - _units_with(lost_columns(model, row), model)
    # A radius above 0 has every lost unit at its worst already, and one of 0 proves nothing.
    immovable = not read or radius >= max(intact, 1)
    change = None if immovable else smallest_change(model, row, radius, most=read)
    return ExplainedLabel(model.explain(row.table), radius, immovable, change)


def explain_value(model: ValuePredictor, row: SingleRow) -> ExplainedValue:
    """Bound and explain a row's value, and search for the change that moves it farthest."""
    table = row.table
    return ExplainedValue(model.explain(table), model.certify(table), worst_change(model, row))


def lost_columns(model: Predictor, row: SingleRow) -> Array:
    """The mask of the row's lost cells."""
    return np.isnan(row.encoded) & model.rule_.watched


def _units_with(columns: Array, model: Predictor) -> int:
    """How many units have a column that is in a mask."""
    return int(np.count_nonzero(model.units_.total(columns)))
