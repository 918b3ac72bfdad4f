"""The peer: feature partition aggregation (Hammoudeh and Lowd), on LightGBM.

Submodels see disjoint random sets of units, so one changed unit changes one vote. The two classes
with the most votes meet in a run-off.
"""

from functools import cache
from itertools import combinations
from typing import Any, Self

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.model_selection import StratifiedKFold
from sklearn.utils import _safe_indexing

from filtrun import Certificate

TREES = ({}, {"num_leaves": 4, "n_estimators": 50, "min_child_samples": 5})


@cache
def _overtake(i: int, j: int) -> int:
    """The fewest changed votes that close a gap of i to one class and of j to another."""
    if min(i, j) < 2:
        return -(-max(i, j) // 2)
    return 1 + min(_overtake(i - 2, j - 1), _overtake(i - 1, j - 2))


def blocks_of_columns(groups: np.ndarray, count: int) -> list[np.ndarray]:
    """The columns of each of `count` random sets of units. `groups` has each column's unit."""
    units = np.random.default_rng(0).permutation(np.unique(groups))
    return [np.flatnonzero(np.isin(groups, part)) for part in np.array_split(units, count)]


class FPA:
    """Labels are the integers 0, 1, …"""

    def __init__(self, submodels: int, groups: Any = None, **settings: Any) -> None:
        self.submodels, self.groups, self.settings = submodels, groups, settings

    def fit(self, X: Any, y: np.ndarray) -> Self:
        groups = np.arange(X.shape[1]) if self.groups is None else self.groups
        self.columns = blocks_of_columns(groups, self.submodels)
        self.models = [
            LGBMClassifier(verbose=-1, random_state=0, **self.settings).fit(_part(X, columns), y)
            for columns in self.columns
        ]
        return self

    def certify(self, X: Any) -> Certificate:
        parts = zip(self.models, self.columns, strict=True)
        scores = np.stack([model.predict_proba(_part(X, columns)) for model, columns in parts])
        return run_off(scores)


def _part(X: Any, columns: np.ndarray) -> Any:
    return _safe_indexing(X, columns, axis=1)


def run_off(scores: np.ndarray) -> Certificate:
    """The election's labels and radii, from scores by (submodel, row, class)."""
    count, n, classes = scores.shape
    index, rows = np.arange(classes), np.arange(n)
    votes = (scores.argmax(axis=2)[..., None] == index).sum(axis=0)
    first, second = np.argsort(-votes, axis=1, kind="stable")[:, :2].T

    def preference(a: np.ndarray) -> np.ndarray:
        """P(a, b) − P(b, a) + [b > a], for every class b."""
        own, later = scores[:, rows, a][..., None], index > a[:, None]
        return 2 * ((own > scores) | ((own == scores) & later)).sum(axis=0) - count + later

    def gap(a: np.ndarray) -> np.ndarray:
        return np.maximum(0, votes[rows, a][:, None] - votes + (index > a[:, None]))

    holds = preference(first)[rows, second] > 0
    label, opponent = np.where(holds, first, second), np.where(holds, second, first)
    lose = -(-np.maximum(gap(opponent), preference(label)) // 2)
    fewest = np.where(index == label[:, None], count, lose).min(axis=1)
    table = np.array([[_overtake(i, j) for j in range(count + 2)] for i in range(count + 2)])
    ahead = gap(label)
    for a, b in combinations(range(classes), 2):
        knock_out = np.where((label == a) | (label == b), count, table[ahead[:, a], ahead[:, b]])
        fewest = np.minimum(fewest, knock_out)
    return Certificate(label, fewest - 1)


def tuned_fpa(X: Any, y: np.ndarray, budget: int, groups: Any, class_weight: Any) -> FPA:
    """FPA with the submodels, then the trees, that do best on held-out training rows.

    Best is in clean plus certified accuracy, as for EvidenceClassifier.
    """
    units = X.shape[1] if groups is None else len(np.unique(groups))
    folds = list(StratifiedKFold(4, shuffle=True, random_state=0).split(y, y))
    folds, balanced = folds[: 4 if len(y) < 400 else 1], class_weight is not None

    def model(count: int, trees: int) -> FPA:
        return FPA(count, groups, class_weight=class_weight, **TREES[trees])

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
