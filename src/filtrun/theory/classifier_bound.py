"""The upper end of the bracket for correlated columns: the robust error of a tuned classifier.

Two kinds compete on a tuning sample. One clips each weighted column, and the other removes the
shared factors first. The winner is measured on fresh rows, which tuning has not seen.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg

from filtrun.arrays import Array
from filtrun.theory.confidence import share_from_above
from filtrun.theory.covariances import Covariance, FactorCovariance
from filtrun.theory.factor_estimation import FactorEstimator
from filtrun.theory.factor_removal import FactorRemover
from filtrun.theory.filtration import nested_sets
from filtrun.theory.mixture import GaussianMixture
from filtrun.theory.noise_search import SINGULAR
from filtrun.theory.removal_error import RemovalTrial
from filtrun.theory.sampling import Run, in_chunks
from filtrun.theory.side_evidence import balanced_level, hardest_split
from filtrun.theory.soft_clips import SoftClips
from filtrun.theory.tuning import Margins, TermSample, most_robust, smoothed_errors

# A sample's size is a number of cells, and wide rows get more cells so as to keep enough rows.
_TUNING_CELLS = 2**21
_MOST_TUNING_CELLS = 2**24
_TUNING_ROWS = (500, 20_000)
# Certificates are slow, so the candidates are compared on no more of the tuning rows than this.
_CONTEST_ROWS = 4000
_REPORT_CELLS = 2**27
_MOST_REPORT_CELLS = 2**29
_REPORT_ROWS = (20_000, 200_000)
# Under a full Σ a row takes d² products to draw, and a sample may take this many.
_REPORT_PRODUCTS = 2**35
_LEAST_FULL_ROWS = 2000

# Tuning is in float32, where sums of terms must not overflow.
_LARGEST = 1e30
# Makes a column with the mean 0 count as the weakest one, since it can cancel another's noise.
_FAINTEST = 1e-300
# The search over F ends after this many sets in a row have brought no gain.
_PATIENCE = 3
# A margin within this share of the terms' whole range may be a tie that rounding has hidden.
_ROUNDING = 1e-9

# The certificate takes d·r² products a row, and keeps a table of half that size.
_MOST_FACTORS = 32
_MOST_FACTOR_PRODUCTS = 2**27
# Factors are tried from the strongest down, in steps of this ratio of their variances, while they
# add at least this multiple of the noise to their direction.
_FACTOR_RATIO = 4
_WEAKEST_FACTOR = 0.25
# A soft clip does best with this multiple of the hard clip's slope, and this share of its height.
_STEEPNESS = 1.35
_HEIGHT_SHARE = 0.9
# A term's level, in standard deviations of its column, stays within this range.
_LEVELS = (0.3, 100.0)
# A sharp bend loses much when ẑ moves. So a level is widened by each of these multiples of the
# distance that the adversary can move the column's residual.
_WIDENINGS = (3, 1)


@dataclass(frozen=True)
class Clipper:
    """The clipped classifier: the sign of Σ clip(wᵢxᵢ, −level, level)."""

    weights: Array
    level: float

    def margins(self, X: Array, budget: int) -> Margins:
        """Each row's score, and its lowest score under any `budget` changes."""
        return TermSample(X * self.weights, np.zeros(len(X))).clipped(budget, self.level)


def classifier_bound(mix: GaussianMixture, budget: int, run: Run) -> float:
    """A number above L*(k), except with the probability `run.risk`."""
    tuning_seed, report_seed = run.seed.spawn(2)
    tuning_rows = _sample_size(mix.dim, _TUNING_CELLS, _MOST_TUNING_CELLS, _TUNING_ROWS)
    X, y = mix.sample(tuning_rows, np.random.default_rng(tuning_seed))
    X *= y[:, None]  # Both classifiers are odd functions, so every row may have the label 1.
    classes = ((y > 0).astype(np.intp), np.ones(len(y)))
    candidates: list[Clipper | FactorRemover] = [_tuned_clipper(mix, budget, X, classes)]
    candidates += factor_removers(mix, budget)
    X = X[:_CONTEST_ROWS]
    worst = np.array([each.margins(X, budget)[1] for each in candidates])
    winner = int(smoothed_errors(worst, np.ones(len(X))).argmin())
    best = candidates[winner]

    rows = run.rows or _report_rows(mix)
    if isinstance(best, Clipper):
        count = partial(_count_failures, mix, best, budget)
        failures = in_chunks(count, rows, mix.dim, report_seed, run.n_jobs).sum()
        return share_from_above(int(failures), rows, run.risk)
    trial = RemovalTrial(mix, best, budget, X, worst[winner])
    return trial.error_from_above(run.risk, rows, report_seed, run.n_jobs)


def factor_removers(mix: GaussianMixture, budget: int) -> Iterator[FactorRemover]:
    """Classifiers that remove more and more of the factors. Their weights suit the true Σ."""
    correlation = mix.dependence
    assert correlation is not None
    if mix.zeta_min <= SINGULAR:
        return
    noise, loadings = _leading_factors(correlation)
    split = hardest_split(mix.u, correlation, noise, budget)
    # Where the adversary can wipe out the terms, a height near 0 leaves the factors to decide.
    height = _HEIGHT_SHARE * balanced_level(np.abs(split.nu), budget) or _ROUNDING * mix.norm
    scale = 1 / (mix.sigma * np.sqrt(noise))
    direction = split.direction * np.sqrt(noise)
    for count in _factor_counts(np.square(loadings).sum(axis=0)):
        estimator = FactorEstimator.balanced(loadings[:, :count])
        factor_weights = direction @ estimator.loadings
        reach = estimator.pull(budget) * estimator.sizes
        for widening in _WIDENINGS:
            terms = _soft_terms(split.nu, height, widening * reach)
            yield FactorRemover(scale, estimator, terms, factor_weights, direction * scale)


def _soft_terms(nu: Array, height: float, widening: Array) -> SoftClips:
    """Soft versions of the terms clip(νᵢ·residualᵢ), none of which passes ±`height`."""
    lowest, highest = _LEVELS
    slopes = _STEEPNESS * nu
    weights = slopes / np.hypot(1, slopes * np.hypot(lowest, widening) / height)
    return SoftClips(weights, height / np.maximum(np.abs(weights), height / highest))


def _leading_factors(correlation: Covariance) -> tuple[Array, Array]:
    """Each column's own noise, and orthogonal loadings in units of it, strongest first.

    For a full Σ, the noise is a column's variance given all the others. That is close to the truth
    when a few factors explain the correlation. The certificate holds whether they do or not.
    """
    d = len(correlation.inverse_diagonal)
    most = min(_MOST_FACTORS, d, int(np.sqrt(_MOST_FACTOR_PRODUCTS / d)))
    if isinstance(correlation, FactorCovariance):
        noise = correlation.noise
        in_noise_units = correlation.loadings / np.sqrt(noise)[:, None]
        vectors, sizes, _ = np.linalg.svd(in_noise_units, full_matrices=False)
        return noise, (vectors * sizes)[:, :most]
    noise = 1 / correlation.inverse_diagonal
    matrix = correlation.scaled(1 / np.sqrt(noise)).matrix
    values, vectors = linalg.eigh(matrix, subset_by_index=(d - most, d - 1))
    return noise, (vectors * np.sqrt(np.maximum(values - 1, 0)))[:, ::-1]


def _factor_counts(variances: Array) -> list[int]:
    """How many of the factors to try, given their descending variances."""
    counts = set()
    bar = variances[0]
    while bar > _WEAKEST_FACTOR:
        bar = max(bar / _FACTOR_RATIO, _WEAKEST_FACTOR)
        counts.add(int(np.count_nonzero(variances > bar)))
    return sorted(counts)


def _tuned_clipper(
    mix: GaussianMixture, budget: int, X: Array, classes: tuple[Array, Array]
) -> Clipper:
    """The most robust w and c, among w = Σ_F⁻¹μ_F for nested F and the w of a diagonal Σ."""

    def weightings() -> Iterator[Array]:
        yield mix.u / mix.sigma
        yield from map(mix.solve, nested_sets(np.abs(mix.u) + _FAINTEST, budget))

    def tuned(weights: Array) -> tuple[Clipper, Margins]:
        terms = np.clip(X * weights, -_LARGEST, _LARGEST).astype(np.float32)
        sample = TermSample(terms, np.zeros(len(X)))
        level = sample.best_level(budget, *classes)
        # The terms are clipped at a float32 level, and the worst change must use the same number.
        return Clipper(weights, float(np.float32(level))), sample.clipped(budget, level)

    tried = map(tuned, weightings())
    best, _ = most_robust(tried, lambda pair: pair[1], *classes, patience=_PATIENCE)
    return best


def _sample_size(d: int, cells: int, most_cells: int, rows: tuple[int, int]) -> int:
    """Rows for about `cells` cells, within the range `rows` as far as `most_cells` allows."""
    return int(min(np.clip(cells // d, *rows), most_cells // d))


def _report_rows(mix: GaussianMixture) -> int:
    if isinstance(mix.dependence, FactorCovariance):
        return _sample_size(mix.dim, _REPORT_CELLS, _MOST_REPORT_CELLS, _REPORT_ROWS)
    return int(np.clip(_REPORT_PRODUCTS // mix.dim**2, _LEAST_FULL_ROWS, _REPORT_ROWS[1]))


def _count_failures(
    mix: GaussianMixture, clipper: Clipper, budget: int, rows: int, rng: np.random.Generator
) -> int:
    X, y = mix.sample(rows, rng)
    _, worst = clipper.margins(X * y[:, None], budget)
    # Rounding must not turn a tie, which is common once every term is clipped, into a win.
    won = worst > _ROUNDING * clipper.level * mix.dim
    return int(np.count_nonzero(~won))
