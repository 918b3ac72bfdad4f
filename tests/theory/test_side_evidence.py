from functools import reduce
from itertools import combinations

import numpy as np
import pytest
from scipy.linalg import block_diag, toeplitz
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_flow
from scipy.special import ndtr

from filtrun import theory
from filtrun.theory import GaussianMixture
from filtrun.theory.asymptotics import shared_factors
from filtrun.theory.coupling import coupling_bound
from filtrun.theory.sampling import Run, seed_of
from filtrun.theory.side_evidence import (
    MeanSplit,
    balanced_level,
    flip_chances,
    hardest_split,
    independent_noise,
    plain_strengths,
)


def cell_chances(mean, loading, cuts):
    """The chance of each cell of a grid under y = 1, with the noise 1 and one factor."""
    edges = np.array([-np.inf, *cuts, np.inf])
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    total = 0
    for z, weight in zip(nodes, weights / weights.sum(), strict=True):
        columns = [np.diff(ndtr(edges - centre)) for centre in np.add(mean, z * np.array(loading))]
        total = total + weight * reduce(np.multiply.outer, columns)
    return total


def exact_optimum(chances, changeable):
    """L*(1) of the grid: half the largest flow between cells that differ in two columns at most.

    By König's theorem that is the lightest set of cells that a classifier must give up. Two such
    cells meet at a hub, which stands for the values that they share.
    """
    n, unit = chances.size, 10**9
    cells = np.indices(chances.shape).reshape(chances.ndim, -1)
    plus, minus = 2 + np.arange(n), 2 + n + np.arange(n)
    mass = np.round(chances.ravel() * unit)
    edges = [(np.zeros(n), plus, mass), (minus, np.ones(n), mass[::-1])]
    for number, pair in enumerate(combinations(changeable, 2)):
        shared = cells.copy()
        shared[list(pair)] = 0
        hubs = 2 + (2 + number) * n + np.ravel_multi_index(shared, chances.shape)
        edges += [(plus, hubs, np.full(n, unit)), (hubs, minus, np.full(n, unit))]
    tails, heads, capacity = np.hstack(edges).astype(np.int32)
    size = heads.max() + 1
    network = csr_array((capacity, (tails, heads)), shape=(size, size))
    return maximum_flow(network, 0, 1).flow_value / unit / 2


def test_the_flow_oracle_gives_the_answers_that_are_known():
    chances = cell_chances([0.9, 0.8, 0.5], [0, 0, 0], [0])
    assert exact_optimum(chances, [0, 1]) == pytest.approx(ndtr(-0.5))
    # Only opposite cells are too far apart, so the best rule keeps the two likeliest ones.
    chances = cell_chances([2, 2, 2], [0, 0, 0], [0])
    assert exact_optimum(chances, range(3)) == pytest.approx(1 - ndtr(2) ** 3)


def test_with_a_trusted_column_the_bound_is_just_below_the_exact_answer():
    nu, trusted = np.array([1.2, 1.0, 0.9, 0.8]), 0.6
    chances = cell_chances([*nu, trusted], np.zeros(5), np.linspace(-1.5, 1.5, 7))
    exact = exact_optimum(chances, changeable=range(4))
    bound = coupling_bound(nu, 1, 0.0, Run(0.001, 40_000, seed_of(0), 1), trusted=trusted)
    without_it = coupling_bound(nu, 1, 0.0, Run(0.001, 10_000, seed_of(0), 1))
    assert exact - 0.05 < bound < exact < without_it


def test_where_every_row_can_be_paired_the_trusted_evidence_keeps_its_own_error():
    bound = coupling_bound(np.full(9, 0.01), 2, 0.0, Run(0.01, 1, seed_of(0), 1), trusted=1.0)
    assert ndtr(-1) - 0.001 < bound < ndtr(-1)


@pytest.mark.parametrize("in_full", [False, True])
@pytest.mark.parametrize(
    ("mean", "loading"),
    [([1.5, 1.3, 1.2, 1.4], [0.6, 0.5, 0.7, 0.4]), ([1.6, -0.8, 1.4, -0.9], [0.7, 0.8, 0.6, 0.9])],
)
def test_the_lower_end_is_below_the_exact_answer_of_a_correlated_grid(mean, loading, in_full):
    """A classifier of the grid is one of the continuous model, so its optimum is no lower."""
    exact = exact_optimum(cell_chances(mean, loading, np.linspace(-2.5, 2.5, 9)), range(4))
    mix = theory.factor_mixture(mean, 1, loading)
    if in_full:
        mix = theory.GaussianMixture(mean, mix.covariance)
    lower = theory.optimal_error(mix, 1, rows=5000).lower
    assert mix.bayes_error + 0.1 < lower < exact


def test_every_split_adds_up_to_the_model_and_the_plain_one_keeps_the_bayes_error():
    mix = shared_factors(30, 2)
    noise, loadings = mix.dependence.noise, mix.dependence.loadings
    direction = np.random.default_rng(0).normal(size=30)
    split = MeanSplit.along(direction, mix.u, mix.dependence, noise)
    shift_of_factors = direction @ loadings
    assert split.nu * np.sqrt(noise) + loadings @ shift_of_factors == pytest.approx(mix.u)
    assert split.trusted == pytest.approx(np.linalg.norm(shift_of_factors))
    plain = MeanSplit.along(mix.dependence.solve(mix.u), mix.u, mix.dependence, noise)
    assert np.hypot(np.linalg.norm(plain.nu), plain.trusted) == pytest.approx(mix.norm)


def test_under_a_weak_factor_the_search_beats_both_obvious_splits():
    mix = shared_factors(400, 1, scale=0.05, share=0.5)
    model = (mix.u, mix.dependence, mix.dependence.noise)
    obvious = [MeanSplit.along(v, *model) for v in (np.zeros(400), mix.dependence.solve(mix.u))]
    assert hardest_split(*model, 2).separation(2) < min(s.separation(2) for s in obvious) - 0.02


def test_the_balanced_level_flips_twice_the_budget():
    nu = np.linspace(0, 0.6, 50)
    level = balanced_level(nu, 2)
    terms = nu * (nu + np.random.default_rng(0).normal(size=(20_000, 50)))
    flips = np.maximum(0, 1 - np.exp(2 * (level - terms))).mean(axis=0)
    assert flip_chances(nu, level) == pytest.approx(flips, abs=0.01)
    assert flips.sum() == pytest.approx(4, rel=0.02)


def test_the_plain_models_have_no_more_noise_in_any_direction():
    covariance = block_diag(toeplitz(0.95 ** np.arange(3)), np.eye(20))
    first, second = plain_strengths(GaussianMixture(np.ones(23), covariance))
    for strength in (first, second):
        assert -1e-12 < np.linalg.eigvalsh(covariance - np.diag(strength**-2.0))[0] < 1e-9
    assert np.linalg.norm(second) < np.linalg.norm(first) / 2


@pytest.mark.parametrize("rows", [21, 40, 400])
def test_the_search_ends_on_the_edge_of_what_the_covariance_allows(rows):
    rng = np.random.default_rng(rows)
    mix = GaussianMixture(rng.normal(size=20), np.cov(rng.normal(size=(20, rows))))
    noise = independent_noise(mix, 1)
    assert noise.min() > 0
    assert 0 <= np.linalg.eigvalsh(mix.correlation - np.diag(noise))[0] < 1e-9


def test_the_search_finds_each_blocks_own_noise():
    blocks = [rho + (1 - rho) * np.eye(10) for rho in (0.1, 0.9)]
    covariance = block_diag(*blocks, toeplitz(0.9 ** np.arange(10)))
    mean = covariance @ np.tile([0.2, -0.2], 15)
    noise = independent_noise(GaussianMixture(mean, covariance), 1)
    assert noise[:10] == pytest.approx(0.9, rel=0.02)
    assert noise[10:20] == pytest.approx(0.1, rel=0.1)


def test_the_search_finds_a_factor_models_noise_in_its_full_matrix():
    given = shared_factors(60, 3)
    noise = independent_noise(GaussianMixture(given.mean, given.covariance), 1)
    assert noise == pytest.approx(given.dependence.noise, rel=0.1)
