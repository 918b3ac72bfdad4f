"""The promise about the training rows, tested by fitting again."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, readings
from odd_cells import ODD_CELLS
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import ExtraTreeClassifier

from filtrun import VoteClassifier, VoteRegressor
from filtrun.data import limits
from filtrun.votes.voters import is_thread_safe, seeded_copy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

TRAIN = 60
ROWS = np.arange(TRAIN + 30)
POISONS = {
    "backdoor": lambda y: np.where(ROWS < TRAIN, y, y.max() + y.min() - y) * 1e3,
    "words": lambda y: np.array(["up", "down", "off"], object)[
        (y + (ROWS >= TRAIN)).astype(int) % 3
    ],
    "gaps": lambda y: np.where(ROWS < TRAIN, np.nan, 1e308),
    "some gaps": lambda y: np.where(ROWS % 3, -np.inf, np.nan),
    "constant": lambda y: np.full(len(y), 7.0),
    "dates": lambda y: np.array([pd.Timestamp(0)] * len(y), object),
    "complex": lambda y: y * 1j,
}


def poisoned(X, y, columns, poison):
    cells = POISONS[poison](y)
    out = X.astype(np.result_type(X, cells))
    out[:, list(columns)] = cells[:, None]
    return out


def answers(model, X, y):
    return model.fit(X[:TRAIN], y[:TRAIN]).certify(X[TRAIN:])


@pytest.mark.parametrize("poison", POISONS)
def test_no_poison_within_a_radius_moves_a_label_whichever_fit_gave_the_radius(poison):
    X, y = blobs(len(ROWS), 5, classes=3, shift=3, seed=3)
    model = VoteClassifier(GaussianNB(), budget=2)
    model._learns_suspects = False
    clean = answers(model, X, y)
    assert set(clean.radius) == {0, 1, 2}
    for columns in [*combinations(range(5), 1), *combinations(range(5), 2)]:
        other = answers(model, poisoned(X, y, columns, poison), y)
        covered = np.maximum(clean.radius, other.radius) >= len(columns)
        assert (other.label == clean.label)[covered].all()


@pytest.mark.parametrize("poison", POISONS)
def test_no_poison_within_the_budget_leaves_a_band_whichever_fit_gave_the_band(poison):
    X, y = readings(len(ROWS), 5)
    model = VoteRegressor(LinearRegression(positive=True), budget=2)
    clean = answers(model, X, y)
    assert np.median(clean.high - clean.low) < 20
    for columns in combinations(range(5), 2):
        other = answers(model, poisoned(X, y, columns, poison), y)
        for band, value in ((clean, other.value), (other, clean.value)):
            assert ((band.low <= value) & (value <= band.high)).all()


def others_of_column_0(model, X, y, weight=None):
    """All that a fit has learned from the other columns."""
    model.fit(X, y, weight)
    rows = model.schema_.sample(model._table(X), slice(None))
    votes = [voter.answers(rows).tolist() for voter in model.rule_.voters[1:]]
    return model.budget_, model.blocks_.tolist(), model.rule_.watched[1:].tolist(), votes


@pytest.mark.parametrize("container", ["array", "pandas"])
def test_nothing_of_a_column_reaches_another_block(container, monkeypatch):
    monkeypatch.setattr(limits, "CATEGORIES", 40)
    X, y = blobs(len(ROWS), 4)
    X = X.astype(np.float32)
    X[:6, 1:3] = np.nan  # One more gap would make these rows outages.
    X[::2, 3] = [-0.0, 0.0, 1.0] * 15
    # Half the root of 4 units is 1, and of 3 it is 0.
    model = VoteClassifier(ExtraTreeClassifier(max_depth=3), "auto", class_weight="balanced")
    held = pd.DataFrame if container == "pandas" else np.asarray
    weight = ROWS % 4
    expected = others_of_column_0(model, held(X), y, weight)
    odd = np.fromiter((ODD_CELLS * 2)[: len(y)], object)
    ids = np.array([f"id{row}" for row in ROWS], object)
    outages = np.where(ROWS < 6, np.nan, X[:, 0])
    for cells in [*(poison(y) for poison in POISONS.values()), odd, ids, outages]:
        if container == "pandas":
            changed = pd.DataFrame(X)
            changed[0] = pd.Series(cells, dtype=cells.dtype)
        else:
            changed = X.astype(np.result_type(X, cells))
            changed[:, 0] = cells
        assert others_of_column_0(model, changed, y, weight) == expected


def test_long_whole_numbers_stay_numbers_when_a_word_makes_the_array_one_of_objects():
    y = ROWS % 2
    X = np.column_stack([y, y, 2**53 + y])
    changed = X.astype(object)
    changed[0, 0] = "off"
    model = VoteClassifier(ExtraTreeClassifier())
    assert others_of_column_0(model, changed, y) == others_of_column_0(model, X, y)


def test_a_block_that_cannot_be_fitted_is_one_vote_and_is_named():
    y = ROWS % 2
    X = np.tile(np.eye(2)[y], 5)
    X[0, 0] = -1
    model = VoteClassifier(MultinomialNB(), blocks=np.arange(10) // 2)
    with pytest.warns(UserWarning, match="1 of 5 blocks .* x0, x1 raised .*Negative"):
        model.fit(X, y)
    assert [each is None for each in model.estimators_] == [True, False, False, False, False]
    found = model.certify(X[2:4])
    assert (found.label.tolist(), found.radius.tolist()) == ([0, 1], [2, 1])
    with pytest.raises(ValueError, match="could not be fitted to any block"):
        model.fit(-1 - abs(X), y)


def test_a_failure_of_the_detector_does_not_stop_the_fit(monkeypatch):
    monkeypatch.setattr("filtrun.models.estimators.fit_detector", lambda *_: 1 / 0)
    X, y = blobs(shift=3)
    with pytest.warns(UserWarning, match="cannot name suspects"):
        assert VoteClassifier(GaussianNB()).fit(X, y).score(X, y) > 0.9


def test_every_seed_is_fixed_and_a_stated_one_is_kept():
    search = GridSearchCV(ExtraTreeClassifier(), {}, cv=ShuffleSplit())
    copy = seeded_copy(search, None)
    assert (copy.estimator.random_state, copy.cv.random_state) == (0, 0)
    assert (search.estimator.random_state, search.cv.random_state) == (None, None)
    assert seeded_copy(Ridge(random_state=5), None).random_state == 5


class Unseeded(GaussianNB):
    def fit(self, X, y):
        return super().fit(X + np.random.rand(*X.shape), y)  # noqa: NPY002


def test_draws_from_the_global_generator_are_warned_of():
    with pytest.warns(UserWarning, match="global random generator"):
        VoteClassifier(Unseeded()).fit(*blobs())


def test_copies_that_might_share_a_generator_are_not_fitted_in_threads():
    assert is_thread_safe(make_pipeline(OneHotEncoder(), LogisticRegression()))
    scaled = make_pipeline(StandardScaler(), LinearSVC())
    assert not any(
        map(is_thread_safe, [scaled, LogisticRegression(solver="liblinear"), Unseeded()])
    )


class BatchCentred(GaussianNB):
    def predict_proba(self, X):
        return super().predict_proba(X - X.mean(axis=0))

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


def test_a_model_that_reads_the_other_rows_is_refused():
    with pytest.raises(ValueError, match="another answer in another batch"):
        VoteClassifier(BatchCentred()).fit(*blobs())


def test_a_key_that_the_first_dict_lacks_changes_no_block():
    X, y = blobs(TRAIN, 9)
    rows = [dict(zip("abcdefghi", row, strict=True)) for row in X.tolist()]
    clean = VoteClassifier(GaussianNB()).fit(rows, y)
    del rows[0]["a"]
    poisoned = VoteClassifier(GaussianNB()).fit(rows, y)
    assert poisoned.units_.names == clean.units_.names
