import numpy as np
import polars as pl

from filtrun.data.frames import as_table
from filtrun.data.schema import Schema


def test_single_cells_are_encoded_as_a_table_of_them_would_be():
    schema = Schema.infer(as_table(pl.DataFrame({"colour": ["red", "blue", "red"]})))
    codes = schema.codes(0, ["blue", " RED", "green", None])
    np.testing.assert_array_equal(codes, [0, 1, np.nan, np.nan])
