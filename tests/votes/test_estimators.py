import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import WILD, blobs, mixed_frame, mixed_readings, neighbours, readings
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import filtrun
from filtrun import VoteClassifier, VoteRegressor
from filtrun.votes.rules import RunOff

X, Y = blobs(120, 7, classes=3, shift=3)


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([VoteClassifier(RidgeClassifier()), VoteRegressor(Ridge())])
def test_it_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)


def test_the_votes_are_those_of_copies_fitted_to_the_blocks_by_hand():
    blocks = [[0, 6], [1, 2], [3, 4]]
    model = VoteClassifier(GaussianNB(), blocks=blocks, trusted=5, n_jobs=2).fit(X, Y)
    parts = [X[:, sorted([*block, 5])] for block in blocks]
    election = RunOff(np.stack([GaussianNB().fit(x, Y).predict_proba(x).T for x in parts], axis=1))
    found = model.certify(X)
    assert (found.label == election.label).all()
    assert (found.radius == election.radius(np.zeros((3, len(X)), bool))).all()

    rows, y = readings()
    band = VoteRegressor(Ridge(), blocks=4).fit(rows, y).certify(rows)
    votes = np.sort([Ridge().fit(rows[:, j::4], y).predict(rows[:, j::4]) for j in range(4)], 0)
    expected = (votes[:-1] + votes[1:]) / 2
    np.testing.assert_allclose([band.low, band.value, band.high], expected, atol=0.01)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, list(range(7))),
        ({"blocks": 5}, [0, 1, 2, 3, 4, 0, 1]),
        ({"budget": 0}, [0] * 7),
        ({"blocks": 3, "groups": {"pair": [0, 1]}, "trusted": 6}, [0, 1, 2, 0, 1]),
        ({"blocks": list("aabbcca")}, [0, 0, 1, 1, 2, 2, 0]),
        ({"blocks": {"left": ["x0", "x1", "x2", "x3"], "right": [5, 6]}}, [0, 0, 0, 0, 1, 2, 2]),
    ],
)
def test_the_blocks_follow_from_the_settings(settings, expected):
    assert VoteClassifier(GaussianNB(), **settings).fit(X, Y).blocks_.tolist() == expected


def test_auto_takes_six_blocks_for_each_change_and_one_more():
    assert len(VoteRegressor(Ridge(), budget=2).fit(*readings(20, 30)).estimators_) == 13


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budget": 4}, "Use budget=3 or less"),
        ({"blocks": 2}, "needs at least 3 blocks"),
        ({"blocks": 8}, "from 1 to the 7 columns"),
        ({"blocks": "many"}, "must be a whole number"),
        ({"blocks": [[0, 1], [1, 2], [3]]}, "blocks is read as groups is"),
        ({"blocks": [[0], [1], [2]], "groups": {"pair": [0, 1]}}, "splits the group 'pair'"),
        ({"estimator": Ridge()}, "Give a classifier"),
        ({"estimator": FrozenEstimator(GaussianNB())}, "An erasure model takes a fitted one"),
        ({"estimator": KNeighborsClassifier(), "class_weight": {0: 2}}, "sample_weight"),
    ],
)
def test_a_bad_setting_is_refused_with_the_way_out(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        VoteClassifier(GaussianNB()).set_params(**settings).fit(X, Y)


class Picky(GaussianNB):
    def predict_proba(self, X):
        if (X > 100).any():
            raise OverflowError
        return super().predict_proba(X)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_no_cell_makes_a_voter_raise_or_moves_a_label_within_its_radius():
    model = VoteClassifier(Picky(), groups={"pair": [0, 1]}, trusted=6).fit(X, Y)
    found = model.certify(X)
    for row in (found.radius.argmax(), np.argmax(found.radius == 1)):
        changed = neighbours(X[row], model.units_, found.radius[row], [WILD[::2]] * 7)
        assert len(changed) > 1
        assert (model.predict(changed) == found.label[row]).all()


def test_lost_units_are_taken_at_their_worst():
    y = np.arange(40.0)
    rows = np.column_stack([y] * 7)
    row = np.full((4, 7), 30.0)
    row[1, 0] = row[2, [0, 5]] = row[3, 6] = np.nan  # Columns 0 and 5 share a block.
    found = VoteClassifier(GaussianNB(), blocks=5, trusted=6).fit(rows, y > 20).certify(row)
    assert (found.radius.tolist(), found.lost.tolist()) == ([2, 1, 1, 0], [0, 1, 2, 1])
    band = (
        VoteRegressor(LinearRegression(), blocks=5, trusted=6).fit(rows, y).certify(row, budget=2)
    )
    assert band.high.round().tolist() == [30, 78, 78, 78]


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), RidgeClassifier()),
        LGBMClassifier(n_estimators=5, verbose=-1),
    ],
    ids=["numbers only", "categories"],
)
@pytest.mark.filterwarnings("error")
def test_a_frame_with_categories_gaps_and_weights_is_taken_and_pickled(estimator):
    frame, y = mixed_frame()
    model = VoteClassifier(estimator, blocks=5, class_weight="balanced").fit(
        frame, y, 1 + np.arange(240) % 2
    )
    found = pickle.loads(pickle.dumps(model)).certify(frame)
    assert found.certified_accuracy(y, 1) > 0.6
    in_polars = model.certify(pl.from_pandas(frame))
    assert (in_polars.radius == found.radius).all()
    assert (model.certify(frame.assign(colour="mauve")).lost == 1).all()
    # The block of `heat` and `colour` has a number and three categories.
    assert model.estimators_[0].n_features_in_ == (4 if hasattr(estimator, "steps") else 2)


def test_a_tick_box_tells_a_model_that_takes_no_gaps_something():
    y = np.arange(40) % 2
    boxes = np.column_stack([np.where(y, 1, np.nan)] * 3)
    assert (
        VoteClassifier(RidgeClassifier()).fit(boxes, y).certify(boxes).certified_accuracy(y, 1) == 1
    )


def test_a_sparse_table_gives_what_a_dense_one_does():
    rows = np.where(X > 0, X, 0)
    model = VoteClassifier(GaussianNB())
    dense, thin = (model.fit(each, Y).certify(each) for each in (rows, sparse.csr_array(rows)))
    assert (dense.radius_if_right(Y) == thin.radius_if_right(Y)).all()


def test_an_estimators_class_weights_keep_to_their_labels():
    tree = DecisionTreeClassifier(class_weight={1: 9, 2: 1})
    model = VoteClassifier(tree).fit(np.zeros((4, 3)), [1, 2, 2, 2])
    assert model.predict(np.zeros((1, 3))).tolist() == [1]


def test_a_column_of_dates_is_warned_of():
    frame = pd.DataFrame(X).assign(when=pd.Timestamp(0)).rename(columns=str)
    with pytest.warns(UserWarning, match="In when, .* holds dates"):
        VoteClassifier(GaussianNB()).fit(frame, Y)


@pytest.mark.parametrize(
    ("model", "data"),
    [(VoteClassifier(GaussianNB()), (X, Y)), (VoteRegressor(Ridge()), mixed_readings(60))],
    ids=["classes", "quantity"],
)
def test_it_is_audited_and_swept_and_not_saved(model, data, tmp_path):
    rows, y = data
    report = filtrun.audit(model.fit(rows, y), rows[:12], y[:12], max_queries=12, progress=False)
    assert len(report.models) == 1
    assert len(filtrun.sweep(model, rows, y, [0, 1], splits=1, trees=False).table) == 2
    with pytest.raises(TypeError, match="joblib or skops"):
        filtrun.save(model, tmp_path / "model")
