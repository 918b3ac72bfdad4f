"""Each class's medians and each column's typical deviation, which say what a wild cell is."""

import numpy as np

from filtrun.arrays import Array
from filtrun.models.training_rows import TrainingRows

# Medians only place a wide fence, so a small sample will do.
_SAMPLE_ROWS = 256
_LEAST_ROWS_OF_A_CLASS = 31
# The typical deviation is the one that this share of a column's nonzero deviations stay within.
_TYPICAL_SHARE = 0.8
# A sample with fewer nonzero deviations than this says too little of a column.
_ENOUGH_DEVIATIONS = 8
# The inverse of a smaller deviation might overflow.
_SMALLEST_DEVIATION = 1e-290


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
    # One NaN for each column sorts last, and is the answer where no cell differs.
    columns = [np.arange(len(scarce))]
    sizes = [np.full(len(scarce), np.nan)]
    weights = [np.ones(len(scarce))]
    median = median[:, scarce]
    for rows, tile in training.schema.tiles(training.table):
        deviation = np.abs(tile[:, scarce] - median[training.y[rows]])
        row, column = np.nonzero((deviation > 0) & (deviation < np.inf))
        columns.append(column)
        sizes.append(deviation[row, column])
        weights.append(training.weights(rows)[row])
    column = np.concatenate(columns)
    size = np.concatenate(sizes)
    order = np.lexsort((size, column))
    ends = np.cumsum(np.concatenate(weights)[order])
    column_ends = ends[np.cumsum(np.bincount(column)) - 1]
    column_starts = np.append(0, column_ends[:-1])
    differing = column_ends - column_starts - 1
    place = column_starts + np.floor(_TYPICAL_SHARE * np.maximum(differing - 1, 0))
    return size[order[np.searchsorted(ends, place, side="right")]]
