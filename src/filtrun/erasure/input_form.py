"""Encoded rows, written as a user's model takes them: in its container, types and categories.

A model may raise on infinity, a gap or a category that it does not know. So each cell is first
*tamed* to a value that the model is known to take. That depends on no other cell.
"""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from importlib import import_module
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.domain import DEFAULT_REACH, LARGEST_FLOAT32, Capacity
from filtrun.data.schema import Schema
from filtrun.data.tables import SparseTable, Table, as_table, is_frame
from filtrun.threat.threat_model import reachable

# A column that takes only what it has seen may be one of codes, if it has up to this many values.
_MOST_CODES = 256


@dataclass(frozen=True)
class Column:
    """How one column is written.

    Attributes
    ----------
    name : str or int
        Its name in a frame.
    dtype : str
        The name of its type.
    categories : list or None
        Those that its type declares.
    ordered : bool
        Whether they have an order.
    low, high : float
        A number is clipped to this range.
    whole : bool
        Whether it is rounded.
    gap : float
        The encoded value that a gap becomes, which is NaN if the model takes gaps.
    levels : list of float
        If the column has only certain values, their encoded forms in order. The nearest is taken.
    cells : list
        What is written for each level, and then for a gap if the model takes one.
    """

    name: Any
    dtype: str
    categories: list[Any] | None = None
    ordered: bool = False
    low: float = -math.inf
    high: float = math.inf
    whole: bool = False
    gap: float = math.nan
    levels: list[float] = field(default_factory=list)
    cells: list[Any] = field(default_factory=list)


class InputForm:
    """The rows that a model takes.

    Parameters
    ----------
    container : {"array", "sparse", "pandas", "polars"}
        What holds them.
    columns : sequence of Column
        How each column is written.
    """

    def __init__(self, container: str, columns: Sequence[Column]) -> None:
        if container not in ("array", "sparse", "pandas", "polars"):
            raise ValueError(f"A model's rows cannot be held in {container!r}.")
        self.container = container
        self.columns = list(columns)
        self._low, self._high, self._whole, self._gap = (
            np.array([getattr(column, name) for column in columns])
            for name in ("low", "high", "whole", "gap")
        )
        self._midpoints = {
            j: np.divide(column.levels[:-1], 2) + np.divide(column.levels[1:], 2)
            for j, column in enumerate(columns)
            if column.cells
        }
        types = {column.dtype for column in columns}
        self._is_uniform = len(types) == 1 and types <= {"float32", "float64", "Float32", "Float64"}
        self.dtype = np.float32 if types <= {"float32", "Float32"} else np.float64

    def __getstate__(self) -> dict[str, Any]:
        # skops cannot store a series.
        return {name: value for name, value in vars(self).items() if name != "_typed_levels"}

    @classmethod
    def of(cls, table: Table, schema: Schema, present: Callable[[Any], Any] | None = None) -> Self:
        """The form of some training rows, which lets through any value that their types can hold.

        `present` turns the rows into those that the model takes, if they are not that already.
        """
        encoded = schema.encode(table)
        shown = table if present is None else as_table(present(table.data))
        capacity = Capacity.of(shown)
        far_low, far_high = reachable(schema, DEFAULT_REACH)
        low = np.minimum(schema.low, far_low.clip(-LARGEST_FLOAT32)).clip(capacity.least)
        high = np.maximum(schema.high, far_high.clip(None, LARGEST_FLOAT32)).clip(
            None, capacity.most
        )
        columns = []
        for j, column in enumerate(_typed_columns(shown)):
            values = encoded[:, j]
            cells = None if shown.numeric[j] and j not in schema.categories else _cells(shown, j)
            is_text = cells is not None and any(isinstance(cell, str) for cell in cells)
            if cells is not None and (is_text or j in schema.categories):
                columns.append(_with_levels(column, values, cells))
                continue
            gap = math.nan if capacity.nullable[j] else _typical(values)
            whole = bool(capacity.whole[j])
            columns.append(replace(column, low=low[j], high=high[j], whole=whole, gap=gap))
        form = cls(_container(shown), columns)
        _require_writable(form)
        return form

    def strict(self, encoded: Array, seen_only: Array, no_gaps: Array) -> "InputForm":
        """The form in which some columns keep to their training values, and some have no gaps."""
        columns = list(self.columns)
        for j in np.flatnonzero(seen_only | no_gaps).tolist():
            column = columns[j]
            if no_gaps[j]:
                column = replace(column, gap=_typical(encoded[:, j]))
            if seen_only[j] and not column.cells:
                seen = np.unique(_finite(encoded[:, j])).tolist()
                column = replace(column, low=seen[0], high=seen[-1])
                if len(seen) <= _MOST_CODES:
                    cells = [*seen, math.nan] if math.isnan(column.gap) else seen
                    column = replace(column, levels=seen, cells=cells)
            columns[j] = column
        return InputForm(self.container, columns)

    def with_floats(self) -> "InputForm":
        """The form in which each column of integers is one of floats."""
        name = "Float64" if self.container == "polars" else "float64"
        return InputForm(
            self.container,
            [
                replace(column, dtype=name, whole=False)
                if column.dtype.lower().startswith(("int", "uint"))
                else column
                for column in self.columns
            ],
        )

    def to_array(self) -> Array:
        """The form as the bytes of JSON."""
        content = {"container": self.container, "columns": list(map(asdict, self.columns))}
        return np.frombuffer(json.dumps(content, default=_plain).encode(), np.uint8)

    @classmethod
    def from_array(cls, content: Array) -> Self:
        """The form that `to_array` wrote."""
        form = json.loads(content.tobytes(), object_hook=_cell)
        return cls(form["container"], [Column(**column) for column in form["columns"]])

    def tamed(self, X: Array) -> Array:
        """A copy of some encoded rows, with every number in its column's range."""
        cells = np.where(np.isnan(X), self._gap, X)
        cells.clip(self._low, self._high, out=cells)
        if self._whole.any():
            np.rint(cells, out=cells, where=self._whole)
        return np.ascontiguousarray(cells, self.dtype)

    def written(self, X: Array) -> Any:
        """Tamed rows in the model's container."""
        if self.container == "array" or self.container == "sparse":
            return self._array(X)
        library = import_module(self.container)
        names = [column.name for column in self.columns]
        if self._is_uniform and not self._midpoints:
            if self.container == "polars":
                return library.DataFrame(X, names, orient="row", nan_to_null=True)
            if self.columns[0].dtype.islower():
                return library.DataFrame(X, columns=names, copy=False)
        typed, take = _WRITERS[self.container]
        by_column = np.asfortranarray(X)
        series = {}
        for j, column in enumerate(self.columns):
            cells = by_column[:, j]
            if column.cells:
                series[column.name] = take(library, self._typed_levels[j], self._places(j, cells))
            else:
                series[column.name] = typed(library, column, cells)
        return library.DataFrame(series)

    @cached_property
    def _typed_levels(self) -> dict[int, Any]:
        """The `cells` of the columns that have some, in their types. Typing is slow in pandas."""
        library = import_module(self.container)
        typed, _ = _WRITERS[self.container]
        columns = ((j, self.columns[j]) for j in self._midpoints)
        return {j: typed(library, column, column.cells) for j, column in columns}

    def _array(self, X: Array) -> Any:
        dtype = np.dtype(self.columns[0].dtype)
        if self._midpoints:
            out = np.empty(X.shape, dtype)
            for j, column in enumerate(self.columns):
                cells = X[:, j]
                if column.cells:
                    cells = np.array(column.cells, dtype)[self._places(j, cells)]
                out[:, j] = cells
        else:
            out = X.astype(dtype, copy=False)
        return out if self.container == "array" else import_module("scipy.sparse").csr_matrix(out)

    def _places(self, column: int, cells: Array) -> Array:
        """Each cell's place among its column's `cells`."""
        nearest = np.searchsorted(self._midpoints[column], cells)
        return np.where(np.isnan(cells), len(self.columns[column].cells) - 1, nearest)


def _require_writable(form: InputForm) -> None:
    """Refuse a column of categories whose type cannot be built again from its description."""
    for column in (each for each in form.columns if each.cells):
        try:
            again = InputForm.from_array(InputForm(form.container, [column]).to_array())
            again.written(again.tamed(np.zeros((1, 1))))
        except (TypeError, ValueError):
            raise TypeError(
                f"Column {column.name!r} has the type {column.dtype}, with cells such as "
                f"{column.cells[0]!r}, which cannot be handed to a wrapped model. Give it as text, "
                "numbers or categories of those, and convert it inside the model."
            ) from None


def _container(table: Table) -> str:
    if isinstance(table, SparseTable):
        return "sparse"
    return next((name for name in ("pandas", "polars") if is_frame(table.data, name)), "array")


def _typed_columns(table: Table) -> list[Column]:
    """Each column, with only its name and its type."""
    container = _container(table)
    if container == "pandas":
        return [
            Column(name, "category", dtype.categories.tolist(), bool(dtype.ordered))
            if dtype.name == "category"
            else Column(name, str(dtype))
            for name, dtype in table.data.dtypes.items()
        ]
    if container == "polars":
        return [
            Column(name, "Enum", dtype.categories.to_list())
            if str(dtype.base_type()) == "Enum"
            else Column(name, str(dtype.base_type()))
            for name, dtype in table.data.schema.items()
        ]
    return [Column(j, str(table.data.dtype)) for j in range(table.width)]


def _cells(table: Table, column: int) -> list[Any]:
    """A column's cells as the user has them."""
    if is_frame(table.data, "pandas"):
        return table.data.iloc[:, column].tolist()
    if is_frame(table.data, "polars"):
        return table.data.to_series(column).to_list()
    return table.numbers(np.array([column]))[:, 0].tolist()


def _with_levels(column: Column, encoded: Array, cells: list[Any]) -> Column:
    """A column that is written only with cells that training saw."""
    # A gap comes last.
    values, first, counts = np.unique(encoded, return_index=True, return_counts=True)
    levels = values[~np.isnan(values)].tolist()
    gap = math.nan if np.isnan(values[-1]) else levels[counts.argmax()]
    return replace(column, gap=gap, levels=levels, cells=[cells[row] for row in first.tolist()])


def _finite(values: Array) -> Array:
    """A column's finite values, or a 0 if it has none."""
    finite = values[np.isfinite(values)]
    return finite if len(finite) else np.zeros(1)


def _typical(values: Array) -> float:
    return float(np.quantile(_finite(values).astype(np.float64), 0.5, method="lower"))


def _plain(cell: Any) -> Any:
    if isinstance(cell, np.generic):
        return cell.item()
    if type(cell).__name__ in ("NAType", "NaTType"):
        return None
    if type(cell).__name__ == "Interval":
        return {"left": cell.left, "right": cell.right, "closed": cell.closed}
    raise TypeError(f"JSON cannot hold {cell!r}.")


def _cell(fields: dict[str, Any]) -> Any:
    """What `_plain` made an object of."""
    return import_module("pandas").Interval(**fields) if "closed" in fields else fields


def _pandas_cells(pandas: Any, column: Column, cells: Any) -> Any:
    """A list or an array of cells, in a column's type."""
    dtype = column.dtype
    if isinstance(cells, np.ndarray) and cells.dtype.name == dtype:
        return cells  # A series costs more to make than a short table takes to answer.
    if column.categories is not None:
        dtype = pandas.CategoricalDtype(column.categories, column.ordered)
    return pandas.Series(cells, dtype=object if isinstance(cells, list) else None).astype(dtype)


def _polars_cells(polars: Any, column: Column, cells: Any) -> Any:
    """A list or an array of cells, in a column's type."""
    dtype = getattr(polars, column.dtype)
    if column.categories is not None:
        dtype = polars.Enum(column.categories)
    return polars.Series(cells, nan_to_null=True, strict=False).cast(dtype)


def _pandas_take(pandas: Any, cells: Any, places: Array) -> Any:
    return pandas.Series(cells.array.take(places), dtype=cells.dtype, copy=False)


def _polars_take(polars: Any, cells: Any, places: Array) -> Any:
    return cells.gather(places)


_WRITERS = {"pandas": (_pandas_cells, _pandas_take), "polars": (_polars_cells, _polars_take)}
