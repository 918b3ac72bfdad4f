import numpy as np
import pytest

from filtrun.data.batching import TILE_CELLS, one_ahead, tiles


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
