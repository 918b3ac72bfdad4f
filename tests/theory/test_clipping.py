import numpy as np
import pytest
from scipy.special import ndtr

from filtrun import ClippedClassifier, theory
from filtrun.theory import clipping


def lattice_limits(nu, level, bar, steps):
    """P(Σ clip(z) ≤ bar) from both sides, by convolving terms that are rounded up or down."""
    edges, limits = np.linspace(-level, level, steps + 1), []
    size = len(nu) * steps + 1
    for up in (True, False):
        spectrum = 1
        for each in nu:
            cdf = ndtr(edges / each - each)
            mass = np.append(0, np.diff(cdf)) if up else np.append(np.diff(cdf), 0)
            mass[0], mass[-1] = mass[0] + cdf[0], mass[-1] + 1 - cdf[-1]
            spectrum = spectrum * np.fft.rfft(mass, size)
        sums = 2 * level * np.arange(size) / steps - len(nu) * level
        limits.append(np.fft.irfft(spectrum, size)[sums <= bar + 1e-12].sum())
    return limits


@pytest.mark.parametrize("terms", [2, 7, 64])
@pytest.mark.parametrize("interval", [(0.1, 0.4), (-3.3, -2.35), (0.25, 0.2501)])
def test_selbergs_polynomial_is_nowhere_below_its_interval(terms, interval):
    x = np.append(interval[0] + np.linspace(0, 1, 4001)[:-1], interval[1])
    waves = np.exp(2j * np.pi * np.outer(x, np.arange(terms)))
    values = (waves @ clipping.interval_series(*interval, terms)).real
    assert (values >= (x <= interval[1]) - 1e-12).all()
    assert values[:-1].mean() == pytest.approx(interval[1] - interval[0] + 1 / terms)


@pytest.mark.parametrize(
    ("nu", "level"),
    [
        ([1 / 3] * 9, 0.2),
        ([0.5] * 4, 0.1),  # An atom lies on the bar.
        ([3, 2, 1.5, 0.7, 0.2, 0.01], 1.0),
        ([60, 50, 0.5, 0.4, 0.3], 0.3),
        ([2.5] * 7, 3.0),
    ],
)
def test_the_bound_is_just_above_the_exact_probability(nu, level):
    low, high = lattice_limits(nu, level, 2 * level, 2**12)
    bound = clipping.clipped_error_bound(np.array(nu, float), 1, level)
    assert low <= bound < high + 0.001


def test_the_bound_is_the_classifiers_measured_error():
    mix = theory.blocks(255)
    clf = ClippedClassifier.from_mixture(mix, 2)
    measured = theory.robust_error(clf, mix, 2, rows=40_000, confidence=0.999)
    assert measured.low < clipping.clipped_error_bound(mix.u, 2, clf.clip_[0]) < measured.high


@pytest.mark.parametrize(
    ("mix", "k"),
    [
        (theory.blocks(2**18 - 1), 4),
        (theory.uniform(31), 1),
        (theory.GaussianMixture([1.25, 0.9, 0.8, 0.6]), 1),
    ],
)
def test_no_nearby_level_is_better_than_the_one_from_mixture_chooses(mix, k):
    level = ClippedClassifier.from_mixture(mix, k).clip_[0]
    errors = [clipping.clipped_error_bound(mix.u, k, level * f) for f in (1, 0.5, 0.8, 1.25, 2)]
    assert errors[0] < min(errors[1:]) + 1e-4
