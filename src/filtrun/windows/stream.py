"""A windowed model that takes a log as it comes."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.data.cells import is_gap
from filtrun.data.tables import as_table
from filtrun.windows.features import Windows, is_recordings
from filtrun.windows.runs import History, Runs, Trails

# A stream keeps as many runs as fill this, with so many bytes for each beyond its numbers.
_STREAM_BYTES = 2**28
_BYTES_A_RUN = 1024
_NUMBER_BYTES = 8
# A stream may smooth a band of scores, which has three numbers for each class, and the scores.
_ANSWERS_A_CLASS = 5


class Stream:
    """A windowed model that remembers the last rows of each run. `Windowed.stream` makes one.

    Its answers are those that `certify` gives for the whole log. It is for one thread.

    Attributes
    ----------
    max_runs : int
        How many runs it remembers.

    Examples
    --------
    >>> import numpy as np
    >>> from filtrun import ClippedClassifier, Windowed
    >>> y = np.repeat([0, 1], 100)
    >>> log = np.random.default_rng(0).normal(size=(200, 5)) + 4 * y[:, None]
    >>> live = Windowed(ClippedClassifier(budget=1), length=3).fit(log, y).stream()
    >>> [live.push(row, run="pump 7").radius.item() > 0 for row in log[:4]]
    [False, False, True, True]
    """

    def __init__(self, model: Any, max_runs: int | None) -> None:
        if max_runs is None:
            answers = _ANSWERS_A_CLASS * len(getattr(model, "classes_", [None])) * model.smooth_
            numbers = model.windowing_.length * model.schema_.width + answers
            max_runs = max(_STREAM_BYTES // (_NUMBER_BYTES * numbers + _BYTES_A_RUN), 1)
        if not limits.whole_number(max_runs, "max_runs"):
            raise ValueError("max_runs must be 1 or more.")
        self._model = model
        self.max_runs = max_runs
        self._readings = History(model.windowing_.length, max_runs)
        self._answers: dict[Hashable, History] = defaultdict(
            partial(History, model.smooth_, max_runs)
        )
        self._advances = 0
        self._answered: Counter[Hashable] = Counter()  # the advances that each history has had
        self._has_named_runs = False

    def push(self, row: Any, run: Hashable = None) -> Any:
        """Take a run's next row, and certify it.

        Parameters
        ----------
        row : dict, sequence of cells, or data frame of one row
            The readings: by name, or in the order of the training columns.
        run : hashable, optional
            The row's run. By default it is the dict's own, if the model knows a column of runs.

        Returns
        -------
        Certificate or Band
            With one row.
        """
        model = self._model
        if hasattr(row, "columns"):
            if len(row) != 1:
                raise ValueError(
                    f"push takes one row, and this frame has {len(row):,}. See advance."
                )
            return model.certify(self.advance(row, None if run is None else [run]))
        if hasattr(row, "to_dict") and model.schema_.names:  # A series of pandas'.
            row = row.to_dict()
        is_unknown = run is not None and is_gap(run)
        if not isinstance(row, Mapping):
            table = model._unnamed(as_table(row[None] if isinstance(row, np.ndarray) else [row]))
        else:
            table = model._table(row)
            if run is None:
                self._has_named_runs |= model.run_column_ in row
                run = row.get(model.run_column_)
                is_unknown = self._has_named_runs and is_gap(run)
        runs = Runs((), np.zeros(1, np.intp)) if is_unknown else Runs((run,))
        return model.certify(self.advance(table, runs))

    def advance(self, X: Any, runs: Any = None) -> Windows:
        """Take some more rows, and give their windows, which the model's methods take as X.

        With `smooth`, a method that is called on these must be called on all the stream's windows.

        Parameters
        ----------
        X, runs
            As for the model's `predict`. X is a log.

        Returns
        -------
        table
        """
        if is_recordings(X):
            raise ValueError("A stream takes the rows of a log, and X is rows × channels × time.")
        if isinstance(X, Windows):
            raise ValueError("These rows are windows already. Give the stream each row once.")
        windows = self._model._windows(X, runs, self._readings)
        if self._model.smooth_ > 1:
            windows.smoothing = partial(self._recent, self._advances, windows.runs, {})
        self._advances += 1
        return windows

    def _recent(
        self,
        advance: int,
        runs: Runs,
        known: dict[Hashable, Trails],
        what: Hashable,
        answers: Array,
    ) -> Trails:
        """The trails of one kind of answer to one advance. A second call remembers nothing more."""
        if what not in known:
            if self._answered[what] != advance:
                raise ValueError(
                    "A smoothed answer rests on those before it, and this method was not called, "
                    "with this budget, on all of the stream's earlier windows. Call it after every "
                    "advance, or give it a stream of its own."
                )
            known[what] = self._answers[what].extend(answers, runs)
            self._answered[what] += 1
        return known[what]

    def forget(self, run: Hashable = None) -> None:
        """Let a run start afresh, as after a pause in its log.

        Parameters
        ----------
        run : hashable, optional
            The run, as `push` was given it.
        """
        for history in (self._readings, *self._answers.values()):
            history.forget(run)
