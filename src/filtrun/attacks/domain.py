"""The values that an attack or a fault may write, which any model of the same table can read."""

import datetime
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data import cells, limits
from filtrun.data.schema import Schema
from filtrun.data.tables import Table, is_frame
from filtrun.models.rule import reachable
from filtrun.threat.enforcement import Changes
from filtrun.threat.units import Units

DEFAULT_REACH = 1000.0
_LEVELS = 64
_SAMPLE_ROWS = 1024
_PROBES = 64
# Trees convert their input to float32, and refuse what overflows it.
_FLOAT32 = float(np.finfo(np.float32).max)
# Whole numbers past this do not survive the trip through float64.
EXACT_WHOLE = 2.0**53

# How often each row of `Domain.palette` is drawn: ends, extremes, a gap, levels and real rows.
PALETTE_SHARES = np.repeat([0.15, 0.12, 0.02, 0.22 / _LEVELS], [2, 2, 1, 2 * _LEVELS])
# For each row of the palette, the nearest that is within range.
SOFTER = np.array([0, 1, 0, 1, *range(4, len(PALETTE_SHARES))], np.uint8)


@dataclass(frozen=True, eq=False)
class Domain:
    """For each column, in encoded form: real values, and how far past them a cell may go."""

    schema: Schema
    rows: Array  # a sample of real rows, in random order
    floor: Array
    ceiling: Array
    gaps: Array  # the columns in which a cell may be missing
    nullable: Array  # the columns whose type can hold a missing cell

    @classmethod
    def of(
        cls, table: Table, source: Table, reach: float, rng: Any, numeric: Array | None = None
    ) -> Self:
        """What may be written to `table`: the values of `source`, and `reach` times beyond them.

        `numeric` marks columns that hold numbers whatever their type says.
        """
        _check(table, source, reach)
        numeric = table.numeric if numeric is None else numeric | table.numeric
        schema = _literal_schema(source, numeric, table.declared)
        rows = schema.sample(source, rng.permutation(len(source))[:_SAMPLE_ROWS])
        least, most, whole, nullable = _capacities(table)

        def held(values: Array) -> Array:
            return np.clip(np.where(whole, np.rint(values), values), least, most)

        schema = replace(schema, low=held(schema.low), high=held(schema.high))
        floor, ceiling = (held(far.clip(-_FLOAT32, _FLOAT32)) for far in reachable(schema, reach))
        floor, ceiling = (np.where(schema.integer, np.trunc(far), far) for far in (floor, ceiling))
        floor = np.where(schema.categorical, schema.low, np.minimum(floor, schema.low))
        ceiling = np.where(schema.categorical, schema.high, np.maximum(ceiling, schema.high))
        gaps = np.isnan(rows).any(axis=0) & nullable
        rows = np.where(np.isfinite(rows), held(rows), np.where(gaps, np.nan, schema.low))
        return cls(schema, rows, floor, ceiling, gaps, nullable)

    @cached_property
    def palette(self) -> Array:
        """Values to try, with a column for each of the table's. `PALETTE_SHARES` names the rows."""
        schema, steps = self.schema, np.linspace(0, 1, _LEVELS, endpoint=False)
        ordered = np.sort(np.where(np.isnan(self.rows), schema.low, self.rows), axis=0)
        # Levels are spread over distinct values, so that a column of mostly zeros offers others.
        levels = np.empty((_LEVELS, schema.width))
        for j, column in enumerate(ordered.T):
            known = schema.categories.get(j)
            distinct = np.arange(len(known)) if known else np.unique(column)
            levels[:, j] = distinct[(steps * len(distinct)).astype(int)]
        gap = np.where(self.gaps, np.nan, ordered[len(ordered) // 2])
        real = self.rows[np.arange(_LEVELS) % len(self.rows)]
        return np.vstack([schema.low, schema.high, self.floor, self.ceiling, gap, levels, real])

    def require_writable(self, units: Units) -> None:
        """Refuse a column of dates that is not trusted: writing to it would change its type."""
        for column, values in self.schema.categories.items():
            dates = any(isinstance(each, datetime.date | datetime.timedelta) for each in values)
            if dates and not units.trusted[column]:
                raise ValueError(
                    f"Column {self.schema.labels[column]!r} holds dates, which an attack cannot "
                    "write. List it in trusted, or turn it into numbers."
                )

    def accepted_by(self, predict: Callable[[Any], Any], table: Table, units: Units) -> Self:
        """This domain with the extremes and gaps that a model takes, found by asking it."""
        row, schema = table.take(slice(0, 1)), self.schema

        def accepted(values: Array, wanted: Array) -> Array:
            def takes(columns: Array) -> bool:
                changes = Changes(np.zeros_like(columns), columns, values[columns])
                return _answers(predict, row.edited(schema.edits(*changes)))

            return _passing(takes, wanted & ~units.trusted)

        below = accepted(self.floor, self.floor < schema.low)
        above = accepted(self.ceiling, self.ceiling > schema.high)
        return replace(
            self,
            floor=np.where(below, self.floor, schema.low),
            ceiling=np.where(above, self.ceiling, schema.high),
            gaps=self.gaps | accepted(np.full(schema.width, np.nan), self.nullable & ~self.gaps),
        )


def _check(table: Table, source: Table, reach: float) -> None:
    if not (isinstance(reach, Real) and float(reach) >= 0):
        raise ValueError(f"reach must be a number, 0 or more, and is {reach!r}.")
    if source.width != table.width:
        raise ValueError(f"domain has {source.width} columns and X has {table.width}.")
    if source.names and table.names and source.names != table.names:
        raise ValueError("domain must have the same columns as X, in the same order.")


def _literal_schema(source: Table, numeric: Array, declared: Array) -> Schema:
    """A schema whose categories are spelled as in the table: another model may need " NA"."""
    categories = {}
    for column in np.flatnonzero(~numeric).tolist():
        index, values = source.distinct(column)
        counts = np.bincount(index, minlength=len(values))
        common = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        spellings: dict[cells.Meaning, Any] = {}
        for value in (values[i] for i in common[: limits.CATEGORIES]):
            is_gap = cells.meaning(value) is None and not isinstance(value, str | float)
            spellings.setdefault(cells.meaning(value), None if is_gap else value)
        if declared[column] or not all(map(_is_number, spellings.values())):
            categories[column] = tuple(spellings.values())
    return Schema.measured(source, categories)


def _is_number(value: Any) -> bool:
    return value is None or (isinstance(value, Real) and not isinstance(value, bool))


def _capacities(table: Table) -> tuple[Array, ...]:
    """What each column's type holds: its least and most, whole numbers only, and a gap."""
    if is_frame(table.data, "polars"):
        types = [(series.to_numpy().dtype, True) for series in table.data.clear()]
    elif is_frame(table.data, "pandas"):
        dense = [t.subtype if t.name.startswith("Sparse") else t for t in table.data.dtypes]
        types = [(getattr(t, "numpy_dtype", t), not isinstance(t, np.dtype)) for t in dense]
    else:
        types = [(table.data.dtype, False)] * table.width
    known = {pair: _capacity(*pair) for pair in set(types)}
    return tuple(map(np.array, zip(*(known[pair] for pair in types), strict=True)))


def _capacity(dtype: Any, masked: bool) -> tuple[float, float, bool, bool]:
    if dtype.kind == "b":
        return 0.0, 1.0, True, masked
    if dtype.kind in "iu":
        return (
            max(np.iinfo(dtype).min, -EXACT_WHOLE),
            min(np.iinfo(dtype).max, EXACT_WHOLE),
            True,
            masked,
        )
    most = float(np.finfo(dtype).max) if dtype.kind == "f" else math.inf
    return -most, most, False, True


def _answers(predict: Callable[[Any], Any], data: Any) -> bool:
    with warnings.catch_warnings(action="ignore"):
        try:
            predict(data)
        except Exception:  # Each library has its own kind of refusal.
            return False
    return True


def _passing(test: Callable[[Array], bool], wanted: Array) -> Array:
    """The wanted columns that pass a test of several at once, by halving those that fail."""
    passed, queue = np.zeros(len(wanted), bool), [np.flatnonzero(wanted)]
    for _ in range(_PROBES):
        if not queue or not len(columns := queue.pop(0)):
            break
        if test(columns):
            passed[columns] = True
        elif len(columns) > 1:
            queue += np.array_split(columns, 2)
    return passed
