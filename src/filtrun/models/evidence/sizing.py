"""What the evidence model settles by trial: its size, and a budget that leaves it useful."""

from dataclasses import replace

import numpy as np

from filtrun.arrays import Array
from filtrun.models.class_labels import rows_by_class
from filtrun.models.evidence.training import Problem, Trainer

Split = tuple[Array, Array]

_LADDER = (1, 3, 8, 24, 64, 128)
# Larger models are slow to train, and they gained nothing on any table that was tried.
_MOST_ENTRIES = 2**23
_TRIAL_STEPS = 120
_FOLDS = 4
_HELD_OUT_ROWS = (800, 4000)


def capped_rows(y: Array, most: int, rng: np.random.Generator) -> Array:
    """About `most` rows in their order, taken from the largest classes so that rare ones stay."""
    if len(y) <= most:
        return np.arange(len(y))
    counts = np.bincount(y)
    allowed = np.maximum(counts * most // len(y), -(-most // (4 * len(counts))))
    return np.flatnonzero(_rank_in_class(y, rng) < allowed[y])


def _rank_in_class(y: Array, rng: np.random.Generator) -> Array:
    """Each row's place in a shuffle of its class."""
    rank = np.empty(len(y), np.intp)
    for rows in rows_by_class(rng.permutation(len(y)), y):
        rank[rows] = np.arange(len(rows))
    return rank


def train(problem: Problem, components: int | None, steps: int) -> Trainer:
    """The trained model, with its size chosen on held-out rows if `components` is None.

    No budget may be met by giving up a class. Each class has to keep most of the recall that a
    small model without a budget gives it. A budget that still costs a class, or that few rows
    could ever meet, is trained as a lower one.
    """
    everyone, plain = np.arange(len(problem.y)), replace(problem, budget=0)
    rows = capped_rows(problem.y, _HELD_OUT_ROWS[1], np.random.default_rng(problem.seed))
    splits = [] if components else _splits(problem)
    if not problem.budget:
        return Trainer(plain, everyone, components or _best_size(plain, splits)[0]).run(steps)
    reference = _trial(plain, 1, everyone, rows)
    problem = replace(problem, recall_floor=0.7 * _by_class(problem, rows, reference >= 0))
    while problem.budget**2 > 1.7 * len(problem.bins.units):
        certified = _trial(problem, 3, everyone, rows) >= problem.budget
        if np.mean(_by_class(problem, rows, certified)) > 0.3:
            break
        problem = _eased(problem)
    held_out, held_reference = _trials(plain, 1, splits)
    while True:
        size, radius = _best_size(problem, splits)
        if not problem.budget or not _gives_up(problem.y[held_out], radius, held_reference):
            trainer = Trainer(problem, everyone, components or size).run(steps)
            radius = trainer.scorer.radii(problem.codes[rows], problem.y[rows])
            if not problem.budget or not _gives_up(problem.y[rows], radius, reference):
                return trainer
        problem = _eased(problem)


def _eased(problem: Problem) -> Problem:
    return replace(problem, budget=problem.budget * 2 // 3)


def _gives_up(y: Array, radius: Array, reference: Array) -> bool:
    """Whether a class has lost most of the rows that the reference got right, and not by chance."""
    hits, possible = np.bincount(y, radius >= 0), np.bincount(y, reference >= 0)
    return bool(((hits < 0.35 * possible) & (possible - hits >= 4)).any())


def _splits(problem: Problem) -> list[Split]:
    """Training and held-out rows, as many times as it takes to hold out enough."""
    y, counts = problem.y, np.bincount(problem.y)
    if counts.max() < 2 * _LADDER[1]:
        return []
    rank = _rank_in_class(y, np.random.default_rng(problem.seed))
    folds = max(_FOLDS, len(y) // _HELD_OUT_ROWS[1])
    fold = np.where(counts[y] > 1, (rank + y) % folds, -1)
    used = range(min(folds, -(-_HELD_OUT_ROWS[0] * folds // len(y))))
    return [(np.flatnonzero(fold != f), np.flatnonzero(fold == f)) for f in used]


def _best_size(problem: Problem, splits: list[Split]) -> tuple[int, Array]:
    """The components a class that do best on the held-out rows, and their radii there."""
    counts = np.bincount(problem.y)
    best, best_score, misses = (1, np.zeros(0)), -np.inf, 0
    for size in _LADDER if splits else ():
        entries = np.minimum(size, counts // 2).sum() * problem.bins.slot_count
        if size > 1 and (2 * size > counts.max() or entries > _MOST_ENTRIES):
            break
        held_out, radius = _trials(problem, size, splits)
        score = _worth(problem, held_out, radius)
        # A larger model is slower, so it has to be better by more than a row or so.
        if score > best_score + max(0.002, 1 / len(radius)):
            best, best_score, misses = (size, radius), score, 0
        elif (misses := misses + 1) == 2 or score < best_score - 0.05:
            break
    return best


def _trials(problem: Problem, size: int, splits: list[Split]) -> tuple[Array, Array]:
    """All the held-out rows, and their radii."""
    none = [np.zeros(0, np.intp)]
    radii = [_trial(problem, size, *split) for split in splits]
    return np.concatenate(none + [rows for _, rows in splits]), np.concatenate(none + radii)


def _trial(problem: Problem, size: int, fitted: Array, test: Array) -> Array:
    """The radii of the `test` rows after brief training, with −1 for a wrong label."""
    scorer = Trainer(problem, fitted, size).run(_TRIAL_STEPS).scorer
    return scorer.radii(problem.codes[test], problem.y[test])


def _by_class(problem: Problem, rows: Array, hits: Array) -> Array:
    """Each class's share of hits among some rows, or NaN if it has no row there."""
    y, classes = problem.y[rows], len(problem.class_weight)
    with np.errstate(invalid="ignore"):
        return np.bincount(y, hits, classes) / np.bincount(y, minlength=classes)


def _worth(problem: Problem, rows: Array, radius: Array) -> float:
    """Clean plus certified accuracy, less a charge for each class that is below its floor.

    Half of the credit for a certified row comes as its radius nears the budget, which steadies it.
    """
    k, right = max(problem.budget, 1), radius >= 0
    robust = ((radius >= k) + np.clip(radius, 0, k) / k) / 2 if problem.budget else 0
    short = np.maximum(problem.recall_floor - _by_class(problem, rows, right), 0)
    weights = problem.class_weight[problem.y[rows]]
    return float(np.average(right + robust, weights=weights) - 2 * np.nanmean(short))
