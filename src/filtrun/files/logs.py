"""What a file needs to be read as a log: its runs, and its rows in the order of time."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.data.tables import factorize, factorize_text
from filtrun.files.columns import Notation, unfit_numbers, unfit_text
from filtrun.files.sources import folded, locate
from filtrun.windows.features import Windows
from filtrun.windows.predictor import WindowedPredictor
from filtrun.windows.runs import History, Runs

# What a column of subjects, machines or recordings is usually called.
SUBJECT_NAME = re.compile(
    r"(?i)(subject|patient|participant|person|user|speaker|machine|device|engine|unit|batch|lot|"
    r"session|run)[ _-]?(id|no|nr|number|name)?"
)

_WHOLE_WITH_POINT = re.compile(r"^([0-9]+)\.0$")

# Times are compared as text, in which the end of an hour or a month can be a step back too.
_MOST_STEPS_BACK = 0.4
_FEWEST_STEPS = 20
_ROWS_CHECKED = 2000


def runs_of(text: pl.Series) -> Runs:
    """Each row's run. R1 and r1, or 7 and 7.0, are one run, and an empty cell is in none."""
    index, spellings = factorize_text(text)
    # One gap makes pandas write 7 as 7.0. No other number is read, since 1.10 is not 1.1.
    plain = (_WHOLE_WITH_POINT.sub(r"\1", each.strip()).casefold() for each in [*spellings, ""])
    of_spelling, names = factorize([each or None for each in plain])
    return Runs.numbered(of_spelling[index], names)


class LogReader:
    """Makes a windowed model's windows of one batch of a file after another.

    Attributes
    ----------
    remarks : list of str
        What the user should be told of the runs.
    """

    def __init__(self, model: WindowedPredictor, source: str) -> None:
        self._column = model.run_column_
        self._stream = model.stream()
        self._source = source
        self._is_first = True
        self._span = model.windowing_.length + model.smooth_ - 1
        self._most_runs = self._stream.max_runs
        self._since_tear: History | None = None
        self.remarks: list[str] = []

    def windows(self, X: Any, others: pl.DataFrame) -> Windows:
        """The windows of the next rows. `others` has the columns that are no channels."""
        return self._stream.advance(X, self.runs(others))

    def in_doubt(self, runs: Runs, torn: Array) -> Array:
        """The mask of the next rows that are torn, or whose answer a torn line may belong in.

        Among several runs, nothing tells which of them a torn line was a row of.
        """
        if runs.of_row is None or (self._since_tear is None and not torn.any()):
            return torn
        doubted = torn.copy()
        for start, stop in pairwise([0, *np.flatnonzero(torn).tolist(), len(torn)]):
            if start < stop and torn[start]:
                self._since_tear = History(self._span, self._most_runs)
            if start < stop and self._since_tear is not None:
                rows = slice(start, stop)
                doubted[rows] |= (
                    self._since_tear.extend(torn[rows], runs.take(rows)).places[:, 1] < self._span
                )
        return doubted

    def runs(self, others: pl.DataFrame) -> Runs:
        """The runs of the next rows. The first are checked to be in time order."""
        runs = Runs()
        column = self._column
        if column is not None and folded(column) in map(folded, others.columns):
            runs = runs_of(others.to_series(locate([column], others.columns, self._source)[0]))
        elif column is not None and self._is_first:
            self.remarks.append(f"There is no column {column!r}, so all rows are taken as one run.")
        if self._is_first:
            require_time_order(others.get_columns(), runs, self._source)
        self._is_first = False
        return runs


def require_time_order(others: Sequence[pl.Series], runs: Runs, source: str) -> None:
    """Refuse a log whose first rows go back in time, by every column of timestamps that it has."""
    clocks = [
        column for column in (each.head(_ROWS_CHECKED) for each in others) if _is_time(column)
    ]
    if clocks and all(_goes_back(clock, runs) for clock in clocks):
        raise ValueError(
            f"A window needs rows in time order, oldest first, and those of {source} go back and "
            f"forth or backwards in {clocks[0].name!r}. Sort them by it. If they are of several "
            "machines, the model needs a column of runs. If it is not their time, remove it."
        )


def _is_time(text: pl.Series) -> bool:
    filled = text.drop_nulls()
    if len(filled) <= _FEWEST_STEPS or not filled.str.contains(r"^\s*[0-9]").all():
        return False
    if np.isnan(cells.number(filled[0])):
        return unfit_text(filled) == "timestamps"
    numbers = Notation().read(filled).values
    return "timestamps" in (unfit_numbers(text.name, each) for each in (numbers, numbers[::-1]))


def _goes_back(clock: pl.Series, runs: Runs) -> bool:
    run = np.zeros(len(clock), int) if runs.of_row is None else runs.of_row[: len(clock)]
    time = pl.col("time")
    before = time.shift().over("run")
    steps = pl.DataFrame({"time": clock, "run": run}).select(back=time < before, on=time > before)
    back, onward = steps.sum().row(0)
    return bool(back + onward >= _FEWEST_STEPS and back > _MOST_STEPS_BACK * (back + onward))
