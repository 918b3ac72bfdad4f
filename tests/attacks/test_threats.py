"""The search under directions, moved thresholds and groups of real values."""

import numpy as np
import pytest
from helpers import blobs
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

from filtrun import sparse_attack

X, y = blobs(200, 24, shift=0.6)
LINEAR = LogisticRegression().fit(X, y)
MIXED = {f"x{j}": ("up", "down")[j % 2] for j in range(16)}


def breakable(model, domain, rows, budget, rises=True, falls=True, threshold=0):
    """Exactly the rows whose label an in-range change to `budget` columns moves."""
    margin = model.decision_function(rows) - threshold
    w = np.sign(margin)[:, None] * model.coef_
    drops = np.maximum(
        falls * w * (rows - domain.min(axis=0)), rises * w * (rows - domain.max(axis=0))
    )
    return np.sort(drops.clip(0))[:, -budget:].sum(axis=1) > abs(margin)


@pytest.mark.parametrize("scores", [LINEAR.decision_function, None])
@pytest.mark.parametrize(
    ("directions", "rises", "falls"),
    [
        ("up", True, False),
        ("down", False, True),
        (MIXED, *(~np.isin(np.arange(24), range(first, 16, 2)) for first in (1, 0))),
    ],
)
def test_it_finds_nearly_every_one_way_attack_and_no_other(scores, directions, rises, falls):
    rows = X[:80]
    exact = breakable(LINEAR, X, rows, 2, rises, falls)
    hit = sparse_attack(LINEAR.predict, rows, 2, X, scores, reach=0, directions=directions)
    assert ((rows >= hit.X) | rises).all()
    assert ((rows <= hit.X) | falls).all()
    assert 15 < exact.sum() < 78
    assert not (hit.success & ~exact).any()
    assert hit.success.sum() >= 0.93 * exact.sum()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_removals_are_found_where_few_cells_can_be_removed(container):
    rng = np.random.default_rng(0)
    flags = (rng.random((150, 600)) < 0.02).astype(float)
    model = LogisticRegression().fit(flags, y[:150])
    exact = breakable(model, flags, flags, 3, rises=False)
    options = {"scores": model.decision_function, "max_queries": 150, "reach": 0}
    hit = sparse_attack(model.predict, container(flags), 3, directions="down", **options)
    assert not (hit.success & ~exact).any()
    assert hit.success.sum() >= 0.93 * exact.sum() > 15


def test_a_one_way_cell_never_goes_missing_and_a_missing_one_can_become_anything():
    rows = np.array([[np.nan, 0], [1, 0], [2, 1], [-5, 1]] * 5)
    hit = sparse_attack(lambda rows: np.isnan(rows[:, 0]), rows, 1, directions="up")
    assert (hit.success == np.isnan(rows[:, 0])).all()


@pytest.mark.parametrize("bound", [True, False])
@pytest.mark.parametrize("threshold", [-6, 6])
@pytest.mark.parametrize("label", [0, 1])
def test_the_search_aims_at_a_moved_threshold_from_rows_of_one_label(bound, threshold, label):
    model = FixedThresholdClassifier(
        LINEAR, threshold=threshold, response_method="decision_function"
    ).fit(X, y)
    margin = LINEAR.decision_function(X)
    # Where there are such rows, these are the ones whose score has the other label's sign.
    rows = X[model.predict(X) == label]
    rows = rows[np.argsort(abs(margin[model.predict(X) == label] - threshold))[:30]]
    scores = model.decision_function if bound else lambda rows: LINEAR.decision_function(rows)
    hit = sparse_attack(model.predict, rows, 2, X, scores, max_queries=300, reach=0)
    exact = breakable(LINEAR, X, rows, 2, threshold=threshold)
    assert hit.success.sum() >= 0.93 * exact.sum() > 10


@pytest.mark.parametrize("guided", [True, False])
def test_a_one_hot_group_stays_one_hot_unless_nothing_else_moves_the_label(guided):
    colour = np.eye(3)[np.arange(60) % 3]
    rows = np.column_stack([colour, np.linspace(0, 3, 60)])

    def score(rows):
        return rows @ [1.0, 0.5, 0.6, 1] - 2.25

    hit = sparse_attack(
        lambda rows: score(rows) > 0,
        rows,
        1,
        scores=score if guided else None,
        groups={"colour": [0, 1, 2]},
        trusted=[3],
        reach=0,
    )
    recoloured = [np.column_stack([np.tile(each, (60, 1)), rows[:, 3]]) for each in np.eye(3)]
    movable = np.any([(score(each) > 0) != (score(rows) > 0) for each in recoloured], axis=0)
    one_hot = hit.X[:, :3].sum(axis=1) == 1
    assert 5 < movable.sum() < hit.success.sum() < 60
    assert hit.success[movable].all()
    assert (one_hot == (movable | ~hit.success)).all()
