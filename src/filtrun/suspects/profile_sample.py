"""The few training rows that profiles are learned from, in units that wild cells cannot spoil."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.data.training_rows import TrainingRows
from filtrun.suspects.layout import LARGEST_PANEL, Layout

# A sample has this many rows for each class and column of a panel, within the bounds below.
_ROWS_A_COLUMN = 4
_USUAL_ROWS = (1536, 4096)
# A table that is wider than a panel has fewer rows, to stay within these cells.
_MOST_CELLS_IN_PANELS = 2**19
_FEWEST_ROWS = 32
# Even that many would fill 256 MB at the limit of 2²⁰ columns.
_VERY_WIDE = 2**17
_FEWEST_ROWS_IF_VERY_WIDE = 12
# A median only has to be roughly right, so it is taken from about this many rows.
_ROWS_FOR_A_MEDIAN = 64
# Columns are measured a few at a time, in the cache.
_CELLS_AT_ONCE = 2**17
# One row for each fold, and a median that one wild cell cannot move.
_FEWEST_OF_A_CLASS = 3
# A column's *reach* is this quantile of its cells' distances from their classes' medians.
_REACH_QUANTILE = 0.95
# A training cell is wild beyond this many reaches, which is 30σ for a normal column.
_WILD_REACHES = 15
# A class may be wider than the others by this much, and its squares still fit a float32.
_WIDEST_CLASS = 1e6
# The least variance of a column, in reaches squared.
_LEAST_VARIANCE = 1e-4
# A column that mostly has one value moves in steps, and rounding to a step has this variance.
_STEP_VARIANCE = 1 / 12
_MOSTLY = 0.5
FLOAT = np.finfo(np.float64)


@dataclass(frozen=True, eq=False)
class ProfileSample:
    """Training rows, class by class and otherwise in their order."""

    X: Array  # encoded, with NaN for wild cells
    y: Array
    median: Array  # (classes, measured columns)
    reach: Array  # (measured columns,)
    offsets: Array  # (panels, size, rows): reaches from the class's median, and 0 for a gap
    filled: Array  # (measured columns,): the share of cells that are neither gaps nor wild
    least_variance: Array  # (measured columns,)

    @classmethod
    def draw(cls, training: TrainingRows, layout: Layout) -> Self:
        by_class = _chosen_rows(training, layout)
        sizes = [len(rows) for rows in by_class]
        y = np.repeat(np.arange(len(sizes)), sizes)
        X = training.schema.sample(training.table, np.concatenate(by_class))
        parts = [slice(*ends) for ends in pairwise(np.cumsum([0, *sizes]))]

        width = len(layout.columns)
        median = np.empty((len(sizes), width))
        reach = np.empty(width)
        filled = np.empty(width)
        least_variance = np.empty(width)
        offsets = np.zeros((layout.panels * layout.panel_size, len(y)), np.float32)
        step = max(_CELLS_AT_ONCE // len(y), 1)
        for start in range(0, width, step):
            some = slice(start, min(start + step, width))
            columns = layout.columns[some]
            cells = X.T[columns]
            median[:, some], middle_half = _centre(cells, parts)
            reach[some], is_stepped = _reach(cells, training.schema, columns)
            cells /= reach[some, None]
            fence = _WILD_REACHES * np.fmin(np.fmax(middle_half / reach[some], 1), _WIDEST_CLASS)
            tame = np.abs(cells) <= np.repeat(fence.T, sizes, axis=1)
            np.copyto(offsets[some], cells, where=tame)
            odd_columns, odd_rows = np.divmod(np.flatnonzero(~tame), len(y))
            X[odd_rows, columns[odd_columns]] = np.nan
            filled[some] = np.maximum(np.count_nonzero(tame, axis=1), 1) / len(y)
            least_variance[some] = np.where(is_stepped, _STEP_VARIANCE, _LEAST_VARIANCE)
        by_panel = offsets.reshape(layout.panels, layout.panel_size, len(y))
        return cls(X, y, median, reach, by_panel, filled, least_variance)


def _chosen_rows(training: TrainingRows, layout: Layout) -> list[Array]:
    """Rows of each class, evenly spread and in proportion to their weights."""
    total = _sample_size(training.schema.width, len(training.members), layout.panel_size)
    sizes = training.class_sizes()
    return [
        training.spread_out(rows, max(math.ceil(total * share), _FEWEST_OF_A_CLASS))
        for rows, share in zip(training.members, sizes / sizes.sum(), strict=True)
    ]


def _sample_size(width: int, classes: int, panel_size: int) -> int:
    if width > _VERY_WIDE:
        return _FEWEST_ROWS_IF_VERY_WIDE
    rows = int(np.clip(_ROWS_A_COLUMN * classes * panel_size, *_USUAL_ROWS))
    if width <= LARGEST_PANEL:
        return rows
    return min(rows, max(_MOST_CELLS_IN_PANELS // width, _FEWEST_ROWS))


def _centre(cells: Array, parts: list[slice]) -> tuple[Array, Array]:
    """Subtract each class's median from its part of some columns, which are the rows of `cells`.

    Returns the medians and the interquartile ranges, with a row for each class.
    """
    gaps = ~np.isfinite(cells)
    has_gaps = gaps.any()
    cells[gaps] = np.nan
    each = np.arange(len(cells)) if has_gaps else slice(None)
    median = np.empty((len(parts), len(cells)))
    middle_half = np.empty_like(median)
    for c, part in enumerate(parts):
        of_class = cells[:, part]
        # A mostly empty column needs every cell that it has.
        step = 1 if has_gaps else max(of_class.shape[1] // _ROWS_FOR_A_MEDIAN, 1)
        ordered = np.sort(of_class[:, ::step], axis=1)
        last = np.maximum(_count_numbers(ordered) - 1, 0) if has_gaps else ordered.shape[1] - 1
        quarter = (last + 3) // 4  # Rounded up, so that a small class's extremes have no say.
        median[c] = ordered[each, last // 2]
        middle_half[c] = ordered[each, last - quarter] - ordered[each, quarter]
        of_class -= median[c, :, None]
    # A class that never has a column filled borrows another's median.
    borrowed = np.nan_to_num(np.fmax.reduce(median, axis=0))
    return np.where(np.isnan(median), borrowed, median), middle_half


def _reach(centred: Array, schema: Schema, columns: Array) -> tuple[Array, Array]:
    """Each column's reach among the cells that are off the median, and whether most are on it."""
    distance = np.abs(centred)
    distance.sort(axis=1)
    count = _count_numbers(distance)
    ties = np.count_nonzero(distance == 0, axis=1)
    place = ties + (_REACH_QUANTILE * (count - ties - 1)).astype(np.intp)
    reach = distance[np.arange(len(distance)), np.minimum(place, distance.shape[1] - 1)]
    whole_range = schema.high[columns] - schema.low[columns]
    reach = np.where(count > ties, reach, whole_range)
    return reach.clip(FLOAT.tiny, FLOAT.max), ties >= _MOSTLY * count


def _count_numbers(ordered: Array) -> Array:
    """How many cells of each sorted row come before its NaNs."""
    count = np.full(len(ordered), ordered.shape[1])
    has_gaps = np.isnan(ordered[:, -1])
    count[has_gaps] -= np.isnan(ordered[has_gaps]).sum(axis=1)
    return count
