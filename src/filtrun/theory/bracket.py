"""The lowest robust error that any classifier can have, pinned from both sides.

For correlated columns, the upper end is the robust error of a tuned classifier. Two kinds compete
on a tuning sample: one clips each weighted column, and the other removes the shared factors first.
The winner is measured on fresh rows, which tuning has not seen.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import ndtr

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.data.batching import thread_count
from filtrun.theory.bounds import lower_bound, nested_sets, upper_bound
from filtrun.theory.clipping import best_level, clipped_error_bound
from filtrun.theory.coupling import coupling_bound
from filtrun.theory.factor_removal import FactorRemover, factor_removers
from filtrun.theory.mixture import FactorCovariance, GaussianMixture
from filtrun.theory.sampling import (
    Run,
    best_stake,
    check_run,
    in_chunks,
    mean_from_below,
    seed_of,
    share_from_above,
)
from filtrun.theory.side_evidence import (
    balanced_level,
    hardest_split,
    independent_noise,
    plain_strengths,
)
from filtrun.theory.tuning import Margins, TermSample, most_robust, smoothed_errors

# The coupling keeps one number for each row.
_MOST_ROWS = 10**7
_FOUR_PLACES = 1e4
# Under correlation three samples can each make the bracket wrong, and they share the risk so. The
# bound with side evidence varies least from row to row, so a small share costs it little.
_UPPER_RISK = 0.4
_PLAIN_RISK = 0.5
_SPLIT_RISK = 0.1
# The upper end's margin is larger than this, so a tighter lower end would not repay its time.
_SPLIT_MARGIN = 0.002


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


# Fits to the tuning rows leave out the tails beyond these quantiles.
_QUANTILES = (0.005, 0.995)
# The chance of a spot check is this over the root of the sample's size, and at least the second
# number. Rarer checks would weigh too much for the confidence limit to stay tight.
_CHECK_SCALE = 15
_LEAST_CHECK_CHANCE = 0.05


@dataclass(frozen=True)
class Bracket:
    """Two numbers between which the optimal robust error L*(k) lies.

    Attributes
    ----------
    lower : float
        No classifier has a robust error below this.
    upper : float
        Some classifier has a robust error of this or less.
    confidence : float
        Both statements hold with at least this probability, over the samples that were drawn.

    Examples
    --------
    >>> from filtrun import theory
    >>> bracket = theory.Bracket(0.25, 0.28125, confidence=0.99)
    >>> bracket
    Bracket(0.2500 to 0.2813, confidence 0.99)
    >>> bracket.width
    0.03125
    """

    lower: float
    upper: float
    confidence: float

    @property
    def width(self) -> float:
        """The distance between the two ends."""
        return self.upper - self.lower

    def __repr__(self) -> str:
        low, high = self.rounded()
        return f"Bracket({low:.4f} to {high:.4f}, confidence {self.confidence:g})"

    def rounded(self) -> tuple[float, float]:
        """The two ends to four places, rounded outwards so that they still hold.

        Returns
        -------
        lower, upper : float
        """
        lower = np.floor(self.lower * _FOUR_PLACES) / _FOUR_PLACES
        upper = np.ceil(self.upper * _FOUR_PLACES) / _FOUR_PLACES
        return float(lower), float(upper)


def optimal_error(
    mix: GaussianMixture,
    budget: int,
    *,
    rows: int | None = None,
    confidence: float = 0.99,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> Bracket:
    """A bracket on L*(k) of (2.2), never looser than the paper's bounds, the Bayes error or ½.

    The upper end is the robust error of a classifier that clips each column's term. Where columns
    share factors, it removes those first. The lower end comes from a coupling, which pairs rows of
    the two classes that the adversary can make alike. Whatever is sampled is tuned on one sample
    and measured on another.

    The bracket is narrow for a diagonal Σ, and where a few factors explain the correlation.

    Parameters
    ----------
    mix : GaussianMixture
        The model.
    budget : int
        k, the number of changed columns. It must be below d / 2.
    rows : int, optional
        How many rows each end is measured on. The default aims at a confidence margin of 0.001 for
        a diagonal Σ, and a few times that otherwise, within a limit on the work.
    confidence : float
        The probability that the bracket holds. It is kept at every sample size.
    random_state : int, Generator or None
        The seed of the samples.
    n_jobs : int or None
        The number of workers. None takes every core. The result does not depend on it.

    Returns
    -------
    Bracket
        The two ends, with their confidence margins included.

    Examples
    --------
    >>> from filtrun import theory
    >>> bracket = theory.optimal_error(theory.uniform(255), budget=2, rows=20_000)
    >>> round(bracket.lower, 2), round(bracket.upper, 2)
    (0.27, 0.27)
    """
    budget = limits.check_budget(budget, mix.dim)
    check_run(rows, confidence, _MOST_ROWS)
    thread_count(n_jobs)
    if not budget or not mix.norm:
        return Bracket(mix.bayes_error, mix.bayes_error, confidence)
    if mix.is_diagonal and np.count_nonzero(mix.u) <= 2 * budget:
        return Bracket(0.5, 0.5, confidence)  # Flipping those columns pairs every row.

    upper_seed, plain_seed, split_seed = seed_of(random_state).spawn(3)
    risk = 1 - confidence
    lower = max(mix.bayes_error, lower_bound(mix, budget))
    if mix.is_diagonal:
        plain_run = Run(risk, rows, plain_seed, n_jobs)
        lower, upper = _diagonal_bounds([np.abs(mix.u)], budget, lower, plain_run)
    else:
        split_run = Run(_SPLIT_RISK * risk, rows, split_seed, n_jobs)
        lower = max(lower, _split_bound(mix, budget, split_run))
        plain_run = Run(_PLAIN_RISK * risk, rows, plain_seed, n_jobs)
        lower, _ = _diagonal_bounds(list(plain_strengths(mix)), budget, lower, plain_run)
        upper = classifier_bound(mix, budget, Run(_UPPER_RISK * risk, rows, upper_seed, n_jobs))

    upper = min(upper, 0.5)
    if upper > _least_upper_bound(mix, budget):
        upper = min(upper, upper_bound(mix, budget))
    upper = max(upper, mix.bayes_error)
    return Bracket(min(lower, upper), upper, confidence)


def _diagonal_bounds(
    strengths: list[Array], budget: int, lower: float, run: Run
) -> tuple[float, float]:
    """For the hardest of some diagonal models: `lower` or a higher bound, and the clipped error."""
    models = [(strength, best_level(strength, budget)) for strength in strengths]
    errors = [clipped_error_bound(strength, budget, level) for strength, level in models]
    strength, level = models[np.argmax(errors)]
    if max(errors) > lower:  # The coupling bound is below the clipped error.
        lower = max(lower, coupling_bound(strength, budget, level, run))
    return lower, max(errors)


def _split_bound(mix: GaussianMixture, budget: int, run: Run) -> float:
    """The coupling bound with trusted side evidence, or 0 if Σ is too close to singular for it."""
    assert mix.dependence is not None
    noise = independent_noise(mix, budget)
    if noise is None:
        return 0.0
    split = hardest_split(mix.u, mix.dependence, noise, budget)
    strength = np.abs(split.nu)
    level = balanced_level(strength, budget)
    return coupling_bound(strength, budget, level, run, trusted=split.trusted, margin=_SPLIT_MARGIN)


def _least_upper_bound(mix: GaussianMixture, budget: int) -> float:
    """What Theorem 3.2 cannot go below for any F. Under correlation the search for F is slow."""
    tail = np.sqrt(2 * np.log(mix.dim))
    return float(1 / tail + ndtr(16 * budget * tail / np.sqrt(mix.dim) - mix.norm))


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
    report = replace(run, rows=rows, seed=report_seed)
    return removal_error_bound(mix, best, budget, X, worst[winner], report)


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


@dataclass(frozen=True)
class ControlVariate:
    """The chance Φ(offset + directionᵀx) that a row fails, whose `mean` is known exactly.

    Only the failures' difference from it has to be measured.
    """

    direction: Array
    offset: float
    mean: float

    @classmethod
    def fitted(cls, mix: GaussianMixture, weights: Array, X: Array, worst: Array) -> Self:
        """From a line through the worst margins, against the linear score wᵀx."""
        assert mix.dependence is not None
        score = X @ weights
        worst = np.clip(worst, *np.quantile(worst, _QUANTILES))
        slope = np.cov(score, worst, ddof=0)[0, 1] / (score.var() or 1.0)
        rest = worst - slope * score
        scatter = rest.std() or 1.0
        direction = -slope * weights / scatter
        offset = -rest.mean() / scatter
        standardised = direction * mix.sigma
        variance = standardised @ mix.dependence.times(standardised)
        mean = ndtr((offset + direction @ mix.mean) / np.sqrt(1 + variance))
        return cls(direction, float(offset), float(mean))

    def chances(self, X: Array) -> Array:
        """Its value for each row."""
        return ndtr(self.offset + X @ self.direction)


@dataclass(frozen=True)
class Screen:
    """Decides by a rough score which rows are worth a certificate.

    Attributes
    ----------
    low : float
        A row below this counts as a failure, unseen.
    high : float
        A row above this gets only a spot check. The rows in between are all certified.
    check_chance : float
        The chance of a spot check. A failure that one finds counts 1 over this many times.
    """

    low: float
    high: float
    check_chance: float

    @classmethod
    def fitted(cls, rough: Array, worst: Array, rows: int) -> Self:
        """The screen for a sample of `rows`, from the tuning rows' scores and worst margins."""
        low, high = np.quantile(rough - worst, _QUANTILES)
        chance = np.clip(_CHECK_SCALE / np.sqrt(rows), _LEAST_CHECK_CHANCE, 1)
        # A failure above the screen is costly, so that side gets half as much room again.
        return cls(float(low), float(high + (high - low) / 2), float(chance))

    def losses(
        self, remover: FactorRemover, X: Array, budget: int, rng: np.random.Generator
    ) -> Array:
        """For each row, a number whose mean is at least 1 if it fails, and which is 0 or more."""
        rough = remover.rough_scores(X)
        chance = np.where(rough > self.high, self.check_chance, 1.0)
        given_up = rough < self.low
        checked = ~given_up & (rng.random(len(X)) < chance)
        losses = given_up.astype(float)
        if checked.any():
            _, worst = remover.margins(X[checked], budget)
            losses[checked] = np.where(worst > 0, 0, 1 / chance[checked])
        return losses


def removal_error_bound(
    mix: GaussianMixture, remover: FactorRemover, budget: int, X: Array, worst: Array, run: Run
) -> float:
    """A number above the robust error, from fresh rows, except with the probability `run.risk`.

    Counting failures would do, but a certificate costs ten times as much as drawing a row. A
    control variate and a screen give the same margin sooner. Both are fitted to the tuning rows X,
    of label 1, and their `worst` margins. A poor fit can only loosen the bound.
    """
    assert run.rows is not None
    control = ControlVariate.fitted(mix, remover.linear_weights, X, worst)
    screen = Screen.fitted(remover.rough_scores(X), worst, run.rows)
    # No loss is larger, so with this added the values are never negative.
    shift = 1 / screen.check_chance
    stake = best_stake(shift + control.chances(X) - (worst <= 0), run.rows, run.risk)
    draw = partial(_gains, mix, remover, budget, control, screen)
    values = shift + in_chunks(draw, run.rows, mix.dim, run.seed, run.n_jobs)
    return shift + control.mean - mean_from_below(values, run.risk, stake)


def _gains(
    mix: GaussianMixture,
    remover: FactorRemover,
    budget: int,
    control: ControlVariate,
    screen: Screen,
    rows: int,
    rng: np.random.Generator,
) -> Array:
    """For fresh rows, the control variate less the loss."""
    X, y = mix.sample(rows, rng)
    X *= y[:, None]
    return control.chances(X) - screen.losses(remover, X, budget, rng)
