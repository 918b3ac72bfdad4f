"""Learning an ensemble of ridge models, and the coding that makes any column a standard number.

Every choice is judged by leaving each row out in turn.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.batching import column_counts
from filtrun.data.schema import Schema
from filtrun.data.targets import quantiles, usual_range
from filtrun.data.training_rows import TrainingRows
from filtrun.regression.ensemble_rule import coded, first_categories, trimmed_means
from filtrun.regression.kernels.ensemble import Coding
from filtrun.regression.target_rows import Examples, row_losses
from filtrun.threat.threat_model import Threat

# A linear model gains nothing from more rows or cells than this, unless it has very few rows.
_MOST_ROWS = 2**14
_MOST_CELLS = 2**22
_FEWEST_ROWS = 512
# The ensembles that are tried have this many members for each unit of the budget, and one more.
_MEMBERS_A_CHANGE = (2, 3, 4, 6, 9, 14)
# The ridge penalties, as shares of the total weight. Spectra need the smallest.
_PENALTIES = np.logspace(-9, 1, 11)
# A member that knows little keeps close to the mean, so the votes may have to be stretched.
_GAINS = (0.0, 0.7, 1.0, 1.2, 1.5, 2.0)
# Votes are clipped where this share of the targets lies beyond, at each end.
_TAILS = (0.0, 0.02, 0.1)
# A row that decides its own fit has no answer without itself. This keeps that error finite.
_LEAST_FREEDOM = 1e-9

# A new cell may lie this share of its column's range beyond it, before it is fenced in.
_HEADROOM = 0.5
# A category's mean target is shrunk towards the table's, by the weight of this many rows.
_PRIOR_ROWS = 5.0
_FOLDS = 5
# Numbers are first brought within this size, so that their differences cannot overflow.
_LARGEST_CELL = 1e290
# A column that hardly varies is not blown up to the size of the others.
_LEAST_SPREAD = 1e-7


class _Ridge(NamedTuple):
    """A linear model on some columns, and its answer to each row when fitted without it."""

    columns: Array
    slopes: Array
    intercept: float
    left_out: Array


class _RidgeEnsemble(NamedTuple):
    """Ridge models, how their votes are joined, and the error of that."""

    error: float
    members: list[_Ridge]
    gain: float
    trim: int
    limits: tuple[float, float]


def fit_ensemble(examples: Examples, threat: Threat, rng: np.random.Generator) -> dict[str, Array]:
    """The best ensemble found, as an `EnsembleRule` takes it."""
    rows = examples.rows
    columns = _columns_to_read(rows)
    most = min(_MOST_ROWS, max(_MOST_CELLS // len(columns), _FEWEST_ROWS))
    kept = np.sort(rng.permutation(len(examples))[:most])
    if rows.nonzero is None:
        X = rows.schema.sample(rows.table, rows.rows[kept])
    else:
        X = rows.nonzero[kept][:, columns].toarray()
    weight = examples.weight[kept]
    regime = examples.regime[kept]

    def best_within(depth: int) -> tuple[float, _RidgeEnsemble, Coding, float]:
        """The comparable loss, ensemble, coding and target's scale for one depth of regimes."""
        near = examples.within(depth)
        y = near.y[kept]
        by_regime = [regime == each for each in range(-depth, depth + 1) if depth]
        coding, cells = _learn_coding(X, columns, y, weight, by_regime, rows.schema, rng)
        deals = _partitions(cells, columns, y, weight, threat)
        ridges = ([_ridge(cells, each, y, weight) for each in dealt] for dealt in deals)
        ensembles = (_best_vote(members, y, weight, threat.budget) for members in ridges)
        best = min(ensembles, key=lambda ensemble: ensemble.error)
        return near.comparable(best.error / weight.sum(), kept), best, coding, near.scale

    # A tail that the columns cannot foretell would only drag the ridge models off the bulk.
    found = map(best_within, range(examples.depth + 1))
    _, best, coding, scale = min(found, key=lambda each: each[0])
    members = best.members
    return {
        **{name: array for name, array in coding._asdict().items() if name != "first_category"},
        "starts": np.cumsum([0, *(len(each.columns) for each in members)], dtype=np.int64),
        "columns": columns[np.concatenate([each.columns for each in members])].astype(np.int64),
        "slopes": best.gain * np.concatenate([each.slopes for each in members]),
        "intercepts": best.gain * np.array([each.intercept for each in members]),
        "trim": np.array([best.trim], np.int64),
        "vote_limits": np.array(best.limits),
        "target_scale": np.array([examples.centre, scale]),
    }


def _columns_to_read(rows: TrainingRows) -> Array:
    """Every column, or the most filled of a thin table that is too wide to be made dense."""
    if rows.nonzero is None:
        return np.arange(rows.schema.width)
    most_filled = np.argsort(-column_counts(rows.nonzero), kind="stable")
    return np.sort(most_filled[: _MOST_CELLS // _FEWEST_ROWS])


def _partitions(
    cells: Array, columns: Array, y: Array, weight: Array, threat: Threat
) -> Iterator[list[Array]]:
    """Ways to deal the units to members, as their places in `columns`. All get the trusted ones.

    Dealing in the table's order spreads each member over a spectrum. Dealing the strongest units
    first, back and forth, gives each member a fair share of them.
    """
    units = threat.units
    varies = np.ptp(cells, axis=0) > 0
    slots = units.slots[columns]
    trusted = units.trusted[columns] & varies
    usable = np.unique(slots[varies & ~trusted])
    covariance = (weight * (y - np.average(y, weights=weight))) @ cells
    # Rounding keeps the order of equal units from hanging on the last digit.
    strength = np.round(np.bincount(slots, (covariance / weight.sum()) ** 2)[usable], 9)
    strongest_first = usable[np.argsort(-strength, kind="stable")]
    sizes = {min(each * threat.budget + 1, max(len(usable), 1)) for each in _MEMBERS_A_CHANGE}
    for size in sorted(sizes):
        lap, seat = np.divmod(np.arange(len(usable)), size)
        deals = [(usable, seat), (strongest_first, np.where(lap % 2, size - 1 - seat, seat))]
        for order, seats in deals if 1 < size < len(usable) else deals[:1]:
            member_of = np.full(len(units) + 1, -1)
            member_of[order] = seats
            yield member_columns(np.where(varies, member_of[slots], -1), trusted, size)


def member_columns(of_column: Array, trusted: Array, size: int) -> list[Array]:
    """The columns that each of `size` members reads: its own, and those in the mask `trusted`."""
    return [np.flatnonzero((of_column == member) | trusted) for member in range(size)]


def _ridge(cells: Array, columns: Array, y: Array, weight: Array) -> _Ridge:
    """The ridge model on some columns, with the penalty of least leave-one-out error."""
    shares = weight / weight.sum()
    means = shares @ cells[:, columns]
    centred = cells[:, columns] - means
    mean_y = shares @ y
    _, sizes, axes = np.linalg.svd(np.sqrt(shares)[:, None] * centred, full_matrices=False)
    along = centred @ axes.T
    inverses = 1 / (sizes[:, None] ** 2 + _PENALTIES)
    slopes = ((shares * (y - mean_y)) @ along)[:, None] * inverses
    leverage = shares[:, None] * (1 + along**2 @ inverses)
    errors = ((y - mean_y)[:, None] - along @ slopes) / np.maximum(1 - leverage, _LEAST_FREEDOM)
    best = int(np.argmin(shares @ np.abs(errors)))
    own = axes.T @ slopes[:, best]
    return _Ridge(columns, own, float(mean_y - means @ own), y - errors[:, best])


def _best_vote(members: list[_Ridge], y: Array, weight: Array, budget: int) -> _RidgeEnsemble:
    """The gain, trim and limits that do best with these members."""
    ordered = np.sort(np.column_stack([each.left_out for each in members]), axis=1)
    median = (len(members) - 1) // 2
    least = min(budget, median)
    trims = sorted({least, (least + median) // 2, median})
    ensembles = []
    for gain, tail in product(_GAINS if budget else [1.0], _TAILS):
        low, high = quantiles(y, [tail, 1 - tail], weight).tolist()
        votes = (gain * ordered).clip(low, high)
        for trim in trims:
            value, lowest, highest = (
                trimmed_means(votes, trim, shift, (low, high)) for shift in (0, -budget, budget)
            )
            errors = row_losses(value, lowest, highest, y)
            ensembles.append(
                _RidgeEnsemble(float(weight @ errors), members, gain, trim, (low, high))
            )
    return min(ensembles, key=lambda ensemble: ensemble.error)


def _learn_coding(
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
    place = ((cells - low).clip(-_HEADROOM * span, (1 + _HEADROOM) * span)) / span
    mean = shares @ place
    spread = max(float(np.sqrt(shares @ (place - mean) ** 2)), _LEAST_SPREAD)
    least = (-_HEADROOM - mean) / spread
    most = (1 + _HEADROOM - mean) / spread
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
