"""Any model as a function from rows to labels, whatever form its `predict` answers in.

No booster is imported here: a user who holds one of its models has imported it already.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, is_regressor

from filtrun.arrays import Array
from filtrun.data.limits import LARGEST_TARGET
from filtrun.data.tables import Table
from filtrun.phrases import listed

_WAY_OUT = "Pass a function that turns its answers into labels."

Function = Callable[[Any], Any]


@dataclass(frozen=True, eq=False)
class BlackBox:
    """A model, and its labels for the rows of one table.

    Attributes
    ----------
    predict : callable
        From rows to one label a row.
    scores : callable or None
        From rows to a number for each row, or for each row and class.
    score_classes : ndarray or None
        The label of each column of `scores`, where that is known.
    label : ndarray
        What `predict` gives for the table.
    """

    predict: Function
    scores: Function | None
    score_classes: Array | None
    label: Array

    @classmethod
    def of(
        cls, predict: Function, scores: Function | None, table: Table, y: Array | None = None
    ) -> Self:
        """Ask `predict` about the table once, and settle how its answers are read.

        Probabilities are read as the labels 0 to n − 1, and also serve as scores. `y` has the true
        labels, where there are any.
        """
        owner = getattr(predict, "__self__", None)
        refuse_regressor(owner)
        predict = plain_predict(predict)
        answers = _answers(predict(table.data), len(table))
        score_classes = classes_of(getattr(scores, "__self__", None))
        known = y if classes_of(owner) is None else classes_of(owner)
        if _are_labels(answers, known):
            return cls(partial(_labels, predict, known), scores, score_classes, answers)

        classes = np.arange(_count_probabilities(answers))
        if y is not None and not set(y.tolist()) <= set(classes.tolist()):
            raise ValueError(
                f"predict gives probabilities, which stand for the labels 0 to {classes[-1]}, and "
                f"y has {listed(np.unique(y).tolist())}. {_WAY_OUT}"
            )
        if scores is None:
            scores = predict
            score_classes = classes
        return cls(
            lambda rows: _likeliest(predict(rows)), scores, score_classes, _likeliest(answers)
        )

    @classmethod
    def of_regressor(cls, predict: Function, table: Table) -> Self:
        """A model whose labels are numbers, which serve as its scores too."""
        predict = plain_predict(predict)
        clean = _numbers(predict(table.data), len(table))
        if not np.isfinite(clean).all():
            raise ValueError("predict gives NaN or infinity for a clean row. Drop such rows.")

        def bounded(rows: Any) -> Array:
            # An attack can make a model overflow, which is as wrong as an answer can be.
            numbers = np.nan_to_num(_numbers(predict(rows), np.shape(rows)[0]), nan=np.inf)
            return numbers.clip(-LARGEST_TARGET, LARGEST_TARGET)

        return cls(bounded, bounded, None, clean)

    def take(self, rows: Array | slice) -> Self:
        """The same model, for some of the table's rows."""
        return replace(self, label=self.label[rows])


def says_it_regresses(model: Any) -> bool:
    """Whether a model is one of scikit-learn's kind, and is tagged as a regressor."""
    return isinstance(model, BaseEstimator) and is_regressor(model)


def refuse_regressor(model: Any) -> None:
    """Refuse a model that says that it is a regressor. Its numbers might look like labels."""
    if says_it_regresses(model):
        raise ValueError(
            f"{type(model).__name__} is a regressor, and its numbers are not labels. {_WAY_OUT}"
        )


def classes_of(model: Any) -> Array | None:
    """A model's `classes_`, if it has any."""
    classes = getattr(model, "classes_", None)
    return None if classes is None or not len(classes) else np.asarray(classes)


def _answers(given: Any, rows: int) -> Array:
    answers = _flattened(given)
    if answers.ndim not in (1, 2) or len(answers) != rows:
        raise _wrong_shape(answers)
    return answers


def _numbers(given: Any, rows: int) -> Array:
    answers = _flattened(given)
    if answers.shape != (rows,) or answers.dtype.kind not in "biuf":
        raise ValueError(
            "A regressor's predict must return one number a row, and gave answers of type "
            f"{answers.dtype} and shape {answers.shape}."
        )
    return answers.astype(np.float64)


def _flattened(given: Any) -> Array:
    """Answers as an array, with a single column laid flat."""
    answers = np.asarray(given)
    return answers[:, 0] if answers.shape[1:] == (1,) else answers


def _are_labels(answers: Array, known: Array | None) -> bool:
    """Whether there is one answer a row, and none is a fraction other than a `known` label."""
    if answers.ndim != 1:
        return False
    if answers.dtype.kind != "f":
        return True
    fractions = answers[answers != np.floor(answers)]
    return not len(fractions) or (known is not None and bool(np.isin(fractions, known).all()))


def _labels(predict: Function, known: Array | None, rows: Any) -> Array:
    """The answers of a model that gave labels for the clean rows.

    Probabilities can all be exactly 0 or 1 on those, and show what they are only under attack.
    """
    answers = _flattened(predict(rows))
    if _are_labels(answers, known):
        return answers
    _count_probabilities(answers)
    return _likeliest(answers).astype(answers.dtype)


def _count_probabilities(answers: Array) -> int:
    """The number of classes that some answers are the probabilities of."""
    in_range = answers.dtype.kind in "biuf" and ((answers >= 0) & (answers <= 1)).all()
    if in_range:
        return 2 if answers.ndim == 1 else answers.shape[1]
    if answers.ndim > 1:
        raise _wrong_shape(answers)
    example = answers[~((answers >= 0) & (answers <= 1))][0]
    raise ValueError(
        f"predict gives numbers such as {example:.4g}, which are neither labels nor probabilities. "
        f"{_WAY_OUT}"
    )


def _likeliest(probabilities: Any) -> Array:
    probabilities = _flattened(probabilities)
    if np.isnan(probabilities).any():
        raise ValueError("predict gave NaN in place of a probability.")
    if probabilities.ndim == 1:
        return (probabilities > 0.5).astype(np.intp)
    return probabilities.argmax(axis=1)


def _wrong_shape(answers: Array) -> ValueError:
    return ValueError(
        "predict must return one label a row, or probabilities, and gave other answers of shape "
        f"{answers.shape}. Pass a function that gives scores as scores=."
    )


def plain_predict(predict: Function) -> Function:
    """`predict` as a function from plain rows to labels or probabilities."""
    owner = getattr(predict, "__self__", None)
    if getattr(predict, "__name__", None) != "predict":
        return predict
    if _is_exactly(owner, "xgboost", "Booster"):
        return partial(_xgboost_predict, owner)
    if _is_exactly(owner, "catboost", "CatBoost") and len(getattr(owner, "classes_", ())):
        # Unlike CatBoostClassifier, the general class gives raw scores unless it is told not to.
        return partial(predict, prediction_type="Class")  # type: ignore[call-arg]
    return predict


def scores_of(model: Any) -> Function | None:
    """The method that gives a model's scores, if it has one."""
    if _is_exactly(model, "catboost", "CatBoost"):
        return partial(model.predict, prediction_type="RawFormulaVal")
    return getattr(model, "decision_function", getattr(model, "predict_proba", None))


def _is_exactly(model: Any, library: str, name: str) -> bool:
    return library in sys.modules and type(model) is getattr(sys.modules[library], name, None)


def _xgboost_predict(booster: Any, rows: Any) -> Any:
    return booster.predict(sys.modules["xgboost"].DMatrix(rows, enable_categorical=True))
