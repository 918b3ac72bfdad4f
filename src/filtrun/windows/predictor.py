"""The half of a windowed model that answers: for a whole log, and live.

Like the other predictors, it needs neither scikit-learn nor SciPy.
"""

import copy
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.erasure.rule import Overrulings, overrulings
from filtrun.models.predictor import Predictor
from filtrun.models.results import Band, Certificate
from filtrun.registry import is_detector
from filtrun.suspects.detector import Suspects
from filtrun.threat.threat_model import Threat
from filtrun.windows.features import (
    Sensors,
    Windowing,
    Windows,
    checked_length,
    is_recordings,
    recordings_table,
)
from filtrun.windows.kernels.statistics import vote
from filtrun.windows.runs import History, Runs, Trails, split_column
from filtrun.windows.stream import Stream


class WindowedPredictor(Predictor):
    """A fitted model of windows. Its `schema_`, `threat_` and `units_` are those of the channels.

    Each method takes a log in time order, or an array of rows × channels × time, and answers once
    for each row. `runs` has each row's machine or recording, or names the column that does. The
    model's other fitted attributes, such as `classes_`, are those of `estimator_`.

    Attributes
    ----------
    estimator_ : Predictor
        The model that reads the features.
    windowing_ : Windowing
        What the features are.
    smooth_ : int
        How many of a run's last answers make each one.
    run_column_ : str or None
        The column that had the runs in training. It is looked for in every X.
    """

    estimator_: Any
    windowing_: Windowing
    smooth_: int
    run_column_: str | None

    def _assemble(
        self, estimator: Predictor, windowing: Windowing, smooth: int, run_column: str | None
    ) -> None:
        if estimator.schema_.names != windowing.names:
            raise ValueError("The model's columns are not the features of its windows.")
        of_feature = np.tile(windowing.units.of_column, len(windowing.statistics))
        if estimator.threat_.one_way or not np.array_equal(estimator.units_.of_column, of_feature):
            raise ValueError("The model's threat is not one of whole channels.")
        self.windowing_ = windowing
        self.smooth_ = checked_length(smooth, "smooth")
        self.run_column_ = run_column
        self._set_schema(windowing.schema)
        threat = Threat.of(Sensors.of(windowing.units), estimator.budget_)
        self.threat_ = replace(threat, protect=estimator.threat_.protect)
        self._is_detector = is_detector(estimator)
        by_statistic = estimator.columns_read_.reshape(-1, windowing.schema.width)
        self._channels_read: Array = by_statistic.sum(axis=0) > 0
        self._watched = self._channels_read & ~windowing.schema.often_missing
        self.estimator_ = estimator

    def __getattr__(self, name: str) -> Any:
        is_fitted_attribute = name.endswith("_") and not name.startswith("_")
        is_own = name in ("estimator_", "feature_names_in_") or hasattr(type(self), name)
        if is_fitted_attribute and not is_own and "estimator_" in self.__dict__:
            return getattr(self.estimator_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def schema_(self) -> Schema:
        """How each channel's cells are read."""
        return self.windowing_.schema

    @schema_.setter
    def schema_(self, schema: Schema) -> None:
        if schema is not self.windowing_.schema:
            self.windowing_ = replace(self.windowing_, schema=schema)

    @property
    def columns_read_(self) -> Array:
        """The mask of the channels that can have a say in an answer."""
        return self._channels_read

    def predict(self, X: Any, runs: Any = None) -> Array:
        """Each row's label or value.

        With `smooth` it is the commonest of the run's last labels, or the median of its last
        values. A tie goes to the class that comes first, or to the lower value.

        Parameters
        ----------
        X : data frame, array or list of rows, or an array of rows × channels × time
            A log with the training columns, in time order within each run.
        runs : array-like or str, optional
            Each row's run, or the name of X's column that has it.

        Returns
        -------
        ndarray, shape (rows,)
        """
        windows = self._windows(X, runs)
        answers = self.estimator_.predict(windows)
        if self.smooth_ == 1:
            return answers
        if not hasattr(self.estimator_, "classes_"):
            return self._medians(windows, "values", answers)
        return self._voted(windows, "labels", answers, np.zeros(len(answers), np.intp))[0]

    def certify(self, X: Any, runs: Any = None, budget: int | None = None) -> Any:
        """Each row's label and radius, or its value and band.

        The radius counts sensors: whatever that many read, at any time, the label stays. A row
        without a full window behind it has radius 0, or a band without bounds. A sensor is *lost*
        while a gap is in its window, unless training windows often had one.

        Parameters
        ----------
        X, runs
            As for `predict`.
        budget : int, optional
            For a regressor, the number of sensors that may change. The default is `budget_`.

        Returns
        -------
        Certificate or Band
            The second is a regressor's.
        """
        windows = self._windows(X, runs)
        if not hasattr(self.estimator_, "classes_"):
            return self._band(windows, self.estimator_.certify, budget)
        if budget is not None:
            raise TypeError("A classifier's certify takes no budget. Compare its radii with one.")
        found = self.estimator_.certify(windows)
        label, radius, lost = found.label, found.radius, found.lost
        if (losses := self._losses(windows)) is not None:
            rows, unheeded, lost[rows], is_blind = losses
            radius[rows] = np.where(is_blind, 0, np.maximum(radius[rows] - unheeded, 0))
        is_full = windows.is_full
        radius *= is_full
        if self._is_detector:
            lost *= is_full
        if self.smooth_ > 1:
            label, radius = self._voted(windows, "verdicts", label, radius)
        return Certificate(label, radius, lost, self.threat_)

    def decision_function(self, X: Any, runs: Any = None) -> Array:
        """The scores behind the labels. With `smooth`, each is the median of the run's last.

        Parameters
        ----------
        X, runs
            As for `predict`.

        Returns
        -------
        ndarray, shape (rows,) or (rows, classes)
        """
        windows = self._windows(X, runs)
        return self._medians(windows, "scores", self.estimator_.decision_function(windows))

    def predict_proba(self, X: Any, runs: Any = None) -> Array:
        """Each class's probability. With `smooth`, it is from the run's median scores.

        Parameters
        ----------
        X, runs
            As for `predict`.

        Returns
        -------
        ndarray, shape (rows, classes)
        """
        windows = self._windows(X, runs)
        if self.smooth_ == 1 or self.estimator_.temperature_ is None:
            return self.estimator_.predict_proba(windows)
        scores = self._medians(windows, "scores", self.estimator_.decision_function(windows))
        return self.estimator_.rule_.probabilities(scores, self.estimator_.temperature_)

    def margin_band(self, X: Any, budget: int | None = None, runs: Any = None) -> Band:
        """`decision_function`, with bounds that no change to `budget` sensors can take it past.

        Parameters
        ----------
        X, runs
            As for `predict`.
        budget : int, optional
            The number of sensors that may change. The default is `budget_`.

        Returns
        -------
        Band
        """
        return self._band(self._windows(X, runs), self.estimator_.margin_band, budget)

    def explain(self, X: Any, runs: Any = None) -> Any:
        """What each sensor adds to the answer for each row's own window, before any smoothing.

        Parameters
        ----------
        X, runs
            As for `predict`.

        Returns
        -------
        Explanation or Breakdown
            The second is a regressor's.
        """
        windows = self._windows(X, runs)
        return self.estimator_.explain(windows)

    def overrulings(self, X: Any, runs: Any = None) -> Overrulings:
        """Where an erasure rule overruled its model on each row's own window, and who is to blame.

        Parameters
        ----------
        X, runs
            As for `predict`.

        Returns
        -------
        Overrulings
        """
        windows = self._windows(X, runs)
        return overrulings(self.estimator_, windows)

    def suspects(self, X: Any, runs: Any = None) -> Suspects:
        """The sensors of each window that disagree with the others, or are frozen or lost.

        A sensor is *frozen* if it reads one value for a whole window, where in training it hardly
        ever did. A row without a full window behind it has no other suspects than lost sensors.

        Parameters
        ----------
        X, runs
            As for `predict`.

        Returns
        -------
        Suspects
            A frozen or lost sensor scores infinity.
        """
        windows = self._windows(X, runs)
        found = self.estimator_.suspects(windows)
        is_early = ~windows.is_full
        found.score[is_early] = 0
        found.flagged[is_early] = False
        is_broken = windows.frozen_channels()
        if (gaps := windows.gaps(~self.schema_.often_missing)) is not None:
            is_broken |= gaps
        is_broken = self.units_.total(is_broken) > 0
        found.score[is_broken] = np.inf
        found.flagged[is_broken] = True
        return found

    def features(self, X: Any, runs: Any = None) -> Array:
        """What `estimator_` reads: the statistics of each row's window.

        Parameters
        ----------
        X, runs
            As for `predict`.

        Returns
        -------
        ndarray, shape (rows, features)
            In the order of `estimator_.feature_names_in_`.
        """
        return self._windows(X, runs).numbers()

    def with_threshold(self, threshold: float) -> Self:
        """A copy whose `estimator_` has this threshold.

        Parameters
        ----------
        threshold : float
            A finite number on the scale of `decision_function`.

        Returns
        -------
        Windowed
        """
        self._require_fitted()
        model = copy.copy(self)
        model.estimator_ = self.estimator_.with_threshold(threshold)
        return model

    def stream(self, max_runs: int | None = None) -> Stream:
        """A live monitor, which takes one row at a time and answers as `certify` would.

        Parameters
        ----------
        max_runs : int, optional
            How many runs it remembers. Past that it forgets the one that has been silent longest,
            which then starts afresh. By default, as many as fill 256 MB.

        Returns
        -------
        Stream
        """
        self._require_fitted()
        return Stream(self, max_runs)

    def _windows(self, X: Any, runs: Any, history: History | None = None) -> Windows:
        """The windows to answer. X may be those already."""
        self._require_fitted()
        if isinstance(X, Windows):
            if X.windowing is not self.windowing_ and not self.windowing_.matches(X.windowing):
                raise ValueError("These windows are another model's. Give this one its own stream.")
            return X
        X, runs = without_runs(X, runs, self.run_column_)
        if is_recordings(X):
            table, length = recordings_table(X, self.windowing_.length)
            return self.windowing_.of_recordings(
                self._unnamed(table), Runs.of(runs, len(table) // length)
            )
        table = self._table(X)
        windows = self.windowing_.of_log(table, Runs.of(runs, len(table)), history)
        if self._is_detector:  # Part of a window looks like no normal one, and would be an alarm.
            windows.data[~windows.is_full, 1] = 0
        return windows

    def _unnamed(self, table: Table) -> Table:
        """A table that can have no names for its columns, if it has as many as the model."""
        if table.width != self.schema_.width:
            raise ValueError(
                f"X has {table.width:,} channels, and the model reads {self.schema_.width:,}."
            )
        table.names = self.schema_.names
        return table

    def _losses(self, windows: Windows) -> tuple[Array, Array, Array, Array] | None:
        """The windows with a lost cell, or None.

        For each come the lost sensors that `estimator_` does not take at their worst, since their
        features skip the gap, then the count of all losses, and whether a trusted channel has one.
        """
        gaps = windows.gaps(self._watched)
        if gaps is None or not len(rows := np.flatnonzero(gaps.any(axis=1))):
            return None
        model = self.estimator_
        heeded, _ = model._fields(windows.take(rows), model.rule_.lost_units, small=True)
        is_lost = self.units_.total(gaps[rows]) > 0
        trusted = np.count_nonzero(gaps[rows][:, self.units_.trusted], axis=1)
        unheeded = np.count_nonzero(is_lost & ~heeded, axis=1)
        return rows, unheeded, unheeded + np.count_nonzero(heeded, axis=1) + trusted, trusted > 0

    def _band(self, windows: Windows, band_of: Callable[..., Band], budget: int | None) -> Band:
        budget = self._budget_or_own(budget)
        band = band_of(windows, budget)
        is_unbounded = ~windows.is_full
        if (losses := self._losses(windows)) is not None:
            rows, unheeded, _, is_blind = losses
            is_unbounded[rows[is_blind]] = True
            for more in np.unique(unheeded[unheeded > 0]).tolist():
                some = rows[unheeded == more]
                wider = band_of(windows.take(some), budget + more)
                band.low[some] = wider.low
                band.high[some] = wider.high
        band.low[is_unbounded] = -np.inf
        band.high[is_unbounded] = np.inf
        if self.smooth_ == 1:
            return band
        # A median cannot fall if none of its values does, so those of the bounds are bounds.
        together = np.stack([band.value, band.low, band.high], axis=1)
        return Band(*self._medians(windows, ("bands", budget), together).swapaxes(0, 1))

    def _recent(self, windows: Windows, what: Hashable, answers: Array) -> Trails:
        if windows.smoothing is None:
            return History(self.smooth_).extend(answers, windows.runs)
        return windows.smoothing((id(self.estimator_), what), answers)

    def _medians(self, windows: Windows, what: Hashable, answers: Array) -> Array:
        if self.smooth_ == 1:
            return answers
        return self._recent(windows, what, answers).medians(self.smooth_)

    def _voted(
        self, windows: Windows, what: str, label: Array, radius: Array
    ) -> tuple[Array, Array]:
        classes = self.estimator_.classes_
        verdicts = np.empty((len(label), 2), np.intp)
        verdicts[:, 0] = classes.searchsorted(label)
        verdicts[:, 1] = radius
        recent, places = self._recent(windows, what, verdicts)
        out = np.empty_like(verdicts)
        vote(frozen(recent), frozen(places), self.smooth_, np.zeros(len(classes), np.intp), out)
        return classes.take(out[:, 0]), out[:, 1]


def unwindowed(model: Any) -> Any:
    """The model within a windowed one, fitted if that is. Any other model is itself."""
    if not isinstance(model, WindowedPredictor):
        return model
    return model.estimator_ if "estimator_" in vars(model) else model.estimator


def without_runs(X: Any, runs: Any, usual_column: str | None = None) -> tuple[Any, Any]:
    """X without its column of runs, and each row's run, or None if all rows are of one."""
    name = runs if isinstance(runs, str) else usual_column
    if name is None:
        return X, runs
    X, column = split_column(X, name)
    if not isinstance(runs, str):
        return X, column if runs is None else runs
    if column is None:
        raise ValueError(
            f"runs is {name!r}, and X has no column of that name. Give each row's run instead."
        )
    return X, column
