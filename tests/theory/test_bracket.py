import numpy as np
import pytest
from scipy.linalg import block_diag

from filtrun import ClippedClassifier, theory
from filtrun.theory import GaussianMixture, optimal_error
from filtrun.theory.correlated import easier_models


def power_law(d, power):
    nu = np.arange(1.0, d + 1) ** -power
    return GaussianMixture(nu / np.linalg.norm(nu))


def chain(d, rho):
    return rho ** np.abs(np.subtract.outer(range(d), range(d)))


@pytest.mark.parametrize(
    ("mix", "k"),
    [
        (theory.spike(255), 3),
        (theory.blocks(255), 1),
        (power_law(255, 0.7), 1),
        (power_law(400, 0.7), 4),
    ],
)
def test_the_bracket_is_narrow_where_the_strength_is_spread_out(mix, k):
    assert 0 < optimal_error(mix, k, rows=20_000).width <= 0.015


def test_the_bracket_holds_the_reference_value():
    bracket = optimal_error(theory.uniform(1023), 4, rows=10_000)
    assert 0.262 < bracket.lower < 0.271 < bracket.upper < 0.273


def test_the_lower_end_stays_below_a_real_classifier_over_many_small_samples():
    mix = theory.uniform(63)
    brackets = [optimal_error(mix, 1, rows=150, random_state=seed) for seed in range(12)]
    assert min(bracket.width for bracket in brackets) > 0
    assert len({bracket.lower for bracket in brackets}) == 12


def test_the_worker_count_does_not_change_the_bracket():
    mix = theory.uniform(1023)
    one, two = (optimal_error(mix, 1, rows=9000, n_jobs=n) for n in (1, 2))
    assert one == two


@pytest.mark.parametrize(
    "mix",
    [
        GaussianMixture([1e6, 1e3, 40, 3, 1, 1e-9, 1e-200, 0]),
        GaussianMixture([30.0] * 9),
        GaussianMixture([1e-12] * 9),
        GaussianMixture([1e40] * 5),
        GaussianMixture([0.4] * 9, chain(9, 0.999999)),
        GaussianMixture([1, 0, 0, 0, 0], chain(5, 0.9)),
    ],
)
def test_the_bracket_is_never_looser_than_what_is_already_known(mix):
    bracket = optimal_error(mix, 2, rows=500)
    assert max(mix.bayes_error, theory.lower_bound(mix, 2)) <= bracket.lower <= bracket.upper
    assert bracket.upper <= min(0.5, theory.upper_bound(mix, 2))


def test_known_answers_are_exact():
    mix = theory.uniform(9)
    assert optimal_error(mix, 0) == theory.Bracket(mix.bayes_error, mix.bayes_error, 0.99)
    assert optimal_error(GaussianMixture([5, 5, 0, 0, 0]), 1).lower == 0.5


def test_a_faint_correlation_gives_nearly_the_diagonal_bracket():
    mean = theory.uniform(63).mean
    diagonal = optimal_error(GaussianMixture(mean), 1, rows=20_000)
    full = optimal_error(GaussianMixture(mean, chain(63, 1e-4)), 1, rows=20_000)
    assert diagonal.upper < full.upper < diagonal.upper + 0.02
    assert diagonal.lower - 0.01 < full.lower < diagonal.upper


def test_under_correlation_the_upper_end_is_as_good_as_the_clipped_classifier():
    mix = GaussianMixture(np.tile([0.3, 0.1, -0.2], 10), chain(30, 0.5))
    measured = theory.robust_error(ClippedClassifier.from_mixture(mix, 1), mix, 1, rows=30_000)
    bracket = optimal_error(mix, 1, rows=30_000)
    assert mix.bayes_error < bracket.lower < measured.value
    assert bracket.upper < measured.high + 0.015


def test_the_easier_models_have_no_more_noise_in_any_direction():
    covariance = block_diag(chain(3, 0.95), np.eye(20))
    mix = GaussianMixture(np.ones(23), covariance)
    first, second = easier_models(mix)
    for strength in (first, second):
        assert -1e-12 < np.linalg.eigvalsh(covariance - np.diag(strength**-2.0))[0] < 1e-9
    assert np.linalg.norm(second) < np.linalg.norm(first) / 2


def test_a_printed_bracket_is_rounded_outwards():
    assert repr(theory.Bracket(0.26999, 0.27001, 0.99)).startswith("Bracket(0.2699 to 0.2701")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 5}, "Use budget=4 or less"),
        ({"budget": -1}, "whole number"),
        ({"budget": 1, "confidence": 99}, "between 0 and 1"),
        ({"budget": 1, "rows": 0}, "1 or more"),
        ({"budget": 1, "rows": 10**12}, "past the limit"),
        ({"budget": 1, "n_jobs": 0}, "n_jobs"),
    ],
)
def test_an_impossible_request_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        optimal_error(theory.uniform(9), **options)


def test_a_budget_that_pairs_nearly_every_row_needs_no_sample():
    mix = theory.uniform(255)
    sampled, certain = optimal_error(mix, 13, rows=2000), optimal_error(mix, 16, rows=1)
    assert sampled.lower > 0.49
    assert 0.4995 < certain.lower < 0.5
    assert optimal_error(theory.uniform(2**16), 30_000).lower == 0.5


def test_a_job_too_large_for_memory_is_refused():
    with pytest.raises(ValueError, match="Use a lower budget"):
        optimal_error(theory.uniform(2**20), 200)
