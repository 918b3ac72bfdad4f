"""Certificates through a scikit-learn pipeline."""

from typing import Any

from sklearn import feature_selection, impute, preprocessing
from sklearn.pipeline import Pipeline

from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.models.results import Certificate

# Each maps a column to one column, or drops it. A subclass might not, so types must match exactly.
_CELLWISE = (
    preprocessing.Binarizer,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.OrdinalEncoder,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
    impute.SimpleImputer,
    feature_selection.SelectKBest,
    feature_selection.SelectPercentile,
    feature_selection.VarianceThreshold,
)


def steps_of(model: Any) -> list[Any]:
    """The steps that a row passes, with pipelines and fitted searches opened up."""
    if model is None or isinstance(model, str):
        return []
    if type(model) is Pipeline:
        return [inner for _, step in model.steps for inner in steps_of(step)]
    return steps_of(model.best_estimator_) if hasattr(model, "best_estimator_") else [model]


def certify_through(model: Any, X: Any) -> Certificate:
    """The certificate of one of our classifiers, alone or at the end of a pipeline that is safe."""
    *steps, last = steps_of(model)
    if not isinstance(last, CertifiedClassifier):
        raise TypeError(f"{type(last).__name__} gives no certificates. Use a filtrun classifier.")
    for step in steps:
        if type(step) not in _CELLWISE or getattr(step, "add_indicator", False):
            raise ValueError(
                f"{type(step).__name__} might spread one bad cell over several columns, so no "
                "certificate holds through it. Give the classifier the raw columns: it takes "
                "categories and gaps itself."
            )
        X = step.transform(X)
    return last.certify(X)
