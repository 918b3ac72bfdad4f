"""From the readings of a log to the features of its windows.

A *channel* is a column of the log. Each feature is a statistic of one channel within one window,
so whatever a sensor reads at any time, only its own features change.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data import limits
from filtrun.data.batching import blocks
from filtrun.data.cells import is_gap
from filtrun.data.column_kinds import is_often
from filtrun.data.schema import Schema, labels_of
from filtrun.data.tables import ArrayTable, Rows, Table, as_table, factorize
from filtrun.phrases import counted
from filtrun.threat.threat_model import Units, select_columns
from filtrun.windows.kernels.statistics import (
    LANES,
    STATISTICS,
    SUMMARY_SIZE,
    block_length,
    describe,
)
from filtrun.windows.runs import History, Runs, Trails

_SHAPE = ("roughness", "quarter 1", "quarter 2", "quarter 3", "quarter 4")
# A log's label is that of its newest row, and rests on levels. A recording has one label for all
# of its length, which rests more on how its channels move.
FOR_LOGS = ("last", "mean", "deviation", "minimum", "maximum", "step", *_SHAPE)
FOR_RECORDINGS = ("mean", "deviation", "range", "step", "early step", "late step", *_SHAPE)

# Where a frozen channel can rest: at the low end of its training range, elsewhere, at the top, or
# anywhere in a *standstill*, as when a plant is shut down.
RESTS = 4
_AT_LOW, _BETWEEN, _AT_HIGH, _IN_STANDSTILL = range(RESTS)
_MOVING = -1
# In a standstill over this share of the channels rest, beyond those that usually do, and so many.
_STANDSTILL_SHARE = 0.25
_FEWEST_IN_STANDSTILL = 3
# A channel that froze in fewer than this share of the training windows normally moves.
_SELDOM = 2e-4
_RANGE_AND_LEVEL = ("range", "last")


class Sensors(Units):
    """Units that are channels or groups of them, each with its readings at all times."""

    @classmethod
    def of(cls, units: Units) -> Self:
        """The same units, under this name."""
        return cls(units.of_column, units.names)

    @property
    def noun(self) -> str:
        return "sensors"


@dataclass(frozen=True, eq=False)
class Windowing:
    """All that decides a window's features, and what training saw of its channels.

    Attributes
    ----------
    schema : Schema
        The channels. One is `often_missing` if gaps are in many of its windows.
    units : Units
        The sensors, which are what a radius counts.
    length : int
        The rows of a window.
    statistics : tuple of str
        What is taken of each channel. The features are the first of these for every channel, then
        the second, and so on.
    rests : ndarray of bool, shape (4, channels)
        Whether a channel often stood still in training: at its lowest, in between, at its highest,
        and together with many others.
    """

    schema: Schema
    units: Units
    length: int
    statistics: tuple[str, ...]
    rests: Array

    def __post_init__(self) -> None:
        checked_length(self.length, "length")
        if not self.statistics or not set(self.statistics) <= set(STATISTICS):
            raise ValueError(f"A window has no statistics called {self.statistics!r}.")
        if self.rests.dtype != bool or self.rests.shape != (RESTS, self.schema.width):
            raise ValueError("The channels' rests do not agree with the channels.")
        limits.require(self.width, limits.COLUMNS, "features", "Select fewer channels.")
        for name, count in Counter(self.units.names).most_common(1):
            if count > 1:
                raise ValueError(f"{name!r} names a group and a channel outside it. Rename one.")

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.statistics) * self.schema.width

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Each feature's name, such as "heat: mean"."""
        return tuple(f"{name}: {each}" for each in self.statistics for name in self.schema.labels)

    @property
    def unit_settings(self) -> dict[str, Any]:
        """`groups` and `trusted` for a model of the features."""
        of_feature = np.tile(self.units.of_column, len(self.statistics)).tolist()
        groups = [self.units.names[unit] if unit >= 0 else None for unit in of_feature]
        trusted = np.tile(self.units.trusted, len(self.statistics))
        return {"groups": groups, "trusted": trusted if trusted.any() else None}

    def matches(self, other: "Windowing") -> bool:
        """Whether another gives the same features."""
        ours, theirs = ((each.length, each.names, each.schema.categories) for each in (self, other))
        return ours == theirs

    def of_log(self, table: Table, runs: Runs, history: History | None = None) -> "Windows":
        """A window for each row of a log. With a `history`, they reach back into earlier calls."""
        history = history or History(self.length)
        return Windows(self, history.extend(self._readings(table), runs), runs, stride=1)

    def of_recordings(self, table: Table, runs: Runs) -> "Windows":
        """A window for each recording, from a table that has one after another."""
        ends = np.arange(self.length - 1, len(table), self.length)
        places = np.column_stack([ends, np.full_like(ends, self.length)])
        return Windows(self, Trails(self._readings(table), places), runs, stride=self.length)

    def derive(self, trails: Trails, statistics: tuple[str, ...] | None = None) -> Array:
        """The features of some windows, or other statistics of them."""
        chosen = self._chosen if statistics is None else _places_of(statistics)
        size = len(trails.places) * len(chosen) * self.schema.width
        out = np.empty(size + LANES)
        cached = np.full(1 if len(trails.places) == 1 else 1 << self.length.bit_length(), -1)
        work = np.empty(len(STATISTICS) * LANES + len(cached) * SUMMARY_SIZE)
        readings, places = map(frozen, trails)
        describe(
            readings, places, self.length, block_length(self.length), chosen, work, cached, out
        )
        return out[:size].reshape(len(trails.places), len(chosen) * self.schema.width)

    @cached_property
    def _chosen(self) -> Array:
        return _places_of(self.statistics)

    @cached_property
    def _all_numeric(self) -> Array:
        return np.ones(self.width, bool)

    def _readings(self, table: Table) -> Array:
        return np.ascontiguousarray(self.schema.encode(table), np.float64)


def _places_of(statistics: tuple[str, ...]) -> Array:
    return frozen([STATISTICS.index(name) for name in statistics], np.intp)


class Windows(ArrayTable):
    """A table with a row for each window, whose features are derived when a model asks for them.

    Attributes
    ----------
    windowing : Windowing
        What the features are.
    readings : ndarray
        The encoded log. `data` has each window's place in it, as in `Trails`.
    runs : Runs
        Each window's run.
    stride : int
        How many readings lie from the end of one window of a run to the end of the next.
    smoothing : callable or None
        For a stream's windows: from a name for some answers to them, and those, to their `Trails`.
    """

    smoothing: Callable[[Hashable, Array], Trails] | None = None

    def __init__(self, windowing: Windowing, trails: Trails, runs: Runs, stride: int) -> None:
        self.windowing = windowing
        self.readings, self.data = trails
        self.runs = runs
        self.stride = stride
        self.names = windowing.names
        self.numeric = windowing._all_numeric

    @property
    def declared(self) -> Array:  # type: ignore[override]
        return ~self.numeric

    @property
    def width(self) -> int:
        return self.windowing.width

    @property
    def trails(self) -> Trails:
        """The readings of each window."""
        return Trails(self.readings, self.data)

    @property
    def is_full(self) -> Array:
        """The mask of the windows that have all of their rows."""
        return self.data[:, 1] == self.windowing.length

    def take(self, rows: Rows) -> Self:
        trails = Trails(self.readings, self.data[rows])
        return type(self)(self.windowing, trails, self.runs.take(rows), self.stride)

    def numbers(self, columns: Array | None = None) -> Array:
        features = self.windowing.derive(self.trails)
        return features if columns is None else features[:, columns]

    def to_learn_from(self) -> Table:
        """The features in an array. The last reading of a categorical channel is a category."""
        table = ArrayTable(self.numbers())
        table.names = self.names
        is_last = np.equal(self.windowing.statistics, "last")
        table.declared = np.outer(is_last, self.windowing.schema.categorical).ravel()
        table.numeric = ~table.declared
        return table

    def share_readings_with(self, others: Array) -> Array:
        """The mask of the full windows that have a reading in common with one of some others."""
        ends = self.data[:, 0]
        theirs = np.sort(ends[others])
        reach = self.windowing.length - 1
        return theirs.searchsorted(ends - reach) < theirs.searchsorted(ends + reach, "right")

    def gaps(self, channels: Array) -> Array | None:
        """The mask of each window's channels with a gap, among those of a mask. None has none."""
        is_missing = np.isnan(self.readings)
        if not is_missing.any() or not (channels := channels & is_missing.any(axis=0)).any():
            return None
        before = np.zeros((len(is_missing) + 1, np.count_nonzero(channels)), np.int32)
        np.cumsum(is_missing[:, channels], axis=0, out=before[1:])
        ends, depths = self.data.T
        found = np.zeros((len(self), len(channels)), bool)
        found[:, channels] = before[ends + 1] > before[ends + 1 - depths]
        return found

    def settled(self, smooth: int, bounded: bool = False) -> Array:
        """The mask of the rows whose last `smooth` windows are all there, and are full.

        With `bounded` they must also have lost no trusted cell, which leaves a band without bounds.
        """
        is_sound = self.is_full
        watched = self.windowing.units.trusted & ~self.windowing.schema.often_missing
        if bounded and (gaps := self.gaps(watched)) is not None:
            is_sound &= ~gaps.any(axis=1)
        sound, places = History(smooth).extend(is_sound, self.runs)
        before = np.append(0, np.cumsum(sound))
        ends, depths = places.T
        return before[ends + 1] - before[ends + 1 - depths] == smooth

    def rests(self) -> Array:
        """Where each channel stands still in each full window, apart from any standstill."""
        schema = self.windowing.schema
        found = np.full((len(self), schema.width), _MOVING, np.int8)
        for block in blocks(len(self), len(_RANGE_AND_LEVEL) * schema.width):
            both = self.windowing.derive(self.take(block).trails, _RANGE_AND_LEVEL)
            extent, level = np.hsplit(both, len(_RANGE_AND_LEVEL))
            at_an_end = [level == schema.low, level == schema.high]
            rest = np.select(at_an_end, [_AT_LOW, _AT_HIGH], _BETWEEN)
            found[block] = np.where(extent == 0, rest, _MOVING)
        found[~self.is_full] = _MOVING
        return found

    def frozen_channels(self) -> Array:
        """The mask of each window's channels that stand still, where in training they moved."""
        usual = self.windowing.rests
        rests = self.rests()
        is_frozen = (rests != _MOVING) & ~np.take_along_axis(usual, rests, axis=0)
        in_standstill = is_frozen & usual[_IN_STANDSTILL]
        together = in_standstill.sum(axis=1, keepdims=True)
        return is_frozen & ~(in_standstill & (2 * together > usual[_IN_STANDSTILL].sum()))


def _usual_rests(windows: Windows) -> Array:
    """`Windowing.rests`, from the windows of a training log."""
    rests = windows.rests()[windows.is_full]
    is_still = rests != _MOVING
    moves = is_still.mean(axis=0) < 1 / 2
    least = max(_STANDSTILL_SHARE * moves.sum(), _FEWEST_IN_STANDSTILL)
    is_standstill = np.count_nonzero(is_still & moves, axis=1) >= least
    rests[is_standstill[:, None] & is_still & moves] = _IN_STANDSTILL
    usual = np.array([np.mean(rests == rest, axis=0) > _SELDOM for rest in range(RESTS)])
    usual[_IN_STANDSTILL] &= ~usual[_BETWEEN]  # Such a channel is never frozen anyway.
    return usual


def checked_length(value: object, name: str) -> int:
    """A number of rows to look back over, if it is within the limit."""
    length = limits.whole_number(value, name)
    if not length:
        raise ValueError(f"{name} must be 1 or more.")
    limits.require(length, limits.WINDOW_ROWS, f"rows for {name}", "Thin out the log.")
    return length


def require_settled(is_settled: Array, windows: Windows, smooth: int, what: str = "row") -> None:
    """Refuse a log in which no row that counts has enough behind it, by a mask of those."""
    if not is_settled.any():
        needed = windows.windowing.length + smooth - 1 if windows.stride == 1 else smooth
        shorter = "window" if smooth == 1 else "window or less smoothing"
        raise ValueError(
            f"No {what} has the {needed:,} rows of its run behind it that an answer rests on. "
            f"Give longer runs, or use a shorter {shorter}."
        )


def labelled(y: Any, rows: int) -> tuple[Array, Array]:
    """y as a vector, and the mask of the rows that have a label or a target."""
    if hasattr(y, "to_list"):  # NumPy would turn a series of integers with gaps into floats.
        y = y.to_list() if "int" in str(y.dtype).lower() else y
    # A list keeps its own types: NumPy would spell a gap among words as "nan".
    has_gaps = isinstance(y, list) and any(map(is_gap, y))
    y = np.asarray(y, object if has_gaps else None)
    if y.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"X has {rows:,} rows and y has shape {y.shape}. Give one label a row.")
    y = y.ravel()
    if y.dtype != object:
        return y, y == y
    index, values = factorize(y.tolist())
    return y, ~np.array([is_gap(value) for value in values])[index]


def is_recordings(X: Any) -> bool:
    """Whether X is rows × channels × time, as an array or as a list of arrays."""
    if isinstance(X, list | tuple):
        return bool(X) and getattr(X[0], "ndim", 0) == 2
    return getattr(X, "ndim", 0) == 3


def recordings_table(X: Any, length: int | None) -> tuple[Table, int]:
    """Recordings as a log that has one after another, and the length of each."""
    if isinstance(X, list | tuple) and len({each.shape for each in X}) > 1:
        raise ValueError("The recordings differ in shape. Cut them to one length, or pad with NaN.")
    recordings = np.asanyarray(X)
    rows, channels, time = recordings.shape
    if length not in (None, time):
        raise ValueError(
            f"X is rows × channels × time, with {counted(time, 'step')} in time, and a window has "
            f"{length:,}. Cut the recordings to that, or give them as a log with runs."
        )
    # The kernel takes doubles, and one copy can both widen and transpose.
    dtype = np.float64 if recordings.dtype.kind == "f" else recordings.dtype
    by_time = recordings.transpose(0, 2, 1).astype(dtype, order="C")
    return as_table(by_time.reshape(rows * time, channels)), time


def training_windows(
    X: Any,
    runs: Any,
    length: int | None,
    groups: Any = None,
    trusted: Any = None,
    schema_of: Callable[[Table], Schema] | None = None,
) -> Windows:
    """The windows of a training log or of recordings, with a `Windowing` learned from them.

    `schema_of` is a model's own way to tell the kinds of a table's columns.
    """
    is_log = not is_recordings(X)
    if is_log and length is None:
        raise ValueError("A log needs a window: give length=, or X as rows × channels × time.")
    if length is not None:
        length = checked_length(length, "length")
    table, length = (as_table(X), length) if is_log else recordings_table(X, length)
    assert length is not None
    is_trusted = select_columns(trusted, labels_of(table), "trusted")
    schema = Schema.infer(table, is_trusted) if schema_of is None else schema_of(table)
    units = Units.build(schema.labels, groups, trusted)
    statistics = FOR_LOGS if is_log else FOR_RECORDINGS
    windowing = Windowing(schema, units, length, statistics, np.ones((RESTS, table.width), bool))
    if is_log:
        windows = windowing.of_log(table, Runs.of(runs, len(table)))
    else:
        windows = windowing.of_recordings(table, Runs.of(runs, len(table) // length))
    if not windows.is_full.any():
        longest = int(windows.data[:, 1].max())
        which = "the log" if runs is None else "the longest run"
        raise ValueError(
            f"A window of {length:,} rows is longer than {which}, which has {longest:,}. Use a "
            "shorter window."
        )
    schema = replace(schema, often_missing=_gaps_are_usual(windows))
    windows.windowing = replace(windowing, schema=schema, rests=_usual_rests(windows))
    return windows


def _gaps_are_usual(windows: Windows) -> Array:
    """The mask of the channels that have a gap in many windows, outages aside.

    A gap stays in view for a window's length, so one that is rare among rows may not be so here.
    """
    often = windows.windowing.schema.often_missing
    is_missing = np.isnan(windows.readings)
    is_outage = 2 * np.count_nonzero(is_missing & ~often, axis=1) > np.count_nonzero(~often)
    gaps = np.count_nonzero(is_missing[~is_outage], axis=0)
    return often | ((gaps > 1) & is_often(gaps * windows.windowing.length, len(is_missing)))
