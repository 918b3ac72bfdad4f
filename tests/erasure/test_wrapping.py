"""Users' models of every kind, in their own containers, and the ones that must be refused."""

import pickle

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from helpers import WILD, blobs, mixed_frame, mixed_readings
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PowerTransformer, StandardScaler
from sklearn.svm import LinearSVC

import filtrun
from filtrun import ErasureClassifier, ErasureRegressor
from filtrun.data.tables import as_table

FRAME, STATE = mixed_frame(300, classes=3)
CODES = np.unique(STATE, return_inverse=True)[1]
CATEGORIES = FRAME.astype({"colour": "category"})
COLOUR_CODES = FRAME.colour.map({"red": "01", "green": "02", "blue": "1"})
TEXT = FRAME.astype({"size": object}).assign(colour=COLOUR_CODES)
X, Y = blobs(300, 7, classes=3, shift=1.5)


def one_hot(last, columns=("colour", "size", "count")):
    parts = make_column_transformer((OneHotEncoder(), list(columns)), remainder=SimpleImputer())
    return make_pipeline(parts, last)


def booster(rows, y):
    settings = {"objective": "multiclass", "num_class": 3, "verbose": -1}
    return lightgbm.train(settings, lightgbm.Dataset(rows, y), 10)


def logits(rows, y):
    fitted = LogisticRegression().fit(rows, y)
    return lambda rows: (rows @ fitted.coef_.T + fitted.intercept_).astype(np.float32)


LOGITS = logits(X, Y)
NOISE = np.random.default_rng(0)
CAT_BOOST = catboost.CatBoostClassifier(
    10, verbose=0, cat_features=["colour", "size"], allow_writing_files=False, thread_count=1
)
FITS = {
    "pca": (make_pipeline(StandardScaler(copy=False), PCA(4), LogisticRegression()).fit, X, Y),
    "positive": (make_pipeline(PowerTransformer("box-cox"), LinearSVC()).fit, np.exp(X), Y),
    "one-hot": (one_hot(LogisticRegression()).fit, FRAME, STATE),
    "polars": (one_hot(LogisticRegression()).fit, pl.from_pandas(TEXT), STATE),
    "objects": (one_hot(LogisticRegression(), (5, 6)).fit, TEXT.to_numpy(), STATE),
    "lightgbm": (lightgbm.LGBMClassifier(n_estimators=10, verbose=-1).fit, CATEGORIES, STATE),
    "booster": (booster, X.astype(np.float32), Y),
    "xgboost": (
        xgboost.XGBClassifier(n_estimators=10, enable_categorical=True).fit,
        CATEGORIES,
        CODES,
    ),
    "catboost": (CAT_BOOST.fit, TEXT, STATE),
    "sparse": (xgboost.XGBClassifier(n_estimators=10).fit, sparse.csr_matrix(X.clip(0)), Y),
    "logits": (logits, X, Y),
    "threshold": (FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit, X, Y > 0),
}


class Watched:
    """A model that counts its failures."""

    def __init__(self, model):
        self.model, self.failures = model, 0

    def __getattr__(self, name):
        found = getattr(self.model, name)

        def method(*arguments):
            try:
                return found(*arguments)
            except Exception:
                self.failures += 1
                raise

        return method if callable(found) else found


@pytest.mark.parametrize("name", FITS)
def test_a_frozen_model_keeps_its_answers_and_no_cell_makes_it_raise(name, tmp_path):
    if name == "polars":
        pytest.importorskip("sklearn", "1.9", reason="an older ColumnTransformer fails on Polars 2")
    fit, rows, y = FITS[name]
    mine = fit(rows.clone() if name == "polars" else rows.copy(), y)
    said = getattr(mine, "predict", mine)(rows.copy() if name == "pca" else rows)
    said = said.argmax(axis=1) if name in ("booster", "logits") else said.ravel()
    watched = mine if name == "logits" else Watched(mine)
    model = ErasureClassifier(FrozenEstimator(watched), slack=0.1).fit(rows, y)
    assert (model.overrulings(rows).said == said).all()
    found = model.certify(rows)
    assert (found.label == said).mean() > 0.8 and found.radius.mean() > 0.1

    watched.failures = 0
    cells = rows.toarray() if name == "sparse" else np.array(rows, object)
    safe = np.flatnonzero(found.radius)[:10]
    broken = np.tile(cells[safe].astype(object), (7, 7, 1, 1))
    for column in range(7):
        broken[column, :, :, column] = np.array([*WILD, "new", -0.5], object)[:, None]
    broken = broken.reshape(-1, 7)
    if hasattr(rows, "columns"):
        broken = pd.DataFrame(broken, columns=list(rows.columns))
    assert (model.predict(broken).reshape(49, -1) == found.label[safe]).all()
    assert not watched.failures

    filtrun.save(model, tmp_path / "model")
    again = filtrun.load(tmp_path / "model", estimator=mine)
    assert (again.certify(rows).radius == found.radius).all()


@pytest.mark.parametrize("table", [FRAME, pd.DataFrame(X)], ids=["mixed", "numbers"])
def test_an_erased_cell_has_no_say_in_any_batch(table):
    seen = []

    def mine(rows):
        seen[:] = [rows]
        return np.zeros((len(rows), 3))

    model = ErasureClassifier(mine, slack=0, budget=2).fit(table, Y)
    answerer = model.rule_.answerer
    rows = model.schema_.encode(as_table(table))[:20]
    for erasure in (0, 17, 34):
        pairs = np.arange(20), np.full(20, erasure)
        outputs = answerer.erased(answerer.read(rows), *pairs)
        (filled,) = seen
        for wild in WILD:
            broken = rows[::-1].copy()
            broken[:, model.rule_.erasures.sets[erasure]] = wild
            assert (answerer.erased(answerer.read(broken), *pairs)[::-1] == outputs).all()
            assert seen[0][::-1].reset_index(drop=True).equals(filled)


def test_a_fill_is_a_value_that_the_column_had_and_follows_the_other_cells():
    rng = np.random.default_rng(0)
    level = rng.normal(size=400)
    is_rare = level > 1.3
    near = level + 0.05 * rng.normal(size=400)
    rows = np.column_stack([level, near, is_rare, is_rare * np.exp(3 * level), -level])
    for column in (2, 3):
        model = ErasureRegressor(lambda rows, j=column: rows[:, j]).fit(rows, level)
        answerer = model.rule_.answerer
        erasure = model.rule_.erasures.sets.tolist().index([2, 3])
        filled = answerer.erased(answerer.read(rows), np.arange(400), np.full(400, erasure))[:, 0]
        assert np.isin(filled, rows[:, column]).all()
        assert ((filled > 0) == is_rare).mean() > 0.93 > (~is_rare).mean()


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda rows: LOGITS(rows) + NOISE.random((len(rows), 3)) / 99, "random"),
        (lambda rows: rows[:, :3] - rows[:, :3].mean(axis=0), "another batch"),
        (lambda rows: rows[:, :3] / np.abs(rows).max(), "another batch"),
        (lambda rows: rows[:, :3] + np.roll(rows[:, :3], 1, axis=0) / 10, "another batch"),
        (lambda rows: np.full(len(rows), "ok"), "classes of y are 0, 1, 2"),
        (lambda rows: rows[:, :5], "a probability or score for each"),
    ],
)
def test_a_model_that_nothing_can_be_proved_of_is_refused(function, fault):
    with pytest.raises(ValueError, match=fault):
        ErasureClassifier(function).fit(X, Y)


def test_rounding_that_depends_on_the_batch_is_allowed_for():
    def mine(rows):
        return rows.mean(axis=1) * (1 + 1e-7 * (len(rows) % 3))

    model = ErasureRegressor(mine, slack=0).fit(X, X.mean(axis=1))
    band = model.certify(X[:30], 0)
    alone = np.concatenate([model.predict(row[None]) for row in X[:30]])
    assert (alone != band.value).any()
    assert ((band.low <= alone) & (alone <= band.high)).all()


def test_a_row_that_the_model_fails_on_costs_no_other_its_answer():
    is_down = []

    def mine(rows):
        if is_down or (rows[:, 0] == 0.125).any():
            raise RuntimeError("No answer.")
        return np.where(rows[:, 1] == 0.125, np.nan, rows.mean(axis=1))

    model = ErasureRegressor(mine, slack=0).fit(X, X.mean(axis=1))
    band = model.certify(X[:8])
    broken = X[:8].copy()
    broken[2, 0] = broken[5, 1] = 0.125
    moved = model.predict(broken)
    assert (np.delete(moved, [2, 5]) == np.delete(band.value, [2, 5])).all()
    assert ((band.low <= moved) & (moved <= band.high)).all()
    is_down.append(True)
    with pytest.raises(RuntimeError, match="No answer"):
        model.predict(X)


def test_a_file_holds_no_row_and_refuses_another_model(tmp_path):
    path = tmp_path / "model"
    mine = LogisticRegression().fit(X, Y)
    filtrun.save(ErasureClassifier(FrozenEstimator(mine)).fit(X, Y), path)
    content = path.read_bytes()
    assert not any(row.tobytes() in content for row in X)
    assert filtrun.load(path, FrozenEstimator(mine)).estimator_ is mine
    with pytest.raises(ValueError, match="Give that model with estimator="):
        filtrun.load(path)
    for other in (LogisticRegression(C=0.9).fit(X, Y), LinearSVC().fit(X, Y), "no model"):
        with pytest.raises(ValueError, match="not the model that the file was fitted around"):
            filtrun.load(path, other)
    filtrun.save(ErasureClassifier().fit(X, Y), path)
    with pytest.raises(ValueError, match="wraps no model"):
        filtrun.load(path, mine)


def test_an_unfitted_model_is_copied_trained_and_pickled(tmp_path):
    frame, y = mixed_readings()
    mine = one_hot(Ridge(), ["size"])
    model = ErasureRegressor(mine).fit(frame, y)
    assert not hasattr(mine[-1], "coef_")
    band = model.certify(frame)
    assert band.worst_error(y).mean() < 0.3 * np.abs(y - np.median(y)).mean()
    assert (pickle.loads(pickle.dumps(model)).certify(frame).high == band.high).all()
    with pytest.warns(UserWarning, match="Keep estimator_ too"):
        filtrun.save(model, tmp_path / "model")
    assert (filtrun.load(tmp_path / "model", model.estimator_).predict(frame) == band.value).all()


def test_a_category_of_one_row_does_not_stop_an_unfitted_pipeline():
    frame = FRAME.copy()
    frame.loc[0, "colour"] = "mauve"
    assert (
        ErasureClassifier(one_hot(LogisticRegression())).fit(frame, STATE).score(frame, STATE) > 0.8
    )


def test_a_models_own_threshold_is_kept_though_no_row_shows_it():
    rows, y = blobs(120, 4, shift=4)
    mine = FixedThresholdClassifier(LogisticRegression(), threshold=0.2).fit(rows, y)
    model = ErasureClassifier(FrozenEstimator(mine), slack=2).fit(rows, y)
    between = np.linspace(rows[0], rows[1], 200)
    assert (model.predict(between) == mine.predict(between)).all()


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_a_column_that_held_integers_keeps_a_later_fraction(container):
    counts = np.random.default_rng(0).integers(9, size=(60, 4))
    mine = Ridge().fit(counts, counts.sum(axis=1))
    model = ErasureRegressor(FrozenEstimator(mine)).fit(container(counts), counts.sum(axis=1))
    later = np.full((1, 4), 1.4)
    assert model.overrulings(container(later)).said == pytest.approx(mine.predict(later))


def test_ranges_are_categories_and_a_type_that_cannot_be_built_is_named():
    frame = FRAME.assign(size=pd.cut(FRAME.load, 3))
    mine = one_hot(LogisticRegression()).fit(frame, STATE)
    model = ErasureClassifier(FrozenEstimator(mine), slack=2).fit(frame, STATE)
    assert (model.predict(frame) == mine.predict(frame)).all()
    coded = pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string()))
    with pytest.raises(TypeError, match="Column 'colour' has the type dictionary"):
        ErasureClassifier(lambda rows: rows.load > 0).fit(FRAME.astype({"colour": coded}), Y > 0)
