import numpy as np
import pytest
from scipy import sparse

from filtrun.data.batching import TILE_CELLS, nonzero_copy, nonzero_hashes, one_ahead, tiles
from filtrun.data.schema import Schema
from filtrun.data.tables import as_table

FIELDS = ("low", "high", "integer", "gaps", "often_missing")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [1, 37, TILE_CELLS // 4 + 3])
def test_the_tiles_of_an_array_stored_by_column_hold_its_rows(rows, dtype):
    X = np.asfortranarray(np.random.default_rng(0).normal(size=(rows, 38)), dtype)
    for layout in (X, X[:, ::2], X[rows // 2 :]):
        found = np.full(layout.shape, np.nan, dtype)
        for place, tile in tiles(layout):
            assert tile.flags.c_contiguous
            found[place] = tile
        np.testing.assert_array_equal(found, layout)


@pytest.mark.parametrize("count", [0, 1, 5])
def test_work_done_ahead_keeps_its_order_and_fetches_only_one_item_early(count):
    fetched = []

    def items():
        for item in range(count):
            fetched.append(item)
            yield item

    seen = [(result, len(fetched)) for result in one_ahead(lambda item: -item, items())]
    assert seen == [(-item, min(item + 2, count)) for item in range(count)]


def test_a_pause_gets_the_work_in_hand_before_another_item_is_fetched():
    items = iter([1, 2, None, 3])
    results = one_ahead(lambda item: -item, items)
    assert [next(results) for _ in range(3)] == [-1, -2, None]
    assert list(items) == [3]


def untidy(dtype, index_type=np.int32):
    """A matrix with stored zeros, cells that are stored twice, and columns out of order."""
    rng = np.random.default_rng(0)
    values = rng.choice([0, 1, -1, 2, 100, 0.5], 600).astype(int if dtype is np.int8 else float)
    columns = rng.integers(55, size=600).astype(index_type)
    starts = np.arange(0, 601, 15, dtype=index_type)
    return sparse.csr_array((values.astype(dtype), columns, starts), shape=(40, 60))


def assert_same_schema(matrix, X):
    found, expected = (Schema.infer(as_table(each)) for each in (matrix, X))
    assert found.categories == expected.categories
    for name in FIELDS:
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), name)
    encoded = found.nonzero(as_table(matrix))
    np.testing.assert_array_equal(encoded.toarray(), expected.encode(as_table(X)))
    assert encoded.data.all()
    return found


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32, np.float64])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_an_untidy_matrix_is_surveyed_as_its_array_is_and_left_alone(dtype, index_type):
    matrix = untidy(dtype, index_type)
    assert_same_schema(matrix, matrix.toarray())
    for name in ("data", "indices", "indptr"):
        assert np.array_equal(getattr(matrix, name), getattr(untidy(dtype, index_type), name))


def test_gaps_infinities_and_tick_boxes_are_found_among_stored_values():
    X = untidy(float).toarray()
    X[:, 0] = np.arange(1, 41)  # It has no zero.
    X[:, 1] = np.nan
    X[3, 2:5] = [np.nan, np.inf, -np.inf]
    X[:5, 57] = np.nan  # Zeros and blanks.
    X[:, 58] = np.where(np.arange(40) < 9, np.nan, 7)
    X[:, 59] = np.r_[5, np.inf, np.full(38, np.nan)]
    assert list(assert_same_schema(sparse.coo_matrix(X), X).categories) == [57, 58, 59]


def test_rows_share_a_hash_only_if_they_have_the_same_cells():
    rows = np.array(np.meshgrid(*[[0, 1, -1, 2, np.nan]] * 5)).reshape(5, -1).T
    respelled = np.where(np.isnan(rows), -np.nan, np.where(rows == 0, -0.0, rows))
    first, second = (nonzero_hashes(nonzero_copy(sparse.csr_array(X))) for X in (rows, respelled))
    assert len(np.unique(first)) == len(rows)
    np.testing.assert_array_equal(first, second)
