"""One row's answer, the reasons for it, and a few cells that would move it.

Every change is tried as text, so `predict` has answered for the very digits that are shown.
"""

import decimal
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from filtrun.arrays import Array, frozen
from filtrun.data import cells
from filtrun.data.schema import Schema
from filtrun.data.tables import as_table
from filtrun.erasure.rule import ErasureRule, Overrulings, overrulings
from filtrun.files.columns import Notation, without_words
from filtrun.files.logs import LogReader
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import Batch, DecodedTable, ModelReader
from filtrun.files.sources import stacked
from filtrun.models.label_predictor import LabelPredictor
from filtrun.models.predictor import Predictor
from filtrun.models.proposals import mildest_proposal
from filtrun.models.results import Band, Breakdown, Explanation
from filtrun.models.rule import FAR_REACH, Rule
from filtrun.models.value_predictor import ValuePredictor
from filtrun.phrases import counted
from filtrun.threat.enforcement import Changes, differ
from filtrun.windows.predictor import WindowedPredictor
from filtrun.windows.runs import History

# New text for some cells, by column. None empties a cell.
Typed = Mapping[int, str | None]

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
# The black-box search draws on so many values of each column.
_SPANNING_ROWS = 64


@dataclass(frozen=True, eq=False)
class SingleRow:
    """One row, as a model reads it.

    Attributes
    ----------
    source : str
        What to call the table.
    number : int
        The row's place in it, from 0.
    table : DecodedTable
        Its features.
    unreadable : dict of int to str
        By column, the text of each feature that is neither missing nor a number or known category.
    others : dict of str to str
        Its cells that are no features, such as an ID, as text. Empty ones are left out.
    schema : Schema
        The model's columns.
    notation : Notation
        How the table writes its numbers.
    """

    source: str
    number: int
    table: DecodedTable
    unreadable: dict[int, str]
    others: dict[str, str]
    schema: Schema
    notation: Notation

    @cached_property
    def encoded(self) -> Array:
        """Each feature as a number."""
        return self.schema.sample(self.table, slice(None))[0]

    def reading(self, column: int) -> str | None:
        """A feature as text, or None if it is missing or unreadable."""
        return self.spelled(column, self.encoded[column])

    def spelled(self, column: int, value: float) -> str | None:
        """An encoded value as one would type it in this table, with all of its digits."""
        text = cells.spelled(self.schema.decode(column, np.array([value])).tolist()[0])
        if text is None or column in self.schema.categories:
            return text
        return text.replace(".", self.notation.decimal)

    def as_typed(self, changes: Changes) -> Typed:
        """Some changes to this row, as text."""
        new = zip(changes.columns.tolist(), changes.values.tolist(), strict=True)
        return {column: self.spelled(column, value) for column, value in new}

    def retyped(self, typed: Typed) -> DecodedTable:
        """The features with new text in some cells, which is read as the table's own would be."""
        data = self.table.data.copy()
        values = dict(self.table.values)
        numeric = {column: text for column, text in typed.items() if column not in values}
        text = pl.Series(list(numeric.values()), dtype=pl.String)
        data[0, list(numeric)] = self.notation.read(text).values
        for column in typed.keys() & values.keys():
            values[column] = [typed[column]]
            data[0, column] = 0
        return DecodedTable(data, values, self.schema)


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
    overruling : Overrulings or None
        For an erasure model, what the model under the rule said.
    """

    duel: Explanation
    radius: int
    immovable: bool
    change: Change | None
    overruling: Overrulings | None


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
    overruling : Overrulings or None
        For an erasure model, what the model under the rule said.
    """

    breakdown: Breakdown
    band: Band
    change: Change | None
    overruling: Overrulings | None


def read_row(
    model: Predictor, data: Place, number: int, options: ReadOptions | None = None
) -> SingleRow:
    """The row at a place in a table, counted from 0. No batch after its own is read."""
    reader = ModelReader(model, data, options, read_ahead=False)
    batch, place = next(each for each in _batches_up_to(reader, number) if each[1] is not None)
    assert place is not None
    return _single_row(reader, batch, place, number, model.schema_)


def read_span(
    model: WindowedPredictor, data: Place, number: int, options: ReadOptions | None = None
) -> tuple[Any, SingleRow]:
    """A windowed model as one that reads spans, and a row's span: all that its answer rests on."""
    from filtrun.windows.spans import Spans, on_spans  # It loads scikit-learn.

    spans = Spans(model.windowing_, model.smooth_, stride=1)
    history = History(spans.steps, most_runs=sys.maxsize)
    reader = ModelReader(model, data, options, read_ahead=False)
    log = LogReader(model, str(data))
    for batch, place in _batches_up_to(reader, number):
        runs = log.runs(batch.others)
        trails = history.extend(model.schema_.sample(batch.table, slice(None)), runs)
        row = None if place is None else _single_row(reader, batch, place, number, model.schema_)
    assert row is not None
    end, depth = trails.places[place]
    if depth < spans.steps:
        raise ValueError(
            f"An answer rests on the last {spans.steps:,} rows of a run, and row {number} is only "
            f"row {depth:,} of its own. Choose a later one."
        )
    schema = spans.schema
    cells_of_span = trails.values[end + 1 - depth : end + 1].reshape(1, -1).copy()
    values = {
        column: [cells.spelled(schema.decode(column, cells_of_span[:, column])[0])]
        for column in schema.categories
    }
    cells_of_span[0, list(values)] = 0
    newest = schema.width - model.schema_.width
    unreadable = {newest + column: text for column, text in row.unreadable.items()}
    table = DecodedTable(cells_of_span, values, schema)
    return on_spans(model, spans), replace(row, table=table, unreadable=unreadable, schema=schema)


def _batches_up_to(reader: ModelReader, number: int) -> Iterator[tuple[Batch, int | None]]:
    """The batches up to that of a row. The last comes with the row's place in it."""
    passed = 0
    for batch in reader:
        if number - passed < len(batch.table):
            yield batch, number - passed
            return
        if len(batch.table):
            yield batch, None
        passed += len(batch.table)
    if not passed:
        raise ValueError(f"{reader.name} has no rows.")
    raise ValueError(
        f"There is no row {number}: {reader.name} has {counted(passed, 'row')}, which are counted "
        f"from 0. The last is --row {passed - 1}."
    )


def _single_row(
    reader: ModelReader, batch: Batch, place: int, number: int, schema: Schema
) -> SingleRow:
    table = _without_other_rows(batch.table.take(np.array([place])), schema)
    words = _words(batch.undecoded.slice(place, 1), schema, reader.notation)
    unreadable = words | _unknown_categories(table, schema)
    typed = {column.name: (column[place] or "").strip() for column in batch.others}
    others = {name: text for name, text in typed.items() if text}
    return SingleRow(reader.name, number, table, unreadable, others, schema, reader.notation)


def explain_label(model: LabelPredictor, row: SingleRow) -> ExplainedLabel:
    """Certify and explain a row, and search for the smallest change that moves its label."""
    radius = int(model.certify(row.table).radius[0])
    read = _units_with(model.columns_read_, model)
    intact = read - _units_with(lost_columns(model, row), model)
    # A radius above 0 has every lost unit at its worst already, and one of 0 proves nothing.
    immovable = not read or radius >= max(intact, 1)
    change = None if immovable else _smallest_change(model, row, radius, most=read)
    return ExplainedLabel(
        model.explain(row.table), radius, immovable, change, _overruling(model, row)
    )


def explain_value(model: ValuePredictor, row: SingleRow) -> ExplainedValue:
    """Bound and explain a row's value, and search for the change that moves it farthest."""
    table = row.table
    change = _worst_change(model, row)
    return ExplainedValue(
        model.explain(table), model.certify(table), change, _overruling(model, row)
    )


def windowed_model_of(model: Predictor) -> WindowedPredictor | None:
    """The windowed model behind one that `read_span` gave, or None for any other."""
    return getattr(model.rule_, "model", None)


def answering_rule(model: Predictor) -> Rule:
    """The rule that reads the features, even of a model that `read_span` gave."""
    return (windowed_model_of(model) or model).rule_


def _overruling(model: Any, row: SingleRow) -> Overrulings | None:
    if not isinstance(answering_rule(model), ErasureRule):
        return None
    if (windowed := windowed_model_of(model)) is None:
        return overrulings(model, row.table)
    return windowed.overrulings(model.rule_.telling_windows(row.encoded[None]))


def lost_columns(model: Predictor, row: SingleRow) -> Array:
    """The mask of the row's lost cells."""
    return np.isnan(row.encoded) & model.rule_.watched


def _words(row: pa.RecordBatch, schema: Schema, notation: Notation) -> dict[int, str]:
    """By column, the words that one row has where numbers belong."""
    spelled = {
        column: cell
        for column, cell in enumerate(row.columns)
        if column not in schema.categories and pa.types.is_string(cell.type)
    }
    columns = list(spelled)
    text = without_words(stacked(spelled.values()), schema.missing)
    return {columns[place]: text[place].strip() for place in notation.read(text).words.tolist()}


def _unknown_categories(row: DecodedTable, schema: Schema) -> dict[int, str]:
    """By column, the text that one row has where the model knows no such category."""
    return {
        column: text
        for column, (text,) in row.values.items()
        if cells.meaning(text) is not None and np.isnan(schema.codes(column, [text])[0])
    }


def _without_other_rows(row: DecodedTable, schema: Schema) -> DecodedTable:
    """A row without its batch's other categories, which each answer would look up again."""
    data = row.data.copy()
    values = {column: [each[int(data[0, column])]] for column, each in row.values.items()}
    data[0, list(values)] = 0
    return DecodedTable(data, values, schema)


def _units_with(columns: Array, model: Predictor) -> int:
    """How many units have a column that is in a mask."""
    return int(np.count_nonzero(model.units_.total(columns)))


def _smallest_change(
    model: LabelPredictor, row: SingleRow, radius: int, most: int
) -> Change | None:
    """The change to the fewest units that was found to move the label, or None.

    The model's own attack gets each budget above the row's `radius` in turn, up to `most` units.
    """
    label = model.predict(row.table)[0]
    editor = _Editor(model, row, is_enough=lambda answer: answer != label)
    for budget in _budgets(radius + 1, most):
        typed = row.as_typed(_proposal(model, row, budget))
        if editor.works(typed):
            change = editor.simplified(typed)
            if change.units <= radius:
                raise RuntimeError(f"The label of row {row.number} moved within its radius.")
            return change
    return None


def _worst_change(model: ValuePredictor, row: SingleRow) -> Change | None:
    """The change within the budget that was found to move the value farthest, or None."""
    value = model.predict(row.table)[0]
    typed = row.as_typed(_proposal(model, row, model.budget_))
    distance = abs(model.predict(row.retyped(typed))[0] - value)
    if not distance:
        return None
    least = (1 - _NEGLIGIBLE) * distance
    editor = _Editor(model, row, is_enough=lambda answer: abs(answer - value) >= least)
    return editor.simplified(typed)


def _proposal(model: LabelPredictor | ValuePredictor, row: SingleRow, budget: int) -> Changes:
    """What the rule's own attack would change, or the black-box search if the rule has none."""
    if not hasattr(model.rule_, "propose"):
        return _searched(model, row, budget)
    tile = frozen(row.encoded[None])
    if isinstance(model, ValuePredictor):
        return model.rule_.propose(tile, budget, FAR_REACH)
    # An operator asks about a row of any class, protected or not.
    return mildest_proposal(model.rule_, tile, budget, np.ones(len(model.classes_), bool))


def _searched(model: LabelPredictor | ValuePredictor, row: SingleRow, budget: int) -> Changes:
    """The search of the model's `attack`, with the training ranges: one row has no other values."""
    from filtrun.attacks.driver import fallback_attack  # It loads scikit-learn.

    schema = row.schema
    table, source = (
        as_table(frame if schema.names else frame.to_numpy())
        for frame in (row.table.frame(), _spanning_rows(schema).frame())
    )
    scores = getattr(model, "decision_function", None)
    anchors = model.predict(table) if isinstance(model, ValuePredictor) else None
    threat = model.threat_.with_budget(budget)
    hit = fallback_attack(model.predict, scores, table, schema, threat, anchors, source)
    columns = hit.changes.columns
    return Changes(hit.changes.rows, columns, schema.encode(as_table(hit.X))[0, columns])


def _spanning_rows(schema: Schema) -> DecodedTable:
    """Made-up rows that run through each column's training range, and have all its categories."""
    rows = max([_SPANNING_ROWS, *map(len, schema.categories.values())])
    data = np.linspace(schema.low, schema.high, rows)
    np.rint(data, out=data, where=schema.integer)
    data[:, ~schema.categorical] = schema.missing.masked(data[:, ~schema.categorical])
    values = {j: list(map(cells.spelled, each)) for j, each in schema.categories.items()}
    return DecodedTable(data, values, schema)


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
