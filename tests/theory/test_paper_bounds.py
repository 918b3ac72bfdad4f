from itertools import product

import numpy as np
import pytest
from scipy.linalg import fractional_matrix_power
from scipy.special import ndtr

from filtrun import theory
from filtrun.theory import GaussianMixture, lower_bound, upper_bound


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
    found = theory.filtration.full_bound_argument(mix, np.isin(range(9), F), 1)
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
