"""The values that an attack or a fault may write, which any model of the same table can read.

A search numbers its candidate values alike in every column. An *option* is such a number: "the top
of the range", say, or "the value in the fifth real row". Plans hold options, so that one byte names
a value and a group can take a whole real row's.
"""

import datetime
import math
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse

from filtrun.arrays import Array
from filtrun.attacks.black_box import Function
from filtrun.data import cells, limits
from filtrun.data.cells import EXACT_WHOLE
from filtrun.data.schema import MissingCodes, Schema
from filtrun.data.tables import Table, factorize, is_frame
from filtrun.threat.enforcement import Changes, edited, encoded_cells, values_at
from filtrun.threat.threat_model import Threat, reachable

# The first options are marks: the ends of the real range, the extremes past them, and a gap.
LOW, HIGH, FLOOR, CEILING, GAP = range(5)
# Levels are spread over a column's distinct values, so that one of mostly zeros offers others.
_LEVELS = range(GAP + 1, GAP + 1 + 64)
# Each of these is one real row. Together with the others, they must fit a byte.
REAL = range(_LEVELS.stop, _LEVELS.stop + 128)
OPTIONS = REAL.stop

# How often each option is drawn. Most models are hurt most at the ends, and trees in between too.
_SHARES = np.empty(OPTIONS)
_SHARES[[LOW, HIGH]] = 0.15
_SHARES[[FLOOR, CEILING]] = 0.12
_SHARES[GAP] = 0.02
_SHARES[_LEVELS] = 0.22 / len(_LEVELS)
_SHARES[REAL] = 0.22 / len(REAL)
# Drawing a ticket is much quicker than drawing from the shares.
_TICKET_COUNT = 4096
_TICKET_PLACES = (np.arange(_TICKET_COUNT) + 0.5) / _TICKET_COUNT
_TICKETS = np.cumsum(_SHARES).searchsorted(_TICKET_PLACES).astype(np.uint8)

# For each option, the nearest that is within the real range.
SOFTER = np.arange(OPTIONS, dtype=np.uint8)
SOFTER[[FLOOR, CEILING]] = LOW, HIGH

DEFAULT_REACH = 1000.0
# Enough real rows to show each column's common values.
_SAMPLE_ROWS = 1024
# Trees convert their input to float32, and refuse what overflows it.
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)

# Enough to single out a few strict columns. Those still in doubt after that get real values only.
_MOST_PROBES = 64


@dataclass(frozen=True, eq=False)
class Capacity:
    """The limits of a table's types, with an entry for each column.

    Attributes
    ----------
    least, most : ndarray
        The range of the type.
    whole : ndarray of bool
        The type holds only whole numbers.
    nullable : ndarray of bool
        The type can hold a missing cell.
    """

    least: Array
    most: Array
    whole: Array
    nullable: Array

    @classmethod
    def of(cls, table: Table) -> Self:
        """The limits of this table's types."""
        index, types = factorize(_column_types(table))
        limits = [_limits(dtype, masked) for dtype, masked in types]
        return cls(*(np.array(field)[index] for field in zip(*limits, strict=True)))

    def nearest(self, values: Array, columns: Array | slice = slice(None)) -> Array:
        """The nearest values that these columns (by default, one of each) can hold."""
        rounded = np.where(self.whole[columns], np.rint(values), values)
        return rounded.clip(self.least[columns], self.most[columns])


def _column_types(table: Table) -> list[tuple[Any, bool]]:
    """Each column's NumPy type, and whether a mask of missing cells goes with it."""
    if is_frame(table.data, "polars"):
        return [(series.to_numpy().dtype, True) for series in table.data.clear()]
    if is_frame(table.data, "pandas"):
        return [_pandas_type(dtype) for dtype in table.data.dtypes]
    return [(table.data.dtype, False)] * table.width


def _pandas_type(dtype: Any) -> tuple[Any, bool]:
    if dtype.name.startswith("Sparse"):
        dtype = dtype.subtype
    return getattr(dtype, "numpy_dtype", dtype), not isinstance(dtype, np.dtype)


def _limits(dtype: Any, masked: bool) -> tuple[float, float, bool, bool]:
    """The fields of `Capacity` for one type."""
    if dtype.kind == "b":
        return 0.0, 1.0, True, masked
    if dtype.kind in "iu":
        least = max(float(np.iinfo(dtype).min), -EXACT_WHOLE)
        most = min(float(np.iinfo(dtype).max), EXACT_WHOLE)
        return least, most, True, masked
    most = float(np.finfo(dtype).max) if dtype.kind == "f" else math.inf
    return -most, most, False, True


def draw_options(rng: np.random.Generator, *shape: int) -> Array:
    """Random options of any kind."""
    return _TICKETS[rng.integers(_TICKET_COUNT, size=shape)]


def draw_real_options(rng: np.random.Generator, *shape: int) -> Array:
    """Random options that stand for real rows."""
    return rng.integers(REAL.start, REAL.stop, shape, np.uint8)


class CandidateValues:
    """The encoded value of each option in each column. The arguments are those of a `Domain`."""

    def __init__(self, schema: Schema, rows: Any, floor: Array, ceiling: Array, gaps: Array):
        self._rows = rows
        self._distinct, self._counts = _distinct_values(rows, schema)
        self._starts = np.cumsum(self._counts) - self._counts
        # A column that takes no gap gets a middling value in its place.
        gap = np.where(gaps, np.nan, self._distinct[self._starts + self._counts // 2])
        self._marks = np.vstack([schema.low, schema.high, floor, ceiling, gap])

    def values(self, options: Array, columns: Array) -> Array:
        """The value of each option, in the column beside it."""
        if sparse.issparse(self._rows):  # A table of every value would dwarf the rows.
            return self._work_out(options, columns)
        return self.table[options, columns]

    @cached_property
    def table(self) -> Array:
        """Every value, with a row for each option."""
        options, columns = np.indices((OPTIONS, len(self._counts)))
        return self._work_out(options.ravel(), columns.ravel()).reshape(OPTIONS, -1)

    def _work_out(self, options: Array, columns: Array) -> Array:
        options = options.astype(np.intp)
        values = self._marks[np.minimum(options, GAP), columns]

        level = (options >= _LEVELS.start) & (options < _LEVELS.stop)
        steps = (options[level] - _LEVELS.start) * self._counts[columns[level]] // len(_LEVELS)
        values[level] = self._distinct[self._starts[columns[level]] + steps]

        real = options >= REAL.start
        rows = (options[real] - REAL.start) % self._rows.shape[0]
        values[real] = values_at(self._rows, rows, columns[real])
        return values


def _distinct_values(rows: Any, schema: Schema) -> tuple[Array, Array]:
    """The sorted distinct values of each column in turn, and how many each column has.

    The low end of a column's range is always among them, and so are all its categories.
    """
    stored = sparse.coo_array(rows)
    present = ~np.isnan(stored.data)
    has_zeros = np.flatnonzero(np.bincount(stored.col, minlength=schema.width) < rows.shape[0])
    columns = [stored.col[present], has_zeros, np.arange(schema.width)]
    values = [stored.data[present], np.zeros(len(has_zeros)), schema.low]
    for column, categories in schema.categories.items():
        columns.append(np.full(len(categories), column))
        values.append(np.arange(len(categories), dtype=float))
    # NumPy sorts complex numbers by their real part, and then by the other.
    pairs = np.sort(np.concatenate(columns) + 1j * np.concatenate(values))
    pairs = pairs[np.append(True, pairs[1:] != pairs[:-1])]
    return pairs.imag.copy(), np.bincount(pairs.real.astype(np.intp))


@dataclass(frozen=True, eq=False)
class Domain:
    """For each column, in encoded form: real values, and how far past them a cell may go.

    Attributes
    ----------
    schema : Schema
        The categories, and the range of the real values.
    rows : ndarray or sparse array
        A sample of real rows, in random order.
    floor, ceiling : ndarray
        The extremes: the lowest and highest value that may be written.
    gaps : ndarray of bool
        The columns in which a cell may be made missing.
    nullable : ndarray of bool
        The columns whose type can hold a missing cell.
    channels : int or None
        If a row has the readings of so many channels at one time after another, how many.
    """

    schema: Schema
    rows: Any
    floor: Array
    ceiling: Array
    gaps: Array
    nullable: Array
    channels: int | None = None

    @classmethod
    def of(
        cls,
        table: Table,
        source: Table,
        reach: float,
        rng: np.random.Generator,
        own: Schema | None = None,
    ) -> Self:
        """What may be written to `table`: the values of `source`, and `reach` times beyond them.

        `own` is a filtrun model's schema, whose numeric columns and missing codes then hold.
        """
        _check(table, source, reach)
        capacity = Capacity.of(table)
        numeric = table.numeric if own is None else ~own.categorical | table.numeric
        codes = MissingCodes() if own is None else own.missing
        measured = _literal_schema(source, numeric, table.declared, codes)
        schema = replace(
            measured,
            names=table.names or source.names,
            keys=table.keys or source.keys,
            low=capacity.nearest(measured.low),
            high=capacity.nearest(measured.high),
            integer=measured.integer | capacity.whole,
        )
        sample = source.take(rng.permutation(len(source))[:_SAMPLE_ROWS])
        rows, gaps = _writable_rows(encoded_cells(sample, schema), schema, capacity)
        floor, ceiling = _extremes(schema, capacity, reach)
        return cls(schema, rows, floor, ceiling, gaps, capacity.nullable)

    @cached_property
    def candidates(self) -> CandidateValues:
        """The values that a search tries."""
        return CandidateValues(self.schema, self.rows, self.floor, self.ceiling, self.gaps)

    @cached_property
    def spread(self) -> Array:
        """Each column's standard deviation in the sample."""
        with np.errstate(all="ignore"):
            if sparse.issparse(self.rows):
                variance = self.rows.power(2).mean(axis=0) - self.rows.mean(axis=0) ** 2
            else:
                variance = np.ma.masked_invalid(self.rows).var(axis=0).filled(0)
            return np.nan_to_num(np.sqrt(variance))

    def require_writable(self, threat: Threat) -> None:
        """Refuse a column of dates that is not trusted: writing to it would change its type."""
        trusted = threat.units.trusted
        for column, values in self.schema.categories.items():
            dates = any(isinstance(each, datetime.date | datetime.timedelta) for each in values)
            if dates and not trusted[column]:
                raise ValueError(
                    f"Column {self.schema.labels[column]!r} holds dates, which an attack cannot "
                    "write. List it in trusted, or turn it into numbers."
                )


def _check(table: Table, source: Table, reach: float) -> None:
    if not (isinstance(reach, Real) and float(reach) >= 0):
        raise ValueError(f"reach must be a number, 0 or more, and is {reach!r}.")
    if source.width != table.width:
        raise ValueError(f"domain has {source.width} columns and X has {table.width}.")
    if source.names and table.names and source.names != table.names:
        raise ValueError("domain must have the same columns as X, in the same order.")


def _extremes(schema: Schema, capacity: Capacity, reach: float) -> tuple[Array, Array]:
    """The lowest and highest value to write to each column."""

    def writable(far: Array) -> Array:
        far = capacity.nearest(far.clip(-LARGEST_FLOAT32, LARGEST_FLOAT32))
        return np.where(schema.integer, np.trunc(far), far)

    below, above = map(writable, reachable(schema, reach))
    floor = np.where(schema.categorical, schema.low, np.minimum(below, schema.low))
    ceiling = np.where(schema.categorical, schema.high, np.maximum(above, schema.high))
    return floor, ceiling


def _writable_rows(rows: Any, schema: Schema, capacity: Capacity) -> tuple[Any, Array]:
    """Encoded rows with only values that can be written, and the columns that keep their gaps."""
    if sparse.issparse(rows):
        values = rows.data
        columns = rows.indices
        has_gaps = np.bincount(columns[np.isnan(values)], minlength=schema.width) > 0
    else:
        values = rows
        columns = slice(None)
        has_gaps = np.isnan(rows).any(axis=0)
    gaps = has_gaps & capacity.nullable
    stand_in = np.where(gaps, np.nan, schema.low)[columns]
    values[...] = np.where(np.isfinite(values), capacity.nearest(values, columns), stand_in)
    return rows, gaps


def _literal_schema(source: Table, numeric: Array, declared: Array, codes: MissingCodes) -> Schema:
    """A schema whose categories are spelled as in the table: another model may need " NA"."""
    categories = {}
    for column in np.flatnonzero(~numeric).tolist():
        spellings = _spellings(source, column)
        if declared[column] or not all(map(_is_number, spellings)):
            categories[column] = spellings
    return Schema.measured(source, categories, codes)


def _spellings(source: Table, column: int) -> tuple[Any, ...]:
    """One spelling of each of a column's values, from the commonest down."""
    index, values = source.distinct(column)
    counts = np.bincount(index, minlength=len(values))
    commonest_first = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    spellings: dict[cells.Literal, Any] = {}
    for place in commonest_first[: limits.CATEGORIES]:
        value = values[place]
        literal = cells.literal(value)
        is_plain_gap = literal is None and not isinstance(value, str | float)
        spellings.setdefault(literal, None if is_plain_gap else value)
    return tuple(spellings.values())


def _is_number(value: Any) -> bool:
    return value is None or (isinstance(value, Real) and not isinstance(value, bool))


def accepted_domain(domain: Domain, predict: Function, table: Table, threat: Threat) -> Domain:
    """The domain without the extremes that a model refuses, and with the gaps that it takes."""
    first_row = table.take(slice(0, 1))
    schema = domain.schema

    def accepted(values: Array, wanted: Array) -> Array:
        def takes(columns: Array) -> bool:
            changes = Changes(np.zeros_like(columns), columns, values[columns])
            return _answers(predict, edited(first_row, schema, changes))

        return passing_columns(takes, wanted & ~threat.units.trusted)

    below = accepted(domain.floor, domain.floor < schema.low)
    above = accepted(domain.ceiling, domain.ceiling > schema.high)
    new_gaps = accepted(np.full(schema.width, np.nan), domain.nullable & ~domain.gaps)
    return replace(
        domain,
        floor=np.where(below, domain.floor, schema.low),
        ceiling=np.where(above, domain.ceiling, schema.high),
        gaps=domain.gaps | new_gaps,
    )


def _answers(predict: Function, data: Any) -> bool:
    with warnings.catch_warnings(action="ignore"):
        try:
            predict(data)
        except Exception:  # Each library has its own kind of refusal.
            return False
    return True


def passing_columns(test: Callable[[Array], bool], wanted: Array) -> Array:
    """The wanted columns that pass a test of several at once, by halving those that fail."""
    passed = np.zeros(len(wanted), bool)
    waiting = deque([np.flatnonzero(wanted)] if wanted.any() else [])
    for _ in range(_MOST_PROBES):
        if not waiting:
            break
        columns = waiting.popleft()
        if test(columns):
            passed[columns] = True
        elif len(columns) > 1:
            waiting.extend(np.array_split(columns, 2))
    return passed
