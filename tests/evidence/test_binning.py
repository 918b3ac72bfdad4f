"""Sparse rows get the answers of the same rows made dense."""

import numpy as np
import pytest
from evidence_rules import random_rule
from scipy import sparse

from filtrun import EvidenceClassifier, EvidenceRegressor
from filtrun.arrays import frozen
from filtrun.data.batching import csr_batches
from filtrun.data.tables import SparseTable, as_table
from filtrun.evidence.binning import Terms

WIDTH = 90
SHAPES = {
    "columns": {},
    "trusted": {"trusted": [1, 50]},
    "groups": {"groups": np.arange(WIDTH) // 3},
    "one way": {"directions": [1, -1, 0] * 30},
    "unread": {"terms": Terms.of_columns(np.arange(WIDTH - 1, 0, -2))},
    "saturating": {"saturating": True, "groups": np.arange(WIDTH) // 3},
}


def untidy_matrix(rng, rows, values):
    """Rows of all lengths, whose cells are in no order and may be stored twice."""
    lengths = rng.integers(WIDTH // 2, size=rows) * (rng.random(rows) < 0.9)
    cells = (rng.choice(values, lengths.sum()), rng.integers(WIDTH, size=lengths.sum()))
    return sparse.csr_array((*cells, np.append(0, lengths.cumsum())), shape=(rows, WIDTH))


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("owner", [[0, 1], [0, 0, 1, 1], [0, 1, 2]], ids=str)
def test_stored_cells_give_the_answers_of_dense_rows(shape, owner):
    rng = np.random.default_rng(0)
    rule = random_rule(rng, rng.integers(1, 6, WIDTH), owner, 255, **shape)
    values = [0.0, -0.0, 0.5, 1, 2, 3, -1, np.inf, -np.inf] * 9 + [np.nan]
    matrix = untidy_matrix(rng, 200, values)
    X = frozen(matrix.toarray())
    if rule.classes == 2:
        rule = rule.with_threshold(np.quantile(rule.scores(X), 0.1))
    assert rule.takes_csr_batches
    assert rule.verdicts(X).lost.any()
    for rows, tile in csr_batches(as_table(matrix), slice(7, 200), 64):
        np.testing.assert_array_equal(rule.labels(tile), rule.labels(X[rows]))
        np.testing.assert_array_equal(rule.scores(tile), rule.scores(X[rows]))
        np.testing.assert_array_equal(rule.verdicts(tile), rule.verdicts(X[rows]))
        np.testing.assert_array_equal(rule.band(tile, 2), rule.band(X[rows], 2))


def test_rows_are_taken_and_edited_as_dense_ones_are():
    rng = np.random.default_rng(0)
    matrix = untidy_matrix(rng, 30, [1.0, 2.0])
    ((_, tile),) = csr_batches(as_table(matrix), slice(0, 30), 30)
    rows = np.flatnonzero(rng.random(30) < 0.5)
    X = matrix.toarray()[rows]
    at = np.nonzero(rng.random(X.shape) < 0.1)
    X[at] = rng.choice([0, 7, np.nan], len(at[0]))
    tile = tile.take(rows).edited(*at, X[at])
    found = sparse.csr_array((tile.values, tile.columns, tile.starts), shape=X.shape)
    np.testing.assert_array_equal(found.toarray(), X)


@pytest.mark.parametrize("kind", [EvidenceClassifier, EvidenceRegressor])
def test_a_sparse_matrix_is_answered_without_being_made_dense_or_changed(kind, monkeypatch):
    rng = np.random.default_rng(0)
    matrix = untidy_matrix(rng, 300, np.array([1, 2, 3], np.int8))
    X = matrix.toarray()
    amount = X[:, :30].sum(axis=1)
    settings = {"components": 1} if kind is EvidenceClassifier else {}
    model = kind(1, **settings).fit(X, amount > 10 if settings else amount)
    expected = model.certify(X)
    indices = matrix.indices.copy()
    monkeypatch.setattr(SparseTable, "numbers", None)
    found = model.certify(matrix)
    for field in ("label", "radius") if settings else ("value", "low", "high"):
        np.testing.assert_array_equal(getattr(found, field), getattr(expected, field))
    if settings:
        attack, on_dense = model.attack(matrix, 4), model.attack(X, 4)
        assert 0 < attack.success.sum() < len(X)
        np.testing.assert_array_equal(attack.X.toarray(), on_dense.X)
        np.testing.assert_array_equal(attack.success, on_dense.success)
    np.testing.assert_array_equal(matrix.indices, indices)
