"""The tests for a dependence on the class, against SciPy."""

import numpy as np
import pandas as pd
import pytest
from evidence_rules import problem_of
from helpers import blobs
from scipy.stats import chi2_contingency, kruskal

from filtrun.evidence.learning.term_selection import association, informative_blocks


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
