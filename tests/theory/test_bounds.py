from itertools import product

import numpy as np
import pytest
from scipy.linalg import fractional_matrix_power
from scipy.special import ndtr
from scipy.stats import ks_2samp

from filtrun import FilTrunClassifier, theory
from filtrun.theory import GaussianMixture, bounds, lower_bound, upper_bound

MIX = theory.GaussianMixture([0.5, -2.0, 0.1, 1.0], [1, 4, 0.25, 1])


def masks(d):
    return [np.array(mask) for mask in product([False, True], repeat=d)]


def test_the_upper_bound_is_the_formula_of_example_3_6_even_above_one():
    for d, k in [(2**20 - 1, 2), (1023, 8)]:
        tail = np.sqrt(2 * np.log(d))
        expected = 1 / tail + ndtr(16 * k * tail / np.sqrt(d) - 1)
        assert upper_bound(theory.uniform(d), k) == pytest.approx(expected)
    assert expected > 1


@pytest.mark.parametrize("scale", [1, 300])
def test_the_upper_bound_is_theorem_3_2_for_a_full_covariance_and_any_norm(scale):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(9, 30))
    covariance, mean, F = root @ root.T, scale * rng.normal(size=9), [0, 2, 3, 7]
    part = covariance[np.ix_(F, F)]
    inverse_root, sigma = fractional_matrix_power(part, -0.5), np.sqrt(np.diag(part))
    nu, tail = inverse_root @ mean[F], np.sqrt(2 * np.log(9))
    spread = np.linalg.norm(np.diag(sigma) @ inverse_root, np.inf) * np.abs(nu).max()
    factor = 8 * (tail + max(tail, np.abs(mean[F] / sigma).max()))
    expected = np.linalg.norm(nu) - factor * spread / np.linalg.norm(nu)
    mix = GaussianMixture(mean, covariance)
    found = theory.bounds.set_argument(mix, np.isin(range(9), F), 1)
    assert found == pytest.approx(expected)
    assert upper_bound(mix, 0, F) == pytest.approx(1 / tail + ndtr(-np.linalg.norm(nu)))
    assert upper_bound(mix, 0) <= upper_bound(mix, 0, F)


def test_the_minimum_over_f_is_the_bound_of_the_best_nested_set():
    mix = theory.spike(2**16)
    assert upper_bound(mix, 1) == pytest.approx(upper_bound(mix, 1, np.arange(1, mix.dim)))
    assert upper_bound(mix, 1) < upper_bound(mix, 1, np.ones(mix.dim, bool)) - 0.3


def test_the_lower_bound_is_the_formula_of_example_3_9():
    d = 400
    for erased in (0, 100, 400):
        expected = ndtr(-np.sqrt(1 - erased / d)) - 1 / np.log(d)
        budget = erased / np.sqrt(d) * np.log(d)
        assert lower_bound(theory.uniform(d), budget) == pytest.approx(expected)
        assert lower_bound(theory.uniform(d), budget, range(erased)) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_the_greedy_set_is_within_the_budget_and_near_the_best(seed):
    nu = np.random.default_rng(seed).uniform(0.05, 0.6, 10)
    mix = GaussianMixture(nu)
    values = [lower_bound(mix, 3, A) for A in masks(10) if nu[A].sum() * np.log(10) <= 3]
    assert min(abs(lower_bound(mix, 3) - value) for value in values) < 1e-12
    assert lower_bound(mix, 3) > max(values) - 0.03


def test_theorem_3_11_is_false_as_printed_and_true_as_corrected():
    d = 100
    mix = GaussianMixture(np.tile([0.01, -0.01], d // 2), 0.99 + 0.01 * np.eye(d))
    printed = ndtr(-np.linalg.norm(mix.u)) - 1 / np.log(d)
    assert mix.norm == pytest.approx(1)
    assert printed == pytest.approx(0.243, abs=1e-3)
    assert printed > mix.bayes_error
    assert lower_bound(mix, 0) == pytest.approx(mix.bayes_error - 1 / np.log(d))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mix: upper_bound(mix, 5), "Use budget=4 or less"),
        (lambda mix: upper_bound(mix, 1.5), "whole number"),
        (lambda mix: upper_bound(mix, 2, [0, 1, 2, 3]), "columns in keep"),
        (lambda mix: upper_bound(mix, 1, [0, 1, 12]), "index 12"),
        (lambda mix: upper_bound(GaussianMixture(0 * mix.mean), 1), "mean is not 0"),
        (lambda mix: upper_bound(theory.uniform(1), 0), "at least 2 columns"),
        (lambda mix: lower_bound(mix, -1), "0 or more"),
        (lambda mix: lower_bound(mix, 1, range(9)), "takes budget=6.59"),
    ],
)
def test_an_impossible_request_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(theory.uniform(9))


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


@pytest.mark.parametrize("seed", range(6))
def test_no_set_at_all_beats_the_nested_one_that_minimises_corollary_3_5(seed):
    nu = np.random.default_rng(seed).lognormal(size=9) * [0.1, 5][seed % 2]
    nu[4] = 0

    def argument(F):
        return bounds.bound_argument(np.linalg.norm(nu[F]), nu[F].max(), nu[F].max(), 1, 9)

    sets = [np.array(F) for F in product([False, True], repeat=9)]
    best = max(argument(F) for F in sets if np.count_nonzero(nu[F]) > 2)
    assert argument(bounds.keep_by_bound(nu, 1)) == pytest.approx(best)


def test_example_3_7_drops_its_first_column_unless_the_budget_is_zero():
    for d in (4, 50, 1023):
        assert np.flatnonzero(~bounds.keep_by_bound(theory.spike(d).u, 1)).tolist() == [0]
        assert bounds.keep_by_bound(theory.spike(d).u, 0).all()


def test_the_rule_of_remark_3_15_starts_at_r_and_may_have_no_set_to_offer():
    r = np.ceil(np.log(700) * np.sqrt(700))
    assert bounds.keep_by_rule(theory.uniform(700).u, 1).sum() == 700 - r + 1
    with pytest.raises(ValueError, match="leaves 7 columns"):
        FilTrunClassifier.from_mixture(theory.uniform(700), 4, keep="rule")
    with pytest.raises(ValueError, match="leaves 0 columns"):
        bounds.keep_by_rule(theory.uniform(700).u, 5)
