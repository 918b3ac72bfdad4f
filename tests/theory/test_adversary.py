import numpy as np
import pytest
from scipy.special import ndtr
from scipy.stats import ks_2samp

from filtrun import theory

MIX = theory.GaussianMixture([0.5, -2.0, 0.1, 1.0], [1, 4, 0.25, 1])


def test_erased_columns_have_one_distribution_under_both_labels():
    X, y = MIX.sample(20_000)
    erased = theory.erase(MIX, X, y, [0, 1, 2], budget=3)
    for j in range(3):
        assert ks_2samp(X[y > 0, j], X[y < 0, j]).pvalue < 1e-9
        assert ks_2samp(erased[y > 0, j], erased[y < 0, j]).pvalue > 0.01
    assert (erased != X).mean(axis=0) == pytest.approx(
        [*(1 - 2 * ndtr(-np.abs(MIX.u[:3]))), 0], abs=0.012
    )


def test_no_row_is_changed_past_the_papers_budget():
    X, y = MIX.sample(5000)
    budget = np.abs(MIX.u[:3]).sum() * np.log(4)
    unlimited = (theory.erase(MIX, X, y, [0, 1, 2], budget=3) != X).sum(axis=1)
    changes = (theory.erase(MIX, X, y, [0, 1, 2]) != X).sum(axis=1)
    assert changes.max() <= budget < unlimited.max()
    assert (changes == np.where(unlimited > budget, 0, unlimited)).all()


def test_erasing_every_column_leaves_the_bayes_classifier_guessing():
    mix = theory.uniform(255)
    X, y = mix.sample(4000)
    erased = theory.erase(mix, X, y, np.ones(255, bool))
    assert np.mean(np.sign(X @ mix.mean) != y) == pytest.approx(mix.bayes_error, abs=0.02)
    assert np.mean(np.sign(erased @ mix.mean) != y) == pytest.approx(0.5, abs=0.03)


def test_wrong_labels_and_shapes_are_refused():
    X, y = MIX.sample(10)
    with pytest.raises(ValueError, match="labels −1 and 1"):
        theory.erase(MIX, X, (y + 1) // 2, [0])
    with pytest.raises(ValueError, match="rows of 4 columns"):
        theory.erase(MIX, X[:, :3], y, [0])
