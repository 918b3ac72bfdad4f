import numpy as np
import pytest
from scipy import sparse

from filtrun.data.schema import Schema
from filtrun.data.tables import as_table
from filtrun.data.training_rows import TrainingRows
from filtrun.gaussian.moments import Moments


def moments_of_both_forms(X, y, weight=None):
    """The moments of dense rows and of sparse ones, which have to be the same."""
    schema = Schema.infer(as_table(X))
    dense, stored = (
        Moments.measure(TrainingRows.of(as_table(rows), schema, y, weight))
        for rows in (X, sparse.csr_array(X))
    )
    np.testing.assert_array_equal(stored.scale, dense.scale)
    np.testing.assert_array_equal(stored.fold, dense.fold)
    np.testing.assert_array_equal(stored.sums, dense.sums)
    return dense, stored


@pytest.mark.parametrize("weights", [None, [1.0, 3.0, 2.0], [0.31, 1.7, 0.99]])
def test_sparse_rows_have_the_moments_of_their_dense_form(weights):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=900)
    X = rng.normal(2, 1, (900, 40)) * (rng.random((900, 40)) < np.geomspace(0.002, 1, 40))
    X[:, 0] = 0
    X[:, 1] = np.where(rng.random(900) < 0.01, 0, 7 + y)  # Its few zeros are what deviates.
    X[rng.integers(900, size=9), rng.integers(20, 40, 9)] = [np.nan, np.inf, -1e308] * 3
    weight = weights and np.resize(weights, 900)
    dense, stored = moments_of_both_forms(X, y, weight)
    tame = np.stack([dense.tamed(X, label) for label in range(3)])
    u = (tame - dense.median[:, None]) * dense.scale
    by_class = np.eye(3)[y].T * (1 if weight is None else weight)
    for power in range(3):
        expected = np.einsum("cr,crj->cj", by_class, np.where(np.isnan(u), 0, u**power))
        np.testing.assert_allclose(stored.sums.sum(axis=0)[:, power], expected, atol=1e-9)


def test_a_usual_row_with_one_wild_cell_has_the_same_fold_in_both_forms():
    rng = np.random.default_rng(0)
    X = np.tile(rng.uniform(1, 9, 60), (300, 1))
    X[:100] *= rng.uniform(0.5, 1.5, (100, 60))
    X[np.arange(100, 160), np.arange(60)] = np.resize([np.inf, -1e9], 60)
    moments_of_both_forms(X, rng.integers(2, size=300))


def test_weights_that_are_lost_in_a_sum_give_the_same_scales_in_both_forms():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((600, 30)) < 0.01, rng.choice([0, 9], (600, 30)), 3.0)
    weight = np.exp(rng.normal(0, 20, 600))
    moments_of_both_forms(X, rng.integers(2, size=600), weight / weight.mean())
