import numpy as np
import pandas as pd
import pytest
from helpers import blobs

from filtrun import ClippedClassifier
from filtrun.threat.units import Units, select_columns

X, y = blobs(40, 6)
FROM_ONE = pd.DataFrame(X, columns=range(1, 7))


@pytest.mark.parametrize("columns", [["b", "d"], [1, -1], {"b", 3}, [False, True, False, True]])
def test_columns_are_chosen_by_name_position_or_mask(columns):
    assert select_columns(columns, "abcd", "keep").tolist() == [False, True, False, True]


def test_a_trusted_column_leaves_its_group():
    units = Units.build("abcde", groups=["g", None, "g", "g", "h"], trusted=["c", "e"])
    assert units.names == ("g", "b")
    assert units.of_column.tolist() == [0, 1, -1, 0, -1]
    assert units.total(np.array([1, 2, 4, 8, 16])).tolist() == [9, 2]
    rows, columns = units.cells(np.array([5, 6]), np.array([1, 0]))
    assert list(zip(rows, columns, strict=True)) == [(5, 1), (6, 0), (6, 3)]


@pytest.mark.parametrize("setting", [{"trusted": [1]}, {"groups": {"g": [1, 0]}}, {"keep": [1, 0]}])
def test_a_position_that_is_another_columns_name_is_refused(setting):
    with pytest.raises(ValueError, match="'x0' for the column named 1, or 'x1' for the one at"):
        ClippedClassifier(budget=0, **setting).fit(FROM_ONE, y)


@pytest.mark.parametrize(
    ("names", "trusted", "position"),
    [
        (range(1, 7), "x0", 0),
        (range(1, 7), "x1", 1),
        (range(1, 7), 0, 0),
        (range(1, 7), 6, 5),
        (range(6), 1, 1),
        ([0, 1, 2, 3, 5, 4], 1, 1),
        (list("123456"), 1, 1),
        (list("123456"), "1", 0),
    ],
)
def test_what_can_mean_only_one_column_is_taken(names, trusted, position):
    model = ClippedClassifier(trusted=[trusted]).fit(pd.DataFrame(X, columns=names), y)
    assert np.flatnonzero(model.units_.trusted).tolist() == [position]
