import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import blobs
from scipy import sparse

from filtrun import (
    ClippedClassifier,
    EvidenceClassifier,
    EvidenceRegressor,
    FilTrunClassifier,
    FilTrunRegressor,
    load,
    save,
)
from filtrun.data.schema import Schema
from filtrun.data.tables import as_table

pytestmark = pytest.mark.filterwarnings("error")
X, y = blobs(40, 3)
COLUMNS = dict(zip("abc", X.T, strict=True))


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


def sensors(share, lacking, width=12):
    """Sensors that read a signal, and that. A share of the rows lack `lacking` random sensors."""
    rng = np.random.default_rng(0)
    signal = rng.normal(size=600)
    X = signal[:, None] + 0.5 * rng.normal(size=(600, width))
    for row in X[: round(600 * share)]:
        row[rng.permutation(width)[:lacking]] = np.nan
    return X, signal


@pytest.mark.parametrize("container", [np.array, sparse.csr_array, pl.DataFrame])
@pytest.mark.parametrize(
    ("share", "lacking", "often"),
    [(0.015, 12, False), (0.4, 12, False), (0.1, 7, False), (0.1, 6, True), (0.6, 12, True)],
)
def test_outages_make_no_gap_ordinary_unless_they_are_most_rows(container, share, lacking, often):
    schema = Schema.infer(as_table(container(sensors(share, lacking)[0])))
    assert schema.often_missing.tolist() == [often] * 12


def test_an_outage_neither_makes_nor_hides_a_tick_box_or_a_gappy_column():
    frame = pd.DataFrame(sensors(0.1, 12)[0]).add_prefix("s")
    frame = frame.assign(flag=1.0, status="ok", box=["x", None] * 300, rare=np.arange(600.0))
    frame.loc[frame.s0.isna()] = np.nan
    frame.loc[100:110, "rare"] = np.nan
    schema = Schema.infer(as_table(frame))
    assert schema.categories == {13: ("ok",), 14: ("x", None)}
    assert np.flatnonzero(schema.often_missing).tolist() == [15]


@pytest.mark.parametrize("ticks", [True, False])
def test_a_table_that_is_mostly_blank_has_no_outages(ticks):
    rng = np.random.default_rng(0)
    X = np.ones((600, 12)) if ticks else rng.normal(size=(600, 12))
    X[rng.random(X.shape) < 0.8] = np.nan
    X[:, 0] = np.where(rng.random(600) < 0.05, np.nan, rng.normal(size=600))
    schema = Schema.infer(as_table(X))
    assert schema.often_missing.tolist() == [True] + [not ticks] * 11
    assert len(schema.categories) == 11 * ticks


@pytest.mark.parametrize("kind", [EvidenceClassifier, ClippedClassifier, FilTrunClassifier])
@pytest.mark.parametrize("trusted", [0, 14])
def test_a_row_of_an_outage_has_no_radius_whatever_trusted_columns_outlast_it(kind, trusted):
    X, signal = sensors(0.1, 12)
    X = np.hstack([X, np.random.default_rng(1).normal(size=(600, trusted))])
    model = kind(budget=2, trusted=list(range(12, 12 + trusted))).fit(X, signal > 1)
    found = model.certify(X)
    assert not found.radius[:60].any()
    assert np.median(found.radius[60:]) >= 2


@pytest.mark.parametrize("kind", [EvidenceRegressor, FilTrunRegressor])
def test_the_band_of_an_outage_holds_what_the_complete_row_would_get(kind):
    X, signal = sensors(0.1, 12)
    model = kind(budget=1).fit(X, signal)
    band = model.certify(X[:1])
    complete = model.predict(X[60:])
    assert band.low[0] <= complete.min() <= complete.max() <= band.high[0]


def test_a_whole_number_past_every_float_can_be_saved_as_a_category(tmp_path):
    codes = pd.Series([10**5000, "a"] * 20, dtype=object)
    frame = pd.DataFrame({"code": codes})
    save(ClippedClassifier(budget=0).fit(frame, [0, 1] * 20), tmp_path / "m.filtrun")
    assert load(tmp_path / "m.filtrun").predict(frame[:2]).tolist() == [0, 1]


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


def schema_of(column):
    return Schema.infer(as_table(pd.DataFrame({"column": column})))


def read(schema, column):
    """The categories that a column's cells are taken for."""
    codes = schema.encode(as_table(pd.DataFrame({"column": column})))[:, 0]
    return ["unseen" if np.isnan(code) else schema.categories[0][int(code)] for code in codes]


@pytest.mark.parametrize("kind", ["category", object])
@pytest.mark.parametrize(
    "codes",
    [
        ["1.1", "1.10"],
        ["007", "7"],
        ["<50", ">=50"],
        ["250", "250.0", "250.00"],
        ["1234567890123456781", "1234567890123456782"],
        [2**60, 2**60 + 1],
    ],
    ids=repr,
)
def test_codes_that_are_equal_as_floats_stay_apart(codes, kind):
    column = pd.Series(codes * 3, dtype=kind)
    assert read(schema_of(column), codes) == codes


@pytest.mark.parametrize(
    ("categories", "respelled"),
    [
        (["007", "1.10", "beta"], [7, 1.1]),
        (["007", "1.10", "beta"], ["7.0", "1.1"]),
        ([7, 8], ["007", "8.0"]),
        ([False, True], ["FALSE", "true"]),
        (["False", "True"], [0.0, 1.0]),
        ([str(2**60 + 1), str(2**61 + 1)], [2**60 + 1, 2**61 + 1]),
        ([2**60 + 1, 2**61 + 1], [2.0**60, 2.0**61]),
        ([2**60 + 1, 2**61 + 1], [str(2.0**60), str(2**61 + 1)]),
        ([2.0**60, 2.0**61], [2**60 + 1, 2**61 + 1]),
    ],
    ids=repr,
)
def test_a_column_that_pandas_has_respelled_reads_as_it_did(categories, respelled):
    assert read(schema_of(pd.Categorical(categories)), respelled) == categories[:2]


@pytest.mark.parametrize(
    ("categories", "cell"),
    [
        (["1.1", "1.10"], 1.1),
        (["007", "7"], 7),
        (["5", "6"], "<5"),
        ([2**60, 2**60 + 1], 2.0**60),
        ([2**60, 5], 2**60 + 1),
        (["ab", "AB"], "Ab"),
    ],
    ids=repr,
)
def test_a_cell_that_could_be_several_categories_or_only_resembles_one_is_unseen(categories, cell):
    assert read(schema_of(pd.Categorical(categories)), [cell]) == ["unseen"]


def test_a_column_that_pandas_parsed_in_parts_has_each_category_once():
    column = [7, 1.5, True, "007", "1.50", "true", "TRUE", "a", "b", "c"]
    assert schema_of(column).categories == {0: (True, "1.50", "007", "a", "b", "c")}


def test_text_is_read_by_the_grammar_of_files():
    rows = as_table([["−12"], ["1,5"], ["<5"], ["> 500"], ["+ 0.08"], ["1,234"]])
    assert Schema.infer(rows).encode(rows)[:, 0].tolist() == [-12, 1.5, 5, 500, 0.08, 1234]


@pytest.mark.parametrize(
    ("column", "categories"),
    [
        (["x", ""] * 5, ("x", None)),
        (["x", "X", None] * 5, ("X", "x", None)),
        (["x", None] * 30 + ["yes"], ("x", "yes", None)),
        ([1, np.nan] * 5, (1, None)),
        (["1", " "] * 5, (1, None)),
        (pd.array([True, None] * 5), (1, None)),
    ],
)
def test_a_tick_boxes_blank_is_a_category_and_so_never_lost(column, categories):
    schema = schema_of(column)
    assert schema.categories == {0: categories}
    assert schema.varies[0]
    assert read(schema, [np.nan, 77.0]) == read(schema, ["", "?!"]) == [None, "unseen"]


@pytest.mark.parametrize(
    "column", [[7.0] * 300 + [np.nan] * 2, [7.0] + [np.nan] * 9, [np.nan] * 9, ["a", "b", ""] * 9]
)
def test_a_stray_gap_a_stray_value_or_a_real_choice_makes_no_tick_box(column):
    assert None not in schema_of(column).categories.get(0, ())


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1j, 2j], "Complex data not supported"),
        ([np.ones(3), np.zeros(3)], "'column' holds arrays"),
        (pd.Series([np.datetime64("2020"), np.datetime64("2021")], dtype=object), "holds dates"),
    ],
)
def test_a_column_that_is_neither_numbers_nor_categories_is_refused(column, message):
    with pytest.raises(ValueError, match=message):
        schema_of(column)


class OtherFrame:
    """A frame of a library that filtrun does not know."""

    def __init__(self, columns):
        self.columns = list(columns)
        self.values = np.column_stack(list(columns.values()))

    def __array__(self, dtype=None, copy=None):
        return self.values


FRAMES = [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch, OtherFrame]


@pytest.mark.parametrize("training", FRAMES)
@pytest.mark.parametrize("frame", FRAMES)
def test_every_frame_must_have_the_training_columns_in_their_order(training, frame):
    model = ClippedClassifier().fit(training(COLUMNS), y)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    assert model.score(frame(COLUMNS), y) > 0.7
    with pytest.raises(ValueError, match="same order"):
        model.certify(frame({name: COLUMNS[name] for name in "bac"}))
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- d\n.*missing:\n- c"):
        model.predict(frame(dict(zip("abd", X.T, strict=True))))


@pytest.mark.parametrize("names", [[0, 1, 2], [1, 2, 3], [0.5, 1.5, 2.5], [(0, 1), (0, 2), (1, 1)]])
def test_names_that_are_not_text_must_keep_their_order_too(names, tmp_path):
    frame = pd.DataFrame(X, columns=names)
    save(ClippedClassifier().fit(frame, y), tmp_path / "model")
    model = load(tmp_path / "model")
    np.testing.assert_array_equal(model.predict(frame), model.predict(X))
    np.testing.assert_array_equal(model.predict(frame), model.predict(pd.DataFrame(X)))
    with pytest.raises(ValueError, match="another order"):
        model.predict(frame.iloc[:, ::-1])


def test_names_on_one_side_only_give_a_warning():
    model = ClippedClassifier().fit(pd.DataFrame(COLUMNS), y)
    with pytest.warns(UserWarning, match="fitted with feature names") as caught:
        model.predict(X)
    assert caught[0].filename == __file__
    assert not hasattr(model.fit(X, y), "feature_names_in_")
    with pytest.warns(UserWarning, match="fitted without feature names"):
        model.predict(pa.table(COLUMNS))


def test_repeated_or_half_text_names_are_refused():
    with pytest.raises(ValueError, match="more than one column named 'a'"):
        ClippedClassifier().fit(pa.table(list(X.T), names=["a", "b", "a"]), y)
    with pytest.raises(TypeError, match="Make them all text"):
        ClippedClassifier().fit(pd.DataFrame(X, columns=["a", "b", 2]), y)
