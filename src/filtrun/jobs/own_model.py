"""The user's own model: imported as `module:name`, and given rows as it was fitted on them."""

import importlib
import inspect
import math
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from typing import Any

import polars as pl

from filtrun.attacks.black_box import Function, classes_of, plain_predict, scores_of
from filtrun.auditing.model_inputs import (
    NUMBERS,
    ColumnType,
    fitted_names,
    fitted_types,
    fitted_width,
    no_category_list,
    require_known_category,
)
from filtrun.data import cells
from filtrun.files.sources import folded
from filtrun.phrases import listed

_ADDRESS = re.compile(r"(?P<module>[\w.]+|.+\.py):(?P<name>[A-Za-z_][\w.]*)")

_LEADING_ZERO = r"^\s*0\d+\s*$"
# The words that `pandas.read_csv` takes for a missing cell, in lower case, but for "None".
_PANDAS_GAPS = cells.MISSING - {"?"}


@dataclass(frozen=True)
class Imported:
    """A model, the `module:name` that it was asked for by, and the file that defines it."""

    model: Any
    address: str
    file: Path | None


def is_address(text: str) -> bool:
    """Whether text has the form `module:name` or `path.py:name`, and names no file."""
    return _ADDRESS.fullmatch(text) is not None and not Path(text).exists()


def import_model(address: str) -> Imported:
    """Run the user's module, and take a model from it.

    The name is that of a fitted model, of a function from rows to labels, or of a function without
    arguments that returns one of those. The module is looked for in the current folder first.
    """
    parts = _ADDRESS.fullmatch(address)
    if parts is None:
        raise ValueError(f"{address!r} is not module:name, such as detector:model.")
    module_name = parts["module"]
    folder = Path.cwd()
    if module_name.endswith(".py"):
        folder = Path(module_name).resolve().parent
        module_name = Path(module_name).stem
    sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(module_name)
        model = attrgetter(parts["name"])(module)
        if _is_factory(model):
            model = model()
    except (Exception, SystemExit) as error:  # The user's code may fail in any way.
        raise ValueError(f"{address} cannot be loaded. {type(error).__name__}: {error}") from error
    if inspect.ismethod(model) and model.__name__ == "predict":
        model = model.__self__
    if inspect.isclass(model) or not callable(getattr(model, "predict", model)):
        raise ValueError(
            f"{address} is a {type(model).__name__}. Name a fitted model with a predict method, or "
            "a function from rows to labels."
        )
    file = getattr(module, "__file__", None)
    return Imported(model, address, None if file is None else Path(file))


def _is_factory(thing: Any) -> bool:
    """Whether something is a function that can be called without arguments."""
    if hasattr(thing, "predict") or not callable(thing):
        return False
    parameters = inspect.signature(thing).parameters.values()
    return all(parameter.default is not parameter.empty for parameter in parameters)


@dataclass(frozen=True, eq=False)
class FileCells:
    """The cells of some rows as the file has them, and whether it states their types."""

    frame: pl.DataFrame
    typed: bool


@dataclass(frozen=True, eq=False)
class _Categories:
    """One column of categories, from the audit's spelling to the model's.

    Attributes
    ----------
    values : dict
        The model's value for each of the audit's cells.
    levels : list or None
        The categories of pandas' category type, if the model wants that.
    """

    values: dict[Any, Any]
    levels: list[Any] | None

    def of(self, series: pl.Series) -> list[Any]:
        """The model's values. A number that an attack made up is spelled as the others are."""
        is_text = any(isinstance(value, str) for value in self.values.values())
        other = cells.spelled if is_text else _whole_if_possible
        written = _listed_cells(series)
        unknown = {cell: other(cell) for cell in set(written).difference(self.values)}
        values = unknown | {None: math.nan} | self.values
        return [values[cell] for cell in written]


def find_columns(names: Sequence[str], columns: Sequence[str]) -> dict[str, str]:
    """For those of a model's names that a table has, the table's own spelling."""
    exact = set(columns)
    loose = {_loosely(column): column for column in columns}
    return {
        name: name if name in exact else loose[_loosely(name)]
        for name in names
        if name in exact or _loosely(name) in loose
    }


def with_file_categories(
    imported: Imported, features: pl.DataFrame, file: FileCells
) -> pl.DataFrame:
    """The features, with the file's own text in the columns that a model takes as categories."""
    columns = _columns_read(imported, features.columns)
    found = _category_values(imported, columns, features, file)
    return features.with_columns(
        file.frame[columns[name]].cast(pl.String).cast(pl.Categorical) for name in found
    )


class PresentedModel:
    """A model behind a `predict` that takes the rows of `features`, as a frame or an array.

    A model that was fitted on an array gets an array. Any other gets a pandas frame, or a Polars
    frame if pandas is not installed. A column has the type and categories that the model recorded,
    or else the type that pandas would read from the file.
    """

    def __init__(self, imported: Imported, features: pl.DataFrame, file: FileCells) -> None:
        model = imported.model
        self.__name__ = imported.address
        self.classes_ = classes_of(model)
        self._predict = plain_predict(getattr(model, "predict", model))
        self._scores = scores_of(model)
        self.decision_function = None if self._scores is None else self._decision_function

        self._all_columns = features.columns
        self._columns = _columns_read(imported, features.columns)
        self._as_array = fitted_width(model) is not None and fitted_names(model) is None
        self._as_pandas = find_spec("pandas") is not None
        types = fitted_types(model, list(self._columns))
        # LightGBM does not always tell which columns had categories, but it takes no other text.
        text = ColumnType(
            booster="lightgbm" if type(model).__module__.startswith("lightgbm") else None
        )
        self._categories = {
            name: self._translation(features[self._columns[name]], values, types.get(name, text))
            for name, values in _category_values(imported, self._columns, features, file).items()
        }
        for name, column in self._columns.items():
            if name not in self._categories and (kept := _with_codes(features[column], file)):
                self._categories[name] = self._translation(features[column], kept, NUMBERS)
        self._numbers = {
            name: _number_type(file.frame[column])
            for name, column in self._columns.items()
            if name not in self._categories
        }

    def predict(self, rows: Any) -> Any:
        """The model's own answers."""
        return self._call(self._predict, rows)

    def _decision_function(self, rows: Any) -> Any:
        assert self._scores is not None
        return self._call(self._scores, rows)

    def _translation(self, series: pl.Series, values: list[Any], kind: ColumnType) -> _Categories:
        """Pair the audit's cells of a column with the model's values for the same rows."""
        pairs: dict[Any, Any] = {}
        for cell, value in zip(_listed_cells(series), values, strict=True):
            first = pairs.setdefault(cell, value)
            if first is not value and first != value:
                raise ValueError(
                    f"{self.__name__} tells {first!r} from {value!r} in column {series.name!r}, "
                    "and the other model does not. Both must face the same cells: audit it alone."
                )
        if kind.booster is None:
            return _Categories(pairs, None)
        # Both boosters look a category up by its value, and each has its own answer to a new one.
        present = {value for value in pairs.values() if not cells.is_gap(value)}
        known = kind.categories or []
        return _Categories(pairs, known if present <= set(known) else sorted(present, key=str))

    def _call(self, function: Function, rows: Any) -> Any:
        presented = self.presented(rows)
        try:
            return function(presented)
        except Exception as error:  # The user's code may fail in any way.
            raise ValueError(
                f"{self.__name__} failed on rows of the table. {type(error).__name__}: {error}"
            ) from error

    def presented(self, rows: Any) -> Any:
        """Rows of `features`, as the model takes them."""
        if not isinstance(rows, pl.DataFrame):
            rows = pl.DataFrame(rows, self._all_columns, orient="row", nan_to_null=True)
        columns: dict[str, Any] = {}
        for name, column in self._columns.items():
            if name in self._categories:
                columns[name] = self._categories[name].of(rows[column])
            else:
                columns[name] = _numbers(rows[column], self._numbers[name])
        frame = self._pandas_frame(columns) if self._as_pandas else _polars_frame(columns)
        return frame.to_numpy() if self._as_array else frame

    def _pandas_frame(self, columns: dict[str, Any]) -> Any:
        import pandas

        for name in self._numbers:
            columns[name] = columns[name].to_numpy()
        for name, categories in self._categories.items():
            if categories.levels is not None:
                codes = pandas.Index(categories.levels).get_indexer(columns[name])
                columns[name] = pandas.Categorical.from_codes(codes, categories.levels)
            elif any(isinstance(value, str) for value in categories.values.values()):
                columns[name] = pandas.Series(columns[name], dtype=object)
        return pandas.DataFrame(columns)


def _polars_frame(columns: dict[str, Any]) -> pl.DataFrame:
    def series(values: Any) -> Any:
        if isinstance(values, pl.Series):
            return values
        return pl.Series([None if cells.is_gap(each) else each for each in values], strict=False)

    return pl.DataFrame({name: series(values) for name, values in columns.items()})


def _category_values(
    imported: Imported, columns: dict[str, str], features: pl.DataFrame, file: FileCells
) -> dict[str, list[Any]]:
    """For each column that a model takes as categories, the value that it gets in each row."""
    types = fitted_types(imported.model, list(columns))
    found = {}
    for name, column in columns.items():
        series = file.frame[column]
        kind = types.get(name)
        if kind is None:
            if _is_text(series, features[column], file.typed, imported):
                gaps = {cell: math.nan for cell in series.unique() if _is_gap(cell, file.typed)}
                found[name] = [gaps.get(cell, cell) for cell in series.to_list()]
        elif kind.categories is not None:
            found[name] = _as_fitted(series, kind.categories, file.typed)
        elif kind != NUMBERS:
            raise ValueError(
                f"{no_category_list(name)} Fit it with a newer XGBoost, or name a function that "
                "gives the column the training rows' pandas.CategoricalDtype and calls the model."
            )
    return found


def _with_codes(read: pl.Series, file: FileCells) -> list[float] | None:
    """A numeric column with the codes, such as −999, that a model file took for missing cells."""
    if not read.dtype.is_float():
        return None
    read = read.fill_nan(None)
    written = file.frame[read.name].cast(pl.Float64, strict=False).fill_nan(None)
    restored = read.fill_null(written)
    if restored.null_count() == read.null_count():
        return None
    return restored.fill_null(math.nan).to_list()


def _is_text(series: pl.Series, read: pl.Series, typed: bool, imported: Imported) -> bool:
    """Whether a column is text, for a model that does not say. `read` is the audit's reading."""
    if series.dtype != pl.String or typed:
        return series.dtype == pl.String
    spellings = [cell for cell in series.unique() if not _is_gap(cell, typed)]
    if not read.dtype.is_numeric() and any(isinstance(cells.meaning(c), str) for c in spellings):
        return True
    if len(codes := series.filter(series.str.contains(_LEADING_ZERO))):
        raise ValueError(
            f"Column {series.name!r} has cells such as {codes[0]}, and {imported.address} does not "
            "say whether it was fitted on that text or on a number. Give the rows as a Parquet "
            "file, which keeps their types."
        )
    return False


def _as_fitted(series: pl.Series, categories: list[Any], typed: bool) -> list[Any]:
    """Each cell as the category that is spelled like it, or else as the one that means the same."""
    gap = next((each for each in categories if cells.is_gap(each)), math.nan)
    present = [each for each in categories if not cells.is_gap(each)]
    spelled = {cells.spelled(each): each for each in present}
    meant = {cells.meaning(each): each for each in present}
    is_text = any(isinstance(each, str) for each in present)

    def category(cell: Any) -> Any:
        if cells.spelled(cell) in spelled:
            return spelled[cells.spelled(cell)]
        if _is_gap(cell, typed):
            return gap
        meaning = cells.meaning(cell)
        if not is_text:
            return gap if meaning is None else meant.get(meaning, _whole_if_possible(meaning))
        is_sure = meaning is not None and len(meant) == len(present)
        return meant[meaning] if is_sure and meaning in meant else cells.spelled(cell)

    written = _listed_cells(series)
    values = {cell: category(cell) for cell in dict.fromkeys(written)}
    require_known_category(series.name, list(values.values()), categories)
    return [values[cell] for cell in written]


def _listed_cells(series: pl.Series) -> list[Any]:
    """A column's cells with None for a gap, since NaN cannot be looked up in a dict."""
    return (series.fill_nan(None) if series.dtype.is_float() else series).to_list()


def _is_gap(cell: Any, typed: bool) -> bool:
    """Whether pandas would read a cell as missing. In a file with types, text never is."""
    if typed or not isinstance(cell, str):
        return cell is None
    return cell == "None" or cell.lower() in _PANDAS_GAPS


def _whole_if_possible(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _number_type(series: pl.Series) -> Any:
    """The type that pandas gives such a column of a file: only floats can have a gap."""
    if series.null_count():
        return pl.Float64
    if series.dtype != pl.String:
        return pl.Int64 if series.dtype.is_integer() else series.dtype
    text = series.str.strip_chars()
    if text.str.to_lowercase().is_in(["false", "true"]).all():
        return pl.Boolean
    return pl.Float64 if text.cast(pl.Int64, strict=False).null_count() else pl.Int64


def _numbers(series: pl.Series, kind: Any) -> pl.Series:
    """The audit's cells as numbers of one type. With a gap among them, they are floats."""
    if not series.dtype.is_numeric():
        series = pl.Series(list(map(cells.number, series.to_list())), nan_to_null=True)
    series = series.cast(pl.Float64).fill_nan(None)
    return series if series.null_count() else series.cast(kind, strict=False)


def _columns_read(imported: Imported, columns: list[str]) -> dict[str, str]:
    """The model's name for each column that it reads, in its order, beside the table's."""
    names = fitted_names(imported.model)
    if names is None:
        width = fitted_width(imported.model)
        if width not in (None, len(columns)):
            raise ValueError(
                f"{imported.address} reads {width:,} columns, and the table has {len(columns):,}: "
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


def _loosely(name: str) -> str:
    """LightGBM keeps a name with underscores in place of its spaces."""
    return re.sub(r"\s", "_", folded(name))
