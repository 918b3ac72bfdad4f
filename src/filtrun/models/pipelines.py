"""Certificates through scikit-learn's pipelines and wrappers.

A radius holds for a whole pipeline if changing one cell of its input changes at most one cell of
what the classifier sees, and if the pipeline's answer is the classifier's own.
"""

from typing import Any

import numpy as np
from sklearn import feature_selection, impute, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from filtrun.data.tables import is_frame
from filtrun.models.estimators import CertifiedModel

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
# A cell that rises before one of these steps does not fall after it, and a gap stays a gap.
_ORDER_KEEPING = (
    preprocessing.Binarizer,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
    feature_selection.SelectKBest,
    feature_selection.SelectPercentile,
    feature_selection.VarianceThreshold,
)
_MOVE_THE_DECISION = (CalibratedClassifierCV, FixedThresholdClassifier, TunedThresholdClassifierCV)
_RAW_COLUMNS = "Give the model the raw columns: it takes categories and gaps itself."


def steps_of(model: Any) -> list[Any]:
    """The steps that a row passes, with pipelines, frozen models and fitted searches opened up."""
    if model is None or isinstance(model, str):  # A pipeline's "passthrough".
        return []
    if type(model) is FrozenEstimator:
        return steps_of(model.estimator)
    if type(model) is Pipeline:
        return [inner for _, step in model.steps for inner in steps_of(step)]
    if isinstance(model, BaseSearchCV) and hasattr(model, "best_estimator_"):
        return steps_of(model.best_estimator_)
    return [model]


def certify(pipeline: Any, X: Any, **options: Any) -> Any:
    """Certify rows through a pipeline that ends in a filtrun model.

    A radius counts cells of X, or the model's groups of them. So each earlier step must map a
    column to at most one column, as scalers and imputers do.

    Parameters
    ----------
    pipeline : estimator
        A fitted filtrun model, or a `Pipeline`, a `FrozenEstimator` or a fitted search around one.
    X : array or data frame, shape (rows, columns)
        Rows as `pipeline.predict` takes them.
    **options
        For the model's own `certify`, such as a regressor's `budget`.

    Returns
    -------
    Certificate or Band
        A classifier's labels and radii, or a regressor's values and bounds.

    Raises
    ------
    TypeError
        If the last step is not a filtrun model.
    ValueError
        If no certificate holds through an earlier step, on rows of this type.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from filtrun import FilTrunClassifier
    >>> y = np.arange(40) % 2
    >>> X = np.random.default_rng(0).normal(10 * y[:, None], size=(40, 5))
    >>> pipeline = make_pipeline(StandardScaler(), FilTrunClassifier(budget=2)).fit(X, y)
    >>> found = certify(pipeline, X[:2])
    >>> found.label.tolist(), found.radius.tolist()
    ([0, 1], [2, 2])
    """
    *steps, last = steps_of(pipeline)
    if not isinstance(last, CertifiedModel):
        raise TypeError(why_no_certificates(last))
    last._require_fitted()
    if last.threat_.one_way and (step := reordering_step(steps)) is not None:
        fault = "can turn a rise into a fall, which a model with directions does not allow for"
        raise ValueError(f"{_no_certificate(step, fault)} {_RAW_COLUMNS}")
    return last.certify(passed_through(steps, X), **options)


def reordering_step(steps: list[Any]) -> Any:
    """The first step after which a cell may have moved the other way, or None."""
    return next((step for step in steps if type(step) not in _ORDER_KEEPING), None)


def passed_through(steps: list[Any], X: Any) -> Any:
    """X after some steps. Raises ValueError if one could spread a cell, or be stopped by one."""
    gaps_arrive = True
    for step in steps:
        if fault := _spreads_cells(step) or _refuses_cells(step, X, gaps_arrive):
            raise ValueError(f"{_no_certificate(step, fault)} {_RAW_COLUMNS}")
        if wide := _type_to_pass(step, X):
            fault = "works in one type for all cells, which a single cell of this X could change"
            raise ValueError(f"{_no_certificate(step, fault)} Pass it {wide}. Or leave it out.")
        gaps_arrive = _gaps_leave(step, gaps_arrive)
        X = step.transform(X)
    return X


def why_no_certificates(last: Any) -> str:
    """What to tell of a last step that is not one of our classifiers."""
    name = type(last).__name__
    if not isinstance(last, _MOVE_THE_DECISION):
        return f"{name} gives no certificates. Use a filtrun classifier or regressor."
    return (
        f"{name} gives no certificates: it moves the decision away from the one that a radius "
        "covers. Use a filtrun classifier's own with_threshold or false_alarms to move the "
        "threshold, and its predict_proba for probabilities."
    )


def _no_certificate(step: Any, fault: str) -> str:
    return f"{type(step).__name__} {fault}, so no certificate holds through it."


def _spreads_cells(step: Any) -> str | None:
    if type(step) not in _CELLWISE or getattr(step, "add_indicator", False):
        return "might spread one bad cell over several columns"
    return None


def _refuses_cells(step: Any, X: Any, gaps_arrive: bool) -> str | None:
    """How a gap, a new category or an ordinary number in one cell would cost every row its answer.

    Infinities and words in numeric columns are not asked about. scikit-learn refuses them in every
    step, with an error and never with another label.
    """
    if gaps_arrive and not get_tags(step).input_tags.allow_nan:
        return "raises on one missing cell, unless a SimpleImputer comes first"
    if type(step) is preprocessing.OrdinalEncoder and step.handle_unknown == "error":
        return "raises on one new category, unless it has handle_unknown='use_encoded_value'"
    if type(step) is preprocessing.PowerTransformer and step.method == "box-cox":
        return "raises on one cell that is not positive, unless it has method='yeo-johnson'"
    is_sparse = hasattr(X, "nnz")
    if type(step) is preprocessing.QuantileTransformer and is_sparse:
        return None if step.ignore_implicit_zeros else "raises on one negative cell of a sparse X"
    return None


def _gaps_leave(step: Any, gaps_arrive: bool) -> bool:
    """Whether a step's output can hold NaN."""
    if type(step) is impute.SimpleImputer:
        return False
    if type(step) is preprocessing.OrdinalEncoder:
        return bool(np.isnan([step.unknown_value, step.encoded_missing_value]).any())
    return gaps_arrive


def _type_to_pass(step: Any, X: Any) -> str | None:
    """What X would have to be, if one cell can change how the step rounds the others.

    A step joins its columns in the narrowest type that holds them all. So a column of float32 is
    worked on as float64 once a neighbour is, and one of bytes as float32 once a neighbour is.
    """
    types = _column_types(X)
    if types is None:
        return "an array or a pandas or Polars frame"
    # This imputer keeps its input's type, so in an array of integers it would cut off a fraction.
    keeps_integers = getattr(step, "strategy", None) in ("most_frequent", "constant")
    for dtype in types:
        is_narrow = dtype.kind in "biuf" and np.result_type(dtype, np.float32) != np.float64
        if is_narrow or (keeps_integers and dtype.kind in "iu"):
            return f"float64 in place of {dtype}"
        if dtype.kind in "US":  # Such an array holds numbers as text, cut to the longest cell.
            return f"objects in place of {dtype}"
    return None


def _column_types(X: Any) -> set[np.dtype[Any]] | None:
    """The NumPy types of X's columns, or None if its cells decide them, as those of a list do."""
    if is_frame(X, "polars"):
        return {column.to_numpy().dtype for column in X.clear()}
    if is_frame(X, "pandas"):
        return {_numpy_type(dtype) for dtype in X.dtypes}
    dtype = getattr(X, "dtype", None)
    return {dtype} if isinstance(dtype, np.dtype) else None


def _numpy_type(dtype: Any) -> np.dtype[Any]:
    """The type behind one of pandas' own: a nullable, Arrow, sparse or categorical type."""
    if hasattr(dtype, "categories"):
        dtype = dtype.categories.dtype
    if isinstance(dtype, np.dtype):
        return dtype
    if dtype.kind not in "biuf":
        return np.dtype(object)
    return np.dtype(dtype.subtype if hasattr(dtype, "subtype") else dtype.numpy_dtype)
