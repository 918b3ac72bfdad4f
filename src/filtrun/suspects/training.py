"""Learning a detector: profiles from a sample of the rows, and limits from its held-out folds."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data.batching import TILE_CELLS, equal_runs
from filtrun.data.schema import Schema
from filtrun.data.training_rows import TrainingRows, stretch_folds
from filtrun.suspects.detector import (
    LARGEST_BLOCK,
    BlockLayout,
    Detector,
    Profiles,
    block_size_for,
    constant_columns,
)
from filtrun.suspects.kernels.deviances import invert
from filtrun.threat.threat_model import Units

_FOLDS = 3
# Twenty rows past the limit place it well enough.
_MOST_HELD_OUT = 2048
# Scoring a row costs a multiplication for each entry of the matrices. This bounds their total.
_MOST_MULTIPLICATIONS = 2**30

# A sample has this many rows for each class and column of a block, within the bounds below.
_ROWS_A_COLUMN = 4
_USUAL_ROWS = (1536, 4096)
# A table that is wider than a block has fewer rows, to stay within these cells.
_MOST_CELLS_IN_BLOCKS = 2**19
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
_FLOAT = np.finfo(np.float64)

# Each class's covariance is blended with as many rows of all the classes' pooled covariance.
_POOLED_ROWS = 30
# Correlations shrink by at least this share, which keeps their inverse accurate in float32.
_LEAST_SHRINKAGE = 3e-4
# The usual intensity aims at the covariance. Its inverse needs the small directions of highly
# correlated columns, so a low intensity is lowered further, and one near 1 is left alone.
_SHRINKAGE_POWER = 1.5
# Each class is given as many rows of the categories' overall frequencies, so that none is 0.
_PRIOR_ROWS = 1.0

# The share of clean rows that should get a flag.
_FLAG_RATE = 0.01
# One normal column is further out than this in 1% of rows, so no limit needs to be lower.
_LOWEST_LIMIT = 2.5
# With too few held-out rows to measure anything, only a gross departure is flagged.
_FEWEST_HELD_OUT = 4
_BLIND_LIMIT = 10.0
# A unit's level rests on at least this many of its highest scores.
_FEWEST_PEAKS = 3
# A tail is extended from this many of its highest values.
_TAIL_VALUES = 10
# The share of clean rows that may get a flag because a constant column moves in them.
_MOVED_RATE = 0.004


def fit_detector(training: TrainingRows, units: Units) -> Detector:
    """The detector for these rows. Its cost is bounded, however many they are."""
    schema = training.schema
    classes = len(training.members)
    layout = BlockLayout.of(schema, units, block_size_for(schema, units, classes))
    # Cells near the ends of float64 overflow. They come out as wild, or are clipped.
    with np.errstate(all="ignore"):
        by_class = _chosen_rows(training, layout)
        y = np.repeat(np.arange(classes), [len(rows) for rows in by_class])
        X = schema.sample(training.table, np.concatenate(by_class))
        arrays = {"leeway": leeway(X, schema)}
        sample = ProfileSample.of(X, y, layout, schema)
        arrays["limits"] = flag_limits(_held_out_scores(sample, units), len(units))
        arrays |= sample.profile_arrays(np.ones(len(y), bool))
    return Detector(arrays, schema, units, classes)


@dataclass(frozen=True, eq=False)
class ProfileSample:
    """Training rows, class by class and otherwise in their order."""

    layout: BlockLayout
    schema: Schema
    X: Array  # encoded, with NaN for wild cells
    y: Array
    median: Array  # (classes, measured columns)
    reach: Array  # (measured columns,)
    offsets: Array  # (blocks, size, rows): reaches from the class's median, and 0 for a gap
    filled: Array  # (measured columns,): the share of cells that are neither gaps nor wild
    least_variance: Array  # (measured columns,)

    @classmethod
    def of(cls, X: Array, y: Array, layout: BlockLayout, schema: Schema) -> Self:
        """The sample of encoded rows that are sorted by their classes y. X becomes its own."""
        sizes = np.bincount(y)
        parts = [slice(*ends) for ends in pairwise(np.cumsum([0, *sizes]))]

        width = len(layout.columns)
        median = np.empty((len(sizes), width))
        reach = np.empty(width)
        filled = np.empty(width)
        least_variance = np.empty(width)
        offsets = np.zeros((layout.blocks * layout.block_size, len(y)), np.float32)
        step = max(_CELLS_AT_ONCE // len(y), 1)
        for start in range(0, width, step):
            some = slice(start, min(start + step, width))
            columns = layout.columns[some]
            cells = X.T[columns]
            median[:, some], middle_half = _centre(cells, parts)
            reach[some], is_stepped = _reach(cells, schema, columns)
            cells /= reach[some, None]
            fence = _WILD_REACHES * np.fmin(np.fmax(middle_half / reach[some], 1), _WIDEST_CLASS)
            tame = np.abs(cells) <= np.repeat(fence.T, sizes, axis=1)
            offsets[layout.places[some]] = np.where(tame, cells, 0)
            odd_columns, odd_rows = np.divmod(np.flatnonzero(~tame), len(y))
            X[odd_rows, columns[odd_columns]] = np.nan
            filled[some] = np.maximum(np.count_nonzero(tame, axis=1), 1) / len(y)
            least_variance[some] = np.where(is_stepped, _STEP_VARIANCE, _LEAST_VARIANCE)
        by_block = offsets.reshape(layout.blocks, layout.block_size, len(y))
        return cls(layout, schema, X, y, median, reach, by_block, filled, least_variance)

    def profile_arrays(self, chosen: Array, worth: float = 1.0) -> dict[str, Array]:
        """The arrays of `Profiles`, from the rows of a mask that has some of each class.

        Correlations shrink as if each row were `worth` so many.
        """
        return _normals(self, chosen, worth) | {"surprise": _surprise(self, chosen, self.schema)}


def _held_out_scores(sample: ProfileSample, units: Units) -> list[Array]:
    """The scores of some rows of each fold, under profiles that never saw that fold."""
    fold = stretch_folds(sample.y, _FOLDS)
    entries = max(sample.median.size * sample.layout.block_size, 1)
    per_fold = max(min(_MOST_HELD_OUT, _MOST_MULTIPLICATIONS // entries) // _FOLDS, 1)
    by_fold = []
    for held_out in range(_FOLDS):
        rows = np.flatnonzero(fold == held_out)
        if not len(rows):
            continue
        rows = rows[[run.start for run in equal_runs(len(rows), per_fold)]]
        arrays = sample.profile_arrays(fold != held_out)
        profiles = Profiles(arrays, sample.layout, sample.schema, units)
        by_fold.append(unlimited_scores(profiles, sample.X[rows]))
    return by_fold


def unlimited_scores(profiles: Profiles, X: Array) -> Array:
    """The scores of held-out rows, before there are limits."""
    # The worst unit is set aside wherever it could be flagged, as it will be in new rows.
    limits = np.full(len(profiles.units), _LOWEST_LIMIT, np.float32)
    scores = np.empty((len(X), len(limits)), np.float32)
    for run in equal_runs(len(X), X.size // TILE_CELLS):
        scores[run] = profiles.scores(X[run], limits, rounds=1)
    return scores


def leeway(X: Array, schema: Schema) -> Array:
    """How far a constant column may move without a flag, if it rests at 0 and if not.

    By Good and Turing, a new row moves a constant column about as often as a row of X is the only
    one to move some column. In a sparse table many are, and their jumps are then no fault.
    """
    found = np.zeros(2)
    if not len(constant_columns(schema)):
        return found
    rest = np.sort(X[:_FEWEST_OF_A_CLASS], axis=0)[min(1, len(X) - 1)]
    moved = (rest > X) | (rest < X)
    columns = np.flatnonzero((np.count_nonzero(moved, axis=0) == 1) & ~schema.categorical)
    rows = moved[:, columns].argmax(axis=0)
    jumps = np.zeros((2, len(X)))
    kind = (rest[columns] != 0).astype(np.intp)
    np.maximum.at(jumps, (kind, rows), np.abs(X[rows, columns] - rest[columns]))
    # One row may have a broken sensor, however few they are.
    allowed = max(int(_MOVED_RATE * len(X)), 1)
    if allowed < len(X):
        found = np.sort(jumps, axis=1)[:, -1 - allowed]
    return np.minimum(found, _FLOAT.max)


def _chosen_rows(training: TrainingRows, layout: BlockLayout) -> list[Array]:
    """Rows of each class, evenly spread and in proportion to their weights."""
    total = _sample_size(training.schema.width, len(training.members), layout.block_size)
    sizes = training.class_sizes()
    return [
        training.spread_out(rows, max(math.ceil(total * share), _FEWEST_OF_A_CLASS))
        for rows, share in zip(training.members, sizes / sizes.sum(), strict=True)
    ]


def _sample_size(width: int, classes: int, block_size: int) -> int:
    if width > _VERY_WIDE:
        return _FEWEST_ROWS_IF_VERY_WIDE
    rows = int(np.clip(_ROWS_A_COLUMN * classes * block_size, *_USUAL_ROWS))
    if width <= LARGEST_BLOCK:
        return rows
    return min(rows, max(_MOST_CELLS_IN_BLOCKS // width, _FEWEST_ROWS))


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
        last = (
            np.maximum(np.isfinite(ordered).sum(axis=1) - 1, 0)
            if has_gaps
            else ordered.shape[1] - 1
        )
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
    count = np.count_nonzero(~np.isnan(distance), axis=1)
    ties = np.count_nonzero(distance == 0, axis=1)
    place = ties + (_REACH_QUANTILE * (count - ties - 1)).astype(np.intp)
    reach = distance[np.arange(len(distance)), np.minimum(place, distance.shape[1] - 1)]
    whole_range = schema.high[columns] - schema.low[columns]
    reach = np.where(count > ties, reach, whole_range)
    return reach.clip(_FLOAT.tiny, _FLOAT.max), ties >= _MOSTLY * count


def _normals(sample: ProfileSample, chosen: Array, worth: float) -> dict[str, Array]:
    classes = len(sample.median)
    places = sample.layout.places
    centre, covariance, rows = _moments(sample, chosen)

    variance = np.einsum("cpii->cpi", covariance).reshape(classes, -1)
    deviation = np.ones_like(variance)
    deviation[:, places] = np.sqrt(variance[:, places] + sample.least_variance)
    by_block = deviation.reshape(covariance.shape[:-1])
    matrices = covariance  # One array is the covariances, the correlations and then their inverses.
    matrices /= by_block[..., :, None]
    matrices /= by_block[..., None, :]
    _shrink(matrices, rows * worth)
    log_determinant = _invert(matrices)

    # Gaps stood at the median, which made their columns look narrower than they are.
    deviation = deviation[:, places] / np.sqrt(sample.filled)
    mean = sample.median + centre.reshape(classes, -1)[:, places] * sample.reach
    return {
        "mean": mean.clip(_FLOAT.min, _FLOAT.max),
        "spread": (deviation * sample.reach).clip(_FLOAT.tiny, _FLOAT.max),
        "precision": matrices,
        "log_volume": log_determinant + 2 * np.log(deviation).sum(axis=1),
    }


def _moments(sample: ProfileSample, chosen: Array) -> tuple[Array, Array, Array]:
    """Each class's mean offset and covariance by block, and how many rows those rest on."""
    blocks, size, _ = sample.offsets.shape
    counts = np.bincount(sample.y[chosen])
    centre = np.empty((len(counts), blocks, size), np.float32)
    scatter = np.empty((len(counts), blocks, size, size), np.float32)
    for c, rows in enumerate(np.split(np.flatnonzero(chosen), np.cumsum(counts)[:-1])):
        offsets = sample.offsets.take(rows, axis=2)
        centre[c] = np.einsum("pir->pi", offsets) / len(rows)
        offsets -= centre[c, :, :, None]
        np.matmul(offsets, offsets.transpose(0, 2, 1), out=scatter[c])
    freedom = counts - 1
    pooled_freedom = max(int(freedom.sum()), 1)
    scatter += scatter.sum(axis=0) * (_POOLED_ROWS / pooled_freedom)
    scatter /= (freedom + _POOLED_ROWS).astype(np.float32)[:, None, None, None]
    return centre, scatter, np.minimum(freedom + _POOLED_ROWS, pooled_freedom)


def _shrink(correlation: Array, rows: Array) -> None:
    """Move each matrix towards the identity, by as much as chance could explain of it.

    The intensity starts from the oracle approximation (tr S² + tr² S) / (n (tr S² − tr² S / p)).
    """
    size = correlation.shape[-1]
    diagonal = np.einsum("cpii->cpi", correlation)
    diagonal[...] = 0
    off_diagonal = np.einsum("cpij,cpij->cp", correlation, correlation)
    intensity = (off_diagonal + size + size**2) / (rows[:, None] * off_diagonal)
    intensity = (intensity**_SHRINKAGE_POWER).clip(_LEAST_SHRINKAGE, 1)
    correlation *= (1 - intensity).astype(np.float32)[..., None, None]
    diagonal[...] = 1


def _invert(matrices: Array) -> Array:
    """Invert each class's blocks in place. Returns the log of the determinant of each class."""
    classes, blocks, size, _ = matrices.shape
    logs = np.empty(classes * blocks)
    invert(matrices.reshape(-1, size, size), logs, np.empty((size, size)), np.empty(size))
    return logs.reshape(classes, blocks).sum(axis=1)


def _surprise(sample: ProfileSample, chosen: Array, schema: Schema) -> Array:
    """−2 log of each category's frequency among each class's filled cells of its column."""
    starts = schema.category_starts
    counts = np.zeros((len(sample.median), starts[-1]), np.float32)
    if not schema.categories:
        return counts
    places = sample.X[:, schema.categorical][chosen] + starts[:-1]
    rows, columns = np.nonzero(~np.isnan(places))
    np.add.at(counts, (sample.y[chosen][rows], places[rows, columns].astype(np.intp)), 1)

    def frequencies(counts: Array) -> Array:
        totals = np.add.reduceat(counts, starts[:-1], axis=-1)
        return counts / np.repeat(totals, np.diff(starts), axis=-1)

    overall = frequencies(counts.sum(axis=0) + 1)
    return -2 * np.log(frequencies(counts + _PRIOR_ROWS * overall))


def flag_limits(folds: list[Array], units: int) -> Array:
    """Limits that about `_FLAG_RATE` of new rows will pass in some unit, from each fold's scores.

    The limits are the units' levels times one factor. The factor comes from judging each fold by
    the levels of the others, as new rows will be judged by levels that they had no part in.
    """
    if len(folds) < 2 or sum(map(len, folds)) < _FEWEST_HELD_OUT or not units:
        return np.full(units, _BLIND_LIMIT, np.float32)
    ratios = []
    for i, scores in enumerate(folds):
        others = folds[:i] + folds[i + 1 :]
        ratios.append((scores / _levels(others)).max(axis=1))
    factor = _rarely_passed(np.concatenate(ratios))
    return np.maximum(factor * _levels(folds), _LOWEST_LIMIT).astype(np.float32)


def _levels(folds: list[Array]) -> Array:
    """The score that each unit reaches in `_FLAG_RATE` of rows, or a typical row's highest if more.

    With a level of its own, one erratic unit does not blunt the flags of the others.
    """
    scores = np.concatenate(folds)
    typical = max(float(np.median(scores.max(axis=1))), 1.0)
    peaks = min(max(math.ceil(_FLAG_RATE * len(scores)), _FEWEST_PEAKS), len(scores))
    return np.maximum(np.partition(scores, -peaks, axis=0)[-peaks], typical)


def _rarely_passed(values: Array) -> float:
    """The value that a new one passes with the chance `_FLAG_RATE`."""
    chance_of_record = 1 / (len(values) + 1)
    if chance_of_record <= _FLAG_RATE:
        return float(np.quantile(values, 1 - _FLAG_RATE, method="weibull"))
    # Too few to have seen it, so the tail is taken to be exponential.
    tail = np.sort(values)[-_TAIL_VALUES:]
    decay = (tail[1:] - tail[0]).mean()
    return float(tail[-1] + decay * math.log(chance_of_record / _FLAG_RATE))
