from itertools import combinations, product

import numpy as np
import pytest

from filtrun import theory
from filtrun.theory.asymptotics import shared_factors
from filtrun.theory.bracket import ControlVariate, Screen, removal_error_bound
from filtrun.theory.factor_removal import SoftClips, factor_removers
from filtrun.theory.sampling import Run, seed_of

HUGE = 1e6


def soft(t, clips):
    t = np.clip(t, -2 * clips.levels, 2 * clips.levels)
    return clips.weights * (t - t * np.abs(t) / (4 * clips.levels))


def slope_of(t, clips):
    return clips.weights * np.maximum(1 - np.abs(t) / (2 * clips.levels), 0)


def classify(remover, X):
    """The classifier by its definition: each row's score and ẑ, solved to convergence."""
    B, Q, psi = remover.estimator.loadings, remover.estimator.prior, remover.estimator.clips
    rows = X * remover.scale
    z = np.zeros((len(X), len(Q)))
    outer = np.einsum("ij,ik->ijk", B, B).reshape(len(B), -1)
    for _ in range(500):
        residuals = rows - z @ B.T
        imbalance = soft(residuals, psi) @ B - z @ Q
        if np.abs(imbalance).max() < 1e-9:
            return soft(residuals, remover.terms).sum(axis=1) + z @ remover.factor_weights, z
        # Reweighted least squares always descends.
        size = np.abs(residuals) + 1e-12
        matrices = Q + ((soft(size, psi) / size) @ outer).reshape(-1, *Q.shape)
        z = z + np.linalg.solve(matrices, imbalance[..., None])[..., 0]
    raise AssertionError("The estimate did not converge.")


def attacked(remover, X, budget):
    """Change one column after another: the one that takes most, its pull on ẑ included."""
    estimator, X = remover.estimator, X.copy()
    B, each_row = estimator.loadings, np.arange(len(X))
    for _ in range(budget):
        residuals = X * remover.scale - classify(remover, X)[1] @ B.T
        hessian = estimator.prior + (B.T * slope_of(residuals, estimator.clips)[:, None]) @ B
        slopes = slope_of(residuals, remover.terms)
        beta = np.linalg.solve(hessian, (remover.factor_weights - slopes @ B)[..., None])[..., 0]
        beta = beta @ B.T
        now = soft(residuals, remover.terms)
        now += beta * soft(residuals, estimator.clips)
        at_infinity = soft(HUGE, remover.terms) + beta * soft(HUGE, estimator.clips)
        column = np.argmax(now + np.abs(at_infinity), axis=1)
        X[each_row, column] = -HUGE * np.sign(at_infinity[each_row, column])
    return X


def positive_rows(mix, rows, seed=0):
    X, y = mix.sample(rows, seed)
    return X * y[:, None]


def uneven(d, factors, seed):
    rng = np.random.default_rng(seed)
    loadings = rng.standard_t(3, size=(d, factors)) * rng.lognormal(size=factors)
    mean = rng.standard_t(3, size=d) * 2 / np.sqrt(d) + loadings[:, 0] / 2
    return theory.factor_mixture(mean, rng.lognormal(size=d), loadings)


def test_a_soft_clip_stays_above_the_parabola_of_its_least_curvature():
    clips = SoftClips(np.array([0.8, -1.5]), np.array([0.7, 0.2]))
    t = np.linspace(-3, 3, 241)[:, None] * np.ones(2)
    values, slopes = clips.at(t)
    assert values == pytest.approx(soft(t, clips))
    assert slopes == pytest.approx((soft(t + 1e-7, clips) - values) / 1e-7, abs=1e-5)
    for reach in (0.05, 0.5):
        curvature = clips.least_curvature(t, reach)
        for step in np.linspace(-reach, reach, 21):
            parabola = values + slopes * step + curvature * step**2 / 2
            assert (soft(t + step, clips) >= parabola - 1e-12).all()


@pytest.mark.parametrize(
    ("mix", "budget", "values"),
    [
        (shared_factors(40, 1), 1, [-HUGE, -2, -1, -0.3, 0.3, 1, 2, HUGE]),
        (uneven(30, 2, seed=0), 1, [-HUGE, -2, -1, -0.3, 0.3, 1, 2, HUGE]),
        (uneven(14, 1, seed=1), 2, [-HUGE, 0, HUGE]),
        (shared_factors(16, 2, scale=0.3, share=0.9), 2, [-HUGE, HUGE]),
    ],
)
def test_no_change_of_a_small_row_beats_the_certificate_or_leaves_the_radius(mix, budget, values):
    *_, remover = factor_removers(mix, budget)
    estimator, X = remover.estimator, positive_rows(mix, 12)
    _, worst = remover.margins(X, budget)
    anchor = estimator.approximate(X * remover.scale)
    psi, slope = estimator.clips.at(estimator.residuals(X * remover.scale, anchor))
    radius = estimator.radius(slope, estimator.imbalance(psi, anchor), budget)
    changes = list(product(combinations(range(mix.dim), budget), product(values, repeat=budget)))
    for row in range(len(X)):
        changed = np.tile(X[row], (len(changes), 1))
        for copy, (columns, written) in zip(changed, changes, strict=True):
            copy[list(columns)] = written
        scores, factors = classify(remover, changed)
        assert scores.min() >= worst[row]
        assert np.linalg.norm(factors - anchor[row], axis=1).max() <= radius[row]


@pytest.mark.parametrize(
    ("mix", "slack"), [(shared_factors(400, 3), 0.01), (uneven(300, 5, seed=2), 0.3)]
)
def test_a_real_attack_comes_close_to_the_certificate_and_never_beats_it(mix, slack):
    *_, remover = factor_removers(mix, 2)
    X = positive_rows(mix, 150)
    changed = attacked(remover, X, 2)
    scores, _ = classify(remover, changed)
    _, worst = remover.margins(X, 2)
    assert (changed != X).sum(axis=1).max() == 2
    assert (scores >= worst).all()
    assert np.mean(scores - worst) < slack * scores.std()


def test_the_error_that_an_attack_reaches_agrees_with_the_bracket():
    mix = shared_factors(100, 2)
    bracket = theory.optimal_error(mix, 1, rows=5000)
    X = positive_rows(mix, 1500, seed=1)
    remover = next(factor_removers(mix, 1))
    scores, _ = classify(remover, attacked(remover, X, 1))
    reached = theory.Estimate.of_share(np.count_nonzero(scores <= 0), len(X), confidence=0.99)
    assert bracket.lower < reached.high
    assert reached.low < bracket.upper < 0.3


def test_a_misleading_tuning_sample_cannot_make_the_measured_error_too_low():
    mix = shared_factors(60, 1)
    remover = next(factor_removers(mix, 1))
    X = positive_rows(mix, 20_000)
    _, worst = remover.margins(X, 1)
    truth = np.mean(worst <= 0)
    # These margins say that hardly any row fails, so the screen passes most of those that do.
    run = Run(0.01, 20_000, seed_of(1), 1)
    assert truth < removal_error_bound(mix, remover, 1, X[:500], worst[:500] + 1, run)

    run = Run(0.001, 20_000, seed_of(1), 1)
    assert truth < removal_error_bound(mix, remover, 1, X[:500], worst[:500], run) < truth + 0.02

    careless = Screen(low=-np.inf, high=-np.inf, check_chance=0.5)
    losses = careless.losses(remover, X, 1, np.random.default_rng(0))
    assert losses.mean() == pytest.approx(truth, abs=0.01)
    control = ControlVariate.fitted(mix, remover.linear_weights, X[:500], worst[:500])
    assert control.chances(X).mean() == pytest.approx(control.mean, abs=0.007)
