"""The lowest robust error that any classifier can have, pinned from both sides."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import ndtr

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.data.batching import thread_count
from filtrun.theory.classifier_bound import classifier_bound
from filtrun.theory.clipping import best_level, clipped_error_bound
from filtrun.theory.coupling_bound import coupling_bound
from filtrun.theory.mixture import GaussianMixture
from filtrun.theory.noise_search import independent_noise, plain_strengths
from filtrun.theory.paper_bounds import lower_bound, upper_bound
from filtrun.theory.sampling import Run, check_run, seed_of
from filtrun.theory.side_evidence import balanced_level, hardest_split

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
        model = _Diagonal.of(np.abs(mix.u), budget)
        lower = model.raised(lower, Run(risk, rows, plain_seed, n_jobs))
        upper = model.clipped_error
    else:
        split_run = Run(_SPLIT_RISK * risk, rows, split_seed, n_jobs)
        lower = max(lower, _split_bound(mix, budget, split_run))
        models = [_Diagonal.of(strength, budget) for strength in plain_strengths(mix)]
        hardest = max(models, key=lambda model: model.clipped_error)
        lower = hardest.raised(lower, Run(_PLAIN_RISK * risk, rows, plain_seed, n_jobs))
        upper = classifier_bound(mix, budget, Run(_UPPER_RISK * risk, rows, upper_seed, n_jobs))

    upper = min(upper, 0.5)
    if upper > _least_upper_bound(mix, budget):
        upper = min(upper, upper_bound(mix, budget))
    upper = max(upper, mix.bayes_error)
    return Bracket(min(lower, upper), upper, confidence)


@dataclass(frozen=True)
class _Diagonal:
    """A diagonal model's |ν|, its best clip level, and the clipped classifier's error there."""

    strength: Array
    budget: int
    level: float
    clipped_error: float

    @classmethod
    def of(cls, strength: Array, budget: int) -> Self:
        level = best_level(strength, budget)
        return cls(strength, budget, level, clipped_error_bound(strength, budget, level))

    def raised(self, lower: float, run: Run) -> float:
        """`lower`, or this model's coupling bound if that is higher."""
        if self.clipped_error <= lower:  # The coupling bound is below the clipped error.
            return lower
        return max(lower, coupling_bound(self.strength, self.budget, self.level, run))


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
