"""The searches for F and the clip level, against those that try one setting at a time."""

from functools import partial

import numpy as np
import pytest
from scipy.special import expit

from filtrun import FilTrunClassifier, theory
from filtrun.theory.bounds import nested_sets
from filtrun.theory.tuning import TermSample, keep_by_error, most_robust

sizes = pytest.mark.parametrize(
    ("rows", "units", "budget"),
    [(48, 5, 2), (101, 40, 1), (200, 150, 9), (70, 300, 40), (40, 400, 130)],
)


def sample(rows, units, seed):
    """Terms of very unequal strengths, some of them 0, with the rows' sides and weights."""
    rng = np.random.default_rng(seed)
    strength = rng.lognormal(-1, 0.8, units) * (rng.random(units) < 0.9)
    evidence = (strength * (strength + rng.normal(size=(rows, units)))).astype(np.float32)
    side = (np.arange(rows) % 3 == 0).astype(np.intp)
    return TermSample(evidence, 0.3 * (2 * side - 1)), strength, side, 1.0 + side


def plain_choice(settings, margins, side, weight):
    clean, worst = np.stack([margins(setting) for setting in settings], axis=1)
    leads = (clean > 0) @ (0.5 / np.bincount(side)[side]) - 0.5
    errors = expit(-worst / (0.15 * worst.std(axis=1, keepdims=True) + 1e-30)) @ weight
    useful = leads >= min(0.8 * leads.max(), leads.max())
    return settings[np.where(useful, errors, np.inf).argmin()]


def plain_level(terms, budget, side, weight):
    low, high = np.quantile(np.abs(terms.evidence[terms.evidence != 0]), [0.25, 0.999])
    levels = terms.levels()
    if terms.evidence.size < 2**14:  # Past that, the quantiles come from some of the rows.
        np.testing.assert_allclose(levels, np.geomspace(high, max(low, high / 1024), 12), 1e-5)
    if not budget:
        return levels[0]
    margins = partial(terms.clipped, budget)
    coarse = plain_choice(levels, margins, side, weight)
    nearby = coarse * (levels[1] / levels[0]) ** np.array([0, -1 / 3, 1 / 3])
    return plain_choice(nearby, margins, side, weight)


@sizes
def test_the_level_is_that_of_the_plain_search(rows, units, budget):
    for seed in range(8):
        terms, _, side, weight = sample(rows, units, seed)
        for changes in (0, budget):
            found = terms.best_level(changes, side, weight)
            assert found == pytest.approx(plain_level(terms, changes, side, weight), rel=1e-5)


@sizes
def test_the_set_is_that_of_the_plain_search(rows, units, budget):
    for seed in range(8):
        terms, strength, side, weight = sample(rows, units, seed)

        def margins(kept, terms=terms):
            cut = min(budget, (kept.sum() - 1) // 2)
            return TermSample(terms.evidence[:, kept], terms.base).truncated(cut)

        sets = list(nested_sets(strength, budget))
        expected = plain_choice(sets, margins, side, weight)
        np.testing.assert_array_equal(most_robust(sets, margins, side, weight), expected)
        found = terms.best_set(strength, budget, side, weight)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(("d", "k"), [(31, 1), (255, 1), (255, 2), (511, 3)])
def test_the_calculated_f_is_as_robust_as_any_measured_one(d, k):
    nu = theory.blocks(d).u
    z = (nu * (nu + np.random.default_rng(0).normal(size=(8000, d)))).astype(np.float32)

    def error(F):
        return np.mean(TermSample(z[:, F], np.zeros(len(z))).truncated(k)[1] <= 0)

    best = min(map(error, nested_sets(nu, k)))
    assert error(keep_by_error(nu, k)) < best + 0.008


def test_from_mixture_finds_the_spike_at_any_size():
    kept = FilTrunClassifier.from_mixture(theory.spike(2**16), 16).keep_[0]
    assert np.flatnonzero(~kept).tolist() == [0]


def test_tuning_passes_over_a_setting_that_is_robust_by_being_useless():
    side = np.arange(100) % 2
    constant = 2.0 * side - 1
    useful = np.ones(100), np.where(np.arange(100) < 60, -1.0, 1.0)
    margins = {"constant": (constant, constant), "useful": useful}
    assert most_robust(margins, margins.get, side, np.ones(100)) == "useful"
