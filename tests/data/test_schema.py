import numpy as np
import polars as pl
import pytest

from filtrun.data.frames import as_table
from filtrun.data.schema import Schema


def test_single_cells_are_encoded_as_a_table_of_them_would_be():
    schema = Schema.infer(as_table(pl.DataFrame({"colour": ["red", "blue", "red"]})))
    codes = schema.codes(0, ["blue", " RED", "green", None])
    np.testing.assert_array_equal(codes, [0, 1, np.nan, np.nan])


@pytest.mark.parametrize(
    ("rows", "gaps", "often"),
    [(1000, 0, False), (1000, 9, False), (1000, 10, True), (20, 1, False)],
)
def test_a_column_is_often_missing_from_one_row_in_a_hundred(rows, gaps, often):
    X = np.arange(3.0 * rows).reshape(rows, 3).astype(object)
    X[:gaps] = [np.nan, "ERR", np.inf]
    schema = Schema.infer(as_table(X))
    assert schema.often_missing.tolist() == [often, often, False]
    assert schema.gaps.tolist() == [gaps > 0] * 3


def test_categories_seen_once_foretell_unseen_ones():
    common = ["a", "b"] * 148
    frame = pl.DataFrame(
        {
            "closed": [*common, "c", "c", "d", "d"],
            "open": [*common, "c", "d", "e", "f"],
            "both": [*common, "c", "d", None, "a"],
        }
    )
    assert Schema.infer(as_table(frame)).often_missing.tolist() == [False, True, True]
