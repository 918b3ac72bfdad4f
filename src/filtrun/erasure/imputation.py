"""Values for erased cells, inferred from the rest of their row.

Columns become *features* z of unit variance: a number as it is, a skewed one by its normal
quantile, and a category as an indicator. These follow a mixture of Gaussians, with a
component for each class and one precision P. Without the features T, let r be P z on T, with z
set to 0 there. A component with mean m then expects

    z_T = (P_TT)⁻¹ ((P m)_T − r),

and the components are weighed by how well they fit the other features. An erased cell gets the
value nearest to that among those that training saw, so a count stays whole and a zero stays 0.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.erasure.gaussian import TEMPERATURE, class_gaussians
from filtrun.erasure.kernels import imputation as kernels
from filtrun.erasure.network_training import standardized
from filtrun.erasure.sets import USE_EVIDENCE, Erasures
from filtrun.suspects.kernels.deviances import invert

# With whole features, these keep every product with the precision exact in float64.
_MOST_FEATURES = 2**12
_PRECISION_STEP = 2.0**-16
_LARGEST_ENTRY = 2.0**13
# The inverses of all erasures have up to this many entries.
_MOST_ENTRIES = 2**26
_KNOTS = 256
# Rarer categories inform no fill, and are none.
_CATEGORIES = 8
# A column with a value this many deviations from its mean is skewed.
_SKEWED = 6


class Known(NamedTuple):
    """What all fills of some rows start from."""

    cells: Array
    coded: Array
    products: Array


class Imputer:
    """Fills the erased cells of tamed rows. A fill does not depend on those cells by a single bit.

    Parameters
    ----------
    arrays : mapping of str to ndarray
        What `fit_imputer` gives.
    erasures : Erasures
        The sets to fill.
    classes : int
        How many classes the components belong to. A quantity has one.
    """

    def __init__(self, arrays: Mapping[str, Array], erasures: Erasures, classes: int) -> None:
        _check(arrays, erasures, classes)
        self._classes = classes
        column = arrays["column"]
        starts = np.searchsorted(erasures.of_column[column], np.arange(erasures.blocks + 1))
        self._features = _kernel_features(arrays, starts)
        precision, shifts = (frozen(arrays[name], np.float64) for name in ("precision", "shifts"))
        self._factors = np.hstack([precision, shifts])
        self._mixture = _mixture(precision, shifts, arrays, erasures, starts)

    def read(self, X: Array) -> Known:
        """Do the work that all fills of these rows share."""
        coded = np.empty((len(X), len(self._features.column)))
        kernels.code_features(frozen(X), self._features, coded)
        return Known(frozen(X), coded, coded @ self._factors)

    def filled(self, known: Known, rows: Array, sets: Array) -> tuple[Array, Array]:
        """The cells of each pair of a row and an erasure, and each class's chance without it."""
        size = self._mixture.inverses.shape[1]
        out = np.empty((len(rows), known.cells.shape[1]), known.cells.dtype)
        pairs = frozen(rows, np.intp), frozen(sets, np.intp)
        scratch = np.empty(size, np.intp), np.arange(size), np.empty((4, size))
        weights = np.empty(self._mixture.shifts.shape[1])
        chances = np.zeros((len(rows), self._classes))
        model = self._features, self._mixture
        kernels.fill(*known, *pairs, *model, *scratch, weights, out, chances)
        return out, chances


def _kernel_features(arrays: Mapping[str, Array], starts: Array) -> kernels.Features:
    category, knots, scores = (frozen(arrays[each]) for each in ("category", "knots", "scores"))
    return kernels.Features(frozen(arrays["column"]), category, knots, scores, frozen(starts))


def _mixture(
    precision: Array, shifts: Array, arrays: Mapping[str, Array], erasures: Erasures, starts: Array
) -> kernels.Mixture:
    sizes = np.diff(starts)[erasures.sets].sum(axis=1)
    size = int(sizes.max())
    if len(sizes) * size**2 > _MOST_ENTRIES:
        raise ValueError(
            f"Filling up to {size:,} columns in each of {len(sizes):,} erasures takes too much "
            f"memory. {USE_EVIDENCE}, or a lower budget."
        )
    block = np.repeat(np.arange(-1, erasures.blocks), np.diff(starts, prepend=0))
    inverses = np.tile(np.eye(size), (len(sizes), 1, 1))
    erased_shifts = np.zeros((size, shifts.shape[1]))
    members = [np.flatnonzero(np.append(mask, False)[block]) for mask in erasures.erased_blocks]
    for inverse, erased in zip(inverses, members, strict=True):
        inverse[: len(erased), : len(erased)] = precision[np.ix_(erased, erased)]
    invert(inverses, np.empty(len(sizes)), np.empty((size, size)), np.empty(size))
    offsets = np.empty((len(sizes), shifts.shape[1]))
    for offset, inverse, erased in zip(offsets, inverses, members, strict=True):
        erased_shifts[:] = 0
        erased_shifts[: len(erased)] = shifts[erased]
        # Rounded, this does not depend on how a machine's BLAS orders its sums.
        offset[:] = ((inverse @ erased_shifts) * erased_shifts).sum(axis=0).round(3)
    offsets = arrays["log_weights"] + (offsets - arrays["norms"]) / (2 * TEMPERATURE)
    owner = frozen(arrays["owner"])
    return kernels.Mixture(
        precision, shifts, owner, erasures.sets, frozen(inverses), frozen(offsets), TEMPERATURE
    )


def _check(arrays: Mapping[str, Array], erasures: Erasures, classes: int) -> None:
    """Raise unless the kernels stay within these arrays, and every erased column gets a fill."""
    column = arrays["column"]
    features, components = len(column), len(arrays["norms"])
    knots = max(arrays["knots"].shape[-1], 2)
    shapes = {
        "category": (features,),
        "knots": (features, knots),
        "scores": (features, knots),
        "precision": (features, features),
        "shifts": (features, components),
        "norms": (components,),
        "log_weights": (components,),
    }
    factors = np.append(arrays["precision"], arrays["shifts"])
    if not (
        all(arrays[name].shape == shape for name, shape in shapes.items())
        and all(arrays[name].dtype.kind == "f" for name in shapes)
        and all(np.isfinite(arrays[name]).all() for name in shapes if name != "category")
        and column.dtype == arrays["owner"].dtype == np.int64
        and arrays["owner"].shape == (components,)
        and np.isin(arrays["owner"], np.arange(classes)).all()
        and features <= _MOST_FEATURES
        and np.array_equal(np.unique(column), np.arange(len(erasures.of_column)))
        and (np.diff(erasures.of_column[column]) >= 0).all()
        and np.array_equal(factors, _exact(factors))
    ):
        raise ValueError("The arrays that fill erased cells do not agree with the model.")


def _exact(factors: Array) -> Array:
    """Numbers whose products with the features, and all sums of those, are exact."""
    steps = np.rint(factors.clip(-_LARGEST_ENTRY, _LARGEST_ENTRY) / _PRECISION_STEP)
    return (steps * _PRECISION_STEP).astype(np.float32)


def require_fillable(schema: Schema) -> None:
    """Refuse columns that are too many to be inferred from each other."""
    extra = sum(min(len(each), _CATEGORIES) - 1 for each in schema.categories.values())
    if schema.width + extra > _MOST_FEATURES:
        raise ValueError(
            f"A wrapped model can have up to {_MOST_FEATURES:,} columns, in which a categorical "
            f"one counts as up to {_CATEGORIES}. These count as {schema.width + extra:,}. "
            f"{USE_EVIDENCE}."
        )


def fit_imputer(
    X: Array, classes: Array, weight: Array, schema: Schema, erasures: Erasures
) -> dict[str, Array]:
    """The arrays of an `Imputer`.

    Parameters
    ----------
    X : ndarray
        Tamed rows.
    classes : ndarray of int
        Each row's class, or its range of a numeric target.
    weight : ndarray
        How much each row counts.
    schema : Schema
        The columns.
    erasures : Erasures
        Their blocks.

    Returns
    -------
    dict of str to ndarray
    """
    found = [
        (column, *feature)
        for column in np.argsort(erasures.of_column, kind="stable").tolist()
        for feature in _features(X[:, column], weight, column in schema.categories)
    ]
    column, category, knots, scores = zip(*found, strict=True)
    most = max(2, *map(len, knots))
    arrays = {"column": np.array(column, np.int64), "category": np.array(category, np.float64)}
    for name, curves in (("knots", knots), ("scores", scores)):
        arrays[name] = np.array([np.pad(each, (0, most - len(each)), "edge") for each in curves])
    coded = np.empty((len(X), len(column)))
    kernels.code_features(frozen(X), _kernel_features(arrays, np.zeros(1, np.intp)), coded)
    coded /= kernels.STEPS

    owner, shares, means, precision = class_gaussians(coded, classes, weight)
    precision = _exact(precision)
    shifts = _exact(precision @ means.T)
    return arrays | {
        "owner": owner.astype(np.int64),
        "precision": precision,
        "shifts": shifts,
        "norms": (shifts * means.T).sum(axis=0),
        "log_weights": np.log(shares),
    }


def _features(
    cells: Array, weight: Array, is_categorical: bool
) -> list[tuple[float, Array, Array]]:
    """The category, the knots and the scores of each feature of a column."""
    from scipy.special import ndtri  # A process that only answers must not load it.

    known = ~np.isnan(cells)
    if not known.any():
        return [(np.nan, np.zeros(1), np.zeros(1))]
    values, index = np.unique(cells[known].astype(np.float64), return_inverse=True)
    shares = np.bincount(index, weight[known]) / weight[known].sum()
    if is_categorical:
        indicator = np.array([0.0, 1.0])
        return [
            (
                values[i],
                indicator,
                standardized(indicator, np.array([1 - shares[i], shares[i]]).clip(0)),
            )
            for i in np.argsort(-shares, kind="stable")[:_CATEGORIES]
        ]
    ranks = np.cumsum(shares) - shares / 2
    scores = standardized(values / (np.abs(values).max() or 1), shares)
    if np.abs(scores).max() > _SKEWED:
        scores = standardized(ndtri(ranks.clip(1e-9, 1 - 1e-9)), shares)
    kept = np.unique(np.linspace(0, len(values) - 1, _KNOTS).round().astype(int))
    kept = np.union1d(kept, np.flatnonzero(shares > 1 / _KNOTS))
    return [(np.nan, values[kept], scores[kept])]
