"""A few cells that move one row's answer, with values that a person can read and type.

Every change is tried as text, so `predict` has answered for the very digits that are shown.
"""

import decimal
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from filtrun.arrays import frozen
from filtrun.jobs.single_row import SingleRow, Typed
from filtrun.models.label_predictor import LabelPredictor
from filtrun.models.predictor import Predictor
from filtrun.models.proposals import mildest_proposal
from filtrun.models.rule import FAR_REACH
from filtrun.models.value_predictor import ValuePredictor
from filtrun.threat.enforcement import differ

# This many budgets are tried one by one. Each later one is larger by a share, so that a row which
# cannot be moved does not cost an attack for each of its units.
_SINGLE_STEPS = 32
_GROWTH = 1.25
# A value is tried with this many significant digits before it is given all of its own.
_DIGITS = (3, 4, 6, 9)
# A value from beyond the training range is first tried this many times the range's width past it.
_REACHES = (0, 0.1, 1, 10, 100)
# A simpler change to a regressor's row may give up this share of the move.
_NEGLIGIBLE = 1e-3


@dataclass(frozen=True)
class Change:
    """New readings for some cells of a row.

    Attributes
    ----------
    typed : mapping of int to str or None
        The new text, by column. None empties a cell.
    units : int
        How many units those cells are in.
    answer : label or float
        What `predict` returns for the row with that text.
    beyond_training : bool
        Whether some new number is outside its column's training range.
    """

    typed: Typed
    units: int
    answer: Any
    beyond_training: bool


def smallest_change(model: LabelPredictor, row: SingleRow, radius: int, most: int) -> Change | None:
    """The change to the fewest units that was found to move the label, or None.

    The model's own attack gets each budget above the row's `radius` in turn, up to `most` units.
    """
    # An operator asks about a row of any class, protected or not.
    exposed = np.ones(len(model.classes_), bool)
    tile = frozen(row.encoded[None])
    label = model.predict(row.table)[0]
    editor = _Editor(model, row, is_enough=lambda answer: answer != label)
    for budget in _budgets(radius + 1, most):
        typed = row.as_typed(mildest_proposal(model.rule_, tile, budget, exposed))
        if editor.works(typed):
            change = editor.simplified(typed)
            if change.units <= radius:
                raise RuntimeError(f"The label of row {row.number} moved within its radius.")
            return change
    return None


def worst_change(model: ValuePredictor, row: SingleRow) -> Change | None:
    """The change within the budget that was found to move the value farthest, or None."""
    value = model.predict(row.table)[0]
    typed = row.as_typed(model.rule_.propose(frozen(row.encoded[None]), model.budget_, FAR_REACH))
    distance = abs(model.predict(row.retyped(typed))[0] - value)
    if not distance:
        return None
    least = (1 - _NEGLIGIBLE) * distance
    editor = _Editor(model, row, is_enough=lambda answer: abs(answer - value) >= least)
    return editor.simplified(typed)


def _budgets(least: int, most: int) -> Iterator[int]:
    """Rising budgets that end with `most`."""
    budget = least
    while budget < most:
        yield budget
        budget = budget + 1 if budget < least + _SINGLE_STEPS else math.ceil(_GROWTH * budget)
    yield most


@dataclass(frozen=True)
class _Editor:
    """Makes changes to a row smaller and plainer, as long as their answer `is_enough`."""

    model: LabelPredictor | ValuePredictor
    row: SingleRow
    is_enough: Callable[[Any], bool]

    def works(self, typed: Typed) -> bool:
        """Whether the threat allows this text, and the answer to the row with it is enough."""
        if not self.is_enough(self._answer(typed)):
            return False
        columns = np.array(list(typed), np.intp)
        old = self.row.encoded[columns]
        new = self.row.schema.encode(self.row.retyped(typed))[0, columns]
        return bool((self.model.threat_.permits(columns, old, new) | ~differ(old, new)).all())

    def simplified(self, typed: Typed) -> Change:
        """A change in which every unit and cell is needed, and the numbers are short."""
        # Rounding uses up some of the lead that pruning needs, and can leave a cell with no effect.
        typed = self._pruned(self._rounded(self._pruned(typed)))
        typed = dict(sorted(typed.items()))
        return Change(
            typed=typed,
            units=len(_by_unit(typed, self.model)),
            answer=self._answer(typed),
            beyond_training=any(self._is_beyond(j, value) for j, value in self._numbers(typed)),
        )

    def _answer(self, typed: Typed) -> Any:
        return self.model.predict(self.row.retyped(typed)).tolist()[0]

    def _pruned(self, typed: Typed) -> Typed:
        """Whole units are dropped first, since they are what is counted, and then single cells."""
        while True:
            fewer = self._without_needless(typed, _by_unit(typed, self.model))
            if len(fewer) == len(typed):
                fewer = self._without_needless(typed, [{column} for column in typed])
            if len(fewer) == len(typed):
                return typed
            typed = fewer

    def _without_needless(self, typed: Typed, parts: list[set[int]]) -> Typed:
        for part in parts:
            rest = {column: text for column, text in typed.items() if column not in part}
            if self.works(rest):
                typed = rest
        return typed

    def _rounded(self, typed: Typed) -> Typed:
        for column, value in self._numbers(typed):
            plainer = (self.row.spelled(column, each) for each in self._plainer(column, value))
            trials = ({**typed, column: text} for text in plainer)
            typed = next(filter(self.works, trials), typed)
        return typed

    def _numbers(self, typed: Typed) -> list[tuple[int, float]]:
        """The numeric columns that are given a number, and those numbers."""
        values = self.row.retyped(typed).data[0]
        numeric = [column for column in typed if column not in self.row.schema.categories]
        return [(j, float(values[j])) for j in numeric if not np.isnan(values[j])]

    def _plainer(self, column: int, value: float) -> Iterator[float]:
        """Short numbers to try in place of a value, with the mildest first."""
        schema = self.row.schema
        for target in _milder(value, float(schema.low[column]), float(schema.high[column])):
            may_be_beyond = self._is_beyond(column, target)
            for short in _shortened(target, whole=bool(schema.integer[column])):
                if may_be_beyond or not self._is_beyond(column, short):
                    yield short

    def _is_beyond(self, column: int, value: float) -> bool:
        return not self.row.schema.low[column] <= value <= self.row.schema.high[column]


def _by_unit(typed: Typed, model: Predictor) -> list[set[int]]:
    """The changed columns of each changed unit."""
    columns: dict[int, set[int]] = {}
    for column in typed:
        columns.setdefault(int(model.units_.of_column[column]), set()).add(column)
    return list(columns.values())


def _milder(value: float, low: float, high: float) -> list[float]:
    """A value, after those on the way to it from the range between `low` and `high`."""
    margins = (reach * (high - low) for reach in _REACHES)
    on_the_way = (min(max(value, low - margin), high + margin) for margin in margins)
    return [each for each in dict.fromkeys([*on_the_way, value]) if math.isfinite(each)]


def _shortened(value: float, whole: bool) -> list[float]:
    """A finite value with more and more of its digits, rounded to the nearest and then each way."""
    exact = round(value) if whole else value
    roundings = (decimal.ROUND_HALF_EVEN, decimal.ROUND_FLOOR, decimal.ROUND_CEILING)
    short = (
        float(decimal.Context(digits, rounding).create_decimal(repr(exact)))
        for digits in _DIGITS
        for rounding in roundings
    )
    return list(dict.fromkeys([*short, float(exact)]))
