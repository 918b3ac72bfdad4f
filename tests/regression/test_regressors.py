import pickle

import numpy as np
import pytest
from helpers import mixed_readings, readings
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import filtrun
from filtrun import EvidenceRegressor, FilTrunRegressor, certified_scorer
from filtrun.data.targets import fences

X, Y = readings(200, 11)
NEW, NEW_Y = readings(200, 11, seed=1)
CONSTANT_ERROR = 25

each_kind = pytest.mark.parametrize("kind", [EvidenceRegressor, FilTrunRegressor])


def error(model, rows=NEW, y=NEW_Y):
    return np.abs(model.predict(rows) - y).mean()


@pytest.mark.filterwarnings("ignore:The (model is|automatic budget)")  # Their tables are noise.
@parametrize_with_checks([EvidenceRegressor(), FilTrunRegressor()])
def test_it_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)


@each_kind
def test_it_learns_a_fine_and_robust_answer(kind):
    band = kind(budget=2).fit(X, Y).certify(NEW)
    assert len(np.unique(band.value)) > 100
    assert band.worst_error(NEW_Y).mean() < 0.35 * CONSTANT_ERROR


@each_kind
def test_the_targets_unit_does_not_matter(kind):
    usual = error(kind().fit(X, Y))
    for scale in (1e-30, 1e30):
        scaled = error(kind().fit(X, scale * Y), y=scale * NEW_Y)
        assert scaled / scale == pytest.approx(usual, rel=0.05)


@each_kind
def test_wild_targets_and_cells_do_little_harm(kind):
    y = Y.copy()
    y[:4] = [1e12, -1e30, 9999, -9999]
    rows = X.copy()
    rows[4:9, 0] = [1e308, -1e308, np.inf, -np.inf, np.nan]
    assert error(kind().fit(rows, y)) < 0.2 * CONSTANT_ERROR


def machine(share, rows=3000, seed=0, way=1):
    """Sensors and the load of a machine that is idle but for a share of the rows, and those."""
    rng = np.random.default_rng(seed)
    running = np.arange(rows) % round(1 / share) == 0
    load = way * np.where(running, rng.uniform(50, 150, rows), rng.normal(5, 0.2, rows))
    return load[:, None] + rng.normal(size=(rows, 15)), load, running


@each_kind
@pytest.mark.parametrize(("share", "way", "most"), [(0.08, 1, 2), (0.02, -1, 4), (0.005, 1, 12)])
def test_a_rare_regime_is_learned_beside_a_total_row(kind, share, way, most):
    rows, y, _ = machine(share, way=way)
    model = kind().fit(np.vstack([rows, rows.sum(axis=0)]), np.append(y, y.sum()))
    new, new_y, running = machine(share, 6000, seed=1, way=way)
    assert error(model, new[running], new_y[running]) < most
    assert error(model, new[~running], new_y[~running]) < 0.4


@each_kind
def test_predictions_reach_far_into_a_long_tail(kind):
    rng = np.random.default_rng(0)
    y = np.exp(1.5 * rng.normal(size=2000))
    rows = y[:, None] + 0.3 * rng.normal(size=(2000, 9))
    assert kind().fit(rows, y).predict(rows).max() > np.quantile(y, 0.998)


@each_kind
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [100, 1e28])
def test_far_targets_that_no_column_foretells_do_not_blur_the_rest(kind, size):
    y = Y.copy()
    y[::20] *= size
    assert error(kind().fit(X, y)) < 0.2 * CONSTANT_ERROR


@each_kind
@pytest.mark.parametrize("absurd", [Y[:8].sum(), 1e30, -1e30])
@pytest.mark.parametrize("weight", [1, 8])
def test_one_absurd_target_leaves_a_small_tables_model_as_it_was(kind, absurd, weight):
    model = kind().fit(X[:9], [*Y[:8], absurd], [1] * 8 + [weight])
    np.testing.assert_array_equal(model.predict(NEW), kind().fit(X[:8], Y[:8]).predict(NEW))


def test_fences_keep_a_rare_level_and_drop_a_repeated_fill_value():
    assert fences(np.append(Y, [9000] * 3)) == (Y.min(), 9000)
    assert fences(np.append(Y, [9.97e36] * 9)) == (Y.min(), Y.max())
    assert fences(np.array([0] * 99 + [7])) == (0, 7)


def test_ridge_models_read_only_the_most_filled_columns_of_a_thin_table():
    rare = sparse.random(60, 12_000, density=0.03, random_state=0)
    rows = sparse.hstack([rare, X[:60]], format="csr")
    read = FilTrunRegressor(budget=0).fit(rows, Y[:60]).columns_read_
    filled = rows.getnnz(axis=0)
    assert filled[read].min() >= filled[~read].max() > 0


@each_kind
def test_a_constant_target_gives_that_constant(kind):
    with pytest.warns(UserWarning, match="constant, as the target is"):
        model = kind().fit(X, np.full(len(X), 7.5))
    assert model.is_constant_
    band = model.certify(NEW, 11)
    np.testing.assert_array_equal([band.low, band.high], 7.5)


@each_kind
def test_constant_columns_give_a_middling_target(kind):
    with pytest.warns(UserWarning, match="is a constant. What may help: more rows"):
        model = kind().fit(np.ones_like(X), Y)
    assert model.is_constant_
    assert model.predict(NEW) == pytest.approx(150, abs=10)


@each_kind
def test_a_budget_that_covers_the_only_telling_column_is_warned_of(kind):
    rows = np.random.default_rng(0).normal(size=(1000, 20))
    with pytest.warns(UserWarning, match="a constant. What may help: a lower budget") as caught:
        kind(budget=2).fit(rows, 30 + 10 * rows[:, 0])
    assert caught[0].filename == __file__


@each_kind
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("budget", [0, "auto"])
def test_a_useful_model_gives_no_warning(kind, budget):
    assert not kind(budget).fit(X, Y).is_constant_


@each_kind
def test_a_target_that_is_mostly_zero_is_not_taken_for_wild(kind):
    y = np.where(Y > 193, Y, 0)
    exact = np.column_stack([y] * 5)
    assert kind(budget=1).fit(exact, y).predict(exact)[y > 0].min() > 100


@each_kind
@pytest.mark.parametrize(
    ("bad", "message"),
    [(np.nan, "index 3"), (None, "index 3"), (np.inf, "index 3"), (1e308, "rescale"), ("a", "'a'")],
)
def test_an_unusable_target_is_named(kind, bad, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(X, [*Y[:3], bad, *Y[4:]])


@each_kind
def test_heavier_rows_decide(kind):
    twice = np.vstack([X, X + 0.01])
    y = np.concatenate([Y, Y + 50])
    for shift, weights in ((0, [1, 0.02]), (50, [0.02, 1])):
        model = kind().fit(twice, y, np.repeat(weights, len(X)))
        assert error(model, y=NEW_Y + shift) < 0.25 * CONSTANT_ERROR


@each_kind
def test_a_column_of_ids_is_no_evidence(kind):
    frame, y = mixed_readings()
    new, new_y = mixed_readings(seed=1)
    ids = [f"r{row}" for row in range(len(y))]
    model = kind(budget=0).fit(frame.assign(id=ids), y)
    assert error(model, new.assign(id=ids), new_y) < 0.2 * CONSTANT_ERROR


@each_kind
def test_the_automatic_budget_counts_only_the_columns_that_tell(kind):
    noise = np.random.default_rng(0).normal(size=(len(X), 30))
    assert kind().fit(np.hstack([X, noise]), Y).budget_ == 1
    with pytest.warns(UserWarning, match="automatic budget is 0"):
        assert kind().fit(np.hstack([X[:, :2], noise]), Y).budget_ == 0


@each_kind
def test_a_trusted_column_is_leaned_on(kind):
    rows, y = readings(400, 30, noise=60)
    rows[:, 0] = y
    band = kind(budget=3, trusted=[0]).fit(rows[:200], y[:200]).certify(rows[200:])
    assert band.worst_error(y[200:]).mean() < 0.2 * CONSTANT_ERROR


def test_the_ordinal_model_does_without_columns_of_noise():
    rows, y = readings(400, 9)
    noise = np.random.default_rng(0).normal(size=(400, 150))
    model = EvidenceRegressor(budget=1).fit(np.hstack([rows, noise]), y)
    assert model.columns_read_[:9].all()
    assert model.columns_read_[9:].sum() < 5


@each_kind
def test_a_file_and_a_pickle_keep_the_bands(kind, tmp_path):
    frame, y = mixed_readings()
    model = kind(groups={"motor": ["heat", "load"]}, trusted=["count"]).fit(frame, y)
    filtrun.save(model, tmp_path / "model")
    for copy in (filtrun.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert type(copy) is kind
        np.testing.assert_array_equal(copy.certify(frame).high, model.certify(frame).high)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (EvidenceRegressor, "weights", 2**28),
        (EvidenceRegressor, "weights", -1),
        (EvidenceRegressor, "steps", -1),
        (EvidenceRegressor, "width", 0),
        (EvidenceRegressor, "term_columns", 0),
        (FilTrunRegressor, "columns", 0),
        (FilTrunRegressor, "columns", 99),
        (FilTrunRegressor, "slopes", 1e300),
        (FilTrunRegressor, "trim", 50),
    ],
)
def test_arrays_that_would_break_the_proof_are_refused(kind, name, value):
    rule = kind(budget=1).fit(X[:30], Y[:30]).rule_
    arrays = rule.arrays | {name: np.full_like(rule.arrays[name], value)}
    with pytest.raises(ValueError, match="The model's"):
        type(rule)(arrays, rule.schema, rule.threat)


def test_a_search_lowers_the_worst_error_through_a_safe_pipeline_only():
    pipeline = make_pipeline(StandardScaler(), FilTrunRegressor())
    grid = {"filtrunregressor__budget": [0, 2]}
    scorer = certified_scorer(2)
    search = GridSearchCV(pipeline, grid, scoring=scorer, cv=2, error_score="raise").fit(X, Y)
    scale, model = search.best_estimator_
    assert model.budget_ == 2
    assert scorer(search, X, Y) == -model.certify(scale.transform(X)).worst_error(Y).mean()
    with pytest.raises(ValueError, match="might spread"):
        scorer(make_pipeline(PCA(), FilTrunRegressor()).fit(X, Y), X, Y)
    with pytest.raises(ValueError, match="balanced"):
        certified_scorer(2, balanced=True)(search, X, Y)
