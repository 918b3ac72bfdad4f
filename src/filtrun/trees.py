"""The ordinary model that the command line and the demo put beside ours."""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.utils.class_weight import compute_sample_weight

from filtrun.arrays import Array
from filtrun.data.tables import as_table
from filtrun.models.estimators import CertifiedClassifier, CertifiedModel
from filtrun.windows.predictor import WindowedPredictor, unwindowed

# The trees take no more; a column with more categories is split by their order.
_MOST_CATEGORIES = 255
# Without a penalty, boosting diverges on tables with a rare class.
_PENALTY = 1
# Tied targets are parted by this share of a typical distance from the median.
_JITTER = 1e-6
# A tree passes over each column's rows, and over its bins, which cost as much as this many rows.
_ROWS_FOR_BINS = 10_000
# The cells that one round of boosting may pass over, in all fits. That is about a minute's work
# for one core.
_MOST_WORK = 2e8


class _Trees:
    """scikit-learn's gradient boosting, fitted to cells as `model` reads them."""

    def __init__(self, trees: Any, model: CertifiedModel, X: Any, y: Any, weights: Any) -> None:
        self.reads_features = isinstance(model, WindowedPredictor)  # and so takes its windows
        self._schema = unwindowed(model).schema_
        encoded = self._schema.encode(as_table(X))
        self._columns = np.flatnonzero(np.isfinite(encoded).any(axis=0))
        categorical = self._schema.categorical & (self._schema.high < _MOST_CATEGORIES)
        self._trees = trees.set_params(
            categorical_features=categorical[self._columns],
            l2_regularization=_PENALTY,
            early_stopping=False,
            random_state=0,
        )
        self._trees.fit(encoded[:, self._columns], y, weights)

    def predict(self, X: Any) -> Array:
        """Each row's label or number."""
        return self._trees.predict(self._encoded(X))

    def _encoded(self, X: Any) -> Array:
        return self._schema.encode(as_table(X))[:, self._columns]


class BoostedTrees(_Trees):
    """Trees for classes, which they weigh as `model` does."""

    def __init__(
        self, model: CertifiedClassifier, X: Any, y: Any, sample_weight: Array | None = None
    ) -> None:
        # Even equal weights make the trees' binning many times slower.
        class_weight = getattr(unwindowed(model), "class_weight", None)
        is_weighted = class_weight or sample_weight is not None
        weights = _row_weights(class_weight, y, sample_weight) if is_weighted else None
        super().__init__(HistGradientBoostingClassifier(), model, X, y, weights)
        self.classes_ = self._trees.classes_

    def decision_function(self, X: Any) -> Array:
        """The margin of `classes_[1]` for two classes, and otherwise each class's score."""
        return self._trees.decision_function(self._encoded(X))


class BoostedRegressionTrees(_Trees):
    """Trees for a quantity, fitted for the absolute error, by which all models are measured."""

    def __init__(
        self, model: CertifiedModel, X: Any, y: Array, sample_weight: Array | None = None
    ) -> None:
        weights = None if sample_weight is None else sample_weight / sample_weight.mean()
        trees = HistGradientBoostingRegressor(loss="absolute_error")
        super().__init__(trees, model, X, _untied(y), weights)


def are_quick(rows: int, columns: int, classes: int, fits: int) -> bool:
    """Whether so many fits of the trees are cheap enough to make without being asked."""
    trees_a_round = classes if classes > 2 else 1
    rows_a_tree = rows + min(_ROWS_FOR_BINS, rows**2)
    return fits * trees_a_round * columns * rows_a_tree <= _MOST_WORK


def labels_at_rate(
    scores: Array, classes: Array, protect: Any, y: Array, is_wrong: Array, weight: Array
) -> Array:
    """The trees' labels at the threshold that gives them a detector's rate of false alarms.

    Parameters
    ----------
    scores : ndarray
        The trees' margins for `classes[1]`.
    classes : ndarray
        The two labels.
    protect : label
        The one that is an alarm.
    y : ndarray
        The true labels.
    is_wrong : ndarray of bool
        Where the detector's label is not the true one.
    weight : ndarray
        How much each row counts.

    Returns
    -------
    ndarray
        Labels with as many false alarms as the detector's, or fewer where scores are tied.
    """
    alarm = classes.tolist().index(protect)
    alarming = scores if alarm else -scores
    others = np.flatnonzero(y == classes[1 - alarm])
    threshold = 0.0
    if len(others):
        order = others[np.argsort(-alarming[others])]
        allowed = weight[others] @ is_wrong[others]
        reached = np.cumsum(weight[order])
        alarms = np.count_nonzero((reached <= allowed) | np.isclose(reached, allowed, 1e-12, 0))
        threshold = np.append(alarming[order], -np.inf)[alarms]
    return classes[np.where(alarming > threshold, alarm, 1 - alarm)]


def _untied(y: Array) -> Array:
    """Targets with a little noise.

    Boosting sees only the sign of each error, and takes an exact hit for an answer that is too low.
    If most targets are 0 and the rest positive, all rows look alike, and no tree splits.
    """
    distances = np.abs(y - np.median(y))
    if not distances.any():
        return y
    scale = np.quantile(distances[distances > 0], 0.5, method="lower")
    return y + _JITTER * scale * np.random.default_rng(0).uniform(-1, 1, len(y))


def _row_weights(class_weight: Any, y: Any, sample_weight: Array | None) -> Array:
    """Each row's weight. "balanced" evens out the classes' total weights, as in the classifiers."""
    if sample_weight is None:
        return compute_sample_weight(class_weight, y)
    # The penalty is set for rows that weigh 1 on average.
    weight = sample_weight / sample_weight.mean()
    if class_weight != "balanced":
        return weight * compute_sample_weight(class_weight, y)
    _, index = np.unique(y, return_inverse=True)
    totals = np.bincount(index, weight)
    return weight * totals.mean() / totals[index]
