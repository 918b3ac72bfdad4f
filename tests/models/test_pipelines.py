import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import blobs
from scipy import sparse
from sklearn import feature_selection, preprocessing
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline

from filtrun import ClippedClassifier, EvidenceClassifier, certified_scorer
from filtrun.models import pipelines
from filtrun.models.pipelines import certify

X, y = blobs(60, 5, shift=2)
X = np.round(X, 1)
FRAME = pd.DataFrame(X).add_prefix("c")
ENCODER = preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
SAFE = [
    [preprocessing.MaxAbsScaler()],
    [preprocessing.MinMaxScaler()],
    [preprocessing.PowerTransformer()],
    [preprocessing.QuantileTransformer(n_quantiles=10)],
    [preprocessing.RobustScaler()],
    [preprocessing.StandardScaler()],
    [ENCODER],
    [SimpleImputer()],
    [SimpleImputer(strategy="most_frequent")],
    [feature_selection.VarianceThreshold()],
    [SimpleImputer(), preprocessing.Binarizer(threshold=0.1)],
    [SimpleImputer(), feature_selection.SelectKBest(k=4)],
    [SimpleImputer(), feature_selection.SelectPercentile(percentile=80)],
]


def fitted(steps, rows):
    return make_pipeline(*map(clone, steps), ClippedClassifier(1)).fit(rows, y)


def name(steps):
    return type(steps[-1]).__name__


def test_every_step_on_the_list_is_tried_here():
    assert {type(steps[-1]) for steps in SAFE} == set(pipelines._CELLWISE)


def retyped(rows, cell, kind):
    """The rows with another first cell, in a first column of another type."""
    if isinstance(rows, pl.DataFrame):
        return pl.from_pandas(retyped(rows.to_pandas(), cell, kind))
    if isinstance(rows, np.ndarray):
        rows = rows.astype(object if kind is object else np.result_type(rows, kind))
        rows[0, 0] = cell
        return rows
    rows = rows.astype({"c0": kind})
    rows.iloc[0, 0] = cell
    return rows


@pytest.mark.parametrize("steps", SAFE, ids=name)
def test_through_a_certified_step_one_cell_changes_one_cell_and_every_row_is_answered(steps):
    whole = FRAME.assign(c0=np.round(FRAME["c0"]), c1=(10 * FRAME["c1"]).astype("int32"))
    if getattr(steps[0], "strategy", "") == "most_frequent":
        whole = whole.astype(float)
    for rows in (whole, whole.to_numpy(), pl.from_pandas(whole)):
        model = fitted(steps, rows)
        np.testing.assert_array_equal(certify(model, rows).label, model.predict(rows))
        before = model[:-1].transform(rows).astype(float)
        changes = [(np.nan, "float64"), (-1e9, "float64"), (0.5, "float32"), (7, object)]
        for cell, kind in changes:
            after = model[:-1].transform(retyped(rows, cell, kind)).astype(float)
            assert not (after != before)[1:].any()
            assert (after != before)[0].sum() <= 1


@pytest.mark.parametrize("steps", [[preprocessing.StandardScaler()], SAFE[-3]], ids=name)
def test_one_wide_cell_changes_a_float32_frame_and_so_that_has_no_certificate(steps):
    narrow = FRAME.astype("float32").replace(np.float32(0.2), np.float32(0.1))
    model = fitted(steps, narrow)
    before = model[:-1].transform(narrow)
    after = model[:-1].transform(retyped(narrow, 1e30, "float64"))
    assert (after != before)[1:].any()
    with pytest.raises(ValueError, match="float64 in place of float32"):
        certify(model, narrow)


@pytest.mark.parametrize(
    ("rows", "remedy"),
    [
        (X.astype(np.float32), "float64 in place of float32"),
        (sparse.csr_array(X.astype(np.float32)), "float64 in place of float32"),
        (X.astype(np.int8), "float64 in place of int8"),
        (FRAME.astype({"c2": "Float32"}), "float64 in place of float32"),
        (FRAME.astype({"c2": "float32[pyarrow]"}), "float64 in place of float32"),
        (FRAME.assign(c2=y == 1), "float64 in place of bool"),
        (pl.from_pandas(FRAME).cast({"c2": pl.Float32}), "float64 in place of float32"),
        (X.tolist(), "an array or a pandas or Polars frame"),
    ],
)
def test_a_type_that_one_cell_could_change_is_named(rows, remedy):
    with pytest.raises(ValueError, match=remedy):
        certify(fitted([preprocessing.MaxAbsScaler()], rows), rows)


def test_an_imputer_that_would_round_its_filling_to_integers_has_no_certificate():
    model = fitted([SimpleImputer(strategy="most_frequent")], X)
    with pytest.raises(ValueError, match="float64 in place of int64"):
        certify(model, X.astype(np.int64))


@pytest.mark.parametrize(
    ("step", "cell", "container"),
    [
        (preprocessing.Binarizer(threshold=9), np.nan, np.array),
        (feature_selection.SelectKBest(k=4), np.nan, np.array),
        (SimpleImputer(missing_values=-1), np.nan, np.array),
        (preprocessing.OrdinalEncoder(), 0.123, np.array),
        (preprocessing.PowerTransformer("box-cox"), 0, np.array),
        (preprocessing.QuantileTransformer(n_quantiles=10), -1, sparse.csc_array),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_step_that_raises_on_one_ordinary_cell_has_no_certificate(step, cell, container):
    positive = X + 10
    model = fitted([step], container(positive))
    with pytest.raises(ValueError, match=r"NaN|unknown|positive|non-negative"):
        model.predict(container(retyped(positive, cell, float)))
    with pytest.raises(ValueError, match="raises on one"):
        certify(model, container(positive))


def test_text_columns_are_certified_through_an_imputer_and_an_encoder():
    words = FRAME.round().astype(int).astype(str).astype(object)
    model = fitted([SimpleImputer(strategy="most_frequent"), ENCODER], words)
    np.testing.assert_array_equal(certify(model, words).label, model.predict(words))


def test_a_frozen_model_or_step_is_certified_as_itself():
    model = fitted([preprocessing.StandardScaler()], X)
    expected = certified_scorer(1)(model, X, y)
    by_step = make_pipeline(FrozenEstimator(model[0]), "passthrough", FrozenEstimator(model[1]))
    assert expected > 0.5
    assert certified_scorer(1)(FrozenEstimator(model), X, y) == expected
    assert certified_scorer(1)(by_step, X, y) == expected


def test_freezing_hides_no_unsafe_step():
    model = fitted([preprocessing.Normalizer()], X)
    with pytest.raises(ValueError, match="might spread one bad cell"):
        certify(FrozenEstimator(model), X)


@pytest.mark.parametrize(
    "wrapper", [CalibratedClassifierCV, FixedThresholdClassifier, TunedThresholdClassifierCV]
)
def test_a_wrapper_that_moves_the_decision_points_to_what_keeps_the_certificate(wrapper):
    moved = wrapper(FrozenEstimator(ClippedClassifier(1).fit(X, y))).fit(X, y)
    for model in (moved, FrozenEstimator(moved), make_pipeline("passthrough", moved)):
        with pytest.raises(TypeError, match=r"with_threshold or false_alarms .* predict_proba"):
            certified_scorer(1)(model, X, y)


def test_a_one_way_certificate_is_refused_through_a_step_that_can_reorder_cells():
    detector = EvidenceClassifier(1, directions="up", components=1).fit(X, y)
    assert (
        certified_scorer(1)(
            make_pipeline(feature_selection.VarianceThreshold().fit(X), detector), X, y
        )
        > 0.5
    )
    with pytest.raises(ValueError, match="SimpleImputer can turn a rise into a fall"):
        certified_scorer(1)(make_pipeline(SimpleImputer().fit(X), detector), X, y)
