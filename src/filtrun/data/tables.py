"""One view of the containers that users bring: arrays, sparse matrices and data frames."""

import copy
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data import cells, limits
from filtrun.data.column_names import Keys
from filtrun.data.row_lists import array_of_rows

Rows = slice | Array
# A column, rows of it, and their new values: floats, or objects for categories.
Edit = tuple[int, Array, Array]
Distinct = tuple[Array, list[Any]]

# NumPy's letters for booleans, signed and unsigned integers, and floats.
NUMBER_KINDS = "biuf"
_TEXT_OR_NONE = frozenset({str, np.str_, bytes, type(None)})
# Two equal cells of one of these types are read alike, and comparing them runs no user's code.
_COMPARABLE = _TEXT_OR_NONE | cells.NUMBER_TYPES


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


def factorize(values: list[Any]) -> Distinct:
    """Each value's index into a list of those that are not equal, and that list."""
    try:
        index = {value: i for i, value in enumerate(dict.fromkeys(values))}
    except TypeError:  # Lists and dicts have no hash.
        return np.arange(len(values)), values
    return np.fromiter(map(index.__getitem__, values), np.intp, len(values)), list(index)


def distinct_cells(column: list[Any]) -> Distinct:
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
    if dtype.kind not in NUMBER_KINDS:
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


class ArrayTable(Table):
    """A NumPy array of numbers, text or objects."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.declared = np.zeros(self.width, bool)
        self.numeric = ~self.declared if data.dtype.kind in NUMBER_KINDS else self.declared

    def numbers(self, columns: Array | None = None) -> Array:
        return self.data if columns is None else self.data[:, columns]

    def distinct(self, column: int) -> Distinct:
        return distinct_cells(self.numbers(np.array([column]))[:, 0].tolist())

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


def is_frame(X: Any, library: str) -> bool:
    """Whether X is a data frame of "pandas" or "polars", without importing that."""
    return library in sys.modules and isinstance(X, sys.modules[library].DataFrame)


def is_plain_array(X: Any) -> bool:
    """Whether X is a NumPy array of rows and columns, which needs no conversion."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0


def check_shape(table: Table) -> Table:
    """Refuse a table that is empty or too wide."""
    if not len(table) or not table.width:
        raise ValueError(
            f"X has {len(table)} rows and {table.width} columns: it needs one of each."
        )
    limits.require(table.width, limits.COLUMNS, "columns", "Select fewer.")
    return table


def array_table(X: Any) -> Table:
    """The table of anything that is not a data frame."""
    if isinstance(X, Sequence) and not isinstance(X, str | bytes):
        return ArrayTable(array_of_rows(X))
    X = cells.unmasked(X)
    if is_plain_array(X):
        return ArrayTable(X)
    # These are slow to load, and a plain array or a file has no need of them.
    from scipy import sparse
    from sklearn.utils import check_array

    X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X")
    return SparseTable(X) if sparse.issparse(X) else ArrayTable(X)
