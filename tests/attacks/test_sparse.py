import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import blobs, mixed_frame
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from filtrun import ClippedClassifier, EvidenceClassifier, FilTrunClassifier, sparse_attack


@pytest.fixture(scope="module")
def linear():
    X, y = blobs(300, 24, shift=1.0)
    return LogisticRegression().fit(X, y), X


def breakable(model, X, rows, budget, size=1):
    """Exactly the rows whose label some in-range change to `budget` runs of columns moves."""
    margin = model.decision_function(rows)
    w = np.sign(margin)[:, None] * model.coef_
    drops = np.maximum(w * (rows - X.min(axis=0)), w * (rows - X.max(axis=0)))
    drops = drops.reshape(len(rows), -1, size).sum(axis=2)
    return np.sort(drops)[:, -budget:].sum(axis=1) > abs(margin)


@pytest.mark.parametrize("scores", ["decision_function", "predict_proba", None])
@pytest.mark.parametrize(("budget", "size"), [(2, 1), (1, 3)])
def test_it_finds_nearly_every_attack_that_exists(linear, scores, budget, size):
    model, X = linear
    exact = breakable(model, X, X[:100], budget, size)
    scores, groups = scores and getattr(model, scores), np.arange(24) // size
    hit = sparse_attack(model.predict, X[:100], budget, X, scores, groups, reach=0)
    assert 30 < exact.sum() < 95
    assert not (hit.success & ~exact).any()
    assert hit.success.sum() >= 0.93 * exact.sum()
    assert ((X.min(axis=0) <= hit.X) & (X.max(axis=0) >= hit.X)).all()


def test_a_tuned_threshold_does_not_turn_the_search_round(linear):
    model, X = linear

    def chance(rows):
        return model.predict_proba(rows)[:, 1]

    hit = sparse_attack(lambda rows: chance(rows) > 0.02, X[:60], 5, X, chance, reach=0)
    assert hit.success.mean() > 0.95


@pytest.mark.parametrize("with_scores", [True, False])
@pytest.mark.parametrize("limit", [10, 37, 400])
def test_no_row_is_asked_about_more_often_than_the_limit(linear, with_scores, limit):
    model, X = linear
    tagged, asked = np.column_stack([X[:40], np.arange(40)]), np.zeros(40, int)

    def counted(method):
        def ask(rows):
            np.add.at(asked, rows[:, -1].astype(int), 1)
            return method(rows[:, :-1])

        return ask

    scores = counted(model.decision_function) if with_scores else None
    sparse_attack(counted(model.predict), tagged, 2, None, scores, None, [24], limit, reach=0)
    assert limit - 2 <= asked.max() <= limit


@pytest.mark.parametrize("scores", ["decision_function", None])
def test_it_keeps_to_its_budget_groups_and_trusted_columns(linear, scores):
    model, X = linear
    groups, before = {"a": [0, 5, 9], "b": [1, 2], "c": range(12, 24)}, X.copy()
    scores = scores and getattr(model, scores)
    hit = sparse_attack(model.predict, X, 2, None, scores, groups, [2, 3], max_queries=50)
    units = [[0, 5, 9], [1], [4], [6], [7], [8], [10], [11], list(range(12, 24))]
    assert sum(hit.changed[:, columns].any(axis=1) for columns in units).max() <= 2
    assert not hit.changed[:, [2, 3]].any()
    assert (hit.changed == (hit.X != X)).all()
    assert (hit.success == (model.predict(hit.X) != model.predict(X))).all()
    assert hit.success.all()
    assert (before == X).all()


def test_a_success_drops_the_changes_and_extremes_that_it_does_not_need():
    X, _ = blobs(50, 12)
    hit = sparse_attack(lambda rows: rows[:, 7] > 0, X, 4)
    assert (hit.changed == (np.arange(12) == 7)).all()
    assert abs(hit.X).max() <= abs(X).max()


def test_it_tries_extremes_and_also_values_in_range():
    X = np.random.default_rng(0).uniform(size=(200, 6))
    assert sparse_attack(lambda rows: rows[:, 0] > 500, X, 1).success.all()
    assert not sparse_attack(lambda rows: rows[:, 0] > 500, X, 1, reach=100).success.any()
    assert sparse_attack(lambda rows: abs(rows[:, 0] - 0.5) < 0.05, X, 1).success.all()


@pytest.mark.parametrize("kind", [ClippedClassifier, EvidenceClassifier, FilTrunClassifier])
def test_it_breaks_our_models_past_their_radius_and_never_within_it(kind):
    X, y = blobs(150, 11, shift=0.8)
    model = kind(2).fit(X, y)
    radius = model.certify(X).radius
    hit = sparse_attack(model.predict, X, 2, scores=model.decision_function, max_queries=300)
    assert not hit.success[radius >= 2].any()
    assert hit.success[radius < 2].mean() > 0.9


def strict_pipeline(names):
    """It raises on a category that it has not seen, spelled exactly."""
    # By position, since scikit-learn 1.7 cannot look up a name in a Polars 2 frame.
    words = [names.index("colour"), names.index("size")]
    columns = make_column_transformer((OneHotEncoder(), words), remainder=SimpleImputer())
    return make_pipeline(columns, DecisionTreeClassifier(random_state=0))


@pytest.mark.parametrize("library", ["pandas", "nullable", "polars"])
def test_a_frame_keeps_its_types_and_the_spelling_of_its_categories(library):
    X, y = mixed_frame(120)
    X["colour"] = X["colour"].map({"red": " red", "green": "007", "blue": "?"})
    X = X.astype({"count": "int8", "load": "float32"})
    if library == "nullable":
        X = X.astype({"count": "Int8", "alarm": "boolean", "colour": "string"})
    X = pl.from_pandas(X) if library == "polars" else X
    model = strict_pipeline(list(X.columns)).fit(X, y)

    def predict(rows):
        assert list(rows.dtypes) == list(X.dtypes)
        return model.predict(rows)

    hit = sparse_attack(predict, X, 3, max_queries=40)
    assert hit.success.mean() > 0.9
    assert type(hit.X) is type(X)
    assert set(hit.X["colour"]) <= {" red", "007", "?"}


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, sparse.csr_array])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
def test_an_array_keeps_its_type(container, dtype):
    X, y = blobs(60, 8)
    X = container((X > 0).astype(dtype))
    model = DecisionTreeClassifier(random_state=0).fit(X, y)
    hit = sparse_attack(model.predict, X, 3, max_queries=60)
    assert (type(hit.X), hit.X.dtype) == (type(X), X.dtype)
    assert hit.success.mean() > 0.9
    assert (sparse.csr_array(hit.X).data % 1 == 0).all()


def test_categories_that_mean_the_same_number_are_both_written():
    X = pd.DataFrame({"version": ["1.1", "1.10", "beta"] * 5})
    hit = sparse_attack(lambda rows: rows["version"] == "1.10", X, 1, max_queries=50)
    assert hit.success.all()


def test_a_seed_fixes_the_result(linear):
    model, X = linear
    runs = [sparse_attack(model.predict, X[:20], 2, random_state=seed).X for seed in (1, 1, 2)]
    assert (runs[0] == runs[1]).all()
    assert (runs[0] != runs[2]).any()


@pytest.mark.parametrize("options", [{"budget": 0}, {"budget": 3, "trusted": range(24)}])
def test_with_nothing_to_change_it_changes_nothing(linear, options):
    model, X = linear
    assert not sparse_attack(model.predict, X, **options).changed.any()


def test_a_model_that_refuses_extremes_is_attacked_with_reach_0():
    X = np.random.default_rng(0).choice([1, 5, 20], size=(60, 4))
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(X, X[:, 0] > 1)
    with pytest.raises(ValueError, match="Pass reach=0"):
        sparse_attack(model.predict, X, 1)
    assert sparse_attack(model.predict, X, 1, reach=0).success.all()


def test_dates_must_be_trusted():
    X = pd.DataFrame({"day": pd.date_range("2020", periods=9), "heat": np.arange(9.0)})
    with pytest.raises(ValueError, match="'day' holds dates"):
        sparse_attack(lambda rows: rows["heat"] > 4, X, 1)
    assert sparse_attack(lambda rows: rows["heat"] > 4, X, 1, trusted="day").success.all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": -1}, "budget must be a whole number"),
        ({"max_queries": 3}, "at least 10"),
        ({"reach": -1}, "reach must be"),
        ({"domain": np.zeros((3, 2))}, "domain has 2 columns and X has 24"),
        ({"predict": lambda rows: rows}, "one label a row"),
        ({"scores": lambda rows: [1.0]}, "scores must return"),
    ],
)
def test_bad_arguments_are_named(linear, options, message):
    model, X = linear
    with pytest.raises(ValueError, match=message):
        sparse_attack(**{"predict": model.predict, "X": X, "budget": 1} | options)


def test_a_polars_column_of_nothing_but_gaps_can_be_attacked():
    X, y = blobs(60, 3)
    frame = pl.DataFrame(X, ["a", "b", "c"])
    model, dead = ClippedClassifier(0).fit(frame, y), frame.with_columns(a=None)
    hit = sparse_attack(model.predict, dead, 1, domain=frame, trusted=["b", "c"], max_queries=30)
    assert hit.success.any()
