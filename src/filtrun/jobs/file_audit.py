"""From a model, a labelled file and perhaps a rival, to an audit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.attacks.black_box import refuse_regressor
from filtrun.auditing.auditor import audit, stated_task
from filtrun.auditing.model_inputs import fitted_names
from filtrun.auditing.sparse_attack import our_model_of
from filtrun.files.columns import matching
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import ModelReader, read_rows
from filtrun.files.targets import known_labels
from filtrun.jobs.own_model import FileCells, Imported, PresentedModel, with_file_categories
from filtrun.jobs.own_table import file_cells, read_for_model
from filtrun.models.estimators import CertifiedModel
from filtrun.phrases import listed
from filtrun.report.audit_result import Audit, RegressionAudit
from filtrun.selection.settings import unit_settings
from filtrun.windows.features import Windows


@dataclass(frozen=True)
class ColumnChoices:
    """Names or patterns, as `filtrun fit` takes them. A filtrun model has made these choices."""

    ignore: Sequence[str] = ()
    use: Sequence[str] = ()
    group: Sequence[str] = ()
    trust: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class AuditRows:
    """The rows of an audit.

    Attributes
    ----------
    features : polars.DataFrame
        The columns that the first model reads.
    labels : ndarray
        The true labels, in the type of the model's classes, or the true targets.
    task : "classify" or "regress"
        Which of those they are.
    file_rows : ndarray of int
        Each row's number among all the rows of the file, from 0.
    as_array : bool
        The model is filtrun's, and was fitted on columns without names.
    remarks : list of str
        What the user should be told of the reading.
    groups, trusted
        As `audit` takes them, by position. None leaves them to the model.
    file : FileCells or None
        The cells behind `features`, which a user's own model needs.
    windows : Windows or None
        For a windowed model, the windows of all the file's rows.
    """

    features: pl.DataFrame
    labels: Array
    task: str | None
    file_rows: Array
    as_array: bool
    remarks: list[str] = field(default_factory=list)
    groups: dict[str, list[int]] | None = None
    trusted: list[int] | None = None
    file: FileCells | None = None
    windows: Windows | None = None

    @property
    def X(self) -> Any:
        """The features as the audit takes them."""
        if self.windows is not None:
            return self.windows.take(self.file_rows)
        return self.features.to_numpy() if self.as_array else self.features


def with_file_cells(
    rows: AuditRows, model: CertifiedModel, data: Place, options: ReadOptions
) -> AuditRows:
    """The rows of a filtrun model, made ready for a user's model to be compared with it."""
    blocks = (batch.undecoded for batch in ModelReader(model, data, options))
    return replace(rows, file=file_cells(blocks, rows.features.columns, rows.file_rows, data))


def rows_for_ours(
    model: CertifiedModel, data: Place, target: str | None, options: ReadOptions
) -> AuditRows:
    """A file's rows by a filtrun model's schema."""
    rows = read_rows(model, data, options, labelled=True, target=target)
    assert rows.labels is not None
    assert rows.file_rows is not None
    return AuditRows(
        features=rows.features,
        labels=rows.labels,
        task=stated_task(model),
        file_rows=rows.file_rows,
        as_array=not rows.named,
        remarks=list(rows.remarks),
        windows=rows.windows,
    )


def rows_for_imported(
    imported: Imported,
    data: Place,
    target: str,
    options: ReadOptions,
    choices: ColumnChoices,
    task: str | None = None,
) -> AuditRows:
    """A file's rows for any other model: the columns that it names, or else those of a fit."""
    table, file = read_for_model(
        imported, data, target, options, choices.ignore, choices.use, task, allow_one_class=True
    )
    names = fitted_names(imported.model)
    if names is None and table.left_out:
        ignored = [f"{name} ({reason})" for name, reason in table.left_out.items()]
        table.remarks.append(f"Left out: {listed(ignored)}. --use keeps a column.")
    if table.unlabelled:
        table.remarks.append(f"Rows without a label, skipped: {table.unlabelled:,}.")

    settings = unit_settings(table, choices.group, choices.trust)
    place = {name: j for j, name in enumerate(table.features.columns)}
    groups = {
        group: [place[name] for name in members]
        for group, members in (settings["groups"] or {}).items()
    }
    trusted = [place[name] for name in settings["trusted"] or ()]

    features = table.features
    is_ours = our_model_of(imported.model) is not None
    return AuditRows(
        features=features if is_ours else with_file_categories(imported, features, file),
        file=file,
        labels=table.labels,
        task="regress" if table.numeric else "classify",
        file_rows=table.file_rows,
        as_array=names is None and is_ours,
        remarks=table.remarks,
        groups=groups or None,
        trusted=trusted or None,
    )


def audit_rows(
    model: Any,
    rival: Any,
    rows: AuditRows,
    *,
    up: Sequence[str] = (),
    down: Sequence[str] = (),
    protect: str | None = None,
    **options: Any,
) -> Audit | RegressionAudit:
    """Audit a model and its rival, which may be None. Either may be `Imported`.

    `up` and `down` hold names or patterns, and `protect` is a class as it was typed. `options` go
    to `audit`.
    """
    if protect is not None and rows.task == "regress":
        raise ValueError("--protect names a class, and a regressor has none. Drop it.")
    X, y = rows.X, rows.labels
    if rows.windows is not None:  # The rows without a label are behind the others.
        X, y = rows.windows, np.full(len(rows.windows), None)
        y[rows.file_rows] = rows.labels
    report = audit(
        _facing(model, rows),
        X,
        y,
        baseline=_facing(rival, rows),
        groups=rows.groups,
        trusted=rows.trusted,
        directions=_directions(up, down, rows.features.columns),
        protect=None if protect is None else _typed_class(protect, rows),
        task=rows.task,
        **options,
    )
    is_renumbered = isinstance(report, Audit) and rows.windows is None
    return _numbered_as_in_file(report, rows.file_rows) if is_renumbered else report


def _numbered_as_in_file(report: Audit, file_rows: Array) -> Audit:
    """An audit whose examples have the numbers that `filtrun explain --row` takes."""
    models: list[Any] = []
    for model in report.models:
        examples = (replace(each, row=int(file_rows[each.row])) for each in model.examples)
        models.append(replace(model, examples=tuple(examples)))
    return replace(report, models=tuple(models))


def _facing(model: Any, rows: AuditRows) -> Any:
    """A model as the audit can ask it. One of filtrun's goes as it is, to keep its certificates."""
    if not isinstance(model, Imported):
        return model
    same_columns = fitted_names(model.model) == (None if rows.as_array else rows.features.columns)
    if our_model_of(model.model) is not None and same_columns:
        return model.model
    if rows.task == "classify":
        refuse_regressor(model.model)
    assert rows.file is not None
    return PresentedModel(model, rows.features, rows.file)


def _directions(
    up: Sequence[str], down: Sequence[str], columns: list[str]
) -> dict[int, str] | None:
    """The direction of each column that has one, by its position, or None if none is given."""
    ways = dict.fromkeys(matching(up, columns, "--up"), "up")
    for name in matching(down, columns, "--down"):
        if name in ways:
            raise ValueError(f"--up and --down both name {name!r}. For either way, use neither.")
        ways[name] = "down"
    return {place: ways[name] for place, name in enumerate(columns) if name in ways} or None


def _typed_class(text: str, rows: AuditRows) -> Any:
    _, labels = known_labels(pl.Series([text]), np.unique(rows.labels), "--protect")
    return labels.tolist()[0]
