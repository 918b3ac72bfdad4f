"""The peer: feature partition aggregation (Hammoudeh and Lowd), on LightGBM.

It is `VoteClassifier` with random blocks, and with the number of those and the trees tuned. Tuning
gives up the promise about the training rows, which no other model here makes either.
"""

from functools import cache
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.model_selection import StratifiedKFold
from sklearn.utils import _safe_indexing

from filtrun import VoteClassifier

TREES = ({}, {"num_leaves": 4, "n_estimators": 50, "min_child_samples": 5})


def blocks_of_columns(groups: np.ndarray, count: int) -> list[np.ndarray]:
    """The columns of each of `count` random sets of units. `groups` has each column's unit."""
    units = np.random.default_rng(0).permutation(np.unique(groups))
    return [np.flatnonzero(np.isin(groups, part)) for part in np.array_split(units, count)]


def fpa(X: Any, submodels: int, groups: Any = None, **settings: Any) -> VoteClassifier:
    """An unfitted vote of so many LightGBM models with these settings, for the columns of X."""
    blocks = blocks_of_columns(np.arange(X.shape[1]) if groups is None else groups, submodels)
    trees = LGBMClassifier(verbose=-1, random_state=0, **settings)
    return VoteClassifier(trees, (submodels - 1) // 2, blocks, groups)


def tuned_fpa(X: Any, y: np.ndarray, budget: int, groups: Any, class_weight: Any) -> VoteClassifier:
    """FPA with the submodels, then the trees, that do best on held-out training rows.

    Best is in clean plus certified accuracy, as for EvidenceClassifier.
    """
    units = X.shape[1] if groups is None else len(np.unique(groups))
    folds = list(StratifiedKFold(4, shuffle=True, random_state=0).split(y, y))
    folds, balanced = folds[: 4 if len(y) < 400 else 1], class_weight is not None

    def model(count: int, trees: int) -> VoteClassifier:
        return fpa(X, count, groups, class_weight=class_weight, **TREES[trees])

    @cache
    def worth(count: int, trees: int) -> float:
        total = 0.0
        for train, test in folds:
            fitted = model(count, trees).fit(_safe_indexing(X, train), y[train])
            found = fitted.certify(_safe_indexing(X, test))
            total += sum(found.certified_accuracy(y[test], k, balanced) for k in (0, budget))
        return total

    counts = sorted({min(times * budget + 1, units) for times in (2, 3, 5, 8)})
    count = max(counts, key=lambda count: worth(count, 0))
    return model(count, max(range(len(TREES)), key=lambda trees: worth(count, trees))).fit(X, y)
