import numpy as np
import pytest
from helpers import blobs

from filtrun.selection.splits import LabelledRows, judged_rows
from filtrun.task import CLASSIFICATION


def labelled(X, y, **more):
    return LabelledRows.of(X, y, CLASSIFICATION, **more)


def test_each_row_is_judged_once_in_a_stretch_of_its_class_and_the_seed_picks_the_first():
    rows = labelled(*blobs(100))
    partitions = rows.partitions()
    assert sorted(judged_rows(partitions)) == list(range(100))
    assert [row for row in partitions[0].judged if row % 2 == 0] == list(range(0, 20, 2))
    assert (rows.partitions(seed=7)[0].judged == partitions[2].judged).all()


@pytest.mark.parametrize("split_by", [None, np.arange(90) // 2])
def test_no_judged_row_has_a_copy_in_training_whatever_its_label(split_by):
    X, _ = blobs(60)
    X[:, 0] = np.nan
    rng = np.random.default_rng(0)
    source = rng.permutation(np.arange(90) % 60)
    rows = labelled(X[source], rng.integers(2, size=90), split_by=split_by)
    assert rows.copies == 30
    assert len(rows.partitions()) == 5
    for fitted, judged in rows.partitions():
        assert set(source[fitted]).isdisjoint(source[judged])


def test_rows_that_a_few_coarse_columns_repeat_by_chance_are_not_copies():
    X = np.random.default_rng(0).integers(2, size=(500, 4))
    assert labelled(X, X[:, 0]).copies == 0


def test_a_subject_is_on_one_side_and_one_with_a_class_to_itself_is_always_fitted():
    X, y = blobs(120)
    subject = np.array(list("abcdef"))[np.arange(120) // 2 % 6]
    y[subject == "c"] = 2
    partitions = labelled(X, y, split_by=subject).partitions()
    assert set(subject[judged_rows(partitions)]) == set("abdef")
    assert all(set(subject[fitted]).isdisjoint(subject[judged]) for fitted, judged in partitions)
    with pytest.raises(ValueError, match="all the rows of some class"):
        labelled(X, y, split_by=y).partitions()
