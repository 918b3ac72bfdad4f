"""From a table of normal rows to an anomaly detector, and what it says of a test file."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from filtrun.anomalies.estimator import ALARM, AnomalyDetector
from filtrun.data.tables import factorize
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import read_rows
from filtrun.files.targets import locate_target
from filtrun.files.training_table import TrainingTable
from filtrun.selection.figures import TEST_FILE, Figures
from filtrun.selection.fit import check_test_file, file_name
from filtrun.windows.estimator import Windowed
from filtrun.windows.features import require_settled

# The figures are kept for so many of a test file's labels, which are the commonest.
_MOST_LABELS = 100


@dataclass(frozen=True)
class DetectorFit:
    """A detector, with its figures on a test file and the remarks on reading that."""

    model: Any
    figures: Figures | None = None
    remarks: tuple[str, ...] = ()


def fit_to_normal_rows(
    table: TrainingTable,
    test: Place | None = None,
    options: ReadOptions | None = None,
    *,
    window: int | None = None,
    smooth: int = 1,
    **settings: Any,
) -> DetectorFit:
    """Fit a detector to all rows of a table, and measure it on a test file if there is one.

    Parameters
    ----------
    table : TrainingTable
        What `read_training` returned.
    test : str or path, optional
        A table to measure it on. If the training table has a target, each label is measured apart.
    options : ReadOptions, optional
        How to read `test`.
    window, smooth : int
        The `length` and `smooth` of a `Windowed` detector, if it is to be one.
    **settings
        The detector's settings.

    Returns
    -------
    DetectorFit
    """
    if test is not None:
        check_test_file(test, table, options or ReadOptions())
    model: Any = AnomalyDetector(**settings)
    if window is None:
        model.fit(table.features)
    else:
        model = Windowed(model, window, smooth).fit(table.features, runs=table.runs)
        model.run_column_ = table.run_column
    model.file_form_ = table.form
    if test is None:
        return DetectorFit(model)
    fit = _measured(model, test, options)
    assert fit.figures is not None
    model.provenance_ = replace(model.provenance_, held_out=fit.figures.entries)
    return fit


def _measured(model: Any, test: Place, options: ReadOptions | None) -> DetectorFit:
    read = read_rows(model, test, options)
    found = model.certify(read.X)
    is_alarm = found.label == ALARM
    shares = {
        "alarm": is_alarm,
        "check": ~is_alarm & model.suspects(read.X).flagged.any(axis=1),
        "certified_alarm": is_alarm & (found.radius >= model.budget_),
        "certified_normal": ~is_alarm & (found.radius >= model.budget_),
    }
    is_measured = np.ones(len(found), bool)
    if read.windows is not None:
        is_measured = read.windows.settled(model.smooth_)
        require_settled(is_measured, read.windows, model.smooth_, f"row of {test}")
    by_label: dict[str | None, Any] = {None: is_measured}
    if target := model.file_form_.target:
        text = read.others.to_series(locate_target(target, read.others.columns, str(test)))
        index, labels = factorize(text.fill_null("").str.strip_chars().to_list())
        for place in np.sort(np.argsort(-np.bincount(index), kind="stable")[:_MOST_LABELS]):
            if labels[place] and (rows := is_measured & (index == place)).any():
                by_label[labels[place]] = rows

    figures = Figures()
    for label, rows in by_label.items():
        figures.add("rows", int(rows.sum()), label)
        for name, mask in shares.items():
            figures.add(name, float(mask[rows].mean()), label)
    figures.add("threshold", float(model.threshold_))
    figures.add("method", TEST_FILE)
    figures.add("test_file", file_name(test))
    return DetectorFit(model, figures, read.remarks)
