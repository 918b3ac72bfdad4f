import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import WILD, blobs, mixed_frame
from scipy import sparse

import filtrun
from filtrun import ClippedClassifier, EvidenceClassifier, FilTrunClassifier, theory

pytestmark = pytest.mark.filterwarnings("error")

ARRAYS = ["mean", "spread", "precision", "log_volume", "surprise", "limits", "leeway"]
GROUPS = np.arange(24) // 3


def sensors(rows, columns=24, classes=3, seed=0):
    """Columns that follow a few shared factors, so that each can be told from the others."""
    fixed = np.random.default_rng(100)
    loadings = fixed.normal(size=(3, columns))
    means = fixed.normal(size=(classes, columns))
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=rows)
    noise = 0.1 * rng.normal(size=(rows, columns))
    return means[y] + rng.normal(size=(rows, 3)) @ loadings + noise, y


def drifted(X, columns):
    return X + np.isin(np.arange(X.shape[1]), columns) * X.std(axis=0)


def flagged_alone(found, *units):
    """The share of rows in which these units have a flag, and no others."""
    return (found.flagged == np.isin(np.arange(len(found.units)), units)).all(axis=1).mean()


@pytest.fixture(scope="module")
def model():
    return ClippedClassifier(1, groups=GROUPS).fit(*sensors(3000))


@pytest.fixture
def clean():
    return sensors(300, seed=1)[0]


@pytest.mark.parametrize("kind", [ClippedClassifier, FilTrunClassifier, EvidenceClassifier])
def test_every_classifier_names_a_drifting_sensor(kind, clean):
    found = kind(1, groups=GROUPS).fit(*sensors(400)).suspects(drifted(clean, [6, 7, 8]))
    assert found.score.shape == found.flagged.shape == (300, 8)
    assert found.units == tuple("01234567")
    assert (found.score.argmax(axis=1) == 2).all()
    assert flagged_alone(found, 2) > 0.95


def test_about_one_clean_row_in_a_hundred_gets_a_flag():
    X, _ = sensors(5000, seed=99)
    models = [ClippedClassifier(1, groups=GROUPS).fit(*sensors(1500, seed=s)) for s in range(8)]
    assert 0.006 < np.mean([model.suspects(X).flagged.any(axis=1) for model in models]) < 0.015


def test_near_copies_of_training_rows_do_not_make_the_flags_eager():
    X, y = sensors(60)
    jitter = 0.001 * np.random.default_rng(0).normal(size=(1200, 24))
    model = ClippedClassifier(1).fit(X.repeat(20, axis=0) + jitter, y.repeat(20))
    assert model.suspects(sensors(2000, seed=1)[0]).flagged.any(axis=1).mean() < 0.08


def test_a_row_that_is_noisier_throughout_blames_only_its_broken_sensor(model, clean):
    noisy = clean + 0.15 * np.random.default_rng(0).normal(size=clean.shape)
    assert model.suspects(noisy).flagged.any(axis=1).mean() < 0.25
    assert flagged_alone(model.suspects(drifted(noisy, [6, 7, 8])), 2) > 0.8


def test_two_broken_sensors_cast_no_suspicion_on_the_rest(model, clean):
    assert flagged_alone(model.suspects(drifted(clean, [0, 1, 2, 15, 16, 17])), 0, 5) > 0.9


@pytest.mark.parametrize("value", [*WILD, 1e4])
def test_a_wild_or_lost_cell_is_flagged_alone(model, clean, value):
    clean[:, [4, 22]] = value
    found = model.suspects(clean)
    assert found.flagged[:, [1, 7]].all()
    assert flagged_alone(found, 1, 7) > 0.95
    assert (np.isinf(found.score[:, 1]) == np.isnan(value)).all()


@pytest.mark.parametrize("value", WILD)
def test_a_row_of_nothing_but_wild_cells_is_flagged_throughout(model, value):
    assert model.suspects(np.full((1, 24), value)).flagged.all()


def test_a_gap_in_a_column_that_often_has_gaps_is_no_fault(clean):
    X, y = sensors(2000)
    X[::30, 5] = np.nan
    clean[:, 5] = np.nan
    model = ClippedClassifier(1).fit(X, y)
    assert model.suspects(clean).flagged.any(axis=1).mean() < 0.04
    clean[:, 9] += X[:, 9].std()
    assert flagged_alone(model.suspects(clean), 9) > 0.95


def test_a_few_wild_training_cells_do_not_blind_it(clean):
    X, y = sensors(600)
    X[[3, 50, 200, 310, 400, 590], [6, 6, 7, 8, 0, 6]] = [1e308, -1e308, np.inf, 1e6, -999, 1e30]
    model = ClippedClassifier(1, groups=GROUPS).fit(X, y)
    assert flagged_alone(model.suspects(drifted(clean, [6, 7, 8])), 2) > 0.9
    assert model.suspects(clean).flagged.any(axis=1).mean() < 0.05


def test_a_rare_class_that_is_far_away_and_wide_is_not_taken_for_wild_cells():
    X, y = blobs(6000)
    y[::40] = 2
    X[::40] = 1000 + 200 * X[::40]
    found = ClippedClassifier(1).fit(X[:3000], y[:3000]).suspects(X[3000::40])
    assert found.score.max() < 10


def test_a_category_that_its_class_never_has_is_flagged():
    X, y = sensors(1500)
    frame = pd.DataFrame(X).add_prefix("x").assign(mode=np.array(["a", "b", "c"])[y])
    model = ClippedClassifier(1).fit(frame, y)
    rows = frame[y == 0]
    assert not model.suspects(rows).flagged[:, -1].any()
    assert flagged_alone(model.suspects(rows.assign(mode="b")), 24) > 0.95
    assert np.isinf(model.suspects(rows.assign(mode="unseen")).score[:, -1]).all()


def test_trusted_columns_are_witnesses_and_never_suspects():
    X, y = blobs(1000, 5)
    X[:, 1] = X[:, 0] + 0.01 * X[:, 1]
    found = ClippedClassifier(1, trusted=[0]).fit(X, y).suspects(drifted(X, [1]))
    assert found.units == ("x1", "x2", "x3", "x4")
    assert flagged_alone(found, 0) > 0.95


def test_whole_weights_count_as_copies(clean):
    X, y = sensors(200)
    weight = np.arange(200) % 4
    weighted = ClippedClassifier(1).fit(X, y, weight)
    repeated = ClippedClassifier(1).fit(X.repeat(weight, axis=0), y.repeat(weight))
    np.testing.assert_array_equal(weighted.suspects(clean).score, repeated.suspects(clean).score)


def test_rows_of_little_weight_do_not_pass_for_normal(clean):
    X, y = sensors(1000)
    X[700:] = drifted(X[700:], [3])
    model = ClippedClassifier(1).fit(X, y, np.where(np.arange(1000) < 700, 1, 1e-6))
    assert flagged_alone(model.suspects(drifted(clean, [3])), 3) > 0.9


def test_sparse_rows_give_what_dense_ones_give():
    X, y = sensors(300)
    X[X < 1] = 0
    dense = ClippedClassifier(1).fit(X, y).suspects(X)
    found = ClippedClassifier(1).fit(sparse.csr_array(X), y).suspects(sparse.csr_array(X))
    np.testing.assert_array_equal(found.score, dense.score)


def test_a_rows_scores_do_not_depend_on_the_other_rows(model, clean):
    clean[::2, 3] = np.nan
    clean[::3, 10] = 50
    alone = [model.suspects(row[None]).score[0] for row in clean[:20]]
    np.testing.assert_array_equal(model.suspects(clean).score[:20], alone)


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_the_columns_units_do_not_matter(model, clean, scale):
    X, y = sensors(3000)
    scaled = ClippedClassifier(1, groups=GROUPS).fit(X * scale, y)
    expected = model.suspects(clean).score
    np.testing.assert_allclose(scaled.suspects(clean * scale).score, expected, atol=0.01)


def test_a_wide_table_has_a_small_detector_that_still_names_the_column():
    X, y = sensors(400, 3000, classes=2)
    model = ClippedClassifier(1).fit(X[:300], y[:300])
    assert sum(array.nbytes for array in model.detector_.arrays.values()) < 250 * 3000
    assert (model.suspects(drifted(X[300:], [2999])).score.argmax(axis=1) == 2999).mean() > 0.95


@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[0.0], [1.0]], [0, 1]),
        ([[1.0, 2.0]] * 4, [0, 0, 1, 1]),
        ([["a"], ["b"], ["a"]], [0, 1, 0]),
        ([[np.nan, 1], [np.nan, 2], [1, 3], [2, np.inf], [3, 5]], [0, 0, 1, 1, 1]),
        ([[1e308, 0], [-1e308, 5e-324], [1e308, 0], [-1e308, 0]] * 3, [0, 0, 1] * 4),
    ],
    ids=["two rows", "constants", "categories only", "a class of gaps", "the ends of float64"],
)
def test_a_degenerate_table_fits_and_has_scores(X, y):
    found = ClippedClassifier(0).fit(X, y).suspects(X)
    assert (found.score >= 0).all()


def test_files_and_pickles_keep_the_suspects(tmp_path):
    frame, y = mixed_frame(classes=3)
    for name in "ab":
        model = ClippedClassifier(1, groups={"motor": ["heat", "count"]}).fit(frame, y)
        filtrun.save(model, tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    rows = frame.assign(load=frame["load"] * 3)
    expected = model.suspects(rows)
    assert expected.flagged.any()
    for copy in (filtrun.load(tmp_path / "a"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.suspects(rows).score, expected.score)
        np.testing.assert_array_equal(copy.suspects(rows).flagged, expected.flagged)


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize(
    "spoil", [lambda a: a[1:], lambda a: a * np.nan, lambda a: a.astype(np.float16)]
)
def test_a_file_with_a_wrong_array_is_refused(name, spoil, tmp_path):
    model = ClippedClassifier(1).fit(*mixed_frame(60))
    model.detector_.arrays[name] = spoil(model.detector_.arrays[name])
    filtrun.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match=f"not a valid filtrun model: The suspects' {name}"):
        filtrun.load(tmp_path / "model")


def test_a_model_that_never_learned_suspects_says_to_fit_it():
    known = ClippedClassifier.from_mixture(theory.uniform(5), budget=1)
    with pytest.raises(ValueError, match="Fit it on rows"):
        known.suspects(np.zeros((1, 5)))
    old = filtrun.load(Path(__file__).parents[1] / "models" / "format1" / "clipped.filtrun")
    rows = pd.DataFrame(np.zeros((1, old.n_features_in_)), columns=old.feature_names_in_)
    with pytest.raises(ValueError, match="Fit it on rows"):
        old.suspects(rows)


def with_constants(X, *values):
    return np.column_stack([X, np.tile(values, (len(X), 1))])


def test_a_constant_column_that_starts_to_move_is_flagged_alone(clean):
    X, y = sensors(600)
    model = ClippedClassifier(1, trusted=[26]).fit(with_constants(X, 0.1, 0, 7), y)
    still = with_constants(clean, 0.1, 0, 8).astype(np.float32)
    assert model.suspects(still).flagged.any(axis=1).mean() < 0.05
    assert flagged_alone(model.suspects(with_constants(clean, 0.11, 0, 7)), 24) > 0.95
    assert flagged_alone(model.suspects(with_constants(clean, 0.1, -1e-9, 7)), 25) > 0.95


def test_a_word_that_training_never_saw_is_no_fault_where_that_is_common():
    rng = np.random.default_rng(0)
    words = rng.random((1200, 2000)) < 0.3 / np.arange(1, 2001)
    X = with_constants(words, 5.0)
    model = ClippedClassifier(1).fit(sparse.csr_array(X[:600]), np.arange(600) % 2)
    unseen = np.flatnonzero(~model.schema_.varies)
    assert words[600:, unseen[:-1]].any(axis=1).mean() > 0.1
    assert not model.suspects(X[600:]).flagged[:, unseen].any()
    X[0, unseen[[0, -1]]] = 50, 6
    assert model.suspects(X[:1]).flagged[0, unseen[[0, -1]]].all()
