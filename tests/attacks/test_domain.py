import numpy as np
from scipy import sparse

from filtrun.attacks.domain import Domain
from filtrun.data.tables import as_table


def test_a_sparse_matrix_has_the_domain_of_its_dense_form():
    matrix = sparse.csr_array([[5.0, 0], [np.nan, 1], [7, np.inf]])
    found, expected = (
        Domain.of(table, table, 0, np.random.default_rng(0))
        for table in map(as_table, [matrix, matrix.toarray()])
    )
    np.testing.assert_array_equal(found.floor, expected.floor)
    np.testing.assert_array_equal(found.ceiling, expected.ceiling)
    np.testing.assert_array_equal(found.rows.toarray(), expected.rows)
