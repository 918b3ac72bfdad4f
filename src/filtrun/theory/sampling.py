"""Monte Carlo runs in seeded chunks, a classifier's robust error, and exact confidence limits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from joblib.parallel import Parallel, ThreadingBackend, delayed, get_active_backend
from scipy.optimize import brentq
from scipy.special import betaincinv

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.data.batching import thread_count
from filtrun.estimates import Estimate
from filtrun.theory.mixture import GaussianMixture

# A chunk is one task, with its own seed. A tile is the part of it that is in memory at a time.
_CHUNK_CELLS = 2**23
_TILE_CELLS = 2**18
# By default `robust_error` draws a few seconds' worth of cells, within these numbers of rows.
_DEFAULT_CELLS = 2**28
_DEFAULT_ROWS = (1000, 100_000)
MOST_ROWS = 10**9

# Measures a number of fresh rows, and gives one value for each of them, or one for all.
Draw = Callable[[int, np.random.Generator], Any]


# A stake near 1 loses nearly everything on one value of 0.
_MOST_STAKE = 0.9
# Keeps the stake finite where a pilot's values are all equal.
_LEAST_SPREAD = 1e-9
# A limit is found to this share of the mean, and then lowered by ten times as much.
_TOLERANCE = 1e-9
# Below this mean, that share of it would be close to underflow.
_LEAST_MEAN = 1e-200


@dataclass(frozen=True)
class Run:
    """How one end of a bracket is sampled.

    Attributes
    ----------
    risk : float
        The highest probability with which the result may be wrong.
    rows : int or None
        The size of the sample that gives the result, or None for the default.
    seed : SeedSequence
        The parent of two seeds: the tuning sample's, and that sample's.
    n_jobs : int or None
        The number of workers.
    """

    risk: float
    rows: int | None
    seed: np.random.SeedSequence
    n_jobs: int | None


def in_chunks(
    draw: Draw, rows: int, width: int, seed: np.random.SeedSequence, n_jobs: int | None
) -> Array:
    """`draw(count, rng)` for tiles that add up to `rows`, joined. No worker count changes it.

    Chunks run in threads, or in the backend that `joblib.parallel_config` has set.
    """
    counts = _pieces(rows, _CHUNK_CELLS // width)
    threads = thread_count(n_jobs)
    backend, _ = get_active_backend(prefer="threads")
    if n_jobs is None and isinstance(backend, ThreadingBackend):
        _, configured = get_active_backend()
        n_jobs = configured or threads
    tasks = (
        delayed(_chunk)(draw, count, width, chunk_seed)
        for count, chunk_seed in zip(counts, seed.spawn(len(counts)), strict=True)
    )
    return np.hstack(Parallel(n_jobs, prefer="threads")(tasks))


def _chunk(draw: Draw, rows: int, width: int, seed: np.random.SeedSequence) -> Array:
    rng = np.random.Generator(np.random.SFC64(seed))  # NumPy's fastest generator.
    return np.hstack([draw(count, rng) for count in _pieces(rows, _TILE_CELLS // width)])


def _pieces(rows: int, size: int) -> list[int]:
    """Counts that add up to `rows`: all but the last are `size`, or 1 if that is 0."""
    size = max(size, 1)
    return [min(size, rows - start) for start in range(0, rows, size)]


def seed_of(random_state: Any) -> np.random.SeedSequence:
    """The root of a run's seeds, from a number, a generator or None."""
    return np.random.SeedSequence(np.random.default_rng(random_state).integers(2**63, size=2))


def check_run(rows: int | None, confidence: float, most: int = MOST_ROWS) -> None:
    """Refuse a sample size or a confidence that no run can have."""
    if rows is not None:
        limits.require(limits.whole_number(rows, "rows"), most, "rows", "Use fewer.")
    if rows == 0:
        raise ValueError("rows must be 1 or more.")
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, such as 0.99, not {confidence!r}.")


def robust_error(
    clf: Any,
    mix: GaussianMixture,
    budget: int,
    *,
    rows: int | None = None,
    confidence: float = 0.95,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> Estimate:
    """(2.1): the share of fresh rows that are wrong, or whose radius is below `budget`.

    That is the robust error where radii are exact, as the two Gaussian classifiers' are, and
    otherwise an upper bound on it.

    Parameters
    ----------
    clf : a fitted filtrun classifier
        Its two classes stand for y = −1 and 1, in that order.
    mix : GaussianMixture
        The model that the rows are drawn from.
    budget : int
        k, the number of changed columns.
    rows : int, optional
        How many rows to draw: 100,000 by default, and fewer past 2,684 columns. Memory does not
        grow with it.
    confidence : float
        The confidence of the interval.
    random_state : int, Generator or None
        The seed of the rows.
    n_jobs : int or None
        The number of workers. None takes every core. The result does not depend on it.

    Returns
    -------
    Estimate
        The share, with Wilson's interval.

    Examples
    --------
    One changed cell defeats a linear classifier on every row:

    >>> from filtrun import FilTrunClassifier, theory
    >>> mix = theory.uniform(63)
    >>> linear = FilTrunClassifier.from_mixture(mix, budget=0)
    >>> theory.robust_error(linear, mix, budget=1, rows=1000).value
    1.0
    """
    budget = limits.whole_number(budget, "budget")
    check_run(rows, confidence)
    if not hasattr(clf, "certify") or len(getattr(clf, "classes_", ())) != 2:
        raise ValueError("clf must be a fitted filtrun classifier with two classes.")
    if clf.n_features_in_ != mix.dim:
        raise ValueError(f"clf has {clf.n_features_in_} columns and mix has {mix.dim}.")
    if budget > mix.dim:
        raise ValueError(
            f"budget={budget} is more than the {mix.dim} columns. Use {mix.dim} or less."
        )
    if rows is None:
        rows = int(np.clip(_DEFAULT_CELLS // mix.dim, *_DEFAULT_ROWS))
    draw = partial(_count_uncertified, clf, mix, budget)
    counts = in_chunks(draw, rows, mix.dim, seed_of(random_state), n_jobs)
    return Estimate.of_share(int(counts.sum()), rows, confidence)


def _count_uncertified(
    clf: Any, mix: GaussianMixture, budget: int, rows: int, rng: np.random.Generator
) -> int:
    X, y = mix.sample(rows, rng)
    labels = clf.classes_[(y + 1) // 2]
    radius = clf.certify(X).radius_if_right(labels)
    return int(np.count_nonzero(radius < budget))


def mean_from_below(values: Array, risk: float, stake: float) -> float:
    """A number below the mean m of independent values ≥ 0, except with probability `risk`.

    For a stake b in (0, 1) that was fixed beforehand, Π (1 − b + b·value/m) has the mean 1, so by
    Markov's inequality it rarely reaches 1/risk. It falls as m rises. No normality is assumed.
    """

    def excess(m: float) -> float:
        return float(np.log1p(stake * (values / m - 1)).sum() + math.log(risk))

    mean = float(values.mean())
    step = _TOLERANCE * mean
    if mean < _LEAST_MEAN or excess(step) <= 0:
        return 0.0
    return float(brentq(excess, step, mean, xtol=step)) * (1 - 10 * _TOLERANCE)


def best_stake(pilot: Array, rows: int, risk: float) -> float:
    """The stake that gives the tightest limit on `rows` fresh values that are like the pilot's."""
    scale = math.sqrt(2 * math.log(1 / risk)) / (pilot.std() + _LEAST_SPREAD)
    return min(_MOST_STAKE, pilot.mean() * scale / math.sqrt(rows))


def rows_for_margin(pilot: Array, margin: float, risk: float) -> float:
    """How many values like the pilot's put the limit about `margin` from their mean."""
    return 2 * math.log(1 / risk) * (pilot.std() / margin) ** 2


def share_from_above(hits: int, trials: int, risk: float) -> float:
    """A number above the chance of a hit, except with probability `risk` (Clopper and Pearson)."""
    if hits == trials:
        return 1.0
    return float(betaincinv(hits + 1, trials - hits, 1 - risk))
