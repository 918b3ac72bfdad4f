"""What the evidence model settles from its rows before the real training: floors and size."""

from dataclasses import replace

import numpy as np

from filtrun.classifiers.evidence.training import Problem, Trainer
from filtrun.kernels.compile import Array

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
    shuffle, counts = rng.permutation(len(y)), np.bincount(y)
    order = shuffle[np.argsort(y[shuffle].astype(np.int16), kind="stable")]
    rank = np.empty(len(y), np.intp)
    rank[order] = np.arange(len(y)) - np.repeat(np.cumsum(counts) - counts, counts)
    return rank


def kept_useful(problem: Problem) -> Problem:
    """The problem, changed so that no budget can be met by giving up a class or all accuracy.

    Each class has to keep most of the recall that a small model without a budget gives it. A
    budget that few rows could ever meet is trained as a lower one, which gives better radii too.
    """
    if not problem.budget:
        return problem
    everyone = np.arange(len(problem.y))
    rows = capped_rows(problem.y, _HELD_OUT_ROWS[1], np.random.default_rng(problem.seed))
    right = _trial(replace(problem, budget=0), 1, everyone, rows) >= 0
    problem = replace(problem, recall_floor=0.7 * _by_class(problem, rows, right))
    while problem.budget**2 > 1.7 * len(problem.bins.units):
        certified = _trial(problem, 3, everyone, rows) >= problem.budget
        if np.mean(_by_class(problem, rows, certified)) > 0.3:
            break
        problem = replace(problem, budget=problem.budget * 2 // 3)
    return problem


def choose_components(problem: Problem) -> int:
    """The components a class that do best on held-out rows, in clean plus certified accuracy."""
    y, counts = problem.y, np.bincount(problem.y)
    if counts.max() < 2 * _LADDER[1]:
        return 1
    rank = _rank_in_class(y, np.random.default_rng(problem.seed))
    folds = max(_FOLDS, len(y) // _HELD_OUT_ROWS[1])
    fold = np.where(counts[y] > 1, (rank + y) % folds, -1)
    used = range(min(folds, -(-_HELD_OUT_ROWS[0] * folds // len(y))))
    splits = [(np.flatnonzero(fold != f), np.flatnonzero(fold == f)) for f in used]
    held_out = np.concatenate([rows for _, rows in splits])
    best, best_score, misses = 1, -np.inf, 0
    for size in _LADDER:
        entries = np.minimum(size, counts // 2).sum() * problem.bins.slot_count
        if size > 1 and (2 * size > counts.max() or entries > _MOST_ENTRIES):
            break
        radius = np.concatenate([_trial(problem, size, *split) for split in splits])
        score = _worth(problem, held_out, radius)
        # A larger model is slower, so it has to be better by more than a row or so.
        if score > best_score + max(0.002, 1 / len(radius)):
            best, best_score, misses = size, score, 0
        elif (misses := misses + 1) == 2 or score < best_score - 0.05:
            break
    return best


def _trial(problem: Problem, size: int, train: Array, test: Array) -> Array:
    """The radii of the `test` rows after brief training, with −1 for a wrong label."""
    scorer = Trainer(problem, train, size).run(_TRIAL_STEPS).scorer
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
