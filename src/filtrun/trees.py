"""The ordinary model that the command line and the demo put beside ours."""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.utils.class_weight import compute_sample_weight

from filtrun.arrays import Array
from filtrun.data.frames import as_table
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.models.certified_model import CertifiedModel

# The trees take no more; a column with more categories is split by their order.
_MOST_CATEGORIES = 255
# Without a penalty, boosting diverges on tables with a rare class.
_PENALTY = 1
# Tied targets are parted by this share of a typical distance from the median.
_JITTER = 1e-6


class _Trees:
    """scikit-learn's gradient boosting, fitted to cells as `model` reads them."""

    def __init__(self, trees: Any, model: CertifiedModel, X: Any, y: Any, weights: Any) -> None:
        self._schema = model.schema_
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
        is_weighted = model.class_weight or sample_weight is not None
        weights = _row_weights(model.class_weight, y, sample_weight) if is_weighted else None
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
