"""From a training table to a chosen model and its figures, beside those of boosted trees."""

import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.files import training_table
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import open_table, read_rows
from filtrun.files.sources import Wanted, locate
from filtrun.files.targets import locate_target
from filtrun.files.training_table import TrainingTable
from filtrun.progress import Progress, silent
from filtrun.selection.choice import Choice, choose_model
from filtrun.selection.figures import SPLIT_BY, STRETCHES, TEST_FILE, Figures, Sample, measure
from filtrun.selection.splits import LabelledRows, Log, Partition, judged_rows
from filtrun.task import CLASSIFICATION, REGRESSION, Losses, Task
from filtrun.trees import are_quick, labels_at_rate
from filtrun.windows.features import training_windows


@dataclass(frozen=True)
class Fit:
    """A model and its figures.

    Attributes
    ----------
    choice : Choice
        The model, and how it was chosen.
    rows : LabelledRows
        The rows that it was fitted on.
    measured : Sample or None
        The rows that the figures are from, which took no part in fitting or choosing. None if there
        was no row to spare.
    figures : Figures or None
        What the model keeps in `provenance_.held_out`.
    saved : Figures or None
        Those of the saved model, if it has learned the measured rows too. They flatter it, and
        serve only to catch a last fit that went worse than the trials.
    remarks : tuple of str
        What the user should be told of reading the test file.
    """

    choice: Choice
    rows: LabelledRows
    measured: Sample | None = None
    figures: Figures | None = None
    saved: Figures | None = None
    remarks: tuple[str, ...] = ()


def task_of_table(table: TrainingTable) -> Task:
    """The task that a table's target was read for."""
    return REGRESSION if table.numeric else CLASSIFICATION


def rows_of_table(
    table: TrainingTable, window: int | None, smooth: int, settings: Mapping[str, Any]
) -> LabelledRows:
    """A table's labelled rows, or their windows. The settings are a model's."""
    known = table.labels, task_of_table(table), table.weights, table.subjects
    if window is None:
        return LabelledRows.of(table.features, *known)
    assert table.labelled is not None
    units = settings.get("groups"), settings.get("trusted")
    windows = training_windows(table.features, table.runs, window, *units)
    return LabelledRows.of_log(Log(windows, np.flatnonzero(table.labelled), smooth), *known)


def select_and_fit(
    table: TrainingTable,
    kind: str = "auto",
    test: Place | None = None,
    options: ReadOptions | None = None,
    *,
    window: int | None = None,
    smooth: int = 1,
    trees: bool | None = None,
    random_state: int = 0,
    progress: Progress = silent,
    **settings: Any,
) -> Fit:
    """Choose a model, fit it on all rows, and measure it.

    With a `test` file the figures are the model's own. Otherwise they are those of the same kind
    of model, with the same budget, fitted without the rows that measure it. The model keeps them.

    Parameters
    ----------
    table : TrainingTable
        What `read_training` returned.
    kind : str
        The name of a model, or "auto" to choose one.
    test : str or path, optional
        A labelled table to measure the model on.
    options : ReadOptions, optional
        How to read `test`.
    window, smooth : int
        The `length` and `smooth` of a `Windowed` model, if it is to be one.
    trees : bool, optional
        Whether to measure boosted trees too. By default they are, unless that would take long.
    random_state : int
        The seed of the fits, which also picks the first rows to hold out.
    progress : callable
        Is told of each step.
    **settings
        The model's settings.

    Returns
    -------
    Fit
    """
    if test is not None:
        check_test_file(test, table, options or ReadOptions())
    rows = rows_of_table(table, window, smooth, settings)
    choice = choose_model(
        rows, kind, measure=test is None, random_state=random_state, progress=progress, **settings
    )
    model = choice.model
    model.file_form_ = table.form
    if window is not None:
        model.run_column_ = table.run_column
    if test is None:
        fit = _measured_on_held_out_rows(choice, rows, trees, progress)
    else:
        fit = _measured_on_file(choice, rows, test, options, trees, progress)
    if fit.figures is not None:
        _add_method(fit.figures, table, fit, test)
        model.provenance_ = replace(model.provenance_, held_out=fit.figures.entries)
    return fit


def _measured_on_held_out_rows(
    choice: Choice, rows: LabelledRows, with_trees: bool | None, progress: Progress
) -> Fit:
    if choice.losses is None or not choice.unused.any():
        return Fit(choice, rows)
    model = choice.model
    sample = rows.held_out(choice.partitions).take(choice.unused)
    answers = held_out_tree_answers(model, rows, choice.partitions, with_trees, progress)
    if answers is not None:
        answers = answers[choice.unused]
    figures = figures_beside_trees(
        model, rows.task, sample, choice.losses.take(choice.unused), answers
    )
    saved = rows.losses(model, judged_rows(choice.partitions)[choice.unused])
    return Fit(choice, rows, sample, figures, measure(rows.task, sample, saved))


def _measured_on_file(
    choice: Choice,
    rows: LabelledRows,
    test: Place,
    options: ReadOptions | None,
    with_trees: bool | None,
    progress: Progress,
) -> Fit:
    model = choice.model
    read = read_rows(model, test, options, labelled=True)
    sample = Sample.plain(read.labels)
    if read.windows is None:
        certified = model.certify(read.X)
    else:  # The rows without a label have a say in the smoothing too.
        certified = model.certify(read.windows).take(read.file_rows)
    losses = rows.task.losses(certified, sample.y, model.budget_)
    answers = None
    if _wants_trees(with_trees, rows, 1, progress):
        answers = _tree_answers(model, rows, None, read.X)
    figures = figures_beside_trees(model, rows.task, sample, losses, answers)
    return Fit(choice, rows, sample, figures, remarks=read.remarks)


def held_out_tree_answers(
    model: Any,
    rows: LabelledRows,
    partitions: Sequence[Partition],
    asked: bool | None,
    progress: Progress,
) -> Array | None:
    """What trees say of each partition's judged rows, if they are asked for or else are quick."""
    if not _wants_trees(asked, rows, len(partitions), progress):
        return None
    return np.concatenate(
        [_tree_answers(model, rows, fitted, rows.table.take(held)) for fitted, held in partitions]
    )


def _wants_trees(asked: bool | None, rows: LabelledRows, fits: int, progress: Progress) -> bool:
    classes = len(rows.task.classes(rows.sample.y))
    wanted = are_quick(len(rows), rows.table.width, classes, fits) if asked is None else asked
    if wanted:
        progress(None, "boosted trees, to compare")
    return wanted


def _tree_answers(model: Any, rows: LabelledRows, fitted: Array | None, X: Any) -> Array:
    """The answers of trees that are fitted on some rows. Beside a detector, they are scores."""
    trees = rows.task.trees(model, *rows.training(fitted))
    return trees.predict(X) if model.threat_.protect is None else trees.decision_function(X)


def figures_beside_trees(
    model: Any, task: Task, sample: Sample, losses: Losses, answers: Array | None
) -> Figures:
    """A model's figures and the trees'. Beside a detector, those raise as many false alarms."""
    protect = model.threat_.protect
    if answers is not None and protect is not None:
        answers = labels_at_rate(
            answers, model.classes_, protect, sample.y, losses.clean > 0, sample.weight
        )
    trees = None if answers is None else task.loss(answers, sample.y)
    return measure(task, sample, losses, trees, protect)


def check_test_file(test: Place, table: TrainingTable, options: ReadOptions) -> None:
    """Find a missing file or column before the fit. A pipe can be read only once, and must wait."""
    if str(test) == "-" or options.no_header:
        return
    mode = Path(test).stat().st_mode
    if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
        return
    features = table.features.columns
    with open_table(test, Wanted(features, table.form.columns), options) as source:
        places = set(locate(features, source.columns, source.name))
    others = [name for j, name in enumerate(source.columns) if j not in places]
    if table.form.target:
        locate_target(table.form.target, others, source.name)


def file_name(test: Place) -> str:
    """What a model keeps of a test file's name. Others have no use for this machine's folders."""
    return "standard input" if str(test) == "-" else Path(test).absolute().name


def _add_method(figures: Figures, table: TrainingTable, fit: Fit, test: Place | None) -> None:
    """Enter how the rows that measure a model were kept from it."""
    if hasattr(fit.choice.model, "threshold_"):
        figures.add("threshold", float(fit.choice.model.threshold_))
    if test is not None:
        figures.add("method", TEST_FILE)
        figures.add("test_file", file_name(test))
        return
    figures.add("method", STRETCHES if table.subjects is None else SPLIT_BY)
    figures.add("split_by", column_used_for(table, training_table.SPLIT_BY))
    figures.add("weight", column_used_for(table, training_table.WEIGHT))
    if fit.rows.log is not None:
        figures.add("window", fit.rows.log.windows.windowing.length)
    figures.add("fits", len(fit.choice.partitions))
    figures.add("copies", fit.rows.copies)


def column_used_for(table: TrainingTable, use: str) -> str | None:
    """The column that gave the rows' subjects, or their weights."""
    return next((name for name, why in table.left_out.items() if why == use), None)
