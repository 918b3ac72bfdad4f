"""Each class's means, spreads and category counts, unmoved by a few wild cells."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.data.tables import Table
from filtrun.models.class_labels import rows_by_class
from filtrun.models.gaussian.kernels.class_sums import add_moments

# A cell is wild, and counts as missing, if it is this many times further from its class's median
# than four in five of the column's deviations. For a Gaussian that is 6.4 σ.
FENCE = 5.0
_SAMPLE_ROWS = 256


def spread_out(rows: Array, count: int) -> Array:
    """Up to `count` of the rows, evenly spaced."""
    return rows if len(rows) <= count else rows[np.arange(count) * len(rows) // count]


@dataclass(frozen=True)
class Moments:
    """Sums of u = (x − median of the class)·scale, over the cells that are not wild."""

    members: list[Array]  # each class's rows
    median: Array  # (classes, columns)
    scale: Array  # (columns,)
    count: Array  # (classes, columns), as are the next two
    mean: Array  # of u
    squares: Array  # of u about its mean
    categories: Array  # (classes, categories): counts

    @classmethod
    def measure(cls, table: Table, schema: Schema, y: Array, classes: int) -> Self:
        """The moments of training rows with class indices y."""
        members = rows_by_class(np.arange(len(y)), y)
        median, scale = _centres(table, schema, y, members)
        sums, starts = np.zeros((classes, 3, schema.width)), schema.category_starts
        categories = np.zeros((classes, starts[-1]))
        for rows, tile in schema.tiles(table):
            add_moments(tile, frozen(y[rows]), median, scale, FENCE, sums)
            if schema.categories:
                codes = tile[:, schema.categorical] + starts[:-1]
                row, column = np.nonzero(codes >= 0)
                np.add.at(categories, (y[rows][row], codes[row, column].astype(np.intp)), 1)
        count, first, second = sums.transpose(1, 0, 2)
        mean = first / np.maximum(count, 1)
        squares = np.maximum(second - first * mean, 0)
        return cls(members, median, scale, count, mean, squares, categories)

    def tamed(self, X: Array, y: Array) -> Array:
        """Encoded rows with NaN for their wild cells."""
        with np.errstate(all="ignore"):
            return np.where(np.abs(X - self.median[y]) * self.scale <= FENCE, X, np.nan)


def _quantile(columns: Array, share: float) -> Array:
    """For each row of `columns`, the entry at a share of those that are not NaN. Sorts them."""
    columns.sort(axis=1)
    present = np.count_nonzero(columns == columns, axis=1)
    return columns[np.arange(len(columns)), (share * np.maximum(present - 1, 0)).astype(np.intp)]


def _centres(table: Table, schema: Schema, y: Array, members: list[Array]) -> tuple[Array, Array]:
    """Medians by class, and the inverse of each column's typical deviation, from a sample."""
    medians, deviations = [], []
    with np.errstate(all="ignore"):
        for rows in members:
            count = max(_SAMPLE_ROWS // len(members), 31)
            columns = np.array(
                schema.encode(table.take(spread_out(rows, count))).T, float, order="C"
            )
            columns[np.isinf(columns)] = np.nan
            medians.append(_quantile(columns, 0.5))
            deviations.append(np.abs(columns - medians[-1][:, None]))
        median, deviation = np.array(medians), np.hstack(deviations)
        deviation[deviation == 0] = np.nan
        typical = _quantile(deviation, 0.8)
        overall = _quantile(median.T.copy(), 0.5)
        median = np.where(
            np.isnan(median), np.where(np.isnan(overall), schema.low, overall), median
        )
        # A column that is nearly constant shows few deviations in a sample, or none.
        scarce = np.count_nonzero(deviation > 0, axis=1) < 8
        if len(y) > deviation.shape[1] and (scarce := np.flatnonzero(scarce & schema.varies)).size:
            typical[scarce] = _scarce_deviations(table, schema, y, median, scarce)
        span = schema.high / 2 - schema.low / 2
        typical = np.where(np.isfinite(typical) & ~schema.categorical, typical, span)
        return median, 1 / np.where(typical > 1e-290, typical, 1.0)


def _scarce_deviations(table: Table, schema: Schema, y: Array, median: Array, at: Array) -> Array:
    """The typical deviation of the columns `at`, from all rows, keeping only those that differ."""
    columns, sizes = [np.arange(len(at))], [np.full(len(at), np.nan)]
    median = median[:, at]
    for rows, tile in schema.tiles(table):
        deviation = np.abs(tile[:, at] - median[y[rows]])
        differs = (deviation > 0) & (deviation < np.inf)
        columns.append(np.nonzero(differs)[1])
        sizes.append(deviation[differs])
    column, size = np.concatenate(columns), np.concatenate(sizes)
    counts = np.bincount(column)
    place = np.cumsum(counts) - counts + (0.8 * np.maximum(counts - 2, 0)).astype(np.intp)
    return size[np.lexsort((size, column))][place]
