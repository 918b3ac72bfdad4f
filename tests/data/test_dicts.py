import math

import numpy as np
import polars as pl
import pytest
from sheets import FEATURES, log_frame, log_rows

from filtrun import ClippedClassifier, FilTrunRegressor
from filtrun.data.tables import as_table, table_of_dicts

pytestmark = pytest.mark.filterwarnings("error")

LOG = log_frame(log_rows())
FRAME = LOG[FEATURES].with_columns(pl.col("wear").shift(), pl.col("colour").shift())
# Every other row has its keys backwards, and none has a key for a gap.
DICTS = [
    {key: cell for key, cell in list(row.items())[:: 1 if at % 2 else -1] if cell is not None}
    for at, row in enumerate(FRAME.to_dicts())
]


@pytest.fixture(scope="module")
def model():
    return ClippedClassifier(budget=2).fit(FRAME, LOG["state"])


def test_a_fit_on_dicts_is_the_fit_on_their_frame():
    model = ClippedClassifier(budget=2).fit(DICTS, LOG["state"], np.arange(60) % 5)
    assert set(model.feature_names_in_) == set(FEATURES)
    frame = FRAME[model.feature_names_in_.tolist()]
    expected = ClippedClassifier(budget=2).fit(frame, LOG["state"], np.arange(60) % 5)
    np.testing.assert_array_equal(model.predict_proba(DICTS), expected.predict_proba(frame))


def test_a_fitted_model_takes_keys_in_any_order_and_ignores_others(model):
    rows = [{"note": [at], **row} for at, row in enumerate(DICTS)]
    found, expected = model.certify(rows), model.certify(FRAME)
    for field in ("label", "radius", "lost"):
        np.testing.assert_array_equal(getattr(found, field), getattr(expected, field))
    assert model.certify(rows[0]).lost.tolist() == [2]
    np.testing.assert_array_equal(model.suspects(rows).score, model.suspects(FRAME).score)
    assert model.attack(rows, 4).X.equals(model.attack(FRAME, 4).X)
    assert repr(model.explain(rows[3])) == repr(model.explain(FRAME[3]))


def test_a_cell_means_what_it_does_alone_whatever_its_neighbours_are(model):
    cells = [1.5, True, "1,5", "ERR", None, math.nan, -math.inf, 2**53 + 1, 10**400, [1], "red"]
    rows = [{"heat": cell, "colour": cell, "load": 1} for cell in cells]

    def encoded(X):
        return model.schema_.encode(table_of_dicts(X, FEATURES))

    in_lists = model.schema_.encode(as_table([list(map(row.get, FEATURES)) for row in rows]))
    np.testing.assert_array_equal(encoded(rows), in_lists)
    np.testing.assert_array_equal(np.concatenate(list(map(encoded, rows))), in_lists)


def test_codes_that_a_float_would_round_stay_apart():
    table = table_of_dicts([{"id": 2**53, "size": 1e300}, {"id": 2**53 + 1}])
    assert table.numeric.tolist() == [False, True]


@pytest.mark.parametrize("row", [{}, {"Heat": 1}])
def test_a_row_with_none_of_the_keys_is_an_error_that_names_them(model, row):
    with pytest.raises(ValueError, match=r"Row 1 of X has none of the model's keys.*'heat'"):
        model.predict([DICTS[0], row])


def test_a_model_that_was_fitted_on_an_array_takes_the_keys_x0_x1():
    X = LOG[FEATURES[:3]].to_numpy()
    model = FilTrunRegressor(budget=1).fit(X, X[:, 0])
    row = {"x2": X[0, 2], "x0": X[0, 0], "x1": X[0, 1]}
    assert model.predict(row) == model.predict(X[:1])
    np.testing.assert_array_equal(model.attack(row).X, model.attack(X[:1]).X)
