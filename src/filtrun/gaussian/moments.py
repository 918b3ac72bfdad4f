"""Each class's means, spreads and category counts, unmoved by a few wild cells.

The classes' medians and each column's typical deviation say what a wild cell is. Sparse rows give
the same numbers as their dense form, in a time that follows their stored values.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.batching import nonzero_copy
from filtrun.data.schema import stays_sparse
from filtrun.data.training_rows import TrainingRows
from filtrun.gaussian.kernels.class_sums import (
    LARGEST_TERM,
    MAGNIFICATION,
    SUMS,
    Standardiser,
    add_moments,
)
from filtrun.simd.selection import scratch

# A cell is wild, and counts as missing, if it is this many times further from its class's median
# than four in five of the column's deviations. For a Gaussian that is 6.4 σ.
_FENCE = 5.0
# As in scikit-learn's cross-validation.
FOLDS = 5

# Of cells that differ from their median: the column's place among the scarce, the size, the weight.
_Deviations = tuple[Array, Array, Array]

# Medians only place a wide fence, so a small sample will do.
_SAMPLE_ROWS = 256
_LEAST_ROWS_OF_A_CLASS = 31
# The typical deviation is the one that this share of a column's nonzero deviations stay within.
_TYPICAL_SHARE = 0.8
# A sample with fewer nonzero deviations than this says too little of a column.
_ENOUGH_DEVIATIONS = 8
# The inverse of a smaller deviation might overflow.
_SMALLEST_DEVIATION = 1e-290
# Weights that are multiples of this add without rounding, so that their order cannot matter.
_WEIGHT_STEP = 2.0**-10


@dataclass(frozen=True)
class Moments:
    """Weighted sums of u = (x − median of the class)·scale, over the cells that are not wild.

    One pass keeps them apart by fold, so that leaving a fold out takes no second pass.
    """

    median: Array  # (classes, columns)
    scale: Array  # (columns,)
    fold: Array  # of each row
    sums: Array  # (folds, classes, 3, columns): of 1, u and u²
    category_sums: Array  # (folds, classes, categories): of 1
    counted: Array  # (folds, classes): whether these rows count

    @classmethod
    def measure(cls, training: TrainingRows) -> Self:
        """The moments of all the training rows."""
        schema = training.schema
        median, scale = _medians_and_scales(training)
        salt = np.random.default_rng(0).uniform(1, 2, schema.width)
        to_u = Standardiser(median, scale, _FENCE, np.tile(salt * scale, (len(median), 1)))
        parts = (FOLDS, len(median))
        category_sums = np.zeros((*parts, schema.category_starts[-1]))
        if stays_sparse(training.table, schema):
            fold, sums = _sparse_moments(training, to_u, FOLDS)
        else:
            fold, sums = _dense_moments(training, to_u, category_sums)
        sums = _with_zeros(sums, fold, training, to_u)
        return cls(median, scale, fold, sums, category_sums, np.ones(parts, bool))

    def without(self, fold: int, classes: Array) -> Self:
        """The moments without these classes' rows in one fold."""
        counted = self.counted.copy()
        counted[fold, classes] = False
        return replace(self, counted=counted)

    def counted_rows(self, label: int, rows: Array) -> Array:
        """Those of one class's rows that count."""
        return rows[self.counted[self.fold[rows], label]]

    @cached_property
    def _totals(self) -> Array:
        return np.einsum("fc,fckj->kcj", self.counted.astype(float), self.sums)

    @property
    def count(self) -> Array:
        """The weight of each class's cells in each column."""
        return self._totals[0]

    @cached_property
    def mean(self) -> Array:
        """The mean of u, by class and column. It is 0 where there is no cell."""
        return self._totals[1] / np.where(self.count > 0, self.count, 1)

    @cached_property
    def squares(self) -> Array:
        """The sum of the squares of u about its mean, by class and column."""
        _, first, second = self._totals
        return np.maximum(second - first * self.mean, 0)

    @property
    def categories(self) -> Array:
        """The weight of each class's rows in each category."""
        return np.einsum("fc,fcj->cj", self.counted.astype(float), self.category_sums)

    def tamed(self, X: Array, label: int) -> Array:
        """Encoded rows of one class, with NaN for their wild cells."""
        with np.errstate(all="ignore"):
            return np.where(np.abs(X - self.median[label]) * self.scale <= _FENCE, X, np.nan)


class _Cells(NamedTuple):
    """The cells that are not 0, row by row, with their rows' classes and weights."""

    row: Array
    column: Array
    value: Array
    label: Array
    weight: Array


def _dense_moments(
    training: TrainingRows, to_u: Standardiser, category_sums: Array
) -> tuple[Array, Array]:
    """Each row's fold and the sums of `add_moments`. The same pass adds to `category_sums`."""
    schema = training.schema
    fold = np.empty(len(training.y), np.uint8)
    sums = np.zeros((FOLDS, len(to_u.centre), SUMS, schema.width))
    work = scratch(1, schema.width)[0]
    for rows, tile in schema.tiles(training.table):
        y = frozen(training.y[rows])
        weight = frozen(training.weight[rows])
        add_moments(tile, y, weight, to_u, work, fold[rows], sums)
        if schema.categories:
            codes = tile[:, schema.categorical] + schema.category_starts[:-1]
            row, column = np.nonzero(codes >= 0)
            place = (fold[rows][row], y[row], codes[row, column].astype(np.intp))
            flat_place = np.ravel_multi_index(place, category_sums.shape)
            np.add.at(category_sums.reshape(-1), flat_place, weight[row])
    return fold, sums


def _with_zeros(sums: Array, fold: Array, training: TrainingRows, to_u: Standardiser) -> Array:
    """The sums of 1, u and u² over all cells, from those of `add_moments`, which it overwrites.

    Dense rows leave their zeros to this step too, so that they round exactly as sparse ones do.
    """
    classes = len(to_u.centre)
    part = fold.astype(np.intp) * classes + training.y
    # Added up in the same order as the nonzero cells' weights, so without zeros nothing is left.
    total = np.bincount(part, training.weight, FOLDS * classes).reshape(FOLDS, classes, 1)
    with np.errstate(over="ignore"):
        u = -to_u.centre * to_u.scale
    inside = np.abs(u) <= to_u.fence
    u[~inside] = 0
    zeros = (total - sums[:, :, -1]) * inside
    moments = sums[:, :, :-1]
    for power in range(moments.shape[2]):
        moments[:, :, power] += zeros * u**power
    return moments


def _medians_and_scales(training: TrainingRows) -> tuple[Array, Array]:
    """Each class's medians, and the inverse of each column's typical deviation from them."""
    schema = training.schema
    with np.errstate(all="ignore"):
        median, deviation = _sampled_deviations(training)
        typical = _quantile(deviation, _TYPICAL_SHARE)
        overall = _quantile(median.T.copy(), 0.5)
        overall = np.where(np.isnan(overall), schema.low, overall)
        median = np.where(np.isnan(median), overall, median)
        # A column that is nearly constant shows few deviations in a sample, or none.
        few = np.count_nonzero(deviation > 0, axis=1) < _ENOUGH_DEVIATIONS
        scarce = np.flatnonzero(few & schema.varies)
        if len(scarce) and training.class_sizes().sum() > deviation.shape[1]:
            typical[scarce] = _scarce_deviations(training, median, scarce)
        span = schema.high / 2 - schema.low / 2
        typical = np.where(np.isfinite(typical) & ~schema.categorical, typical, span)
        return median, 1 / np.where(typical > _SMALLEST_DEVIATION, typical, 1.0)


def _sampled_deviations(training: TrainingRows) -> tuple[Array, Array]:
    """A sample's medians by class, and each column's distances from them, with NaN for 0."""
    count = max(_SAMPLE_ROWS // len(training.members), _LEAST_ROWS_OF_A_CLASS)
    medians = []
    deviations = []
    for rows in training.members:
        sample = training.table.take(training.spread_out(rows, count))
        columns = np.array(training.schema.encode(sample).T, float, order="C")
        columns[np.isinf(columns)] = np.nan
        medians.append(_quantile(columns, 0.5))
        deviations.append(np.abs(columns - medians[-1][:, None]))
    deviation = np.hstack(deviations)
    deviation[deviation == 0] = np.nan
    return np.array(medians), deviation


def _quantile(columns: Array, share: float) -> Array:
    """For each row of `columns`, the entry at a share of those that are not NaN. Sorts them."""
    columns.sort(axis=1)
    present = np.count_nonzero(columns == columns, axis=1)
    place = (share * np.maximum(present - 1, 0)).astype(np.intp)
    return columns[np.arange(len(columns)), place]


def _scarce_deviations(training: TrainingRows, median: Array, scarce: Array) -> Array:
    """The typical deviation of some columns, from all rows, keeping only the cells that differ."""
    if training.is_weighted:
        training = replace(training, weight=np.ceil(training.weight / _WEIGHT_STEP) * _WEIGHT_STEP)
    sparse = stays_sparse(training.table, training.schema)
    parts = (_sparse_deviations if sparse else _dense_deviations)(training, median, scarce)
    # One NaN for each column sorts last, and is the answer where no cell differs.
    last = (np.arange(len(scarce)), np.full(len(scarce), np.nan), np.ones(len(scarce)))
    column, size, weight = map(np.concatenate, zip(last, *parts, strict=True))
    order = np.lexsort((size, column))
    ends = np.cumsum(weight[order])
    column_ends = ends[np.cumsum(np.bincount(column)) - 1]
    column_starts = np.append(0, column_ends[:-1])
    differing = column_ends - column_starts - 1
    place = column_starts + np.floor(_TYPICAL_SHARE * np.maximum(differing - 1, 0))
    return size[order[np.searchsorted(ends, place, side="right")]]


def _dense_deviations(
    training: TrainingRows, median: Array, scarce: Array
) -> Iterator[_Deviations]:
    median = median[:, scarce]
    for rows, tile in training.schema.tiles(training.table):
        deviation = np.abs(tile[:, scarce] - median[training.y[rows]])
        row, column = np.nonzero((deviation > 0) & (deviation < np.inf))
        yield column, deviation[row, column], training.weight[rows][row]


def _sparse_deviations(
    training: TrainingRows, median: Array, scarce: Array
) -> Iterator[_Deviations]:
    cells = _nonzero_cells(training)
    deviation = np.abs(cells.value - median[cells.label, cells.column])
    wanted = (deviation > 0) & (deviation < np.inf) & np.isin(cells.column, scarce)
    yield scarce.searchsorted(cells.column[wanted]), deviation[wanted], cells.weight[wanted]
    # The zeros of one class and column count as one cell, which has their total weight.
    place = cells.label * median.shape[1] + cells.column
    nonzero = np.bincount(place, cells.weight, median.size).reshape(median.shape)
    zeros = np.bincount(training.y, training.weight)[:, None] - nonzero[:, scarce]
    deviation = np.abs(median[:, scarce])
    label, column = np.nonzero((zeros > 0) & (deviation > 0))
    yield column, deviation[label, column], zeros[label, column]


def _nonzero_cells(training: TrainingRows) -> _Cells:
    """The cells of sparse rows that have no categorical column."""
    matrix = nonzero_copy(training.table.data)
    row = np.repeat(np.arange(len(training.y)), np.diff(matrix.indptr))
    weight = training.weight
    return _Cells(row, matrix.indices, matrix.data, training.y[row].astype(np.intp), weight[row])


def _sparse_moments(training: TrainingRows, to_u: Standardiser, folds: int) -> tuple[Array, Array]:
    """The folds and the sums that `add_moments` would give for the dense rows."""
    classes, width = to_u.centre.shape
    cells = _nonzero_cells(training)
    fingerprints = _fingerprints(cells, training.y, to_u)
    fold = (np.abs(fingerprints) * MAGNIFICATION).astype(np.intp) % folds
    with np.errstate(all="ignore"):
        u = (cells.value - to_u.centre[cells.label, cells.column]) * to_u.scale[cells.column]
    inside = np.abs(u) <= to_u.fence
    u[~inside] = 0
    weight = cells.weight
    place = (fold[cells.row] * classes + cells.label) * width + cells.column
    sums = np.empty((folds, classes, SUMS, width))
    for i, terms in enumerate([weight * inside, weight * u, weight * u * u, weight]):
        by_place = np.bincount(place, terms, folds * classes * width)
        sums[:, :, i] = by_place.reshape(folds, classes, width)
    return fold.astype(np.uint8), sums


def _fingerprints(cells: _Cells, y: Array, to_u: Standardiser) -> Array:
    """Each row's fingerprint: that of a row of zeros, and what its other cells add to that."""
    at = cells.label, cells.column
    of_zeros = _fingerprint_terms(0.0, to_u.centre, to_u.salted)
    added = _fingerprint_terms(cells.value, to_u.centre[at], to_u.salted[at]) - of_zeros[at]
    return of_zeros.sum(axis=1)[y] + np.bincount(cells.row, added, len(y))


def _fingerprint_terms(values: Array | float, centre: Array, salted: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.nan_to_num(salted * (values - centre)).clip(-LARGEST_TERM, LARGEST_TERM)
