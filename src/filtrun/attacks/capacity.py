"""What each column's type can hold. An attack keeps a table's types, so it writes nothing else."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data.cells import EXACT_WHOLE
from filtrun.data.tables import Table, factorize, is_frame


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
