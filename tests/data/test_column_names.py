import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import blobs

from filtrun import ClippedClassifier, load, save

pytestmark = pytest.mark.filterwarnings("error")
X, y = blobs(40, 3)
COLUMNS = dict(zip("abc", X.T, strict=True))


class OtherFrame:
    """A frame of a library that filtrun does not know."""

    def __init__(self, columns):
        self.columns = list(columns)
        self.values = np.column_stack(list(columns.values()))

    def __array__(self, dtype=None, copy=None):
        return self.values


FRAMES = [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch, OtherFrame]


@pytest.mark.parametrize("training", FRAMES)
@pytest.mark.parametrize("frame", FRAMES)
def test_every_frame_must_have_the_training_columns_in_their_order(training, frame):
    model = ClippedClassifier().fit(training(COLUMNS), y)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    assert model.score(frame(COLUMNS), y) > 0.7
    with pytest.raises(ValueError, match="same order"):
        model.certify(frame({name: COLUMNS[name] for name in "bac"}))
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- d\n.*missing:\n- c"):
        model.predict(frame(dict(zip("abd", X.T, strict=True))))


@pytest.mark.parametrize("names", [[0, 1, 2], [1, 2, 3], [0.5, 1.5, 2.5], [(0, 1), (0, 2), (1, 1)]])
def test_names_that_are_not_text_must_keep_their_order_too(names, tmp_path):
    frame = pd.DataFrame(X, columns=names)
    save(ClippedClassifier().fit(frame, y), tmp_path / "model")
    model = load(tmp_path / "model")
    np.testing.assert_array_equal(model.predict(frame), model.predict(X))
    np.testing.assert_array_equal(model.predict(frame), model.predict(pd.DataFrame(X)))
    with pytest.raises(ValueError, match="another order"):
        model.predict(frame.iloc[:, ::-1])


def test_names_on_one_side_only_give_a_warning():
    model = ClippedClassifier().fit(pd.DataFrame(COLUMNS), y)
    with pytest.warns(UserWarning, match="fitted with feature names") as caught:
        model.predict(X)
    assert caught[0].filename == __file__
    assert not hasattr(model.fit(X, y), "feature_names_in_")
    with pytest.warns(UserWarning, match="fitted without feature names"):
        model.predict(pa.table(COLUMNS))


def test_repeated_or_half_text_names_are_refused():
    with pytest.raises(ValueError, match="more than one column named 'a'"):
        ClippedClassifier().fit(pa.table(list(X.T), names=["a", "b", "a"]), y)
    with pytest.raises(TypeError, match="Make them all text"):
        ClippedClassifier().fit(pd.DataFrame(X, columns=["a", "b", 2]), y)
