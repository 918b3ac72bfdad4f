"""A labelled file as the user's own model reads it, for an audit or to wrap that model."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from filtrun.arrays import Array
from filtrun.attacks.black_box import classes_of
from filtrun.auditing.auditor import stated_task
from filtrun.auditing.model_inputs import fitted_names
from filtrun.data.cells import spelled
from filtrun.data.schema import MissingCodes
from filtrun.erasure.estimators import Presented
from filtrun.files.columns import Notation, without_codes
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import is_parquet, open_table
from filtrun.files.sources import Wanted, distinct_names, folded, without_padding
from filtrun.files.targets import known_labels
from filtrun.files.training_table import UNREAD, TrainingTable, read_training
from filtrun.jobs.own_model import (
    FileCells,
    Imported,
    PresentedModel,
    find_columns,
    with_file_categories,
)
from filtrun.phrases import listed

# A model is tried on so many rows before it is wrapped, so that its own error can be told as such.
_TRIAL_ROWS = 8


@contextmanager
def readable_twice(data: str) -> Iterator[str]:
    """The name of a table, or that of a copy if it comes through a pipe."""
    if data != "-" and not Path(data).is_fifo():
        yield data
        return
    with TemporaryDirectory() as folder:
        copy = Path(folder, "input")
        copy.write_bytes(sys.stdin.buffer.read() if data == "-" else Path(data).read_bytes())
        yield str(copy)


def read_for_model(
    imported: Imported,
    data: Place,
    target: str,
    options: ReadOptions,
    ignore: Sequence[str] = (),
    use: Sequence[str] = (),
    task: str | None = None,
    **reading: Any,
) -> tuple[TrainingTable, FileCells]:
    """A table with a model's columns and its coding of the classes, and the cells behind that.

    The columns are those that the model names, or else those of any fit. `data` is read twice, and
    `reading` goes to `read_training`.
    """
    names = fitted_names(imported.model)
    task = task or stated_task(imported.model)
    read = partial(read_training, data, target, options, task=task, **reading)
    if names is None:
        table = read(ignore=ignore, use=use)
    elif ignore or any(folded(name) != folded(target) for name in use):
        raise ValueError(f"{imported.address} names its own columns. Drop --ignore and --use.")
    else:
        table = _only(names, read(use=["*"]), imported, data)
    if not table.numeric:
        table = _relabelled(
            table, *_in_models_coding(table.labels, classes_of(imported.model), data)
        )

    columns = table.features.columns
    with open_table(data, Wanted([target]), options) as source:
        places = list(map(distinct_names(source.columns).index, columns))
        blocks = (block.select(places) for block in without_padding(source))
        return table, file_cells(blocks, columns, table.file_rows, data)


def read_to_wrap(
    imported: Imported, data: str, target: str, options: ReadOptions, **reading: Any
) -> tuple[TrainingTable, Presented]:
    """A training table for an erasure model, and the `estimator` that wraps the user's model."""
    if not _is_fitted(imported.model):
        raise ValueError(
            f"{imported.address} is not fitted, and a model file cannot hold what a fit would make "
            "of it. Fit it first, on other rows. Or, in Python, ErasureClassifier(model).fit(X, y) "
            "and ErasureRegressor train a copy to answer with units erased."
        )
    task = stated_task(imported.model)
    if task is not None and reading.get("task") not in (None, task):
        raise ValueError(
            f"{imported.address} was fitted to {task}, and the options are to {reading['task']}. "
            "Drop --task and --class-weight."
        )
    with readable_twice(data) as place:
        table, file = read_for_model(imported, place, target, options, **reading)
    classes = None if table.numeric else classes_of(imported.model)
    if classes is not None and (new := set(table.labels.tolist()).difference(classes.tolist())):
        unknown = listed([spelled(label) for label in sorted(new)])
        raise ValueError(
            f"{data} has the labels {unknown}, and the classes of {imported.address} "
            f"are {listed(classes.tolist())}. Respell those labels, or remove their rows."
        )
    file = _without_missing_codes(file, table)
    features = with_file_categories(imported, table.features, file)
    model = PresentedModel(imported, features, file)
    has_gap = pl.any_horizontal(pl.all().is_null())
    if len(complete := features.filter(~table.features.select(has_gap).to_series())):
        model.predict(complete.head(_TRIAL_ROWS))
    categorical = features.select(pl.selectors.categorical()).columns
    codes = {name: code for name, code in table.likely_codes.items() if name not in categorical}
    table = replace(table, features=features, likely_codes=codes)
    return table, Presented(imported.model, model.presented)


def _is_fitted(model: Any) -> bool:
    """Whether a model is fitted, or has no way to tell."""
    if callable(getattr(model, "is_fitted", None)):  # CatBoost's way.
        return bool(model.is_fitted())
    try:
        if isinstance(model, BaseEstimator) and hasattr(model, "fit"):
            check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def _without_missing_codes(file: FileCells, table: TrainingTable) -> FileCells:
    """The cells with gaps in place of the missing codes, as a wrapped model will get them."""
    codes = MissingCodes(table.form.missing)
    if not codes:
        return file
    notation = Notation.of(table.form.decimal, table.form.separator)
    columns = (
        column.set(without_codes(column.cast(pl.String), codes, notation).is_null(), None)
        for column in file.frame
    )
    return replace(file, frame=pl.DataFrame(list(columns)))


def file_cells(
    blocks: Iterable[pa.RecordBatch], names: list[str], rows: Array, data: Place
) -> FileCells:
    """Some rows of a file's blocks."""
    frames = [pl.DataFrame(block.rename_columns(names)) for block in blocks]
    return FileCells(pl.concat(frames, how="vertical_relaxed")[rows], typed=is_parquet(Path(data)))


def _only(names: list[str], table: TrainingTable, imported: Imported, data: Place) -> TrainingTable:
    """The table with just the columns that a model names, in the model's order."""
    found = find_columns(names, table.features.columns)
    for name, column in find_columns(names, list(table.left_out)).items():
        if name not in found:
            option = table.left_out[column]
            raise ValueError(f"{imported.address} reads {name!r}, so {option} cannot take it.")
    if absent := [name for name in names if name not in found]:
        raise ValueError(f"{imported.address} reads {listed(absent)}, which {data} does not have.")
    features = table.features[list(found.values())]
    read = set(features.columns)
    unread = {name: UNREAD for name in table.features.columns if name not in read}
    return replace(
        table,
        features=features,
        left_out=table.left_out | unread,
        words={name: count for name, count in table.words.items() if name in read},
        likely_codes={
            name: code for name, code in table.likely_codes.items() if name not in unread
        },
    )


def _relabelled(table: TrainingTable, present: Array, labels: Array) -> TrainingTable:
    """The rows of a mask, with new labels."""
    return replace(
        table,
        features=table.features.filter(present),
        labels=labels,
        file_rows=table.file_rows[present],
        unlabelled=table.unlabelled + int(np.count_nonzero(~present)),
        subjects=None if table.subjects is None else table.subjects[present],
        weights=None if table.weights is None else table.weights[present],
    )


def _in_models_coding(labels: Array, classes: Array | None, data: Place) -> tuple[Array, Array]:
    """The mask of the rows that have a label, and their labels as the model spells them."""
    text = pl.Series([str(label) for label in labels.tolist()])
    if classes is None and text.str.to_lowercase().is_in(["false", "true"]).all():
        classes = np.array([False, True])
    if classes is None:
        return np.ones(len(labels), bool), labels
    return known_labels(text, classes, str(data))
