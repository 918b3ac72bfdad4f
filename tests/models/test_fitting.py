"""Hard training data, settings and containers, for all three classifiers."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import WILD, blobs, mixed_frame
from scipy import sparse

from filtrun import ClippedClassifier, EvidenceClassifier, FilTrunClassifier

pytestmark = pytest.mark.filterwarnings("error")
MODELS = {
    "filtrun": FilTrunClassifier,
    "clipped": ClippedClassifier,
    "full": partial(ClippedClassifier, covariance="full"),
    "evidence": partial(EvidenceClassifier, components=2),
}
every_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


def with_columns(X, value):
    return np.column_stack([X, *[np.broadcast_to(value, len(X))] * 3])


HARD = {
    "constant columns": lambda X, y: (with_columns(X, 7.0), y),
    "empty columns": lambda X, y: (with_columns(X, np.nan), y),
    "columns that are the label": lambda X, y: (with_columns(X, y), y),
    "a column missing for a class": lambda X, y: (with_columns(X, np.where(y, 1, np.nan)), y),
    "more columns than rows": lambda X, y: (np.tile(X[:8], 30), y[:8]),
    "a class of one row": lambda X, y: (X, np.r_[2, y[1:]]),
    "one row a class": lambda X, y: (X[:2], y[:2]),
    "gaps": lambda X, y: (np.where(np.arange(X.size).reshape(X.shape) % 7, X, np.nan), y),
    "huge values": lambda X, y: (X / np.abs(X).max() * 1.7e308, y),
    "tiny values": lambda X, y: (X * 1e-200, y),
    "a large offset": lambda X, y: (X + 1e12, y),
}


@every_model
@pytest.mark.parametrize("spoil", HARD.values(), ids=HARD)
def test_hard_training_data_gives_a_sound_model(make, spoil):
    X, y = spoil(*blobs(100, 10, shift=1.5))
    model = make(budget=1).fit(X, y)
    assert model.score(X, y) > 0.9
    wild = np.random.default_rng(0).choice([*WILD, 0, 1], (50, X.shape[1]))
    assert np.isfinite(model.decision_function(np.vstack([X, wild]))).all()
    assert not model.attack(X, 1).success[model.certify(X).radius >= 1].any()


@every_model
def test_a_few_wild_training_cells_do_not_wreck_the_fit(make):
    X, y = blobs(3000, 20, shift=0.9)
    rng, dirty = np.random.default_rng(1), X[:1000].copy()
    spoilt = rng.random(dirty.shape) < 0.02
    dirty[spoilt] = rng.choice([*WILD, 1e3, -9999], spoilt.sum())
    clean, robust = (
        make(budget=2).fit(rows, y[:1000]).certify(X[1000:]).certified_accuracy(y[1000:], 2)
        for rows in (X[:1000], dirty)
    )
    assert robust > clean - 0.03 > 0.5


@every_model
@pytest.mark.parametrize(
    "labels", [["b", "a", "007"], [True, False], [-1, 7, 3], [2.0, 0.5], np.array(["x", "y"], "O")]
)
def test_labels_come_back_as_they_were_given(make, labels):
    X, y = blobs(90, 9, len(labels), shift=3)
    y = np.asarray(labels)[y]
    predicted = make().fit(X, y).predict(X)
    assert predicted.dtype == y.dtype
    assert (predicted == y).mean() > 0.95


@every_model
def test_balanced_weights_help_the_rare_class(make):
    X, y = blobs(2000, 12, shift=0.4)
    rows = (y == 0) | (np.arange(2000) % 20 == 1)
    plain, balanced = (
        make(budget=1, class_weight=weight).fit(X[rows], y[rows]).predict(X[y == 1]).mean()
        for weight in (None, "balanced")
    )
    assert balanced > plain + 0.1


@pytest.mark.parametrize(("columns", "budget"), [(2, 0), (4, 1), (35, 2), (36, 3)])
def test_the_automatic_budget_is_half_the_root_of_the_units(columns, budget):
    assert ClippedClassifier().fit(*blobs(40, columns)).budget_ == budget


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budget": 20}, "at least 41 usable columns and this data has 34. Use budget=16"),
        ({"budget": 2, "groups": np.arange(34) % 4}, "5 usable groups and this data has 4"),
        ({"budget": -1}, "whole number"),
        ({"budget": "lots"}, "whole number"),
        ({"groups": [1, 2]}, "one label for each of the 34 columns"),
        ({"groups": {"a": [0, 1], "b": [1]}}, "'x1' is in the groups 'a' and 'b'"),
        ({"trusted": ["age"]}, "'age', which is not a column"),
        ({"trusted": [34]}, "index 34"),
        ({"trusted": [True, False]}, "mask of 2 columns"),
        ({"class_weight": {0: 0, 1: 1}}, "must be positive"),
        ({"class_weight": {"1": 2}}, "'1', which is not a class"),
        ({"class_weight": "even"}, '"balanced" or a dict'),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        ClippedClassifier(**settings).fit(*blobs(40, 34))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.linspace(0, 1, 2000), "continuous"),
        (np.arange(2000), "2,000 classes is past the limit"),
        (np.zeros(2000), "1 class"),
        (["a", None] * 1000, "missing labels"),
        (["a", np.nan] * 1000, "missing labels"),
        (np.ma.masked_equal(np.arange(2000) % 3, 2), "labels are missing"),
        (np.array(["2020", "NaT"] * 1000, "M8[Y]"), "labels are missing"),
        (np.array(["a", 1] * 1000, object), "mixes text and numbers"),
        ([0, 1], "2000 rows and y has 2"),
    ],
)
def test_what_is_not_a_class_label_is_named(y, message):
    with pytest.raises(ValueError, match=message):
        ClippedClassifier().fit(blobs(2000)[0], y)


def test_a_model_past_the_size_limit_is_refused_before_it_is_built():
    with pytest.raises(ValueError, match="MB of model is past the limit"):
        ClippedClassifier().fit(*blobs(2000, 400, classes=1000))


@every_model
def test_every_container_of_numbers_gives_the_same_model_and_answers(make):
    X, y = blobs(120, 8)
    X = np.round(2 * X)
    X[::9, 3] = np.nan
    frame = pd.DataFrame(X).add_prefix("c")
    expected = make(budget=1).fit(X, y)
    for same in (
        X.astype(object),
        X.astype(str),
        X.tolist(),
        sparse.csc_array(X),
        np.ma.masked_equal(np.nan_to_num(X, nan=-999).astype(int), -999),
        frame,
        frame.convert_dtypes(),
        frame.convert_dtypes(dtype_backend="pyarrow"),
        pl.from_pandas(frame),
        pl.from_pandas(frame).cast(pl.Int16),
        pl.from_pandas(frame).cast(pl.String),
    ):
        model = make(budget=1).fit(same, y)
        np.testing.assert_array_equal(model.decision_function(same), expected.decision_function(X))
        np.testing.assert_array_equal(model.attack(same, 2).label, expected.attack(X, 2).label)


@every_model
def test_every_container_of_a_mixed_table_gives_the_same_answers(make):
    frame, y = mixed_frame(classes=3)
    model = make(budget=1).fit(frame, y)
    expected, polars = model.decision_function(frame), pl.from_pandas(frame)
    for same in (
        frame.astype(object),
        frame.astype(str),
        frame.astype("category"),
        frame.convert_dtypes(),
        frame.assign(colour=" " + frame["colour"].str.upper()),
        polars,
        polars.cast(pl.String),
        polars.with_columns(pl.col("colour").cast(pl.Enum(["red", "blue", "green"]))),
    ):
        np.testing.assert_array_equal(model.decision_function(same), expected)
        hit = model.attack(same, 2)
        assert type(hit.X) is type(same)
        np.testing.assert_array_equal(hit.label, model.attack(frame, 2).label)
    np.testing.assert_array_equal(make(budget=1).fit(polars, y).decision_function(polars), expected)


@every_model
def test_one_bad_cell_does_not_change_how_its_column_is_read(make):
    frame, y = mixed_frame()
    frame["size"] = pd.Categorical(frame["size"].cat.codes + 1)
    model = make(budget=1).fit(frame, y)
    expected = model.decision_function(frame)[1:]
    for column in frame:
        for bad in ("ERR", None, 1e308, [1], "red\0x", 10**400):
            spoilt = frame.astype({column: object})
            spoilt.at[0, column] = bad
            np.testing.assert_array_equal(model.decision_function(spoilt)[1:], expected)


def test_a_few_stray_words_leave_a_column_numeric_and_many_make_it_categorical():
    numbers = [str(i % 4) for i in range(100)]
    frame = pd.DataFrame({"stray": ["ERR", *numbers[1:]], "doors": ["2", "3", "4", "more"] * 25})
    model = ClippedClassifier().fit(frame, np.arange(100) % 2)
    assert model.schema_.categories == {1: ("2", "3", "4", "more")}


def test_dates_and_endless_categories_are_refused_by_name():
    y = np.arange(10_002) % 2
    with pytest.raises(ValueError, match="'when' holds dates"):
        ClippedClassifier().fit(pd.DataFrame({"when": pd.date_range("2020", periods=len(y))}), y)
    with pytest.raises(ValueError, match="categories in column 'id'"):
        ClippedClassifier().fit(pd.DataFrame({"id": [f"r{i}" for i in range(len(y))]}), y)


@pytest.mark.parametrize("name", ["clipped", "evidence"])
def test_a_sparse_matrix_is_made_dense_only_a_block_at_a_time(name):
    rng = np.random.default_rng(0)  # With a bare seed, SciPy would shuffle all the cells.
    X = sparse.random_array((60_000, 1000), density=0.01, format="csr", random_state=rng)
    y = np.arange(200) % 2
    marks = sparse.csr_array(np.outer(y, np.arange(1000) < 300))
    model = MODELS[name](budget=1, n_jobs=1).fit(X[:200] + marks, y)
    model.certify(X[:10])
    tracemalloc.start()
    model.certify(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 60_000 * 1000 / 5


@pytest.mark.parametrize("labels", [["0", "1"], [0.5, 1.5], [False, True]])
def test_class_weight_finds_labels_of_any_type(labels):
    X, y = blobs(40)
    expected = ClippedClassifier(class_weight={1: 9}).fit(X, y).decision_function(X)
    model = ClippedClassifier(class_weight={labels[1]: 9}).fit(X, np.array(labels)[y])
    np.testing.assert_array_equal(model.decision_function(X), expected)


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA])
def test_a_column_without_a_group_label_is_its_own_unit(gap):
    model = ClippedClassifier(groups=["NA", "NA", gap, gap]).fit(*blobs(40, 4))
    assert model.units_.names == ("NA", "x2", "x3")


def test_columns_with_the_same_name_are_refused():
    X, y = blobs(40, 3)
    with pytest.raises(ValueError, match="more than one column named 'a'"):
        ClippedClassifier().fit(pd.DataFrame(X, columns=["a", "b", "a"]), y)


def test_sparse_dummy_columns_are_attacked_as_dense_ones_are():
    frame, y = mixed_frame()
    dense, thin = (pd.get_dummies(frame, sparse=each) for each in (False, True))
    model = ClippedClassifier(1).fit(thin, y)
    hit = model.attack(thin, 5)
    assert hit.changed[:, -5:].any()
    np.testing.assert_array_equal(hit.X.to_numpy(float), model.attack(dense, 5).X.to_numpy(float))


@every_model
@pytest.mark.parametrize(("tick", "blank"), [("x", ""), (1.0, np.nan)])
def test_tick_boxes_count_for_the_budget_and_give_their_signal(make, tick, blank):
    y = np.arange(300) % 2
    ticked = np.random.default_rng(0).random((300, 9)) < np.where(y, 0.85, 0.15)[:, None]
    frame = pd.DataFrame(np.where(ticked, tick, blank))
    model = make().fit(frame, y)
    found = model.certify(frame)
    assert model.budget_ == 1
    assert found.certified_accuracy(y, 1) > 0.85
    assert not found.lost.any()
    hit = model.attack(frame, 4)
    assert hit.success.mean() > 0.5
    assert not hit.success[found.radius >= 4].any()


@every_model
@pytest.mark.parametrize("codes", [["1.1", "1.10"], [2**60, 2**60 + 1]], ids=repr)
def test_codes_that_are_equal_as_floats_are_learned_and_written_apart(make, codes):
    y = np.arange(60) % 2
    plain = pd.DataFrame({name: np.array(codes)[y] for name in "abc"})
    model = make().fit(plain.astype("category"), y)
    for same in (plain.astype("category"), plain, pl.from_pandas(plain)):
        assert model.score(same, y) == 1
        assert model.attack(same, 3).success.all()
