import numpy as np
import pytest
from scipy.special import ndtr

from filtrun import theory
from filtrun.theory import GaussianMixture

C = np.linspace(0, 1, 41)


def test_lambda_of_example_3_20_rounds_up():
    assert theory.lambda_c(theory.uniform(10), 0.5) == 3
    assert theory.lambda_c(theory.uniform(100), np.arange(11) / 10).tolist() == [
        m * m for m in range(11)
    ]


def test_lambda_and_psi_of_example_3_21_are_the_papers():
    n, m = 20, np.arange(1, 21)
    mix, c = theory.blocks(2**n - 1), np.sqrt(m / n)
    total = (np.sqrt(2) ** m - 1) / (np.sqrt(2) - 1) / np.sqrt(n)
    assert (theory.lambda_c(mix, c) == 2**m - 1).all()
    assert theory.psi(mix, c) == pytest.approx(np.log(total) / np.log(mix.dim))
    assert theory.psi(mix, c[6]) == pytest.approx(theory.psi(mix, c)[6])


def test_psi_is_nondecreasing_bounded_and_blind_to_order_sign_and_norm():
    nu = np.append(np.random.default_rng(0).normal(size=200), 0)
    values = theory.psi(GaussianMixture(nu), C)
    assert (np.diff(values) >= 0).all()
    assert -0.5 <= values[0] < values[-1] <= 0.5
    assert theory.psi(GaussianMixture(-np.abs(nu[::-1]), 49), C) == pytest.approx(values)
    assert theory.lambda_c(GaussianMixture(nu), 1) == 200


@pytest.mark.parametrize("scale", [1, 2.5])
def test_psi_inverse_is_the_infimum_of_3_18(scale):
    mix, c = GaussianMixture(scale * theory.blocks(63).mean), np.linspace(0, 1, 200_001)
    psi, errors = theory.psi(mix, c), ndtr(-scale * np.sqrt(1 - c**2))
    expected = [errors[psi >= alpha].min(initial=0.5) for alpha in C]
    assert theory.psi_inverse(mix, C) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["uniform", "spike", "blocks"])
def test_growing_examples_approach_their_limits(name):
    mixes = [getattr(theory, name)(2**n - 1) for n in (6, 12, 18)]
    c, alpha = np.array([0.4, 0.7]), np.array([0.1, 0.3, 0.7])
    gaps = [np.abs(theory.psi(m, c) - theory.psi_limit(name, c)).max() for m in mixes]
    misses = [abs(theory.psi_inverse(m, alpha) - theory.error_limit(name, alpha)) for m in mixes]
    assert gaps[0] > gaps[1] > gaps[2]
    assert misses[2].max() < min(0.03, misses[0].max())


def test_the_limit_of_example_3_21_has_a_square_root():
    assert theory.error_limit("blocks", 0.375) == pytest.approx(ndtr(-0.5))


def test_theorem_3_13_is_as_printed_for_norm_one():
    mix, c, log = theory.uniform(10**6), 0.6, np.log(10**6)
    upper, lower = theory.upper_bound_at(mix, c), theory.lower_bound_at(mix, c)
    assert (upper.budget, lower.budget) == pytest.approx((360 / log, 360 * log))
    loss = 16 * np.sqrt(2) / (0.8 * np.sqrt(log))
    assert upper.error == pytest.approx((2 * log) ** -0.5 + ndtr(loss - 0.8), rel=1e-13)
    assert lower.error == pytest.approx(ndtr(-0.8) - 1 / log)


@pytest.mark.parametrize("scale", [1, 9, 40])
def test_theorem_3_13_follows_from_the_two_general_bounds_at_any_norm(scale):
    mix = GaussianMixture(scale * theory.blocks(2**16 - 1).mean)
    for c in (0.3, 0.75, 0.9):
        upper, lower = theory.upper_bound_at(mix, c), theory.lower_bound_at(mix, c)
        assert theory.upper_bound(mix, int(upper.budget)) <= upper.error + 1e-12
        assert theory.lower_bound(mix, lower.budget) >= lower.error - 1e-12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.psi(theory.uniform(9), 1.5), "from 0 to 1"),
        (lambda: theory.psi_inverse(theory.uniform(9), np.nan), "from 0 to 1"),
        (lambda: theory.psi(GaussianMixture([1, 1], [[2, 1], [1, 2]]), 0.5), "diagonal"),
        (lambda: theory.psi(GaussianMixture([0, 0]), 0.5), "no direction"),
        (lambda: theory.upper_bound_at(theory.uniform(9), 1), "below 1"),
        (lambda: theory.lower_bound_at(theory.uniform(9), 0), "above 0"),
        (lambda: theory.psi_limit("cubes", 0.5), "uniform, spike, blocks"),
    ],
)
def test_what_section_3_3_does_not_cover_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
