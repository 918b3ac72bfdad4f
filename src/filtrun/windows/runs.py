"""Runs, which are the machines or recordings of a log, and the rows that lie behind each row."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.data.cells import is_gap
from filtrun.data.tables import are_dicts, factorize, is_frame

# The median of several rows is taken of about this many numbers at a time.
_CELLS_AT_ONCE = 2**18


class Runs(NamedTuple):
    """The run of each of some rows.

    Attributes
    ----------
    names : sequence
        What the user calls the runs.
    of_row : ndarray of int, or None
        Each row's place in `names`, or None if all rows are in the first. A row whose run is not
        known has a place of its own past the end, and so is behind no other row.
    """

    names: Sequence[Hashable] = (None,)
    of_row: Array | None = None

    @classmethod
    def of(cls, runs: Any, rows: int) -> "Runs":
        """The runs of so many rows, from a value for each or None."""
        if runs is None or isinstance(runs, Runs):
            return runs or cls()
        # A list keeps its own types: NumPy would spell a gap among words as "nan".
        values = np.asarray(runs, object if isinstance(runs, list | tuple) else None)
        if values.shape != (rows,):
            raise ValueError(
                f"runs needs one value for each of the {rows:,} rows, and has shape {values.shape}."
            )
        return cls.numbered(*factorize(values.tolist()))

    @classmethod
    def numbered(cls, index: Array, names: Sequence[Hashable]) -> "Runs":
        """The runs of rows that have these places in a list of names, of which some are gaps."""
        is_unknown = np.array([is_gap(name) for name in names], bool)[index]
        index[is_unknown] = len(names) + np.arange(np.count_nonzero(is_unknown))
        return cls(names, index)

    def take(self, rows: slice | Array) -> "Runs":
        """The runs of some of the rows."""
        return self if self.of_row is None else Runs(self.names, self.of_row[rows])


class Trails(NamedTuple):
    """Some rows, each with those just before it in its run.

    Attributes
    ----------
    values : ndarray
        The rows, run by run and in time order.
    places : ndarray of int, shape (trails, 2)
        The row of `values` that each trail ends with, and its *depth*: how many rows it has.
    """

    values: Array
    places: Array

    def rows(self, length: int) -> Array:
        """The rows of each trail, from the oldest. A short one repeats its first at the start."""
        ends, depths = self.places.T
        return ends[:, None] - np.minimum(np.arange(length)[::-1], depths[:, None] - 1)

    def medians(self, length: int) -> Array:
        """The median of each trail. Of two middle values it is the lower."""
        out = np.empty((len(self.places), *self.values.shape[1:]))
        step = 1 + _CELLS_AT_ONCE // (length * self.values[0].size)
        for start in range(0, len(out), step):
            part = Trails(self.values, self.places[start : start + step])
            depths = part.places[:, 1]
            recent = self.values[part.rows(length)]
            recent[np.arange(length) < length - depths[:, None]] = np.inf
            recent.sort(axis=1)
            out[start : start + step] = recent[np.arange(len(recent)), (depths - 1) // 2]
        return out


class History:
    """Gives each new row its trail of up to `length` rows.

    It remembers the end of up to `most_runs` runs from one call to the next, and forgets first the
    one that has been silent longest.
    """

    def __init__(self, length: int, most_runs: int = 0) -> None:
        self.length = length
        self.most_runs = most_runs
        self._tails: OrderedDict[Hashable, Array] = OrderedDict()

    def extend(self, values: Array, runs: Runs) -> Trails:
        """The trails of some new rows, which are in time order within each run."""
        if runs.of_row is None:
            return self._extend_one(values, runs.names[0])
        # In the order of their last rows, which is the order in which runs fall silent.
        newest_first, found_at = np.unique(runs.of_row[::-1], return_index=True)
        present = newest_first[np.argsort(-found_at)]
        named = present[present < len(runs.names)].tolist() if self.most_runs else []
        tails = {run: self._tails.pop(runs.names[run], values[:0]) for run in named}
        sizes = [len(tail) for tail in tails.values()]
        index = np.concatenate([np.repeat(np.array(named, np.intp), sizes), runs.of_row])
        if any(sizes):
            values = np.concatenate([*tails.values(), values])

        order = np.argsort(index, kind="stable")
        if (np.diff(index) < 0).any():
            index = index[order]
            values = values[order]
        ends = np.empty(len(order), np.intp)
        ends[order] = np.arange(len(order))
        ends = ends[sum(sizes) :]
        starts = index.searchsorted(runs.of_row)
        for run, start, stop in zip(
            named, index.searchsorted(named), index.searchsorted(named, "right"), strict=True
        ):
            self._remember(runs.names[run], values[start:stop])
        return Trails(values, np.column_stack([ends, np.minimum(ends - starts + 1, self.length)]))

    def forget(self, run: Hashable) -> None:
        """Let a run start afresh."""
        self._tails.pop(run, None)

    def _extend_one(self, values: Array, run: Hashable) -> Trails:
        places = np.empty((len(values), 2), np.intp)
        if (tail := self._tails.pop(run, None)) is not None:
            values = np.concatenate([tail, values])
        if len(places) == 1:  # A live row has no time for arrays of one number.
            places[0] = len(values) - 1, len(values)
        else:
            places[:, 0] = np.arange(len(values) - len(places), len(values))
            np.minimum(places[:, 0] + 1, self.length, out=places[:, 1])
        if self.most_runs:
            self._remember(run, values)
        return Trails(values, places)

    def _remember(self, run: Hashable, values: Array) -> None:
        self._tails[run] = values[max(len(values) - self.length + 1, 0) :].copy()
        if len(self._tails) > self.most_runs:
            self._tails.popitem(last=False)


def split_column(X: Any, name: str) -> tuple[Any, Any]:
    """A data frame or a list of dicts without a column, and that column, or None if it has none."""
    if is_frame(X, "pandas"):
        return (X.drop(columns=name), X[name]) if name in X.columns else (X, None)
    if is_frame(X, "polars"):
        return (X.drop(name), X[name]) if name in X.columns else (X, None)
    if name in getattr(X, "column_names", ()):
        return X.drop_columns(name), X[name].to_pylist()
    rows = [X] if isinstance(X, Mapping) else X
    if are_dicts(X) and all(map(are_dicts, rows)) and any(name in row for row in rows):
        rest = [{key: cell for key, cell in row.items() if key != name} for row in rows]
        return rest, [row.get(name) for row in rows]
    return X, None
