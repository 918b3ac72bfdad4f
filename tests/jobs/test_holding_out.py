import numpy as np
import pytest
from helpers import blobs

from filtrun.estimates import Estimate
from filtrun.jobs.evaluation import Truth, evaluate
from filtrun.jobs.holding_out import LabelledRows, judged_rows


def test_each_row_is_judged_once_in_a_stretch_of_its_class_and_the_seed_picks_the_first():
    rows = LabelledRows.of(*blobs(100))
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
    rows = LabelledRows.of(X[source], rng.integers(2, size=90), split_by=split_by)
    assert rows.copies == 30
    assert len(rows.partitions()) == 5
    for fitted, judged in rows.partitions():
        assert set(source[fitted]).isdisjoint(source[judged])


def test_rows_that_a_few_coarse_columns_repeat_by_chance_are_not_copies():
    X = np.random.default_rng(0).integers(2, size=(500, 4))
    assert LabelledRows.of(X, X[:, 0]).copies == 0


def test_a_subject_is_on_one_side_and_one_with_a_class_to_itself_is_always_fitted():
    X, y = blobs(120)
    subject = np.array(list("abcdef"))[np.arange(120) // 2 % 6]
    y[subject == "c"] = 2
    partitions = LabelledRows.of(X, y, split_by=subject).partitions()
    assert set(subject[judged_rows(partitions)]) == set("abdef")
    assert all(set(subject[fitted]).isdisjoint(subject[judged]) for fitted, judged in partitions)
    with pytest.raises(ValueError, match="all the rows of some class"):
        LabelledRows.of(X, y, split_by=y).partitions()


def test_copies_do_not_narrow_an_interval():
    hits = np.arange(200) % 20 < 15
    copied = Truth(np.zeros(200), np.ones(200), np.arange(200) % 20)
    assert copied.share(hits) == Estimate.of_share(15, 20)
    assert Truth.plain(np.zeros(200)).share(hits) == Estimate.of_share(150, 200)


def test_a_weight_counts_in_the_figures_as_that_many_rows():
    y = np.array([0, 0, 0, 1, 1])
    radius = np.array([-1, 0, 0, 2, 3])
    weight = np.array([1, 1, 1, 2, 6])
    weighted = evaluate(radius, Truth(y, weight, np.arange(5)), 3)
    repeated = evaluate(radius.repeat(weight), Truth.plain(y.repeat(weight)), 3)
    for figures in (weighted, repeated):
        assert figures.overall.clean.value == pytest.approx(10 / 11)
        assert figures.by_class[1].certified.value == pytest.approx(6 / 8)
        assert (figures.commonest_class, figures.median_radius) == (1, 3)
        assert figures.false_alarms(1).value == pytest.approx(1 / 3)
