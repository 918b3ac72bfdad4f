"""What a file needs to be read as a log: its runs, and its rows in the order of time."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from filtrun.data import cells
from filtrun.data.tables import factorize, factorize_text
from filtrun.files.columns import Notation, unfit_numbers, unfit_text
from filtrun.files.sources import folded, locate
from filtrun.files.targets import loosely
from filtrun.windows.features import Windows
from filtrun.windows.predictor import WindowedPredictor
from filtrun.windows.runs import Runs

# What a column of subjects, machines or recordings is usually called.
SUBJECT_NAME = re.compile(
    r"(?i)(subject|patient|participant|person|user|speaker|machine|device|engine|unit|batch|lot|"
    r"session|run)[ _-]?(id|no|nr|number|name)?"
)

# Times are compared as text, in which the end of an hour or a month can be a step back too.
_MOST_STEPS_BACK = 0.4
_FEWEST_STEPS = 20
_ROWS_CHECKED = 2000


def runs_of(text: pl.Series) -> Runs:
    """Each row's run. R1 and r1, or 7 and 7.0, are one run, and an empty cell is in none."""
    index, spellings = factorize_text(text)
    stripped = [*(each.strip() for each in spellings), ""]
    of_spelling, names = factorize([loosely(each) if each else None for each in stripped])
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
        self.remarks: list[str] = []

    def windows(self, X: Any, others: pl.DataFrame) -> Windows:
        """The windows of the next rows. `others` has the columns that are no channels."""
        return self._stream.advance(X, self.runs(others))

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
    return unfit_numbers(text.name, Notation().read(filled).values) == "timestamps"


def _goes_back(clock: pl.Series, runs: Runs) -> bool:
    run = np.zeros(len(clock), int) if runs.of_row is None else runs.of_row[: len(clock)]
    time = pl.col("time")
    before = time.shift().over("run")
    steps = pl.DataFrame({"time": clock, "run": run}).select(back=time < before, on=time > before)
    back, onward = steps.sum().row(0)
    return bool(back + onward >= _FEWEST_STEPS and back > _MOST_STEPS_BACK * (back + onward))
