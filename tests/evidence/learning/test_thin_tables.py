"""Fitting to tables that are wide and nearly all zeros."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from filtrun import EvidenceClassifier, EvidenceRegressor
from filtrun.data.batching import nonzero_copy
from filtrun.evidence.learning import sampling
from filtrun.evidence.learning.recipe import Batching, Recipe
from filtrun.evidence.learning.thin_tables import screened_columns


@pytest.fixture(autouse=True)
def brief_training(monkeypatch):
    brief = Recipe(batching=Batching(trial_steps=20, final_steps=40, long_steps=40))
    monkeypatch.setattr(EvidenceClassifier, "_recipe", brief)


def marked(rows, columns, markers, marks=6, noise=10):
    """Counts at random places. The columns 0, 2, 4 … mark one class, and 1, 3, 5 … the other."""
    rng = np.random.default_rng(0)
    y = np.arange(rows) % 2
    marking = 2 * rng.integers(markers, size=(rows, marks)) + y[:, None]
    places = np.hstack([marking, rng.integers(columns, size=(rows, noise))])
    starts = np.arange(0, places.size + 1, places.shape[1])
    return sparse.csr_array((np.ones(places.size), places.ravel(), starts), (rows, columns)), y


@pytest.mark.parametrize("kind", [EvidenceClassifier, EvidenceRegressor])
def test_an_array_and_a_matrix_of_the_same_values_give_the_same_model(kind):
    matrix, y = marked(120, 1100, markers=60)
    X = matrix.toarray()
    X[:9, -1] = np.nan  # A tick box.
    X[0, :2] = [np.nan, np.inf]
    X = np.vstack([X, X[:5]])
    y = np.r_[y, y[:5]]
    settings = {"budget": 1, "groups": {"pair": [2, 4]}, "trusted": [3]}
    expected = kind(**settings).fit(X.astype(np.float32), y).rule_.arrays
    found = kind(**settings).fit(sparse.coo_matrix(X), y).rule_.arrays
    assert len(found["sizes"]) < 1000
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, name)


def test_memory_follows_the_stored_values_and_few_columns_are_read():
    EvidenceClassifier().fit(*marked(100, 1100, markers=8))  # Loads the kernels.
    X, y = marked(5000, 50_000, markers=8)
    tracemalloc.start()
    model = EvidenceClassifier().fit(X[:4800], y[:4800])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4800 * 50_000 / 2
    assert model.columns_read_[:16].all()
    assert model.columns_read_.sum() < 1500
    assert model.budget_ == 2
    assert model.certify(X[4800:]).certified_accuracy(y[4800:], 1) > 0.95


def test_many_columns_that_each_say_little_are_read_together():
    X, y = marked(1300, 4000, markers=600, marks=8)
    model = EvidenceClassifier().fit(X[:1000], y[:1000])
    assert model.columns_read_[:1200].mean() > 0.6
    assert model.budget_ == 1  # A row has only eight marks.
    assert model.score(X[1000:], y[1000:]) > 0.95


def test_a_long_table_gives_up_rows_to_read_all_the_levels_of_a_one_hot_column(monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_CELLS", 2**24)  # All the rows would leave 1,048.
    rng = np.random.default_rng(0)
    level = rng.integers(2000, size=16_500)
    X = sparse.csr_array((rng.uniform(1, 1.1, len(level)), level, np.arange(len(level) + 1)))
    model = EvidenceClassifier(0, components=1).fit(X[:16_000], level[:16_000] % 2)
    assert model.score(X[16_000:], level[16_000:] % 2) > 0.9


def test_columns_that_were_chosen_by_luck_do_not_pass_for_evidence():
    X, y = marked(1000, 3000, markers=1, marks=0, noise=30)
    with pytest.warns(UserWarning, match="no better than a constant"):
        model = EvidenceClassifier(0).fit(X[:800], y[:800])
    assert model.predict_proba(X[800:]).max(axis=1).mean() < 0.6


def test_a_rare_column_passes_screening_for_being_filled_or_for_its_values():
    rng = np.random.default_rng(0)
    y = np.arange(2000) % 2
    X = (rng.random((2000, 300)) < 0.02) * rng.uniform(1, 2, (2000, 300))
    X[:, 5] *= y
    X[:, 6] *= 1 + 2 * y
    X[:, 7] *= np.where(y, np.nan, 1) ** (X[:, 7] > 0)
    X[:, 8] *= y
    cells = nonzero_copy(sparse.csr_array(X))
    assert set(screened_columns(cells, y, np.ones(2000), common=np.array([8]), most=3)) == {5, 6, 7}


def test_rare_columns_can_tell_by_their_values_alone():
    rng = np.random.default_rng(0)
    y = np.arange(1500) % 2
    stars = np.where(y[:, None] == np.arange(1100) % 2, 4, 2) + rng.integers(-1, 2, (1500, 1100))
    X = sparse.csr_array(stars * (rng.random(stars.shape) < 0.02))
    assert EvidenceClassifier(1).fit(X[:1200], y[:1200]).score(X[1200:], y[1200:]) > 0.95


def test_common_columns_keep_their_differences():
    rng = np.random.default_rng(0)
    noise, y = marked(700, 1500, markers=1, marks=0)
    spectrum = 30 * rng.normal(size=(700, 1)) + rng.normal(size=(700, 8))
    spectrum[:, ::2] += 2 * y[:, None]
    X = sparse.hstack([noise[:, :700], spectrum, noise[:, 700:]], format="csr")
    model = EvidenceClassifier(1).fit(X[:500], y[:500])
    terms = model.rule_.terms
    assert terms.columns[terms.sizes[terms.owners] == 2].tolist() == list(range(700, 708))
    assert model.score(X[500:], y[500:]) > 0.85


@pytest.mark.filterwarnings("ignore:The model is no better")
def test_a_matrix_with_nothing_stored_gives_a_constant_answer():
    X = sparse.csr_array((30, 2000))
    assert EvidenceClassifier().fit(X, np.arange(30) < 5).predict(X).sum() == 0
