"""Bins, distinct rows, screening and made-up rows, against plain NumPy and SciPy."""

import numpy as np
import pandas as pd
import pytest
from evidence_rules import problem_of
from helpers import WILD, blobs
from scipy import sparse
from scipy.stats import chi2_contingency, kruskal

from filtrun.arrays import frozen
from filtrun.data.targets import rows_by_class
from filtrun.models.evidence.learning.problem import cut_terms
from filtrun.models.evidence.learning.term_selection import association, informative_blocks
from filtrun.models.evidence.learning.training import RowMaker, alarm_threshold


def test_distinct_values_are_cut_at_their_quantiles():
    x = np.sort(np.random.default_rng(0).lognormal(size=800))
    cuts = cut_terms(x[:, None], 8, {})
    np.testing.assert_allclose(
        cuts.edges[1:], np.quantile(x, np.arange(1, 8) / 8, method="midpoint")
    )
    np.testing.assert_array_equal(np.searchsorted(cuts.edges[1:], cuts.values, "right"), range(8))


def test_a_frequent_value_has_a_bin_of_its_own_and_the_rest_share_the_others():
    x = np.r_[np.zeros(900), np.arange(1.0, 141)]
    cuts = cut_terms(x[:, None], 8, {})
    rows = np.bincount(np.searchsorted(cuts.edges[1:], x, "right"))
    assert (rows[0], cuts.usual[0], len(rows)) == (900, 0, 8)
    assert np.ptp(rows[1:]) <= 3


def test_a_sparse_sample_is_cut_as_its_array_is():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 40)).round(1) * (rng.random((200, 40)) < np.linspace(0, 1, 40))
    X[:, 10:15] = -abs(X[:, 10:15])
    X[:, 15:20] = abs(X[:, 15:20])
    X[:3, ::3] = [[np.nan], [np.inf], [-np.inf]]
    found, expected = (cut_terms(each, 6, {}) for each in (sparse.csr_array(X), X))
    for name in ("sizes", "usual", "edges", "values"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_code_counts_the_edges_that_a_value_reaches(dtype):
    sample = np.random.default_rng(0).normal(size=(300, 40)).round(1)
    bins = cut_terms(sample, 9, {})
    edges = np.split(bins.edges, np.cumsum(bins.sizes))
    on_edges = np.column_stack([np.resize(each, 9) for each in edges[:-1]])
    with np.errstate(over="ignore"):
        X = np.vstack([sample, on_edges, np.tile(WILD, (40, 1)).T]).astype(dtype)
    codes, has_gap = bins.codes(frozen(X))
    for j, column in enumerate(X.T.astype(float)):
        reached = np.searchsorted(edges[j][1:], column, "right")
        np.testing.assert_array_equal(
            codes[:, j], np.where(np.isnan(column), bins.sizes[j], reached)
        )
    np.testing.assert_array_equal(has_gap, np.isnan(X).any(axis=1))


def test_a_rare_class_gets_bins_of_its_own():
    y = (np.arange(4000) < 20).astype(np.intp)
    x = np.random.default_rng(0).normal(size=4000) + 5 * y
    codes = problem_of(x[:, None], y, bins=16).binned.codes[:, 0]
    assert len(set(codes[y == 1]) - set(codes[y == 0])) >= 4


def test_copies_become_one_row_with_their_weight():
    X, y = blobs(100, 3)
    X[0] = [0.0, np.nan, 1]
    problem = problem_of(np.vstack([X, [[-0.0, -np.nan, 1]], X[:2]]), np.r_[y, 0, 0, 0])
    assert problem.training.weight.tolist() == [3] + [1] * 100  # The last has another label.
    assert problem.y.tolist() == [*y, 0]


def test_a_category_that_only_its_own_row_has_is_not_evidence_in_training():
    y = np.random.default_rng(0).integers(2, size=2000)
    frame = pd.DataFrame({"pairs": pd.Categorical(np.arange(2000) // 2), "x": np.arange(2000.0)})
    codes = problem_of(frame, y).binned.codes[:, 0]
    assert chi2_contingency(pd.crosstab(codes, y)).statistic < 30  # Its own label would give 1,000.


def test_the_statistics_are_the_g_test_and_kruskal_and_wallis():
    X, y = blobs(300, 4, classes=3, shift=0.3)
    binned = problem_of(X, y, bins=6).binned
    statistics, freedom = association(binned.bins, binned.codes, np.arange(300), y, np.ones(300))
    for j, codes in enumerate(binned.codes[:, :4].T):
        g_test = chi2_contingency(pd.crosstab(codes, y), lambda_="log-likelihood")
        ranks = kruskal(*(codes[y == label] for label in range(3)))
        assert statistics[:2, j] == pytest.approx([g_test.statistic, ranks.statistic * 300 / 299])
        assert freedom[:, j].tolist() == [g_test.dof, 2, 2]


def test_screening_keeps_shifts_spreads_and_gaps_with_their_groups():
    rng, y = np.random.default_rng(0), np.arange(600) % 2
    X = rng.normal(size=(600, 50))
    X[:, 0] += 0.6 * y
    X[:, 1] *= 1 + y
    X[rng.random(600) < 0.3 * y, 2] = np.nan
    binned = problem_of(X, y, bins=16, groups={"pair": [0, 9]}).binned
    kept = informative_blocks(binned, np.arange(600), y, np.ones(600))
    assert np.flatnonzero(kept).tolist() == [0, 1, 2, 9]


def test_made_up_rows_stay_in_their_class_and_keep_to_real_bins():
    X, y = blobs(200, 6, shift=0)
    X[:, 0] = y
    X[::7, 1] = np.nan
    frame = pd.DataFrame(X).assign(kind=pd.Categorical(np.arange(200) % 4)).rename(columns=str)
    problem = problem_of(frame, y, bins=8)
    maker = RowMaker(problem, rows_by_class(np.arange(200), y), True, np.random.default_rng(0))
    real, made = problem.binned.codes[maker.rows], maker.codes(np.arange(200))
    assert 0.1 < (real != made)[:, 2:6].mean() < 0.7
    assert (made[:, :7] <= real[:, :7].max(axis=0)).all()
    np.testing.assert_array_equal(made[:, [0, 6]] % 2, real[:, [0, 6]] % 2)
    np.testing.assert_array_equal(made[:, 1] == 8, real[:, 1] == 8)
    np.testing.assert_array_equal(made[:, 6], real[:, 6])


@pytest.mark.parametrize("protected", [0, 1])
def test_a_threshold_lets_through_as_many_alarms_as_the_rate_allows(protected):
    margins = np.random.default_rng(0).permutation(999) - 300.0
    threshold = alarm_threshold(margins, np.ones(999), 0.0101, protected)
    assert ((margins > threshold) == protected).sum() == 9  # A new row would be the tenth.
