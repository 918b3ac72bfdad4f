from itertools import product

import numpy as np
import pytest

from filtrun import FilTrunClassifier, theory
from filtrun.theory import filtration
from filtrun.theory.tuning import TermSample, most_robust


@pytest.mark.parametrize("seed", range(6))
def test_no_set_at_all_beats_the_nested_one_that_minimises_corollary_3_5(seed):
    nu = np.random.default_rng(seed).lognormal(size=9) * [0.1, 5][seed % 2]
    nu[4] = 0

    def argument(F):
        return filtration.bound_argument(np.linalg.norm(nu[F]), nu[F].max(), nu[F].max(), 1, 9)

    sets = [np.array(F) for F in product([False, True], repeat=9)]
    best = max(argument(F) for F in sets if np.count_nonzero(nu[F]) > 2)
    assert argument(filtration.keep_by_bound(nu, 1)) == pytest.approx(best)


def test_example_3_7_drops_its_first_column_unless_the_budget_is_zero():
    for d in (4, 50, 1023):
        assert np.flatnonzero(~filtration.keep_by_bound(theory.spike(d).u, 1)).tolist() == [0]
        assert filtration.keep_by_bound(theory.spike(d).u, 0).all()


def test_the_rule_of_remark_3_15_starts_at_r_and_may_have_no_set_to_offer():
    r = np.ceil(np.log(700) * np.sqrt(700))
    assert filtration.keep_by_rule(theory.uniform(700).u, 1).sum() == 700 - r + 1
    with pytest.raises(ValueError, match="leaves 7 columns"):
        FilTrunClassifier.from_mixture(theory.uniform(700), 4, keep="rule")
    with pytest.raises(ValueError, match="leaves 0 columns"):
        filtration.keep_by_rule(theory.uniform(700).u, 5)


@pytest.mark.parametrize(("d", "k"), [(31, 1), (255, 1), (255, 2), (511, 3)])
def test_the_calculated_f_is_as_robust_as_any_measured_one(d, k):
    nu = theory.blocks(d).u
    z = (nu * (nu + np.random.default_rng(0).normal(size=(8000, d)))).astype(np.float32)

    def error(F):
        return np.mean(TermSample(z[:, F], np.zeros(len(z))).truncated(k)[1] <= 0)

    best = min(map(error, filtration.nested_sets(nu, k)))
    assert error(filtration.keep_by_error(nu, k)) < best + 0.008


def test_from_mixture_finds_the_spike_at_any_size():
    kept = FilTrunClassifier.from_mixture(theory.spike(2**16), 16).keep_[0]
    assert np.flatnonzero(~kept).tolist() == [0]


def test_tuning_passes_over_a_setting_that_is_robust_by_being_useless():
    side = np.arange(100) % 2
    constant = 2.0 * side - 1
    useful = np.ones(100), np.where(np.arange(100) < 60, -1.0, 1.0)
    margins = {"constant": (constant, constant), "useful": useful}
    assert most_robust(margins, margins.get, side, np.ones(100)) == "useful"
