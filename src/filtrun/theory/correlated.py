"""The two ends of the bracket under a full covariance."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from filtrun.arrays import Array
from filtrun.theory.confidence import share_from_above
from filtrun.theory.filtration import nested_sets
from filtrun.theory.mixture import GaussianMixture
from filtrun.theory.sampling import in_chunks
from filtrun.theory.tuning import TermSample, most_robust

_TUNING_CELLS = 2**21
_REPORT_PRODUCTS = 2**35
# Tuning is in float32, where sums of terms must not overflow.
_LARGEST = 1e30


def easier_models(mix: GaussianMixture) -> Iterator[Array]:
    """|ν| for diagonal covariances D ⪯ Σ, whose optimal errors are no higher (Lemma D.1).

    One is a multiple of the columns' variances. The other is a multiple of their variances given
    all other columns, which is closer when only some columns are strongly correlated.
    """
    assert mix.correlation is not None
    yield np.abs(mix.u) / np.sqrt(mix.zeta_min)
    if mix.zeta_min > 1e-10:
        scale = np.sqrt(np.diag(np.linalg.inv(mix.correlation)))
        values = np.linalg.eigvalsh(mix.correlation * np.outer(scale, scale))
        if (least := values[0] - mix.dim * np.finfo(float).eps * values[-1]) > 0:
            yield np.abs(mix.u) * scale / np.sqrt(least)


def sampled_upper_bound(
    mix: GaussianMixture,
    budget: int,
    risk: float,
    rows: int | None,
    seed: np.random.SeedSequence,
    n_jobs: int | None,
) -> float:
    """A tuned clipped classifier's robust error on fresh rows, by Clopper and Pearson's limit."""
    tuning, reporting = seed.spawn(2)
    weights, level = _tuned(mix, budget, np.random.default_rng(tuning))
    rows = rows or int(np.clip(_REPORT_PRODUCTS // mix.dim**2, 2000, 200_000))
    draw = partial(_errors, mix, weights, budget, level)
    wrong = int(in_chunks(draw, rows, mix.dim, reporting, n_jobs).sum())
    return share_from_above(wrong, rows, risk)


def _tuned(mix: GaussianMixture, k: int, rng: np.random.Generator) -> tuple[Array, float]:
    """The most robust w and c, among w = Σ_F⁻¹μ_F for nested F and the w of a diagonal Σ."""
    X, y = mix.sample(int(np.clip(_TUNING_CELLS // mix.dim, 500, 20_000)), rng)
    X *= y[:, None]
    sample = ((y > 0).astype(np.intp), np.ones(len(y)))

    def weights() -> Iterator[Array]:
        yield mix.u / mix.sigma
        # A column with the mean 0 can cancel another's noise, so it counts as the weakest.
        yield from map(mix.solve, nested_sets(np.abs(mix.u) + 1e-300, k))

    def trial(w: Array) -> TermSample:
        return TermSample(np.clip(X * w, -_LARGEST, _LARGEST).astype(np.float32), np.zeros(len(X)))

    settings = ((w, trial(w).best_level(k, *sample)) for w in weights())
    w, level = most_robust(settings, lambda s: trial(s[0]).clipped(k, s[1]), *sample, patience=3)
    return w, float(np.float32(level))


def _errors(
    mix: GaussianMixture, w: Array, k: int, level: float, rows: int, rng: np.random.Generator
) -> int:
    X, y = mix.sample(rows, rng)
    worst = TermSample(X * w * y[:, None], np.zeros(rows)).clipped(k, level)[1]
    # Rounding must not turn a tie, which is common once every term is clipped, into a win.
    return int(np.count_nonzero(~(worst > 1e-9 * level * mix.dim)))
