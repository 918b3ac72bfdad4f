"""Tables over pandas and Polars frames. Neither library is imported unless the user's data is."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.data.tables import (
    Distinct,
    Edit,
    Rows,
    Table,
    array_table,
    check_shape,
    factorize,
    fitted_values,
    is_frame,
    written,
)


def as_table(X: Any) -> Table:
    """The table of an array, a list of rows, a sparse matrix or a data frame."""
    if isinstance(X, Table):
        return X
    if is_frame(X, "pandas"):
        return check_shape(PandasTable(X))
    return check_shape(PolarsTable(X) if is_frame(X, "polars") else array_table(X))


class PandasTable(Table):
    """A pandas frame, with NumPy, nullable, Arrow or categorical types."""

    def __init__(self, frame: Any) -> None:
        self.data = frame
        names = frame.columns.tolist()
        self.names = tuple(names) if set(map(type, names)) == {str} else None
        if self.names and not frame.columns.is_unique:
            name = frame.columns[frame.columns.duplicated()][0]
            raise ValueError(f"X has more than one column named {name!r}. Rename or drop one.")
        index, types = factorize(frame.dtypes.tolist())
        if any(kind.kind == "c" for kind in types):
            raise ValueError("Complex data not supported: split it into real columns.")
        self.numeric = np.array([kind.kind in "biuf" for kind in types], bool)[index]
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
            index, values = series.array.codes, series.array.categories
        elif getattr(series.dtype, "storage", None) == "pyarrow":
            index, values = series.factorize()
        else:  # On Python strings, pandas' own factorize stops reading at a NUL and so joins cells.
            return factorize(series.tolist())
        return np.where(index < 0, np.intp(len(values)), index), [*values.tolist(), None]

    def edited(self, edits: Iterable[Edit]) -> Any:
        out = self.data.copy()
        for column, rows, values in edits:
            out.isetitem(column, self._edited(out.iloc[:, column], rows, values))
        return out

    @staticmethod
    def _edited(series: Any, rows: Array, values: Array) -> Any:
        pandas, kind = sys.modules["pandas"], series.dtype
        if isinstance(kind, pandas.SparseDtype):
            new = PandasTable._edited(series.sparse.to_dense(), rows, values)
            return new.astype(pandas.SparseDtype(new.dtype, kind.fill_value))
        if isinstance(kind, np.dtype):
            new = written(series.to_numpy(copy=True), rows, values)
            return pandas.Series(new, series.index, new.dtype)
        new, gaps = series.to_numpy(object, copy=True), pandas.isna(values)
        if kind.name == "category":
            known = {cells.meaning(category): category for category in kind.categories}
            new[rows] = [known.get(cells.meaning(value), value) for value in values]
            extra = pandas.Index(new[rows][~gaps]).unique().difference(kind.categories, sort=False)
            kind = series.cat.add_categories(extra).dtype if len(extra) else kind
        elif kind.kind in "biuf":
            new[rows[gaps]] = None
            new[rows[~gaps]] = fitted = fitted_values(values[~gaps], kind.numpy_dtype)
            if fitted.dtype != kind.numpy_dtype:
                kind = object if fitted.dtype == object else "Float64"
        else:
            new[rows] = [cells.spelled(value) for value in values]
            kind = kind if pandas.api.types.is_string_dtype(kind) else object
        return pandas.Series(new, series.index, kind)


class PolarsTable(Table):
    """A Polars frame."""

    def __init__(self, frame: Any) -> None:
        pl = sys.modules["polars"]
        self.data = frame
        self.names = tuple(frame.columns)
        index, types = factorize(frame.dtypes)
        numeric = [kind.is_numeric() or kind in (pl.Boolean, pl.Null) for kind in types]
        self.numeric = np.array(numeric, bool)[index]
        self.declared = np.array([kind in (pl.Categorical, pl.Enum) for kind in types], bool)[index]
        self._uniform = len(types) == 1 and types[0] in (pl.Float32, pl.Float64, pl.UInt8)

    def numbers(self, columns: Array | None = None) -> Array:
        frame = self.data if columns is None else self.data[:, columns.tolist()]
        return (frame if self._uniform else frame.cast(sys.modules["polars"].Float64)).to_numpy()

    def distinct(self, column: int) -> Distinct:
        pl, series = sys.modules["polars"], self.data.to_series(column)
        if series.dtype != pl.String and not self.declared[column]:
            return factorize(series.to_list())
        series = series.cast(pl.String)
        values = series.drop_nulls().unique(maintain_order=True)
        index = series.cast(pl.Enum(values)).to_physical().cast(pl.Int64).fill_null(len(values))
        return index.to_numpy(), [*values.to_list(), None]

    def edited(self, edits: Iterable[Edit]) -> Any:
        new = [self._edited(self.data.to_series(j), rows, values) for j, rows, values in edits]
        return self.data.with_columns(new)

    @staticmethod
    def _edited(series: Any, rows: Array, values: Array) -> Any:
        pl, kind = sys.modules["polars"], series.dtype
        if kind == pl.Float64 and values.dtype == float:
            return series.clone().scatter(rows, pl.Series(values, nan_to_null=True))
        numbers = fitted_values(values, np.dtype(float))
        if (kind.is_numeric() or kind in (pl.Boolean, pl.Null)) and numbers.dtype != object:
            new = pl.Series(numbers, nan_to_null=True)
            if kind.is_integer() or kind.is_float() or kind == pl.Boolean:
                narrow = series.clear().to_numpy().dtype
                if fitted_values(new.drop_nulls().to_numpy(), narrow).dtype == narrow:
                    new = new.cast(kind)
            return series.cast(new.dtype).clone().scatter(rows, new)
        new = pl.Series([cells.spelled(value) for value in values], dtype=pl.String)
        text = series.cast(pl.String).clone().scatter(rows, new)
        if kind == pl.Enum:
            kind = pl.Enum(dict.fromkeys([*kind.categories, *new.drop_nulls()]).keys())
        return text.cast(kind) if kind in (pl.Categorical, pl.Enum) else text
