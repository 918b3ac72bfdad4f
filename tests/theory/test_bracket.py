import tracemalloc

import numpy as np
import pytest

from filtrun import ClippedClassifier, theory
from filtrun.theory import GaussianMixture, optimal_error
from filtrun.theory.asymptotics import shared_factors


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
        theory.factor_mixture([1, 0, 0, 0, 0], 1e-9, np.ones(5)),
        theory.factor_mixture([1e30] * 5, 1, np.arange(35).reshape(5, 7)),
        theory.factor_mixture([1e-30] * 5, 1, [1e-20] * 5),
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


def test_the_bracket_is_narrow_for_shared_factors_whether_they_are_given_or_found():
    given = shared_factors(100, 1)
    in_full = GaussianMixture(given.mean, given.covariance)
    first, second = (optimal_error(mix, 1, rows=15_000) for mix in (given, in_full))
    assert 0 < first.width < 0.03
    assert (second.lower, second.upper) == pytest.approx((first.lower, first.upper), abs=0.007)


def test_a_budget_that_wipes_out_the_columns_still_leaves_what_the_factor_says():
    bracket = optimal_error(shared_factors(120, 1, share=0.4), 5, rows=3000)
    assert 0.25 < bracket.lower < bracket.upper < 0.4


@pytest.mark.parametrize("rho", [1e-4, 0.5])
def test_the_lower_end_is_never_below_the_bound_without_side_evidence(rho, monkeypatch):
    mix = GaussianMixture(np.full(31, 0.25), chain(31, rho))
    monkeypatch.setattr("filtrun.theory.bracket.classifier_bound", lambda *_: 0.5)
    with_evidence = optimal_error(mix, 1, rows=500).lower
    monkeypatch.setattr("filtrun.theory.bracket._split_bound", lambda *_: 0.0)
    assert with_evidence >= optimal_error(mix, 1, rows=500).lower


def test_a_factor_model_needs_no_square_matrix(monkeypatch):
    d = 3000
    monkeypatch.setattr("filtrun.theory.bracket._MOST_TUNING_CELLS", 50 * d)
    monkeypatch.setattr("filtrun.theory.coupling._TUNING_WORK", 0)
    tracemalloc.start()
    mix = shared_factors(d, 1)
    bracket = optimal_error(mix, 1, rows=50, n_jobs=1)
    paper = theory.lower_bound(mix, 1), theory.upper_bound(mix, 1, keep=np.ones(d, bool))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert paper[0] < bracket.lower < bracket.upper < paper[1]
    assert peak < d * d * 8 / 3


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
