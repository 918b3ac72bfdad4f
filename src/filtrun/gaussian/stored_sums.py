"""A fit's passes over sparse rows, in a time that follows their stored values."""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.data.batching import nonzero_copy
from filtrun.data.training_rows import TrainingRows
from filtrun.gaussian.kernels.class_sums import (
    LARGEST_TERM,
    MAGNIFICATION,
    SUMS,
    Standardiser,
)


class Cells(NamedTuple):
    """The cells that are not 0, row by row, with their rows' classes and weights."""

    row: Array
    column: Array
    value: Array
    label: Array
    weight: Array


def nonzero_cells(training: TrainingRows) -> Cells:
    """The cells of sparse rows that have no categorical column."""
    matrix = nonzero_copy(training.table.data)
    row = np.repeat(np.arange(len(training.y)), np.diff(matrix.indptr))
    weight = training.weights(slice(0, len(training.y)))
    return Cells(row, matrix.indices, matrix.data, training.y[row].astype(np.intp), weight[row])


def stored_moments(training: TrainingRows, to_u: Standardiser, folds: int) -> tuple[Array, Array]:
    """The folds and the sums that `add_moments` would give for the dense rows."""
    classes, width = to_u.centre.shape
    cells = nonzero_cells(training)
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


def _fingerprints(cells: Cells, y: Array, to_u: Standardiser) -> Array:
    """Each row's fingerprint: that of a row of zeros, and what its other cells add to that."""
    at = cells.label, cells.column
    of_zeros = _terms(0.0, to_u.centre, to_u.salted)
    added = _terms(cells.value, to_u.centre[at], to_u.salted[at]) - of_zeros[at]
    return of_zeros.sum(axis=1)[y] + np.bincount(cells.row, added, len(y))


def _terms(values: Array | float, centre: Array, salted: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.nan_to_num(salted * (values - centre)).clip(-LARGEST_TERM, LARGEST_TERM)
