import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pytest
from scipy import sparse

from filtrun.data.schema import Schema
from filtrun.data.tables import as_table
from filtrun.threat.enforcement import Changes, edited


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


@pytest.mark.parametrize("categories", [{}, {1: (0.0, None)}])
def test_unsorted_and_repeated_entries_are_summed_in_the_copy_alone(categories):
    matrix = sparse.csr_array(([1.0, 2, 3, 4], [2, 0, 2, 0], [0, 4]), shape=(1, 3))
    table = as_table(matrix)
    changes = Changes(np.array([0]), np.array([2]), np.array([9.0]))
    changed = edited(table, Schema.measured(table, categories), changes)
    assert changed.toarray().tolist() == [[6, 0, 9]]
    assert matrix.data.tolist() == [1, 2, 3, 4]
    assert matrix.indices.tolist() == [2, 0, 2, 0]


CONTAINERS = {
    "array": np.array,
    "columns": np.asfortranarray,
    "pandas": lambda X: pd.DataFrame(X, index=np.arange(len(X))[::-1] * 2, columns=list("abcd")),
    "polars": lambda X: pl.DataFrame(X, list("abcd"), orient="row"),
    "polars-nulls": lambda X: pl.DataFrame(X, list("abcd"), orient="row").shift(1),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint8, bool])
@pytest.mark.parametrize("values", [[0, 1, 1], [0.5, 1, -2], [np.nan, 1, 0], [1, 1e300, 0]])
def test_numbers_written_at_once_are_those_written_by_column(container, dtype, values):
    numbers = (np.arange(16).reshape(4, 4) // 3 % 2).astype(dtype)
    table = as_table(container(numbers))
    before = np.array(table.data, float)
    schema = Schema.of_numbers(np.zeros(4), np.ones(4))
    changes = Changes(np.array([3, 1, 2]), np.array([0, 2, 2]), np.array(values, float))
    found = edited(table, schema, changes)
    expected = table.edited(schema.edits(*changes))
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected)
    elif isinstance(expected, pl.DataFrame):
        polars.testing.assert_frame_equal(found, expected)
    else:
        np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(np.array(table.data, float), before)
