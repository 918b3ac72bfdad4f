"""The values that an attack or a fault may write, which any model of the same table can read."""

import datetime
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse

from filtrun.arrays import Array
from filtrun.attacks.capacity import Capacity
from filtrun.attacks.palette import Palette
from filtrun.data import cells, limits
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.models.rule import reachable
from filtrun.threat.changes import encoded_cells
from filtrun.threat.threat_model import Threat

DEFAULT_REACH = 1000.0
# Enough real rows to show each column's common values.
_SAMPLE_ROWS = 1024
# Trees convert their input to float32, and refuse what overflows it.
_FLOAT32 = float(np.finfo(np.float32).max)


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
    """

    schema: Schema
    rows: Any
    floor: Array
    ceiling: Array
    gaps: Array
    nullable: Array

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
        codes = cells.MissingCodes() if own is None else own.missing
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
    def palette(self) -> Palette:
        """The values that a search tries."""
        return Palette(self.schema, self.rows, self.floor, self.ceiling, self.gaps)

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
        far = capacity.nearest(far.clip(-_FLOAT32, _FLOAT32))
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


def _literal_schema(
    source: Table, numeric: Array, declared: Array, codes: cells.MissingCodes
) -> Schema:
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
