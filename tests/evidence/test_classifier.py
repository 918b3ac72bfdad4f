import numpy as np
import pytest
from helpers import blobs
from sklearn.datasets import load_digits, make_classification
from sklearn.metrics import recall_score
from sklearn.model_selection import train_test_split

from filtrun import ClippedClassifier, EvidenceClassifier
from filtrun.evidence.learning.recipe import Batching, Recipe


def test_what_earlier_rows_taught_the_certificate_changes_no_radius():
    X, y = blobs(600, 40, classes=4, shift=0.5)
    model = EvidenceClassifier(3, components=12).fit(X, y)
    alone = []
    for row in X[::6]:
        model.rule_.scorer.refresh()
        alone.append(model.certify(row[None]).radius[0])
    assert model.certify(X).radius[::6].tolist() == alone


@pytest.mark.parametrize("groups", [None, np.arange(400) // 20], ids=["summed", "saturating"])
def test_a_seed_fixes_the_model_for_any_thread_count(groups, monkeypatch):
    brief = Recipe(batching=Batching(trial_steps=15, final_steps=20, long_steps=20))
    monkeypatch.setattr(EvidenceClassifier, "_recipe", brief)
    X, y = blobs(500, 400, classes=2, shift=0.2)
    one, three, other = (
        EvidenceClassifier(3, groups=groups, components=20, random_state=seed, n_jobs=jobs)
        .fit(X, y)
        .rule_.arrays
        for seed, jobs in [(0, 1), (0, 3), (1, 3)]
    )
    assert ("block_weights" in one) == (groups is not None)
    assert all(np.array_equal(one[name], three[name]) for name in one)
    assert not np.array_equal(one["tables"], other["tables"])


def test_it_certifies_more_than_a_gaussian_model_on_real_digits():
    X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    ours, gaussian = (
        kind(3).fit(X, y).certify(X_test) for kind in (EvidenceClassifier, ClippedClassifier)
    )
    assert ours.certified_accuracy(y_test, 0) > 0.95
    assert ours.certified_accuracy(y_test, 3) > gaussian.certified_accuracy(y_test, 3) + 0.08


def test_classes_of_several_clusters_are_learned():
    shape = {"n_informative": 6, "n_redundant": 24, "n_clusters_per_class": 4, "class_sep": 2}
    X, y = make_classification(1200, 30, random_state=0, **shape)
    chosen, single = (
        EvidenceClassifier(2, components=size).fit(X[:700], y[:700]).certify(X[700:])
        for size in ("auto", 1)
    )
    assert chosen.certified_accuracy(y[700:], 2) > single.certified_accuracy(y[700:], 2) + 0.03


@pytest.mark.parametrize(("case", "seed"), [("sparse", 0), ("sparse", 1), ("rare", 0)])
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_budget_that_only_a_constant_could_meet_does_not_get_one(case, seed):
    X, y = blobs(4000, 20, shift=0.7)
    X, rows = X > 1.8 if case == "sparse" else X, np.arange(2000)
    rows = rows[(rows % 2 == 0) | (rows % 100 == 1)] if case == "rare" else rows
    label = EvidenceClassifier(random_state=seed).fit(X[rows], y[rows]).predict(X[2000:])
    # Without a budget, half of a sparse class is found. A fit may keep as little as 35% of that.
    assert recall_score(y[2000:], label, average=None).min() > (0.4 if case == "rare" else 0.17)


def test_a_gap_can_be_evidence():
    y = np.arange(200) % 2
    X = np.where(y[:, None], np.nan, np.random.default_rng(0).normal(size=(200, 5)))
    assert EvidenceClassifier(1).fit(X, y).certify(X).certified_accuracy(y, 1) == 1


@pytest.mark.parametrize("settings", [{"components": 0}, {"bins": 256}, {"bins": "many"}])
def test_bad_sizes_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        EvidenceClassifier(**settings).fit(*blobs())
