"""A windowed model as an ordinary one, for the attacks, faults and explanations of single rows.

A row's *span* is all the readings that its answer rests on: its window, and those of the rows that
it is smoothed with. Laid out flat, a span is a row of a table in which each sensor is a group.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.data.schema import Schema
from filtrun.data.tables import ArrayTable, Table, as_table
from filtrun.models.estimators import CertifiedModel
from filtrun.models.label_predictor import LabelPredictor, ScorePredictor
from filtrun.models.rule import ClassifierRule, Duel, RegressorRule, Rule, ScoreRule, Verdicts
from filtrun.models.value_predictor import ValuePredictor
from filtrun.threat.enforcement import Attack, Changes
from filtrun.threat.threat_model import Threat, Units
from filtrun.windows.features import Sensors, Windowing, Windows
from filtrun.windows.predictor import WindowedPredictor
from filtrun.windows.runs import History, Runs, Trails

# This many fill 1 GB.
_MOST_READINGS = 2**27
_COLUMN_ARRAYS = ("low", "high", "integer", "gaps", "often_missing")


@dataclass(frozen=True, eq=False)
class Spans:
    """How the spans of one model lie in a table: all channels at one time, then at the next.

    Attributes
    ----------
    windowing : Windowing
        The model's windows.
    count : int
        How many of them a span has.
    stride : int
        How many readings lie from the end of one to the end of the next.
    """

    windowing: Windowing
    count: int
    stride: int

    def __post_init__(self) -> None:
        cells = self.steps * self.windowing.schema.width
        limits.require(cells, limits.COLUMNS, "readings behind one row", "Use a shorter window.")

    @property
    def steps(self) -> int:
        """The rows of a log that one span has."""
        return self.windowing.length + (self.count - 1) * self.stride

    @cached_property
    def schema(self) -> Schema:
        """The columns of the table, with names such as "heat[-2]" for two rows back."""
        channels = self.windowing.schema
        lags = [f"[{-back}]" if back else "" for back in reversed(range(self.steps))]
        categories = {
            step * channels.width + column: each
            for step in range(self.steps)
            for column, each in channels.categories.items()
        }
        arrays: Any = {key: np.tile(getattr(channels, key), self.steps) for key in _COLUMN_ARRAYS}
        names = tuple(f"{name}{lag}" for lag in lags for name in channels.labels)
        return replace(channels, names=names, keys=None, categories=categories, **arrays)

    @property
    def units(self) -> Units:
        """The sensors, each with all of its readings."""
        sensors = self.windowing.units
        return Sensors(np.tile(sensors.of_column, self.steps), sensors.names)

    def encoded(self, windows: Windows, rows: Array) -> Array:
        """The encoded spans of some rows. A span that is not whole repeats its first reading."""
        trails = History(self.count).extend(windows.data, windows.runs)
        places = trails.values[Trails(trails.values, trails.places[rows]).rows(self.count)]
        length = self.windowing.length
        readings = np.empty((len(rows), self.steps), np.intp)
        for number in range(self.count):
            start = number * self.stride
            window = Trails(windows.readings, np.maximum(places[:, number], (0, 1)))
            readings[:, start : start + length] = window.rows(length)
        return windows.readings[readings].reshape(len(rows), -1)

    def table(self, encoded: Array) -> Table:
        """Encoded spans as a user would write them."""
        cells = encoded.astype(object) if self.schema.categories else encoded
        for column in self.schema.categories:
            cells[:, column] = self.schema.decode(column, encoded[:, column])
        return self.table_of(cells)

    def table_of(self, cells: Array) -> Table:
        """An array of spans, with the names of its columns."""
        table = ArrayTable(cells)
        table.names = self.schema.names
        return table

    def windows(self, encoded: Array, count: int, windowing: Windowing | None = None) -> Windows:
        """The last `count` windows of each encoded span in turn. Each span is a run."""
        windowing = windowing or self.windowing
        readings = np.ascontiguousarray(encoded, np.float64).reshape(-1, windowing.schema.width)
        last = np.arange(1, len(encoded) + 1) * self.steps - 1
        ends = (last[:, None] - self.stride * np.arange(count)[::-1]).ravel()
        places = np.column_stack([ends, np.full_like(ends, windowing.length)])
        runs = Runs((), np.arange(len(encoded)).repeat(count))
        return Windows(windowing, Trails(readings, places), runs, self.stride)

    def as_recordings(self, cells: Array) -> Array:
        """Flat spans as rows × channels × time."""
        return cells.reshape(len(cells), self.steps, -1).transpose(0, 2, 1)


class SpanRule(Rule):
    """Answers each span with what a windowed `model` says of the span's last row."""

    model: WindowedPredictor
    spans: Spans

    @classmethod
    def around(cls, model: WindowedPredictor, spans: Spans, *classes: int) -> Self:
        threat = Threat.of(spans.units, model.budget_)
        rule = cls({}, spans.schema, replace(threat, protect=model.threat_.protect), *classes)
        rule.model = model
        rule.spans = spans
        rule.takes_threads = False  # The model has its own.
        return rule

    @property
    def columns_read(self) -> Array:
        return np.tile(self.model.columns_read_, self.spans.steps)

    def telling_windows(self, X: Array) -> Windows:
        """Of each span, the newest window whose own answer is the smoothed one."""
        windows = self._windows(X)
        count = self.model.smooth_
        own = self.model.estimator_.predict(windows).reshape(len(X), count)
        agrees = own == self._last(self.model.predict(windows))[0][:, None]
        return windows.take(np.arange(1, len(X) + 1) * count - 1 - agrees[:, ::-1].argmax(axis=1))

    def _windows(self, X: Array) -> Windows:
        return self.spans.windows(X, self.model.smooth_, self.model.windowing_)

    def _last(self, *answers: Array) -> Any:
        """Of the answers for all windows, those for each span's last."""
        return tuple(each[self.model.smooth_ - 1 :: self.model.smooth_] for each in answers)


class _LabelRule(SpanRule, ClassifierRule):
    def labels(self, X: Array) -> Array:
        return self._indices(*self._last(self.model.predict(self._windows(X))))

    def verdicts(self, X: Array) -> Verdicts:
        found = self.model.certify(self._windows(X))
        label, radius, lost = self._last(found.label, found.radius, found.lost)
        return Verdicts(self._indices(label), radius, lost)

    def evidence(self, X: Array) -> Duel:
        why = self.model.explain(self.telling_windows(X))
        label, rival = map(self._indices, (why.label, why.rival))
        return Duel(label, rival, why.margin, why.base, why.evidence, why.cut)

    def _indices(self, labels: Array) -> Array:
        return self.model.classes_.searchsorted(labels)


class _ScoreRule(_LabelRule, ScoreRule):
    def scores(self, X: Array) -> Array:
        return self._last(self.model.decision_function(self._windows(X)))[0]

    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        band = self.model.margin_band(self._windows(X), budget)
        return self._last(band.value, band.low, band.high)


class _ValueRule(SpanRule, RegressorRule):
    def values(self, X: Array) -> Array:
        return self._last(self.model.predict(self._windows(X)))[0]

    def band(self, X: Array, budget: int) -> tuple[Array, Array, Array]:
        band = self.model.certify(self._windows(X), budget=budget)
        return self._last(band.value, band.low, band.high)

    def evidence(self, X: Array) -> tuple[Array, Array]:
        why = self.model.explain(self.telling_windows(X))
        return why.evidence, why.cut


class _SpanModel(CertifiedModel):
    def _table(self, X: Any) -> Table:
        return as_table(X)  # Only attacks and faults ask, with copies of the table of spans.


class _LabelModel(LabelPredictor, _SpanModel):
    pass


class _ScoreModel(ScorePredictor, _SpanModel):
    pass


class _ValueModel(ValuePredictor, _SpanModel):
    pass


def on_spans(model: WindowedPredictor, spans: Spans) -> Any:
    """A windowed model as one that reads a table of spans, which may be longer than its own."""
    inner = model.estimator_
    flat: Any
    if isinstance(inner, ValuePredictor):
        flat = _ValueModel()
        flat.rule_ = _ValueRule.around(model, spans)
    elif isinstance(inner, ScorePredictor):
        flat = _ScoreModel()
        flat.rule_ = _ScoreRule.around(model, spans, len(inner.classes_))
        flat.rule_.threshold = inner.threshold_
        flat.classes_ = inner.classes_
    else:
        flat = _LabelModel()
        flat.rule_ = _LabelRule.around(model, spans, len(inner.classes_))
        flat.classes_ = inner.classes_
    flat.__name__ = f"Windowed {type(inner).__name__}"
    flat.n_jobs = None
    flat.threat_ = flat.rule_.threat
    flat._set_schema(spans.schema)
    return flat


class OnSpans:
    """Any other model, as one that reads a table of spans. `present` makes its own X of those."""

    def __init__(self, model: Any, present: Callable[[Array], Any]) -> None:
        self._model = model
        self._present = present
        self.__name__ = getattr(model, "__name__", type(model).__name__)

    def predict(self, X: Array) -> Any:
        """The model's answer to each span."""
        return getattr(self._model, "predict", self._model)(self._present(X))

    def __getattr__(self, name: str) -> Any:
        if name not in ("classes_", "decision_function", "predict_proba"):
            raise AttributeError(name)
        found = getattr(self._model, name)
        return (lambda X: found(self._present(X))) if callable(found) else found


@dataclass(frozen=True, eq=False, repr=False)
class _SpanAttack(Attack):
    """`changes.columns` count along a flat span."""

    @cached_property
    def changed(self) -> Array:
        mask = np.zeros(self.X.shape, bool)
        time, channel = np.divmod(self.changes.columns, self.X.shape[1])
        mask[self.changes.rows, channel, time] = True
        return mask


def attack_spans(model: WindowedPredictor, windows: Windows, budget: int) -> Attack:
    """The black-box search on each row that has its whole span."""
    spans = Spans(model.windowing_, model.smooth_, windows.stride)
    readings = len(windows) * spans.schema.width
    limits.require(readings, _MOST_READINGS, "readings in an attack's copies", "Attack fewer rows.")
    table = spans.table(spans.encoded(windows, np.arange(len(windows))))
    rows = np.flatnonzero(windows.settled(spans.count))
    cells = table.data
    label = model.predict(windows)
    success = np.zeros(len(windows), bool)
    changes = Changes.none()
    if len(rows):
        hit = on_spans(model, spans).attack(table.take(rows), budget)
        cells[rows], label[rows], success[rows] = hit.X, hit.label, hit.success
        changes = hit.changes._replace(rows=rows[hit.changes.rows])
    return _SpanAttack(spans.as_recordings(cells), changes, label, success)
