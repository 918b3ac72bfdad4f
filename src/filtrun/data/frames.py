"""Tables over pandas and Polars frames. Neither library is imported unless the user's data is."""

import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.data.codebooks import Codebook
from filtrun.data.column_names import names_and_keys
from filtrun.data.tables import (
    NUMBER_KINDS,
    ArrayTable,
    Distinct,
    Edit,
    Rows,
    Table,
    array_table,
    check_shape,
    distinct_cells,
    factorize,
    fitted_values,
    is_frame,
    is_plain_array,
    written,
)

# Past this many declared categories, only those that the rows have are looked up.
_ALL_CATEGORIES = 64


def as_table(X: Any) -> Table:
    """The table of an array, a list of rows, a sparse matrix or a data frame."""
    if is_plain_array(X):  # Ruling out the other containers would cost as much as a row's answer.
        return check_shape(ArrayTable(X))
    if isinstance(X, Table):
        return X
    table: Table
    if is_frame(X, "pandas"):
        table = PandasTable(X)
    elif is_frame(X, "polars"):
        table = PolarsTable(X)
    elif _is_arrow(X):
        from filtrun.data.arrow_tables import polars_frame

        names_and_keys(X.column_names)  # Polars would rename a repeated name, or panic.
        table = PolarsTable(polars_frame(X))
    else:
        table = array_table(X)
        if hasattr(X, "columns"):  # Another library's frame.
            table.names, table.keys = names_and_keys(list(X.columns))
    return check_shape(table)


def _is_arrow(X: Any) -> bool:
    arrow = sys.modules.get("pyarrow")
    return arrow is not None and isinstance(X, (arrow.Table, arrow.RecordBatch))


class PandasTable(Table):
    """A pandas frame, with NumPy, nullable, Arrow or categorical types."""

    def __init__(self, frame: Any) -> None:
        self.data = frame
        self.names, self.keys = names_and_keys(frame.columns.tolist())
        index, types = factorize(frame.dtypes.tolist())
        self.numeric = np.array([kind.kind in NUMBER_KINDS for kind in types], bool)[index]
        self.declared = np.array([kind.name == "category" for kind in types], bool)[index]
        self._uniform = len(types) == 1 and isinstance(types[0], np.dtype)

    def _rows(self, rows: Rows) -> Any:
        return self.data.iloc[rows]

    def numbers(self, columns: Array | None = None) -> Array:
        frame = self.data if columns is None else self.data.iloc[:, columns]
        return frame.to_numpy() if self._uniform else frame.to_numpy(np.float64, na_value=np.nan)

    def distinct(self, column: int) -> Distinct:
        series = self.data.iloc[:, column]
        if self.declared[column]:
            index = series.array.codes
            values = series.array.categories
            if len(values) > _ALL_CATEGORIES:
                used, index = _used_categories(index, len(values))
                values = values[used]
        elif getattr(series.dtype, "storage", None) == "pyarrow":
            index, values = series.factorize()
        else:  # On Python strings, pandas' own factorize stops reading at a NUL and so joins cells.
            return distinct_cells(series.tolist())
        try:
            listed = values.tolist()
        except UnicodeDecodeError:  # Arrow does not check the text that it reads from a file.
            from filtrun.data.arrow_tables import cells_of

            listed = cells_of(values)
        return np.where(index < 0, np.intp(len(listed)), index), [*listed, None]

    def edited(self, edits: Iterable[Edit]) -> Any:
        out = self.data.copy()
        for column, rows, values in edits:
            out.isetitem(column, _edited_pandas(out.iloc[:, column], rows, values))
        return out

    def with_numbers(self, rows: Array, columns: Array, values: Array) -> Any:
        frame = self.data
        pandas = sys.modules["pandas"]
        if not self._uniform or not self.numeric.all() or type(frame) is not pandas.DataFrame:
            return None
        numbers = _written_in_own_type(frame.to_numpy(), rows, columns, values)
        if numbers is None:
            return None
        return pandas.DataFrame(numbers, frame.index, frame.columns, copy=False).__finalize__(frame)


def _written_in_own_type(numbers: Array, rows: Array, columns: Array, values: Array) -> Any:
    """A copy of a frame's numbers with new values, or None if some column would have to widen."""
    values = fitted_values(values, numbers.dtype)
    if values.dtype != numbers.dtype:
        return None
    return written(numbers.copy(order="K"), (rows, columns), values)


def _edited_pandas(series: Any, rows: Array, values: Array) -> Any:
    """A copy of a pandas column with `values` in these rows."""
    pandas = sys.modules["pandas"]
    kind = series.dtype
    if isinstance(kind, pandas.SparseDtype):
        new = _edited_pandas(series.sparse.to_dense(), rows, values)
        return new.astype(pandas.SparseDtype(new.dtype, kind.fill_value))
    if isinstance(kind, np.dtype):
        new = written(series.to_numpy(copy=True), rows, values)
        return pandas.Series(new, series.index, new.dtype)
    new = series.to_numpy(object, copy=True)
    gaps = pandas.isna(values)
    if kind.name == "category":
        new[rows] = _respelled(values, kind.categories.tolist())
        extra = pandas.Index(new[rows][~gaps]).unique().difference(kind.categories, sort=False)
        if len(extra):
            kind = series.cat.add_categories(extra).dtype
    elif kind.kind in NUMBER_KINDS:
        fitted = fitted_values(values[~gaps], kind.numpy_dtype)
        new[rows[gaps]] = None
        new[rows[~gaps]] = fitted
        if fitted.dtype != kind.numpy_dtype:
            kind = object if fitted.dtype == object else "Float64"
    else:
        new[rows] = [cells.spelled(value) for value in values]
        if not pandas.api.types.is_string_dtype(kind):
            kind = object
    return pandas.Series(new, series.index, kind)


def _respelled(values: Array, categories: Sequence[Any]) -> list[Any]:
    """Each value as the category that it is, or as it stands if it is none."""
    book = Codebook(categories)
    return [
        value if math.isnan(code) else categories[int(code)]
        for value, code in zip(values, map(book.code, values), strict=True)
    ]


class PolarsTable(Table):
    """A Polars frame."""

    def __init__(self, frame: Any) -> None:
        pl = sys.modules["polars"]
        self.data = frame
        self.names = tuple(frame.columns)
        index, types = factorize(frame.dtypes)
        self.numeric = np.array([_holds_numbers(kind) for kind in types], bool)[index]
        self.declared = np.array([kind in (pl.Categorical, pl.Enum) for kind in types], bool)[index]
        self._uniform = len(types) == 1 and types[0] in (pl.Float32, pl.Float64, pl.UInt8)

    def numbers(self, columns: Array | None = None) -> Array:
        frame = self.data if columns is None else self.data[:, columns.tolist()]
        if not self._uniform:
            frame = frame.cast(sys.modules["polars"].Float64)
        return frame.to_numpy()

    def distinct(self, column: int) -> Distinct:
        pl = sys.modules["polars"]
        series = self.data.to_series(column)
        if series.dtype != pl.String and not self.declared[column]:
            return distinct_cells(series.to_list())
        series = series.cast(pl.String)
        values = series.drop_nulls().unique(maintain_order=True)
        index = series.cast(pl.Enum(values)).to_physical().cast(pl.Int64).fill_null(len(values))
        return index.to_numpy(), [*values.to_list(), None]

    def edited(self, edits: Iterable[Edit]) -> Any:
        return self.data.with_columns(
            _edited_polars(self.data.to_series(column), rows, values)
            for column, rows, values in edits
        )

    def with_numbers(self, rows: Array, columns: Array, values: Array) -> Any:
        # An array cannot tell a null from a NaN.
        if not self._uniform or np.isnan(values).any() or any(self.data.null_count().row(0)):
            return None
        numbers = _written_in_own_type(self.data.to_numpy(), rows, columns, values)
        if numbers is None:
            return None
        return sys.modules["polars"].DataFrame(numbers, self.names, orient="row")


def _used_categories(codes: Array, count: int) -> tuple[Array, Array]:
    """The mask of the categories that pandas' codes use, and the codes among those. A gap is −1."""
    used = np.zeros(count + 1, bool)
    used[codes] = True
    renumbered = np.append(np.cumsum(used[:-1]) - 1, -1)
    return used[:-1], renumbered[codes]


def _holds_numbers(kind: Any) -> bool:
    """Whether a Polars type is read as numbers. A column of nothing but gaps has the type Null."""
    pl = sys.modules["polars"]
    return kind.is_numeric() or kind in (pl.Boolean, pl.Null)


def _edited_polars(series: Any, rows: Array, values: Array) -> Any:
    """A copy of a Polars column with `values` in these rows."""
    pl = sys.modules["polars"]
    kind = series.dtype
    if kind == pl.Float64 and values.dtype == float:
        return series.clone().scatter(rows, pl.Series(values, nan_to_null=True))
    numbers = fitted_values(values, np.dtype(float))
    if _holds_numbers(kind) and numbers.dtype != object:
        new = pl.Series(numbers, nan_to_null=True)
        if kind.is_integer() or kind.is_float() or kind == pl.Boolean:
            narrow = series.clear().to_numpy().dtype
            if fitted_values(new.drop_nulls().to_numpy(), narrow).dtype == narrow:
                new = new.cast(kind)
        return series.cast(new.dtype).clone().scatter(rows, new)
    new = pl.Series([cells.spelled(value) for value in values], dtype=pl.String)
    text = series.cast(pl.String).clone().scatter(rows, new)
    if kind == pl.Enum:
        kind = pl.Enum(list(dict.fromkeys([*kind.categories, *new.drop_nulls()])))
    return text.cast(kind) if kind in (pl.Categorical, pl.Enum) else text
