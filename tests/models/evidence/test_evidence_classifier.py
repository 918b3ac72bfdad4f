from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import blobs
from sklearn.datasets import load_breast_cancer, load_digits, make_classification
from sklearn.metrics import recall_score
from sklearn.model_selection import train_test_split

from filtrun import ClippedClassifier, EvidenceClassifier
from filtrun.arrays import frozen
from filtrun.data.schema import Schema
from filtrun.models.evidence.evidence_rule import EvidenceRule
from filtrun.threat.threat_model import Threat
from filtrun.threat.units import Units


def random_rule(rng, sizes, owner, top, **units):
    """Column j has the values 0 … sizes[j] − 1. A low `top` makes ties common."""
    sizes, values = np.array(sizes), np.concatenate([np.arange(float(size)) for size in sizes])
    schema = Schema.of_numbers(np.zeros(len(sizes)), sizes - 1.0)
    arrays = {
        "sizes": sizes,
        "usual": rng.integers(sizes),
        "edges": values - 0.5,
        "values": values,
        "owner": np.array(owner),
        "tables": rng.integers(top + 1, size=(len(owner), (sizes + 1).sum()), dtype=np.uint8),
        "bias": rng.integers(-top, top + 1, len(owner)),
    }
    return EvidenceRule(
        arrays, schema, Threat.of(Units.build(schema.labels, **units), 0), max(owner) + 1
    )


def scores_by_lookup(rule, X):
    sizes = rule.arrays["sizes"]
    bins = np.where(np.isnan(X), sizes, X).astype(int) + np.cumsum(sizes + 1) - sizes - 1
    return rule.arrays["tables"][:, bins].sum(axis=2, dtype=int).T + rule.arrays["bias"]


@pytest.mark.parametrize("owner", [[0, 1], [0, 1, 2, 3], [0, 0, 1, 1, 1, 2]], ids=str)
@pytest.mark.parametrize("units", [{}, {"groups": list("aabcb")}, {"trusted": [1]}], ids=str)
@pytest.mark.parametrize("top", [1, 3, 255])
def test_enumerating_every_row_never_beats_a_radius_and_finds_it_exact(owner, units, top):
    rng, sizes, radii = np.random.default_rng(top), [2, 3, 1, 2, 2], set()
    X = frozen(list(product(*([*range(size), np.nan] for size in sizes))), float)
    differs = np.nan_to_num(X, nan=-1)[:, None] != np.nan_to_num(X, nan=-1)
    for _ in range(20):
        rule = random_rule(rng, sizes, owner, top, **units)
        label, radius = rule.radii(X)
        np.testing.assert_array_equal(label, np.take(owner, scores_by_lookup(rule, X).argmax(1)))
        np.testing.assert_array_equal(label, rule.labels(X))
        distance = (rule.units.total(differs) > 0).sum(axis=2)
        moves = (label[:, None] != label) & ~differs[..., rule.units.trusted].any(axis=2)
        true = np.where(moves, distance, len(rule.units) + 1).min(axis=1) - 1
        assert (radius <= true).all()
        if len(set(owner)) == len(owner):
            np.testing.assert_array_equal(radius, true)
        radii |= set(radius.tolist())
    assert len(radii) > 1


def test_wide_models_match_the_sorted_formula():
    rng = np.random.default_rng(0)
    sizes, owner = rng.integers(1, 9, 700), np.repeat(np.arange(7), 10)
    rule = random_rule(rng, sizes, owner.tolist(), 255)
    T, starts = rule.arrays["tables"].astype(int), np.cumsum(sizes + 1) - sizes - 1
    liked = np.column_stack([T[:, s : s + n].argmax(1) for s, n in zip(starts, sizes, strict=True)])
    X = frozen(np.where(rng.random((70, 700)) < 0.5, liked, rng.integers(sizes)), float)
    for row, scores, radius in zip(X, scores_by_lookup(rule, X), rule.radii(X)[1], strict=True):
        p = scores.argmax()
        rivals = np.flatnonzero(owner != owner[p])
        D = T[p] - T[rivals]
        drops = D[:, starts + row.astype(int)] - np.minimum.reduceat(D, starts, axis=1)
        slack = scores[p] - scores[rivals] - (p > rivals)
        assert radius == (np.cumsum(-np.sort(-drops), axis=1) <= slack[:, None]).sum(axis=1).min()


def test_what_earlier_rows_taught_the_certificate_changes_no_radius():
    X, y = blobs(600, 40, classes=4, shift=0.5)
    model = EvidenceClassifier(3, components=12).fit(X, y)
    alone = []
    for row in X[::6]:
        model.rule_.scorer.refresh()
        alone.append(model.certify(row[None]).radius[0])
    assert model.certify(X).radius[::6].tolist() == alone


def test_scores_do_not_overflow_at_the_widest_table():
    d = 2**20
    sizes, schema = np.ones(d, np.int64), Schema.of_numbers(np.zeros(d), np.zeros(d))
    tables = np.tile(np.uint8([[0, 255], [255, 0]]), d)
    arrays = {"sizes": sizes, "usual": sizes - 1, "edges": np.zeros(d), "values": np.zeros(d)}
    arrays |= {"owner": np.arange(2), "tables": tables, "bias": np.array([2**30, -(2**30)])}
    rule = EvidenceRule(arrays, schema, Threat.of(Units(np.arange(d), ("x",) * d), 0), 2)
    X = frozen([np.zeros(d), np.full(d, np.nan)])
    assert rule.scores(X).tolist() == [255 * d - 2**31, -255 * d - 2**31]
    assert rule.radii(X)[1].tolist() == [d, d]


def test_a_seed_fixes_the_model_for_any_thread_count():
    X, y = blobs(1500, 400, classes=4, shift=0.2)
    one, three, other = (
        EvidenceClassifier(3, components=20, random_state=seed, n_jobs=jobs).fit(X, y).rule_.arrays
        for seed, jobs in [(0, 1), (0, 3), (1, 3)]
    )
    assert all(np.array_equal(one[name], three[name]) for name in one)
    assert not np.array_equal(one["tables"], other["tables"])


def test_it_certifies_more_than_a_gaussian_model_on_real_digits():
    X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    ours, gaussian = (
        kind(3).fit(X, y).certify(X_test) for kind in (EvidenceClassifier, ClippedClassifier)
    )
    assert ours.certified_accuracy(y_test, 0) > 0.95
    assert ours.certified_accuracy(y_test, 3) > gaussian.certified_accuracy(y_test, 3) + 0.08


def test_it_chooses_more_components_for_classes_of_several_clusters():
    shape = {"n_informative": 6, "n_redundant": 24, "n_clusters_per_class": 4, "class_sep": 2}
    X, y = make_classification(1200, 30, random_state=0, **shape)
    assert EvidenceClassifier(2).fit(X, y).components_.min() >= 8


@pytest.mark.parametrize("budget", [6, 14])
def test_a_large_budget_does_not_make_it_give_up_a_class(budget):
    X, y = load_breast_cancer(return_X_y=True)
    rows = (y == 1) | (np.arange(len(y)) % 4 == 0)
    label = EvidenceClassifier(budget).fit(X[rows], y[rows]).predict(X[rows])
    assert recall_score(y[rows], label, average=None).min() > 0.6


@pytest.mark.parametrize("case", ["sparse", "rare"])
def test_a_budget_that_only_a_constant_could_meet_does_not_get_one(case):
    X, y = blobs(4000, 20, shift=0.7)
    X, rows = X > 1.8 if case == "sparse" else X, np.arange(2000)
    rows = rows[(rows % 2 == 0) | (rows % 100 == 1)] if case == "rare" else rows
    label = EvidenceClassifier().fit(X[rows], y[rows]).predict(X[2000:])
    assert recall_score(y[2000:], label, average=None).min() > 0.1


def test_a_gap_can_be_evidence():
    y = np.arange(200) % 2
    X = np.where(y[:, None], np.nan, np.random.default_rng(0).normal(size=(200, 5)))
    assert EvidenceClassifier(1).fit(X, y).certify(X).certified_accuracy(y, 1) == 1


def test_the_rarest_of_many_categories_count_as_unseen():
    codes = np.r_[np.repeat(np.arange(255), 4), np.arange(255, 400)]
    frame = pd.DataFrame({"code": [f"c{code}" for code in codes]})
    model = EvidenceClassifier(0, components=1).fit(frame, codes % 2)
    assert model.score(frame[:1020], codes[:1020] % 2) == 1
    assert len(set(model.decision_function(pd.DataFrame({"code": ["c300", "c399", "new"]})))) == 1


@pytest.mark.parametrize("settings", [{"components": 0}, {"bins": 256}, {"bins": "many"}])
def test_bad_sizes_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        EvidenceClassifier(**settings).fit(*blobs())
