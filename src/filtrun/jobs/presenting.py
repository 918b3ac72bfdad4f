"""The user's own model on the rows of a file, which it gets in the form that it was fitted on."""

import re
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import polars as pl

from filtrun.attacks.black_box import classes_of
from filtrun.attacks.boosters import Function, plain_predict, scores_of
from filtrun.files.headers import folded
from filtrun.jobs.importing import Imported
from filtrun.phrases import listed

# Where scikit-learn, LightGBM's and XGBoost's boosters, and CatBoost keep their columns' names.
_NAME_ATTRIBUTES = ("feature_names_in_", "feature_name", "feature_names", "feature_names_")
# What LightGBM and CatBoost call the columns of an array.
_MADE_UP_NAMES = ("Column_{}", "{}")
# These libraries refuse text, unless it is of pandas' category type.
_WANT_CATEGORIES = ("lightgbm", "xgboost")


def fitted_names(model: Any) -> list[str] | None:
    """The names of the columns that a model was fitted on, or None if they had none."""
    names = _recorded_names(model)
    if names is None:
        return None
    numbered = ([form.format(j) for j in range(len(names))] for form in _MADE_UP_NAMES)
    return None if names in numbered else names


def find_columns(names: Sequence[str], columns: Sequence[str]) -> dict[str, str]:
    """For those of a model's names that a table has, the table's own spelling."""
    exact = set(columns)
    loose = {_loosely(column): column for column in columns}
    return {
        name: name if name in exact else loose[_loosely(name)]
        for name in names
        if name in exact or _loosely(name) in loose
    }


class PresentedModel:
    """A model behind a `predict` that takes the rows of `features`, as a frame or an array.

    A model that was fitted on an array gets an array. Any other gets a pandas frame with the types
    that `pandas.read_csv` would give, or a Polars frame if pandas is not installed.
    """

    def __init__(self, imported: Imported, features: pl.DataFrame) -> None:
        model = imported.model
        self.__name__ = imported.address
        self.classes_ = classes_of(model)
        self._predict = plain_predict(getattr(model, "predict", model))
        self._scores = scores_of(model)
        self.decision_function = None if self._scores is None else self._decision_function

        self._all_columns = features.columns
        self._columns = _columns_read(imported, features.columns)
        read = features[list(self._columns.values())]
        self._types = {series.name: _csv_type(series) for series in read}
        text = [name for name, column in self._columns.items() if self._types[column] == pl.String]
        self._as_array = _fitted_width(model) is not None and fitted_names(model) is None
        self._as_pandas = find_spec("pandas") is not None
        wants_categories = type(model).__module__.startswith(_WANT_CATEGORIES)
        self._categories = {
            name: read[self._columns[name]].cast(pl.String).drop_nulls().unique().sort().to_list()
            for name in (text if wants_categories else [])
        }

    def predict(self, rows: Any) -> Any:
        """The model's own answers."""
        return self._call(self._predict, rows)

    def _decision_function(self, rows: Any) -> Any:
        assert self._scores is not None
        return self._call(self._scores, rows)

    def _call(self, function: Function, rows: Any) -> Any:
        presented = self._presented(rows)
        try:
            return function(presented)
        except Exception as error:  # The user's code may fail in any way.
            raise ValueError(
                f"{self.__name__} failed on rows of the table. {type(error).__name__}: {error}"
            ) from error

    def _presented(self, rows: Any) -> Any:
        if not isinstance(rows, pl.DataFrame):
            rows = pl.DataFrame(rows, self._all_columns, orient="row", nan_to_null=True)
        frame = pl.DataFrame(
            [self._typed(rows[column]).alias(name) for name, column in self._columns.items()]
        )
        if self._as_array:
            return frame.to_numpy()
        if not self._as_pandas:
            return frame
        import pandas

        frame_for_pandas = frame.to_pandas()
        for name, categories in self._categories.items():
            frame_for_pandas[name] = pandas.Categorical(frame_for_pandas[name], categories)
        return frame_for_pandas

    def _typed(self, series: pl.Series) -> pl.Series:
        kind = self._types[series.name]
        if series.dtype == kind:
            return series
        if not series.dtype.is_numeric():
            series = series.cast(pl.String)
        return series if kind == pl.String else series.cast(pl.Float64).cast(kind, strict=False)


def _columns_read(imported: Imported, columns: list[str]) -> dict[str, str]:
    """The model's name for each column that it reads, in its order, beside the table's."""
    names = fitted_names(imported.model)
    if names is None:
        width = _fitted_width(imported.model)
        if width not in (None, len(columns)):
            raise ValueError(
                f"{imported.address} reads {width:,} columns, and the audit has {len(columns):,}: "
                f"{listed(columns)}. Choose them with --ignore and --use, or name a function that "
                "picks them."
            )
        return {column: column for column in columns}
    found = find_columns(names, columns)
    if absent := [name for name in names if name not in found]:
        raise ValueError(
            f"{imported.address} reads {listed(absent)}, which the other model does not. Both "
            "must face the same columns: audit it alone, or fit the other with them too."
        )
    return found


def _recorded_names(model: Any) -> list[str] | None:
    for attribute in _NAME_ATTRIBUTES:
        names = getattr(model, attribute, None)
        if names is not None:
            return list(map(str, names() if callable(names) else names))
    return None


def _fitted_width(model: Any) -> int | None:
    """How many columns a model was fitted on, if it says."""
    if (names := _recorded_names(model)) is not None:
        return len(names)
    if hasattr(model, "num_features"):  # XGBoost's booster.
        return int(model.num_features())
    return getattr(model, "n_features_in_", None)


def _loosely(name: str) -> str:
    """LightGBM keeps a name with underscores in place of its spaces."""
    return re.sub(r"\s", "_", folded(name))


def _csv_type(series: pl.Series) -> type[pl.DataType]:
    """The type that pandas gives such a column of a file: whole numbers need to have no gap."""
    numbers = series if series.dtype.is_numeric() else series.cast(pl.String)
    numbers = numbers.cast(pl.Float64, strict=False)
    if numbers.null_count() > series.null_count():
        return pl.String
    whole = numbers.cast(pl.Int64, strict=False)
    return pl.Int64 if not whole.null_count() and (whole == numbers).all() else pl.Float64
