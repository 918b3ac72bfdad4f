"""Choosing terms: tests for a dependence on the class, differences, and the axes of groups."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, xlogy

from filtrun.arrays import Array, frozen
from filtrun.data import limits
from filtrun.data.schema import Schema
from filtrun.evidence.binning import Bins, Terms
from filtrun.evidence.kernels.scores import count_bins, hash_rows
from filtrun.evidence.learning.problem import Binned, cut_terms
from filtrun.evidence.learning.sampling import BinningSample, observations_a_weight
from filtrun.threat.threat_model import Threat

# About this share of the terms that pass are noise (Benjamini and Hochberg's false discovery rate).
_FALSE_DISCOVERIES = 0.01
_TESTS = 3
# Terms are not independent, so their statistics must also pass what chance gives by this factor.
_JOINT_EXCESS = 1.25

# Sums are learned from values within these percentiles, so that a wild cell cannot steer them.
_FENCES = (0.5, 99.5)
_SAMPLE_ROWS = 4096
# Only neighbours this well correlated can hide their signal under what they share.
_LEAST_CORRELATION = 0.9
# A difference replaces its columns if it says this many times as much as they do together, and
# passes chance by this much χ².
_CLEARER = 2.0
_LEAST_EXCESS = 20.0
_SCREENING_BINS = 8
# Differences are worth a trial if they add this share to what all the columns say.
_LEAST_GAIN = 0.5
# Columns whose spreads are this close are taken to be in the same unit, and simply subtracted.
_SAME_SPREAD = 0.02
# Reading axes takes the square of their columns, so a larger group is cut into runs of this many.
_MOST_AXES = 24


def informative_blocks(binned: Binned, rows: Array, y: Array, weight: Array) -> Array:
    """The mask of the terms in the blocks that have a term which depends on the class."""
    statistics, freedom = association(binned.bins, binned.codes, rows, y, weight)
    # A chance is slow to find, and within two deviations of the mean it is too high to pass.
    notable = statistics > freedom + 2 * np.sqrt(2 * freedom)
    chance = np.ones(statistics.shape)
    chance[notable] = chdtrc(freedom[notable], statistics[notable])
    chance = _TESTS * chance.min(axis=0)
    ordered = np.sort(chance)
    # Screened columns are the luckiest of many, so those that were left out count as tested.
    tested = len(chance) + binned.screened_out
    passed = ordered <= _FALSE_DISCOVERIES * np.arange(1, len(chance) + 1) / tested
    informative = chance <= ordered[passed].max(initial=-1)
    blocks = binned.blocks
    return (blocks.total(informative.astype(int)) > 0)[blocks.of_term]


def tell_together(binned: Binned, terms: Array, rows: Array, y: Array, weight: Array) -> bool:
    """Whether the terms of a mask depend on the class as a whole, if too weakly to show alone."""
    statistics, freedom = association(binned.bins, binned.codes, rows, y, weight)
    test = (freedom[1] > 0).astype(int)  # The test for a shift is the truer one, where it applies.
    total, expected = (np.choose(test, each[:2])[terms].sum() for each in (statistics, freedom))
    return bool(total > _JOINT_EXCESS * expected and chdtrc(expected, total) < _FALSE_DISCOVERIES)


def association(
    bins: Bins, codes: Array, rows: Array, y: Array, weight: Array
) -> tuple[Array, Array]:
    """Three χ² statistics for each term, and their degrees of freedom, by (test, term).

    The first is the G-test of bins against classes, which sees any dependence. The others are rank
    tests for a shift and for a change of spread, which see those from far fewer rows.
    """
    counts = np.zeros((int(y.max()) + 1, bins.slot_count))
    count_bins(codes, rows, y, weight, bins.layout, counts)
    counts *= observations_a_weight(weight[rows])
    counts = counts[counts.any(axis=1)][:, bins.slot]

    def by_term(by_entry: Array) -> Array:
        return np.add.reduceat(by_entry, bins.offsets, axis=-1)

    in_bin = counts.sum(axis=0)
    in_class = by_term(counts)[:, :1]
    total = in_class.sum()
    share = in_bin / total
    expected = np.maximum(in_class * share, np.finfo(float).tiny)
    g_statistic = 2 * by_term(xlogy(counts, counts / expected).sum(axis=0))
    filled = by_term((in_bin > 0).astype(int))

    def rank_statistic(score: Array) -> Array:
        score = score - by_term(score * share)[bins.term]
        variance = by_term(score**2 * share)
        between = (by_term(counts * score) ** 2 / in_class).sum(axis=0)
        return between / np.maximum(variance, np.finfo(np.float32).eps)

    # Each term's shares sum to 1, so the fraction of the running sum is the rank within the term.
    rank = np.cumsum(share) - share / 2 - bins.term
    statistics = [g_statistic, rank_statistic(rank), rank_statistic(np.abs(rank - 0.5))]
    ranked = ~bins.categorical & (filled > 2)
    freedom = (len(counts) - 1) * np.array([filled - 1, ranked, ranked])
    return np.maximum(statistics, 0) * (freedom > 0), freedom


def with_differences(sample: BinningSample, schema: Schema, threat: Threat) -> Terms | None:
    """A sample's columns, with neighbours replaced by their difference where that says far more.

    Returns None if that would add little. No column is in two differences.
    """
    left = _left_neighbours(sample.columns, schema, threat)
    if not len(left):
        return None
    # The sample repeats rare rows, which the tests would take for more evidence.
    hashes = np.ones(len(sample.X), np.uint64)
    hash_rows(frozen(sample.X), hashes)
    rows = np.unique(hashes, return_index=True)[1]
    # In the order of a column, every so many rows cover its whole range.
    rows = rows[np.argsort(sample.X[rows, left[0]], kind="stable")]
    rows = rows[:: 1 + len(rows) // _SAMPLE_ROWS]
    X = sample.X[rows]
    y = sample.y[rows]
    standard, spread = _standardised(X)
    correlation = (standard[:, :-1] * standard[:, 1:]).mean(axis=0)[left]
    with np.errstate(over="ignore"):
        slope = np.sign(correlation) * spread[left] / spread[left + 1]
    close = (np.abs(correlation) > _LEAST_CORRELATION) & np.isfinite(slope)
    if not close.any():
        return None
    left = left[close]
    slope = slope[close]
    slope = np.where(np.abs(slope - 1) < _SAME_SPREAD, 1, slope)
    pairs = np.column_stack([left, left + 1])
    differences = Terms.of_sums(pairs, np.column_stack([np.ones(len(left)), -slope]))
    of_columns = _excess(X, y)
    of_differences = _excess(differences.read(X), y)
    gain = of_differences - _CLEARER * of_columns[pairs].sum(axis=1) - _LEAST_EXCESS
    chosen = _best_matching(left, gain)
    if of_differences[chosen].sum() <= _LEAST_GAIN * of_columns.sum():
        return None
    unpaired = np.setdiff1d(np.arange(len(sample.columns)), pairs[chosen])
    terms = Terms.join([differences.only(chosen), Terms.of_columns(unpaired)])
    return replace(terms, columns=sample.columns[terms.columns])


def _left_neighbours(columns: Array, schema: Schema, threat: Threat) -> Array:
    """The places of those of some columns that could be in a difference with the next."""
    units = threat.units
    summable = _summable(schema, threat)[columns]
    unit = units.of_column[columns]
    alone = units.sizes[unit] == 1 if len(units) else summable
    may_share_a_block = (unit[:-1] == unit[1:]) | (alone[:-1] & alone[1:])
    are_neighbours = np.diff(columns) == 1
    return np.flatnonzero(summable[:-1] & summable[1:] & may_share_a_block & are_neighbours)


def with_axes(binned: Binned, sample: BinningSample, schema: Schema) -> Terms | None:
    """The terms, and each group's principal axes of variation within the classes.

    A group is corrupted as a whole, so any sum of its columns comes free. Along the short axes lie
    the ratios between its readings, which bins of single columns are too coarse to see.
    """
    columns = binned.terms.first[_summable(schema, binned.threat)[binned.terms.first]]
    columns = columns[np.isin(columns, sample.columns)]
    block = binned.blocks.of_columns(columns)
    groups = [columns[block == each] for each in np.flatnonzero(np.bincount(block) > 1)]
    runs = [run for own in groups for run in np.array_split(own, -(-len(own) // _MOST_AXES))]
    parts = [binned.terms]
    rows = np.arange(len(sample.y))
    class_mean = sparse.csr_array((1 / np.bincount(sample.y)[sample.y], (sample.y, rows)))
    for own in runs:
        standard, spread = _standardised(sample.X[:, np.searchsorted(sample.columns, own)])
        standard -= (class_mean @ standard)[sample.y]
        axes = np.linalg.eigh(np.einsum("ri,rj->ij", standard, standard))[1]
        parts.append(Terms.of_sums(own, axes.T / spread))
    terms = Terms.join(parts)
    largest = np.bincount(binned.blocks.of_columns(terms.first)).max()
    fits = largest <= limits.GROUP_COLUMNS and len(terms) <= limits.COLUMNS
    return terms if runs and fits else None


def _summable(schema: Schema, threat: Threat) -> Array:
    """The columns that hold measurements, and can change in any way."""
    few_values = schema.integer & (schema.high <= schema.low + _SCREENING_BINS)
    measured = schema.varies & ~schema.categorical & ~schema.often_missing & ~few_values
    return measured & ~threat.units.trusted & (threat.directions == 0)


def _standardised(X: Array) -> tuple[Array, Array]:
    """Standardised columns and their spreads. Wild cells are fenced in, and gaps filled."""
    ordered = np.sort(np.where(np.isfinite(X), X, np.nan), axis=0)
    last = np.maximum(np.count_nonzero(np.isfinite(X), axis=0) - 1, 0)
    places = np.rint(np.outer([_FENCES[0], 50, _FENCES[1]], last) / 100).astype(np.intp)
    low, middle, high = np.nan_to_num(np.take_along_axis(ordered, places, axis=0))
    scale = high / 2 - low / 2
    scale = np.where(scale > np.finfo(np.float32).tiny, scale, 1)
    X = np.where(np.isnan(X), middle, np.clip(X, low, high)) / scale - middle / scale
    X -= X.mean(axis=0)
    spread = np.maximum(X.std(axis=0), np.finfo(np.float32).eps)
    return X / spread, spread * scale


def _excess(values: Array, y: Array) -> Array:
    """How far each column's association with the class is beyond what chance gives, in χ²."""
    bins = cut_terms(values, _SCREENING_BINS, {})
    codes = bins.codes(Terms.of_columns(np.arange(len(bins))).read(np.ascontiguousarray(values)))[0]
    statistics, freedom = association(bins, codes, np.arange(len(y)), y, np.ones(len(y)))
    return np.maximum(statistics - freedom, 0).max(axis=0)


def _best_matching(left: Array, gain: Array) -> Array:
    """The mask of the pairs (left, left + 1) with the most gain in all, of which no two overlap."""
    best = np.zeros(len(left) + 1)
    before = np.searchsorted(left, left - 1)  # the pairs that end before each one starts
    for i in range(len(left)):
        best[i + 1] = max(best[i], best[before[i]] + gain[i])
    chosen = np.zeros(len(left), bool)
    i = len(left)
    while i:
        chosen[i - 1] = best[i] > best[i - 1]
        i = before[i - 1] if chosen[i - 1] else i - 1
    return chosen
