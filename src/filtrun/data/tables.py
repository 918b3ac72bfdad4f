"""One view of the containers that users bring: arrays, sparse matrices, data frames and dicts.

pandas, Polars and PyArrow are not imported unless the user's data is theirs.
"""

import copy
import math
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from numbers import Integral
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.data.cells import Codebook, array_of_rows
from filtrun.phrases import listed

Rows = slice | Array
# A column, rows of it, and their new values: floats, or objects for categories.
Edit = tuple[int, Array, Array]
Distinct = tuple[Array, list[Any]]

# NumPy's letters for booleans, signed and unsigned integers, and floats.
_NUMBER_KINDS = "biuf"
_TEXT_OR_NONE = frozenset({str, np.str_, bytes, type(None)})
_NUMBER_OR_NONE = cells.NUMBER_TYPES | {type(None)}
# Two equal cells of one of these types are read alike, and comparing them runs no user's code.
_COMPARABLE = _TEXT_OR_NONE | cells.NUMBER_TYPES

# The names of a frame's columns, when they are not text. Whole numbers stay so, and the rest are
# spelled out.
Keys = tuple[int | str, ...]

# Past this many declared categories, only those that the rows have are looked up.
_ALL_CATEGORIES = 64


class Table(ABC):
    """Rows and columns in the user's own container, which is never modified."""

    data: Any
    numeric: Array  # columns whose type is a number's
    declared: Array  # columns whose type says that they are categorical
    names: tuple[str, ...] | None = None
    keys: Keys | None = None  # the columns' names, if they are not text

    def __len__(self) -> int:
        return int(self.data.shape[0])

    @property
    def width(self) -> int:
        return int(self.data.shape[1])

    def take(self, rows: Rows) -> Self:
        """Some rows, in the same kind of container."""
        part = copy.copy(self)
        part.data = self._rows(rows)
        return part

    def _rows(self, rows: Rows) -> Any:
        return self.data[rows]

    @abstractmethod
    def numbers(self, columns: Array | None = None) -> Array:
        """Numeric columns (by default, all), in whatever type and layout is cheapest."""

    @abstractmethod
    def distinct(self, column: int) -> Distinct:
        """Each row's index into a list of the column's values, and that list. It may repeat one."""

    @abstractmethod
    def edited(self, edits: Iterable[Edit]) -> Any:
        """A copy of the container with cells replaced. A type widens only where it must."""

    def with_numbers(self, rows: Array, columns: Array, values: Array) -> Any:
        """What `edited` makes of new numbers in single cells, without a step for each column.

        It is None unless the container can take them all at once.
        """
        return None


def as_table(X: Any) -> Table:
    """The table of an array, a list of rows, a sparse matrix, a data frame or dicts."""
    if _is_plain_array(X):  # Ruling out the other containers would cost as much as a row's answer.
        return _check_shape(ArrayTable(X))
    if isinstance(X, Table):
        return X
    table: Table
    if are_dicts(X):
        table = table_of_dicts(X)
    elif is_frame(X, "pandas"):
        table = PandasTable(X)
    elif is_frame(X, "polars"):
        table = PolarsTable(X)
    elif _is_arrow(X):
        _names_and_keys(X.column_names)  # Polars would rename a repeated name, or panic.
        table = PolarsTable(_polars_frame(X))
    else:
        table = _array_table(X)
        if hasattr(X, "columns"):  # Another library's frame.
            table.names, table.keys = _names_and_keys(list(X.columns))
    return _check_shape(table)


def are_dicts(X: Any) -> bool:
    """Whether X is one row that is a dict, or a list that starts with one."""
    row = X[0] if isinstance(X, list | tuple) and X else X
    return isinstance(row, Mapping) and not hasattr(row, "nnz")  # SciPy's DOK matrix is a dict.


def table_of_dicts(X: Any, names: Sequence[Any] | None = None) -> Table:
    """The table of rows whose keys name their cells. An absent key is a missing cell.

    Parameters
    ----------
    X : dict or list of dict
        One row, or several. Each must have at least one of the `names` that are given.
    names : sequence, optional
        The table's columns. Other keys are ignored. By default they are all the keys, in the order
        in which they first come.

    Returns
    -------
    Table

    Examples
    --------
    >>> table_of_dicts([{"b": 2, "a": 1}, {"a": 3, "id": "x"}], ["a", "b"]).numbers().tolist()
    [[1.0, 2.0], [3.0, nan]]
    """
    rows = [X] if isinstance(X, Mapping) else X
    for at, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise ValueError(f"X is a list of dicts, but its item {at} is a {type(row).__name__}.")
        if names is not None and not any(name in row for name in names):
            raise ValueError(
                f"Row {at} of X has none of the model's keys, which are {_keys(names)}. "
                f"It has {_keys(row) or 'no key'}. Write None for a reading that is missing."
            )
    if isinstance(X, Mapping) and X and all(map(_is_column, X.values())):
        raise ValueError("X is a dict of columns, and a dict is one row. Make a data frame of it.")
    if names is None:
        names = list(dict.fromkeys(chain.from_iterable(rows)))
    return DictTable([cell for row in rows for cell in map(row.get, names)], len(rows), names)


def _keys(keys: Iterable[Any]) -> str:
    return listed(list(map(repr, keys)))


def _is_column(value: object) -> bool:
    return isinstance(value, list | tuple) or len(getattr(value, "shape", ())) == 1


def is_frame(X: Any, library: str) -> bool:
    """Whether X is a data frame of "pandas" or "polars", without importing that."""
    return library in sys.modules and isinstance(X, sys.modules[library].DataFrame)


def _is_plain_array(X: Any) -> bool:
    """Whether X is a NumPy array of rows and columns, which needs no conversion."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0


def _names_and_keys(given: Sequence[Any]) -> tuple[tuple[str, ...] | None, Keys | None]:
    """A frame's column names as `names` if they are text, and otherwise as `keys`."""
    types = set(map(type, given))
    if types == {int}:
        return None, tuple(given)
    is_text = [issubclass(each, str) for each in types]
    if not any(is_text):
        return None, tuple(int(key) if isinstance(key, Integral) else str(key) for key in given)
    if not all(is_text):
        raise TypeError(
            "Some of X's column names are text and some are not. Make them all text: "
            "X.columns = X.columns.astype(str)."
        )
    if len(set(given)) < len(given):
        repeated, _ = Counter(given).most_common(1)[0]
        raise ValueError(f"X has more than one column named {repeated!r}. Rename or drop one.")
    return tuple(given if types == {str} else map(str, given)), None


def _check_shape(table: Table) -> Table:
    """Refuse a table that is empty."""
    if not len(table) or not table.width:
        raise ValueError(
            f"X has {len(table)} rows and {table.width} columns: it needs one of each."
        )
    return table


def _array_table(X: Any) -> Table:
    """The table of anything that is not a data frame."""
    if isinstance(X, Sequence) and not isinstance(X, str | bytes):
        return ArrayTable(array_of_rows(X))
    X = cells.unmasked(X)
    if _is_plain_array(X):
        return ArrayTable(X)
    # These are slow to load, and a plain array or a file has no need of them.
    from scipy import sparse
    from sklearn.utils import check_array

    X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X")
    return SparseTable(X) if sparse.issparse(X) else ArrayTable(X)


def _is_arrow(X: Any) -> bool:
    arrow = sys.modules.get("pyarrow")
    return arrow is not None and isinstance(X, (arrow.Table, arrow.RecordBatch))


def _polars_frame(table: Any) -> Any:
    """A PyArrow table or record batch as a Polars frame, which mostly shares its memory."""
    import polars as pl

    pa = sys.modules["pyarrow"]
    for position, kind in enumerate(table.schema.types):
        if not pa.types.is_primitive(kind):
            name = table.schema.field(position).name
            table = table.set_column(position, name, _readable(table.column(position)))
    return pl.DataFrame(pl.from_arrow(table, rechunk=False))


def _readable(column: Any) -> Any:
    """A column without what would crash its reader: text that is not UTF-8, or a rare type."""
    pa = sys.modules["pyarrow"]
    if pa.types.is_decimal256(column.type):
        return column.cast(pa.string())
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return column.cast(pa.large_binary())
    return column


class ArrayTable(Table):
    """A NumPy array of numbers, text or objects."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.declared = np.zeros(self.width, bool)
        self.numeric = ~self.declared if data.dtype.kind in _NUMBER_KINDS else self.declared

    def numbers(self, columns: Array | None = None) -> Array:
        return self.data if columns is None else self.data[:, columns]

    def distinct(self, column: int) -> Distinct:
        return _distinct_cells(self.numbers(np.array([column]))[:, 0].tolist())

    def edited(self, edits: Iterable[Edit]) -> Any:
        out = self.data.copy()
        for column, rows, values in edits:
            out = written(out, (rows, column), values)
        return out

    def with_numbers(self, rows: Array, columns: Array, values: Array) -> Any:
        # A subclass holds something other than the user's own array.
        if type(self) is not ArrayTable or not self.numeric.all():
            return None
        return written(self.data.copy(order="K"), (rows, columns), values)


class SparseTable(ArrayTable):
    """A SciPy matrix in CSR form. Only the rows that are taken are ever made dense."""

    def numbers(self, columns: Array | None = None) -> Array:
        return super().numbers(columns).toarray()  # type: ignore[attr-defined]

    def edited(self, edits: Iterable[Edit]) -> Any:
        out = self.data.copy().tolil()  # SciPy sorts and sums the entries of what it converts.
        for column, rows, values in edits:
            numbers = fitted_values(np.array([cells.number(each) for each in values]), out.dtype)
            out = out.astype(np.result_type(out.dtype, numbers), copy=False)
            out[rows, np.full_like(rows, column)] = numbers
        return out.tocsr()


class DictTable(Table):
    """The cells of dicts. A column is numeric if floats hold all that it has."""

    def __init__(self, flat: list[Any], height: int, names: Sequence[Any]) -> None:
        shape = height, len(names)
        self.names, self.keys = _names_and_keys(names)
        self.declared = np.zeros(len(names), bool)
        self._cells = np.fromiter(flat, object, len(flat)).reshape(shape)
        plain = bytearray(map(_NUMBER_OR_NONE.__contains__, map(type, flat)))
        self.numeric = np.logical_and.reduce(np.frombuffer(plain, bool).reshape(shape))
        try:
            self._numbers = np.where(self.numeric, self._cells, np.nan).astype(np.float64)
        except OverflowError:
            self._numbers = np.zeros(shape)
            self.numeric = self.declared
        if (large := np.abs(self._numbers) >= cells.EXACT_WHOLE).any():
            for column in np.flatnonzero(large.any(axis=0)):
                literals = map(cells.literal, self._cells[:, column])
                self.numeric[column] = all(map(_fits_a_float, literals))

    def __len__(self) -> int:
        return len(self._cells)

    @property
    def width(self) -> int:
        return int(self._cells.shape[1])

    @cached_property
    def data(self) -> Any:
        """The rows for a model that is asked again: a Polars frame, or an array without names."""
        if self.names is None:
            return self._numbers if self.numeric.all() else self._cells
        import polars as pl

        def series(column: int) -> pl.Series:
            if self.numeric[column]:
                return pl.Series(self._numbers[:, column], nan_to_null=True)
            literals = map(cells.literal, self._cells[:, column])
            return pl.Series(list(map(cells.spelled, literals)), dtype=pl.String)

        return pl.DataFrame({name: series(j) for j, name in enumerate(self.names)})

    def take(self, rows: Rows) -> Self:
        part = copy.copy(self)
        part.__dict__.pop("data", None)
        part._cells = self._cells[rows]
        part._numbers = self._numbers[rows]
        return part

    def numbers(self, columns: Array | None = None) -> Array:
        return self._numbers if columns is None else self._numbers[:, columns]

    def distinct(self, column: int) -> Distinct:
        return _distinct_cells(self._cells[:, column].tolist())

    def edited(self, edits: Iterable[Edit]) -> Any:
        return as_table(self.data).edited(edits)


class PandasTable(Table):
    """A pandas frame, with NumPy, nullable, Arrow or categorical types."""

    def __init__(self, frame: Any) -> None:
        self.data = frame
        self.names, self.keys = _names_and_keys(frame.columns.tolist())
        index, types = factorize(frame.dtypes.tolist())
        self.numeric = np.array([kind.kind in _NUMBER_KINDS for kind in types], bool)[index]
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
            return _distinct_cells(series.tolist())
        try:
            listed = values.tolist()
        except UnicodeDecodeError:  # Arrow does not check the text that it reads from a file.
            listed = _readable(sys.modules["pyarrow"].array(values)).to_pylist()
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
    elif kind.kind in _NUMBER_KINDS:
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
            return _distinct_cells(series.to_list())
        index, values = factorize_text(series.cast(pl.String))
        return index, [*values, None]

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


def factorize(values: list[Any]) -> Distinct:
    """Each value's index into a list of those that are not equal, and that list."""
    try:
        index = {value: i for i, value in enumerate(dict.fromkeys(values))}
    except TypeError:  # Lists and dicts have no hash.
        return np.arange(len(values)), values
    return np.fromiter(map(index.__getitem__, values), np.intp, len(values)), list(index)


def factorize_text(text: Any) -> Distinct:
    """`factorize` for a Polars column of text. A null's index is one past the end of the list."""
    pl = sys.modules["polars"]
    values = text.drop_nulls().unique(maintain_order=True)
    index = text.cast(pl.Enum(values)).to_physical().cast(pl.Int64).fill_null(len(values))
    return index.to_numpy(), values.to_list()


def _distinct_cells(column: list[Any]) -> Distinct:
    """`Table.distinct` for a list of any objects.

    Equality will not do, since an odd cell that claims to equal its neighbours would stand in for
    them. Cells are joined only if they are the same object, or equal and of one plain type.
    """
    types = set(map(type, column))
    if types <= _COMPARABLE and len(types - _TEXT_OR_NONE) <= 1:
        return factorize(column)
    keys = [(type(cell), cell) if type(cell) in _COMPARABLE else id(cell) for cell in column]
    index, _ = factorize(keys)
    return index, list(dict(zip(keys, column, strict=True)).values())


def fitted_values(values: Array, dtype: np.dtype[Any]) -> Array:
    """`values` in `dtype` if it can hold them, and otherwise in a type that can."""
    if dtype.kind not in _NUMBER_KINDS:
        return values.astype(object, copy=False)
    if values.dtype == object:
        literals = [cells.literal(value) for value in values]
        if not all(map(_fits_a_float, literals)):
            return values
        values = np.array([cells.plain_number(held) for held in literals], float)
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
    holds = np.isinf(cast) == np.isinf(values) if dtype.kind == "f" else cast == values
    return cast if holds.all() else values


def _fits_a_float(held: cells.Literal) -> bool:
    if held is None or isinstance(held, float):
        return True
    number = cells.plain_number(held)
    return number is not None and abs(number) < cells.EXACT_WHOLE


def written(array: Array, at: Any, values: Array) -> Array:
    """`array` with `values` at an index: the same array, or a copy of a wider type."""
    values = fitted_values(values, array.dtype)
    wide = object if values.dtype == object else np.result_type(array, values)
    array = array.astype(wide, copy=False)
    array[at] = values
    return array


def _written_in_own_type(numbers: Array, rows: Array, columns: Array, values: Array) -> Any:
    """A copy of a frame's numbers with new values, or None if some column would have to widen."""
    values = fitted_values(values, numbers.dtype)
    if values.dtype != numbers.dtype:
        return None
    return written(numbers.copy(order="K"), (rows, columns), values)
