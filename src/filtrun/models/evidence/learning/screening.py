"""Finding the terms that say something about the class."""

import numpy as np
from scipy.special import chdtrc, xlogy

from filtrun.arrays import Array
from filtrun.models.evidence.binning import Bins
from filtrun.models.evidence.kernels.binning import count_bins
from filtrun.models.evidence.learning.problem import Binned
from filtrun.models.evidence.learning.training_set import observations_a_weight

# About this share of the terms that pass are noise (Benjamini and Hochberg's false discovery rate).
_FALSE_DISCOVERIES = 0.01
_TESTS = 3
# Terms are not independent, so their statistics must also pass what chance gives by this factor.
_JOINT_EXCESS = 1.25


def informative_blocks(binned: Binned, rows: Array, y: Array, weight: Array) -> Array:
    """The mask of the terms in the blocks that have a term which depends on the class."""
    statistics, freedom = association(binned.bins, binned.codes, rows, y, weight)
    chance = np.where(freedom > 0, chdtrc(np.maximum(freedom, 1), statistics), 1)
    chance = _TESTS * chance.min(axis=0)
    ordered = np.sort(chance)
    # A shortlist holds the luckiest of many columns, so those that it left out count as tested.
    tested = len(chance) + binned.passed_over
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
