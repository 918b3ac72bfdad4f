from itertools import combinations, product

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.sparse import csr_array
from scipy.special import expit, logsumexp, ndtr

from filtrun.theory.coupling import Coupling, MergedColumns, StratifiedCoupling, absolute_evidence
from filtrun.theory.kernels.coupling_draws import _weight
from filtrun.theory.sampling import mean_from_below

COUPLINGS = [Coupling(2, 0.3), Coupling(2, 0.0, 0.0), Coupling(2, 0.0, -0.5, 1.0)]


def set_weights(ell, coupling):
    """log w(|A|)·Π_A g for every set A that can be drawn."""
    active, size = np.flatnonzero(ell > coupling.level), coupling.size
    log_w = coupling.slope * np.arange(size + 1)
    log_w[-1] = max(log_w[-1], 0) + coupling.bonus
    log_g = {i: np.log(_weight.py_func(ell[i] - coupling.level)) for i in active}
    sets = (A for j in range(size + 1) for A in combinations(active, j))
    return {A: log_w[len(A)] + sum(log_g[i] for i in A) for A in sets}


def draws(ell, coupling):
    """Each set's chance and R, by listing every set."""
    weights = set_weights(ell, coupling)
    total = logsumexp(list(weights.values()))
    for A, weight in weights.items():
        mirrored = np.where(np.isin(range(len(ell)), A), ell, -ell)
        back = logsumexp(list(set_weights(mirrored, coupling).values()))
        yield np.exp(weight - total), np.delete(ell, A).sum() - total + back


def kernel_values(ell, coupling):
    uniform = np.random.default_rng(1).random((len(ell), coupling.size + 1))
    return coupling.values(np.column_stack([np.zeros(len(ell)), ell]), uniform)


def discretised(nu, cuts):
    """Every row of ℓ when each column is cut into bins, and its chance under y = 1."""
    mass = [np.diff(ndtr(np.array([-np.inf, *cuts, np.inf]) - each)) for each in nu]
    bins = np.array(list(product(range(len(cuts) + 1), repeat=len(nu))))
    ell = np.column_stack([np.log(m / m[::-1])[b] for m, b in zip(mass, bins.T, strict=True)])
    return bins, ell, np.prod([m[b] for m, b in zip(mass, bins.T, strict=True)], axis=0)


def exact_optimum(bins, chance, k):
    """L*(k): half the heaviest matching of rows within 2k changes, which König's theorem equates
    with the lightest set of rows that a classifier must give up."""
    left, right = np.nonzero((bins[:, None] != bins).sum(axis=2) <= 2 * k)
    edges = np.tile(np.arange(len(left)), 2)
    incidence = csr_array((np.ones(len(edges)), (np.append(left, right + len(bins)), edges)))
    return -linprog(-np.ones(len(left)), incidence, np.append(chance, chance[::-1])).fun / 2


@pytest.mark.parametrize("scale", [0.2, 2, 60])
@pytest.mark.parametrize("coupling", [*COUPLINGS, Coupling(4, 0.1, 1.0), Coupling(5, 0.0)])
def test_the_kernel_draws_each_set_with_its_stated_chance(coupling, scale):
    ell = scale * np.array([1.7, -1.1, 0.6, 2.1, -2.9, 0.9, -0.7, 1.2, -1.3])
    chance, ratio = np.array(list(draws(ell, coupling))).T
    values = kernel_values(np.tile(ell, (20_000, 1)), coupling)
    distance = np.abs(np.log(1 / values - 1)[:, None] - np.abs(ratio))
    assert distance.min(axis=1).max() < 1e-7
    same = np.abs(np.abs(ratio)[:, None] - np.abs(ratio)) < 1e-6
    assert (distance < 1e-6).mean(axis=0) == pytest.approx(same @ chance, abs=0.012)


def test_a_huge_flipped_term_does_not_swallow_the_others():
    ell, coupling = np.array([[1e25, -0.4, 0.2, -1.5, 1e25]]), Coupling(2, 2.0)
    assert kernel_values(ell, coupling) == pytest.approx(expit(-1.7))


def test_a_large_budget_does_not_overflow_and_pairs_every_row():
    ell = 1 + np.random.default_rng(0).normal(size=(5, 1200)) * 5
    ell[np.abs(ell) < 0.25] = 0
    assert kernel_values(ell, Coupling(1200, 0.0, 0.0)) == pytest.approx(0.5)


def test_the_matching_oracle_is_the_best_of_all_classifiers():
    bins, _, chance = discretised([0.9, 0.7, 0.6, 0.8], [0])
    near = ((bins[:, None] != bins).sum(axis=2) <= 1).astype(float)
    says_one = np.arange(2**16)[:, None] >> np.arange(16) & 1
    errors = ((1 - says_one) @ near > 0) @ chance + (says_one @ near > 0) @ chance[::-1]
    assert exact_optimum(bins, chance, 1) == pytest.approx(errors.min() / 2)


@pytest.mark.parametrize(
    ("nu", "cuts"), [([1.2, 1.0, 0.9, 0.7], [-0.8, 0, 0.8]), ([0.9, 0.8, 0.7] + [0.5] * 4, [0])]
)
def test_the_bound_is_just_below_the_exact_answer_of_a_discretised_model(nu, cuts):
    bins, ell, chance = discretised(nu, cuts)
    exact, bounds = exact_optimum(bins, chance, 1), []
    rows = np.random.default_rng(0).choice(len(ell), 100_000, p=chance)
    for coupling in COUPLINGS:
        listed = [
            (p * q, r) for p, x in zip(chance, ell, strict=True) for q, r in draws(x, coupling)
        ]
        mass, ratio = np.array(listed).T
        bounds.append(mass @ np.minimum(1, np.exp(-ratio)) / 2)
        assert mass @ expit(-np.abs(ratio)) == pytest.approx(bounds[-1])
        assert kernel_values(ell[rows], coupling).mean() == pytest.approx(bounds[-1], abs=0.002)
    assert exact - 0.05 < max(bounds) <= exact + 1e-9 < 0.48


def test_a_row_and_its_partner_are_always_in_one_stratum():
    rng = np.random.default_rng(0)
    ell, uniform = MergedColumns(np.full(12, 0.4)).sample(300, 2, rng)
    assert (absolute_evidence(ell) == absolute_evidence(ell * rng.choice([-1, 1], ell.shape))).all()
    weak, (first, second, _) = absolute_evidence(ell) < 8, COUPLINGS
    expected = np.where(weak, first.values(ell, uniform), second.values(ell, uniform))
    assert 0 < weak.mean() < 1
    assert (
        StratifiedCoupling(np.array([8]), [first, second]).values(ell, uniform) == expected
    ).all()


def test_merging_weak_columns_keeps_the_law_of_the_likelihood_ratio():
    strength = np.arange(1, 2001) ** -1.0
    columns = MergedColumns.merged(strength, 0.2)
    total = columns.sample(20_000, 2, np.random.default_rng(0))[0].sum(axis=1)
    assert len(columns.nu) < 100
    assert (total.mean(), total.var()) == pytest.approx(
        np.array([2, 4]) * (strength @ strength), rel=0.03
    )


def test_the_confidence_limit_fails_no_more_often_than_its_risk_on_a_skewed_sample():
    samples = 0.5 * (np.random.default_rng(0).random((600, 200)) < 0.05)
    limits = np.array([mean_from_below(values, 0.2, stake=0.025) for values in samples])
    assert 0 < np.mean(limits > 0.025) <= 0.2
    assert mean_from_below(np.zeros(9), 0.01, 0.5) == 0
