"""Learning how to turn any column into a standard number, for linear models."""

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.data.targets import usual_range
from filtrun.regression.ensemble import coded, first_categories
from filtrun.regression.kernels.ensemble_votes import Coding

# A new cell may lie this share of its column's range beyond it, before it is fenced in.
_ROOM = 0.5
# A category's mean target is shrunk towards the table's, by the weight of this many rows.
_PRIOR_ROWS = 5.0
_FOLDS = 5
# Numbers are first brought within this size, so that their differences cannot overflow.
_LARGEST_CELL = 1e290
# A column that hardly varies is not blown up to the size of the others.
_LEAST_SPREAD = 1e-7


def learn_coding(
    X: Array,
    columns: Array,
    y: Array,
    weight: Array,
    by_regime: list[Array],
    schema: Schema,
    rng: np.random.Generator,
) -> tuple[Coding, Array]:
    """The coding that gives each column the mean 0 and the variance 1, and the rows to train on.

    X has the cells of `columns`. `by_regime` has a mask of rows for each regime of the target whose
    usual cells must be told apart.

    A category stands for its rows' mean target. In the rows to train on, that mean comes from other
    rows. A row's own target would otherwise leak into it, and IDs would look like perfect evidence.
    """
    numbers = np.zeros((4, schema.width))
    for place in np.flatnonzero((schema.varies & ~schema.categorical)[columns]).tolist():
        numbers[:, columns[place]] = _standard_form(X[:, place], weight, by_regime)
    residual = y - np.average(y, weights=weight)
    fold = rng.permutation(len(y)) % _FOLDS
    first = first_categories(schema)
    category_values = np.zeros(schema.category_starts[-1])
    held_out = {}
    for place in np.flatnonzero(schema.categorical[columns]).tolist():
        count = len(schema.categories[columns[place]])
        values, held_out[place] = _target_means(X[:, place], count, residual, weight, fold)
        start = first[columns[place]]
        category_values[start : start + count] = values
    of_columns = Coding(*map(frozen, [*numbers[:, columns], first[columns], category_values]))
    cells = coded(frozen(X), of_columns).copy()
    for place, own in held_out.items():
        cells[:, place] = own
    return Coding(*map(frozen, [*numbers, first, category_values])), cells


def _standard_form(
    cells: Array, weight: Array, by_regime: list[Array]
) -> tuple[float, float, float, float]:
    """A numeric column's centre, its scale, and the fences on the result. Wild cells are fenced."""
    present = np.isfinite(cells)
    if not present.any():
        return 0, 0, 0, 0
    cells = cells[present].clip(-_LARGEST_CELL, _LARGEST_CELL)
    shares = weight[present] / weight[present].sum()
    weight = weight[present]
    low, high = usual_range(cells, weight)
    # Far cells are no faults where they come with far targets.
    for own in (rows[present] for rows in by_regime):
        if own.any():
            least, most = usual_range(cells[own], weight[own])
            low = min(low, least)
            high = max(high, most)
    span = high - low
    if span < 1 / _LARGEST_CELL:
        return 0, 0, 0, 0
    place = ((cells - low).clip(-_ROOM * span, (1 + _ROOM) * span)) / span
    mean = shares @ place
    spread = max(float(np.sqrt(shares @ (place - mean) ** 2)), _LEAST_SPREAD)
    least = (-_ROOM - mean) / spread
    most = (1 + _ROOM - mean) / spread
    return low + span * mean, 1 / span / spread, least, most


def _target_means(
    cells: Array, count: int, residual: Array, weight: Array, fold: Array
) -> tuple[Array, Array]:
    """Each category's standard value, and each cell's as the other folds would give it."""
    category = np.where(np.isnan(cells), count, cells).astype(np.intp)
    keys = fold * (count + 1) + category
    sums, rows = (
        np.bincount(keys, each, _FOLDS * (count + 1)).reshape(_FOLDS, -1)
        for each in (weight * residual, weight)
    )
    sums[:, count] = 0  # A missing cell is at the centre.
    means = sums.sum(axis=0) / (rows.sum(axis=0) + _PRIOR_ROWS)
    elsewhere = (sums.sum(axis=0) - sums) / (rows.sum(axis=0) - rows + _PRIOR_ROWS)
    spread = np.sqrt(np.average(means[category] ** 2, weights=weight))
    spread = max(spread, _LEAST_SPREAD)
    return means[:count] / spread, elsewhere[fold, category] / spread
