"""The lowest robust error that any classifier can have, pinned from both sides."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from filtrun.data import limits
from filtrun.data.batching import thread_count
from filtrun.theory.clipping import best_level, clipped_error_bound
from filtrun.theory.correlated import easier_models, sampled_upper_bound
from filtrun.theory.coupling_bound import coupling_bound
from filtrun.theory.mixture import GaussianMixture
from filtrun.theory.paper_bounds import lower_bound, upper_bound
from filtrun.theory.sampling import check_run, seed_of

# The coupling keeps one number for each row.
_MOST_ROWS = 10**7
_FOUR_PLACES = 1e4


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

    The upper end is the clipped classifier's robust error, which for a diagonal Σ needs no
    sample. The lower end is the coupling bound. What is sampled is tuned on one sample and measured
    on another.

    Parameters
    ----------
    mix : GaussianMixture
        The model.
    budget : int
        k, the number of changed columns. It must be below d / 2.
    rows : int, optional
        How many rows each end is measured on. The default aims at a confidence margin of 0.001,
        within a limit on the work.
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
    k = limits.check_budget(budget, mix.dim)
    check_run(rows, confidence, _MOST_ROWS)
    thread_count(n_jobs)
    if not k or not mix.norm:
        return Bracket(mix.bayes_error, mix.bayes_error, confidence)
    diagonal = mix.is_diagonal
    if diagonal and np.count_nonzero(mix.u) <= 2 * k:
        return Bracket(0.5, 0.5, confidence)  # Flipping those columns pairs every row.
    risk = (1 - confidence) / (1 if diagonal else 2)
    above, below = seed_of(random_state).spawn(2)
    models = [np.abs(mix.u)] if diagonal else list(easier_models(mix))
    levels = [best_level(strength, k) for strength in models]
    errors = [clipped_error_bound(s, k, c) for s, c in zip(models, levels, strict=True)]
    hardest = int(np.argmax(errors))
    lower = max(mix.bayes_error, lower_bound(mix, k))
    if errors[hardest] > lower:
        found = coupling_bound(models[hardest], k, levels[hardest], risk, rows, below, n_jobs)
        lower = max(lower, found)
    upper = errors[0] if diagonal else sampled_upper_bound(mix, k, risk, rows, above, n_jobs)
    if min(upper, 0.5) > _least_upper_bound(mix, k):
        upper = min(upper, upper_bound(mix, k))
    upper = max(min(upper, 0.5), mix.bayes_error)
    return Bracket(min(lower, upper), upper, confidence)


def _least_upper_bound(mix: GaussianMixture, k: int) -> float:
    """What Theorem 3.2 cannot go below for any F. Under a full Σ the search for F is slow."""
    tail = np.sqrt(2 * np.log(mix.dim))
    return float(1 / tail + ndtr(16 * k * tail / np.sqrt(mix.dim) - mix.norm))
