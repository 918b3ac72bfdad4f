"""The columns that a user's model was fitted on: their names, types and categories.

No booster is imported here: a user who holds one of its models has imported it already.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import FunctionTransformer

from filtrun.data import cells
from filtrun.data.tables import Table, is_frame
from filtrun.models.pipelines import steps_of
from filtrun.phrases import listed

# Where scikit-learn, LightGBM's and XGBoost's boosters, and CatBoost keep their columns' names.
_NAME_ATTRIBUTES = ("feature_names_in_", "feature_name", "feature_names", "feature_names_")
# What LightGBM and CatBoost call the columns of an array.
_DEFAULT_NAMES = ("Column_{}", "{}")
# Imputers, scalers, linear models and trees have one of these, and take only numbers.
_NUMERIC_ATTRIBUTES = ("statistics_", "scale_", "coef_", "feature_importances_")
_LIGHTGBM_CATEGORICAL = re.compile(r"^\[categorical_feature: ([\d,]+)\]$", re.MULTILINE)


@dataclass(frozen=True)
class ColumnType:
    """What a model has recorded of one column.

    Attributes
    ----------
    categories : list or None
        In the order and the types that it was fitted on. None stands for numbers, or for the
        categories of a booster that kept no list of them.
    booster : "lightgbm", "xgboost" or None
        The library, if it wants the column in pandas' category type.
    """

    categories: list[Any] | None = None
    booster: str | None = None


NUMBERS = ColumnType()


def fitted_names(model: Any) -> list[str] | None:
    """The names of the columns that a model was fitted on, or None if they had none."""
    names = _recorded_names(model)
    if names is None:
        return None
    numbered = ([form.format(j) for j in range(len(names))] for form in _DEFAULT_NAMES)
    return None if names in numbered else names


def fitted_width(model: Any) -> int | None:
    """How many columns a model was fitted on, if it says."""
    if (names := _recorded_names(model)) is not None:
        return len(names)
    if hasattr(model, "num_features"):  # XGBoost's booster.
        return int(model.num_features())
    return getattr(model, "n_features_in_", None)


def fitted_types(model: Any, names: list[str]) -> dict[str, ColumnType]:
    """The type of each of a model's columns, as far as the model tells."""
    return _types_before(steps_of(model), names)


def require_fitted_types(model: Any, table: Table, domain: Table | None) -> None:
    """Refuse a frame that a model would take, and misread without a word."""
    is_pandas = is_frame(table.data, "pandas")
    if not (is_pandas or is_frame(table.data, "polars")):
        return
    columns = list(map(str, table.data.columns))
    for name, kind in fitted_types(model, columns).items():
        if kind == NUMBERS or name not in columns:
            continue
        place = columns.index(name)
        if kind.booster == "xgboost":  # It refuses a category that is not on its list.
            if kind.categories is None and not _same_categories(table, domain, place):
                raise ValueError(
                    f"{no_category_list(name)} Give the training rows as domain, and give X their "
                    "category types: X.astype(X_train.dtypes)."
                )
        elif kind.booster == "lightgbm" and not is_pandas:
            raise ValueError(
                f"LightGBM was fitted on pandas' categories in column {name!r}, and takes other "
                "cells for their positions. Give X as a pandas frame with those categories."
            )
        elif kind.categories is not None:
            require_known_category(name, list(table.distinct(place)[1]), kind.categories)


def require_known_category(name: str, values: list[Any], categories: list[Any]) -> None:
    """Refuse a column in which a model knows no value, as when 1 stands in for "01"."""
    present = [value for value in values if not cells.is_gap(value)]
    known = [value for value in categories if not cells.is_gap(value)]
    if present and known and set(present).isdisjoint(known):
        raise ValueError(
            f"Column {name!r} has {listed(list(map(repr, present[:3])))}, and the model was fitted "
            f"on {listed(list(map(repr, known[:3])))}. Give the column as it was fitted."
        )


def no_category_list(name: str) -> str:
    """Why XGBoost's reading of a column cannot be relied on."""
    return (
        f"XGBoost knows the categories of column {name!r} only by their positions, as it did "
        "before version 3.1, so a table that lacks one of them would be misread."
    )


def _recorded_names(model: Any) -> list[str] | None:
    for attribute in _NAME_ATTRIBUTES:
        names = getattr(model, attribute, None)
        if names is not None:
            return list(map(str, names() if callable(names) else names))
    return None


def _types_before(steps: list[Any], names: list[str]) -> dict[str, ColumnType]:
    """The types that the first of some steps takes. An imputer leaves that to the next."""
    if not steps:
        return {}
    step, *later = steps
    libraries = {kind.__module__.partition(".")[0] for kind in type(step).__mro__}
    if isinstance(step, SimpleImputer) and step.statistics_.dtype == object:
        return _types_before(later, names)
    if isinstance(step, ColumnTransformer):
        return _types_by_part(step, later, names)
    if fitted_width(step) != len(names):
        return {}
    if "lightgbm" in libraries:
        return _lightgbm_types(getattr(step, "booster_", step), names)
    if "xgboost" in libraries:
        return _xgboost_types(step.get_booster() if hasattr(step, "get_booster") else step, names)
    if "catboost" in libraries:  # It keeps only hashes of its categories.
        return dict.fromkeys(np.delete(names, step.get_cat_feature_indices()).tolist(), NUMBERS)
    if hasattr(step, "categories_"):
        types = (ColumnType(categories.tolist()) for categories in step.categories_)
        return dict(zip(names, types, strict=True))
    takes_numbers = any(hasattr(step, attribute) for attribute in _NUMERIC_ATTRIBUTES)
    return dict.fromkeys(names, NUMBERS) if takes_numbers else {}


def _types_by_part(
    step: ColumnTransformer, later: list[Any], names: list[str]
) -> dict[str, ColumnType]:
    """Each part's types. Columns that are passed through have those of the next step."""
    types: dict[str, ColumnType] = {}
    for label, part, columns in step.transformers_:
        if fitted_width(part) is None:  # It is dropped, or was given no column.
            continue
        read = fitted_names(part) or np.array(names)[columns].tolist()
        if isinstance(part, FunctionTransformer) and part.func is None and later:
            passed = _types_before(later, fitted_names(later[0]) or [])
            found = {name: passed.get(f"{label}__{name}", passed.get(name)) for name in read}
            types |= {name: kind for name, kind in found.items() if kind is not None}
        else:
            types |= _types_before(steps_of(part), read)
    return types


def _lightgbm_types(booster: Any, names: list[str]) -> dict[str, ColumnType]:
    """LightGBM lists the categories of pandas' category columns, but not which those were."""
    lists = booster.pandas_categorical or []
    declared = _LIGHTGBM_CATEGORICAL.search(booster.model_to_string(num_iteration=1))
    places = sorted(map(int, declared[1].split(","))) if declared else []
    if lists and len(lists) != len(places):
        return {}
    pairs = zip(places, lists, strict=False)
    categorical = {names[place]: ColumnType(values, "lightgbm") for place, values in pairs}
    return dict.fromkeys(names, NUMBERS) | categorical


def _xgboost_types(booster: Any, names: list[str]) -> dict[str, ColumnType]:
    types = dict.fromkeys(names, NUMBERS)
    places = [j for j, kind in enumerate(booster.feature_types or ()) if kind == "c"]
    if not places or booster.feature_names is None:  # An array holds the positions themselves.
        return types
    lists = {}
    if hasattr(booster, "get_categories"):
        lists = dict(booster.get_categories(export_to_arrow=True).to_arrow() or ())
    for place in places:
        values = lists.get(booster.feature_names[place])
        categories = None if values is None else _arrow_values(values)
        types[names[place]] = ColumnType(categories, "xgboost")
    return types


def _arrow_values(values: Any) -> list[Any]:
    """XGBoost can cut text that is not ASCII in the middle of a character."""
    if values.type != "string":
        return values.to_pylist()
    return [text.decode(errors="replace") for text in values.cast("binary").to_pylist()]


def _same_categories(table: Table, domain: Table | None, place: int) -> bool:
    """Whether a column has the categories of the domain's, in the same order."""
    if domain is None or not all(is_frame(each.data, "pandas") for each in (table, domain)):
        return False
    ours, theirs = (
        list(getattr(each.data.dtypes.iloc[place], "categories", ())) for each in (table, domain)
    )
    return ours == theirs
