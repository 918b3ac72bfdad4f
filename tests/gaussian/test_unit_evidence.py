"""Explanations and proposals, against a few lines of NumPy."""

import numpy as np
import pytest

from filtrun import ClippedClassifier, FilTrunClassifier, theory

sizes = pytest.mark.parametrize(("d", "budget"), [(9, 2), (70, 3), (700, 20)])


def fitted(kind, d, budget, whole):
    """A model that leaves out every fifth column, rows, and their terms in their labels' favour."""
    mix = theory.GaussianMixture(np.resize([0.25, -0.5, 0.125], d))
    model = kind.from_mixture(mix, budget, keep=np.arange(d) % 5 < 4)
    X = mix.sample(60)[0]
    if whole:
        X = np.round(X)
        X[0] = 0
    return model, X, X * model.coef_[0] * model.predict(X)[:, None]


@sizes
@pytest.mark.parametrize("whole", [False, True])
def test_the_cut_terms_are_the_extremes_and_ties_go_by_position(d, budget, whole):
    model, X, terms = fitted(FilTrunClassifier, d, budget, whole)
    cut = np.zeros(X.shape, bool)
    for sign in (1, -1):
        order = np.argsort(np.where(model.keep_[0] & ~cut, sign * terms, np.inf), kind="stable")
        np.put_along_axis(cut, order[:, :budget], True, axis=1)
    why = model.explain(X)
    np.testing.assert_array_equal(why.cut, cut)
    np.testing.assert_array_equal(why.evidence, np.where(cut, 0, terms))
    np.testing.assert_allclose(why.margin, why.evidence.sum(axis=1), atol=1e-12)


@sizes
def test_the_clipped_terms_are_those_past_the_level(d, budget):
    model, X, terms = fitted(ClippedClassifier, d, budget, whole=False)
    level = model.clip_[0]
    why = model.explain(X)
    np.testing.assert_array_equal(why.cut, np.abs(terms) > level)
    np.testing.assert_array_equal(why.evidence, terms.clip(-level, level))


@sizes
@pytest.mark.parametrize("kind", [ClippedClassifier, FilTrunClassifier])
@pytest.mark.parametrize("whole", [False, True])
def test_a_far_reaching_proposal_takes_the_margin_to_the_end_of_its_band(kind, d, budget, whole):
    model, X, _ = fitted(kind, d, budget, whole)
    band = model.margin_band(X)
    expected = np.where(model.predict(X) > 0, band.low, band.high)
    rows, columns, values = model.rule_.propose(X, budget, 1e3)
    X[rows, columns] = values
    assert np.bincount(rows).max() == budget
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-7)
