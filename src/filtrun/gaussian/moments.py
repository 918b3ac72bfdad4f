"""Each class's means, spreads and category counts, unmoved by a few wild cells."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.training_rows import TrainingRows
from filtrun.gaussian.centring import medians_and_scales
from filtrun.gaussian.kernels.class_sums import SUMS, Standardiser, add_moments
from filtrun.gaussian.stored_sums import stored_moments
from filtrun.simd.selection import scratch
from filtrun.threat.enforcement import stays_sparse

# A cell is wild, and counts as missing, if it is this many times further from its class's median
# than four in five of the column's deviations. For a Gaussian that is 6.4 σ.
FENCE = 5.0
# As in scikit-learn's cross-validation.
FOLDS = 5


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
        median, scale = medians_and_scales(training)
        salt = np.random.default_rng(0).uniform(1, 2, schema.width)
        to_u = Standardiser(median, scale, FENCE, np.tile(salt * scale, (len(median), 1)))
        parts = (FOLDS, len(median))
        category_sums = np.zeros((*parts, schema.category_starts[-1]))
        if stays_sparse(training.table, schema):
            fold, sums = stored_moments(training, to_u, FOLDS)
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
            return np.where(np.abs(X - self.median[label]) * self.scale <= FENCE, X, np.nan)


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
        weight = frozen(training.weights(rows))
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
