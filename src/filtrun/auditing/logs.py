"""An audit of windowed models: each row is all the raw readings that its answer rests on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data.tables import Table, is_frame
from filtrun.models.pipelines import steps_of
from filtrun.windows.features import Windows, is_recordings, labelled, require_settled
from filtrun.windows.predictor import WindowedPredictor, without_runs
from filtrun.windows.spans import OnSpans, Spans, on_spans

# Long windows of many channels leave room for fewer rows.
_MOST_CELLS = 2**24


@dataclass(frozen=True, eq=False)
class AuditedLog:
    """A log, as a table of spans and as the models that read those.

    Attributes
    ----------
    lead : WindowedPredictor
        The first windowed model, whose sensors the audit breaks.
    windows : Windows
        Its windows of the log.
    spans : Spans
        How the table is laid out. A span is long enough for every model.
    y : ndarray
        Each row's label, if it has one.
    rows : ndarray of int
        The rows that have a label and a whole span.
    """

    lead: WindowedPredictor
    windows: Windows
    spans: Spans
    y: Array
    rows: Array

    @classmethod
    def of(cls, models: Sequence[Any], X: Any, y: Any, runs: Any) -> Self | None:
        """The log of some models, or None if none of them is windowed."""
        windowed = [each for each in map(_windowed, models) if each is not None]
        if not windowed:
            if runs is not None:
                raise ValueError("runs is for a Windowed model, and this audit has none.")
            return None
        lead = windowed[0]
        windows = lead._windows(X, runs)
        if not all(_reads_alike(model, lead, windows) for model in windowed):
            raise ValueError(
                "The two windowed models differ in their channels, categories or groups, so they "
                "cannot face the same faults. Fit both on one log, or audit each alone."
            )
        further = max(each.windowing_.length + each.smooth_ for each in windowed)
        spans = Spans(lead.windowing_, further - lead.windowing_.length, windows.stride)
        y, has_label = labelled(y, len(windows))
        is_audited = has_label & windows.settled(spans.count)
        require_settled(is_audited, windows, spans.count, "row with a label")
        rows = np.flatnonzero(is_audited)
        return cls(lead, windows, spans, y, rows)

    @property
    def most_rows(self) -> int:
        """How many spans fit in memory."""
        return _MOST_CELLS // self.spans.schema.width

    def table(self, rows: Array) -> Table:
        """The spans of some rows."""
        return self.spans.table(self.spans.encoded(self.windows, rows))

    def domain(self, other_log: Any, rng: np.random.Generator) -> Table:
        """Some spans of another log, whose values faults and attacks may write."""
        windows = self.lead._windows(other_log, None)
        rows = np.sort(rng.permutation(len(windows))[: self.most_rows])
        return self.spans.table(self.spans.encoded(windows, rows))

    def facing(self, model: Any, X: Any, runs: Any) -> Any:
        """A model as it answers spans. An ordinary one gets each span's last row, or recording."""
        if (windowed := _windowed(model)) is not None:
            return on_spans(windowed, self.spans)
        if getattr(model, "reads_features", False):
            return OnSpans(model, self._last_windows)
        if is_recordings(X):
            return OnSpans(model, self._last_recordings)
        if isinstance(X, Windows):
            return OnSpans(model, partial(self._last_rows, like=None))
        like, _ = without_runs(X, runs, self.lead.run_column_)
        return OnSpans(model, partial(self._last_rows, like=like))

    def _last_windows(self, cells: Array) -> Windows:
        return self.spans.windows(self.spans.schema.encode(self.spans.table_of(cells)), 1)

    def _last_recordings(self, cells: Array) -> Array:
        return self.spans.as_recordings(cells)[..., -self.lead.windowing_.length :]

    def _last_rows(self, cells: Array, like: Any) -> Any:
        schema = self.lead.schema_
        cells = cells[:, -schema.width :]
        if isinstance(like, np.ndarray | list):
            return cells
        columns = {
            name: column.tolist() if j in schema.categories else column.astype(float)
            for j, (name, column) in enumerate(zip(schema.labels, cells.T, strict=True))
        }
        if not is_frame(like, "pandas"):
            import polars as pl

            return pl.DataFrame(columns, nan_to_null=True)
        kinds = {name: kind for name, kind in like.dtypes.items() if kind.name == "category"}
        return type(like)(columns).set_axis(like.columns, axis=1).astype(kinds)


def _windowed(model: Any) -> WindowedPredictor | None:
    """The windowed model that a model is, or that a search or a frozen model holds."""
    *steps, last = steps_of(model) or [None]
    if not isinstance(last, WindowedPredictor):
        return None
    if steps:
        raise ValueError(
            "An audit cannot break a windowed model's sensors through the steps before it. Give it "
            "the last step, and the log as that sees it."
        )
    return last


def _reads_alike(model: WindowedPredictor, lead: WindowedPredictor, windows: Windows) -> bool:
    return (
        model.schema_.labels == lead.schema_.labels
        and model.schema_.categories == lead.schema_.categories
        and np.array_equal(model.units_.of_column, lead.units_.of_column)
        and windows.stride in (1, model.windowing_.length)
    )
