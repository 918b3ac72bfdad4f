"""Bins, against plain NumPy and SciPy."""

import numpy as np
import pandas as pd
import pytest
from evidence_rules import problem_of
from helpers import WILD
from scipy import sparse
from scipy.stats import chi2_contingency

from filtrun.arrays import frozen
from filtrun.evidence.learning.problem import cut_terms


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


def test_a_category_that_only_its_own_row_has_is_not_evidence_in_training():
    y = np.random.default_rng(0).integers(2, size=2000)
    frame = pd.DataFrame({"pairs": pd.Categorical(np.arange(2000) // 2), "x": np.arange(2000.0)})
    codes = problem_of(frame, y).binned.codes[:, 0]
    assert chi2_contingency(pd.crosstab(codes, y)).statistic < 30  # Its own label would give 1,000.
