import numpy as np
import pytest
from scipy import sparse

from filtrun.data.frames import as_table
from filtrun.data.schema import Schema
from filtrun.threat.changes import Changes, edited


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csr_array])
@pytest.mark.parametrize("values", [[0, 1, 7], [0, 0.5, np.nan, np.inf]])
def test_a_sparse_matrix_is_changed_as_its_dense_form_is(container, values):
    rng = np.random.default_rng(0)
    dense = rng.integers(1, 5, (30, 20), np.int16) * (rng.random((30, 20)) < 0.2)
    matrix = container(dense)
    rows, columns = rng.permutation(np.argwhere(rng.random(dense.shape) < 0.3)).T
    changes = Changes(rows, columns, rng.choice(np.array(values, float), len(rows)))
    table = as_table(matrix)
    changed = edited(table, Schema.infer(table), changes)
    expected = dense.astype(float)
    expected[rows, columns] = changes.values
    assert type(changed) is container
    assert np.array_equal(changed.toarray(), expected, equal_nan=True)
    assert changed.nnz == np.count_nonzero(expected)
    assert (changed.dtype == matrix.dtype) == (0.5 not in values)
    assert (matrix.toarray() == dense).all()


def test_unsorted_and_repeated_entries_are_summed_before_they_are_changed():
    matrix = sparse.csr_array(([1.0, 2, 3, 4], [2, 0, 2, 0], [0, 4]), shape=(1, 3))
    table = as_table(matrix)
    changes = Changes(np.array([0]), np.array([2]), np.array([9.0]))
    assert edited(table, Schema.infer(table), changes).toarray().tolist() == [[6, 0, 9]]
