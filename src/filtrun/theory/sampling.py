"""Monte Carlo runs in seeded chunks, and the robust error of a classifier."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from joblib.parallel import Parallel, ThreadingBackend, delayed, get_active_backend

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.data.batching import thread_count
from filtrun.estimates import Estimate
from filtrun.theory.mixture import GaussianMixture

# A chunk is one task, with its own seed. A tile is the part of it that is in memory at a time.
_CHUNK_CELLS = 2**23
_TILE_CELLS = 2**18
_DEFAULT_CELLS = 2**28
MOST_ROWS = 10**9

Draw = Callable[[int, np.random.Generator], Any]


def in_chunks(
    draw: Draw, rows: int, width: int, seed: np.random.SeedSequence, n_jobs: int | None
) -> Array:
    """`draw(count, rng)` for tiles that add up to `rows`, joined. No worker count changes it.

    Chunks run in threads, or in the backend that `joblib.parallel_config` has set.
    """
    size = max(1, _CHUNK_CELLS // width)
    counts = [min(size, rows - start) for start in range(0, rows, size)]
    threads = thread_count(n_jobs)
    if n_jobs is None and isinstance(get_active_backend(prefer="threads")[0], ThreadingBackend):
        n_jobs = get_active_backend()[1] or threads
    seeds = seed.spawn(len(counts))
    tasks = (delayed(_chunk)(draw, n, width, s) for n, s in zip(counts, seeds, strict=True))
    return np.hstack(Parallel(n_jobs, prefer="threads")(tasks))


def _chunk(draw: Draw, rows: int, width: int, seed: np.random.SeedSequence) -> Array:
    rng, size = np.random.Generator(np.random.SFC64(seed)), max(1, _TILE_CELLS // width)
    return np.hstack([draw(min(size, rows - start), rng) for start in range(0, rows, size)])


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
    otherwise an upper bound on it. `clf`'s two classes stand for y = −1 and 1, in that order.
    `rows` is 100,000 by default, and fewer past 2,684 columns. Memory does not grow with it.
    """
    k = limits.whole_number(budget, "budget")
    check_run(rows, confidence)
    if not hasattr(clf, "certify") or len(getattr(clf, "classes_", ())) != 2:
        raise ValueError("clf must be a fitted filtrun classifier with two classes.")
    if clf.n_features_in_ != mix.dim:
        raise ValueError(f"clf has {clf.n_features_in_} columns and mix has {mix.dim}.")
    if k > mix.dim:
        raise ValueError(f"budget={k} is more than the {mix.dim} columns. Use {mix.dim} or less.")
    rows = rows or int(np.clip(_DEFAULT_CELLS // mix.dim, 1000, 100_000))
    draw = partial(_uncertified, clf, mix, k)
    wrong = in_chunks(draw, rows, mix.dim, seed_of(random_state), n_jobs)
    return Estimate.of_share(int(wrong.sum()), rows, confidence)


def _uncertified(
    clf: Any, mix: GaussianMixture, k: int, rows: int, rng: np.random.Generator
) -> int:
    X, y = mix.sample(rows, rng)
    return int(np.count_nonzero(clf.certify(X).radius_if_right(clf.classes_[(y + 1) // 2]) < k))
