"""The lowest robust error that any classifier can have, pinned from both sides."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from filtrun.data import limits
from filtrun.data.batching import thread_count
from filtrun.theory.clipping import best_level, clipped_error_bound
from filtrun.theory.correlated import easier_models, sampled_upper_bound
from filtrun.theory.coupling import coupling_bound
from filtrun.theory.mixture import GaussianMixture
from filtrun.theory.paper_bounds import lower_bound, upper_bound
from filtrun.theory.sampling import check_run, seed_of

# The coupling keeps one number for each row.
_MOST_ROWS = 10**7


@dataclass(frozen=True)
class Bracket:
    """`lower` ≤ L*(k) ≤ `upper`, with a probability of at least `confidence`."""

    lower: float
    upper: float
    confidence: float

    @property
    def width(self) -> float:
        return self.upper - self.lower

    def __repr__(self) -> str:
        low, high = self.rounded()
        return f"Bracket({low:.4f} to {high:.4f}, confidence {self.confidence:g})"

    def rounded(self) -> tuple[float, float]:
        """The two ends to four places, rounded outwards so that they still hold."""
        return float(np.floor(self.lower * 1e4) / 1e4), float(np.ceil(self.upper * 1e4) / 1e4)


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
    on another, of `rows` rows. By default that is enough for a margin of 0.001, within a limit on
    the work. The confidence holds at every sample size.
    """
    k = limits.check_budget(budget, mix.dim)
    check_run(rows, confidence, _MOST_ROWS)
    thread_count(n_jobs)
    if not k or not mix.norm:
        return Bracket(mix.bayes_error, mix.bayes_error, confidence)
    diagonal = mix.correlation is None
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
