"""The boosters whose own `predict` does not take plain rows, or does not give labels.

No library is imported here: a user who holds one of its models has imported it already.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

Function = Callable[[Any], Any]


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
