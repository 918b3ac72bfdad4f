"""Each class's medians and each column's typical deviation, which say what a wild cell is."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from filtrun.arrays import Array
from filtrun.data.training_rows import TrainingRows
from filtrun.gaussian.stored_sums import nonzero_cells
from filtrun.threat.enforcement import stays_sparse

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


def medians_and_scales(training: TrainingRows) -> tuple[Array, Array]:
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
    if training.weight is not None:
        training = replace(training, weight=np.ceil(training.weight / _WEIGHT_STEP) * _WEIGHT_STEP)
    sparse = stays_sparse(training.table, training.schema)
    parts = (_stored_deviations if sparse else _dense_deviations)(training, median, scarce)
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
        yield column, deviation[row, column], training.weights(rows)[row]


def _stored_deviations(
    training: TrainingRows, median: Array, scarce: Array
) -> Iterator[_Deviations]:
    cells = nonzero_cells(training)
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
