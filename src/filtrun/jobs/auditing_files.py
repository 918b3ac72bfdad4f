"""From a model, a labelled table and perhaps a rival, to an audit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.attacks.black_box import refuse_regressor
from filtrun.attacks.own_threat import our_model_of
from filtrun.auditing.auditor import audit
from filtrun.auditing.model_inputs import fitted_names
from filtrun.files.features import matching
from filtrun.files.target_column import known_labels
from filtrun.jobs.audit_inputs import AuditRows
from filtrun.jobs.importing import Imported
from filtrun.jobs.presenting import PresentedModel
from filtrun.report.audit_result import Audit
from filtrun.report.regression_audit import RegressionAudit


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
    report = audit(
        _facing(model, rows),
        rows.X,
        rows.labels,
        baseline=_facing(rival, rows),
        groups=rows.groups,
        trusted=rows.trusted,
        directions=_directions(up, down, rows.features.columns),
        protect=None if protect is None else _typed_class(protect, rows),
        task=rows.task,
        **options,
    )
    return _numbered_as_in_file(report, rows.file_rows) if isinstance(report, Audit) else report


def _numbered_as_in_file(report: Audit, file_rows: Array) -> Audit:
    """An audit whose examples have the numbers that `filtrun explain --row` takes."""
    models = []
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
