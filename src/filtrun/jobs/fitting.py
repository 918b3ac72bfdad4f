"""From a training table to a chosen model and its figures."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import read_rows
from filtrun.files.training_table import TrainingTable
from filtrun.jobs.choosing import Choice, choose_model
from filtrun.jobs.evaluation import Evaluation, Truth, evaluate
from filtrun.jobs.figure_record import FigureRecord
from filtrun.jobs.fit_steps import keep_record, method_record, training_rows
from filtrun.jobs.holding_out import LabelledRows
from filtrun.jobs.tree_figures import held_out_tree_radii, tree_radii, wants_trees
from filtrun.progress import Progress, silent


@dataclass(frozen=True)
class Figures:
    """How a kind of model did on rows that took no part in fitting or choosing it.

    Attributes
    ----------
    model : Evaluation
        Its figures.
    trees : Evaluation or None
        Those of boosted trees on the same rows, if they were fitted.
    saved : Evaluation or None
        Those of the model that has learned these rows too, if there is one. They flatter it, and
        serve only to catch a last fit that went worse than the measured ones.
    subjects : list of float
        The clean accuracy of each subject's rows, if subjects were held out.
    remarks : tuple of str
        What the user should be told of reading the test file.
    """

    model: Evaluation
    trees: Evaluation | None
    saved: Evaluation | None = None
    subjects: list[float] = field(default_factory=list)
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fit:
    """A model and its figures.

    Attributes
    ----------
    choice : Choice
        The model, and the candidates that it was chosen from.
    rows : LabelledRows
        The rows that it was fitted on.
    figures : Figures or None
        None if there was no row to spare.
    """

    choice: Choice
    rows: LabelledRows
    figures: Figures | None


def fit_table(
    table: TrainingTable,
    kind: str = "auto",
    test: Place | None = None,
    options: ReadOptions | None = None,
    *,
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
        The name of a classifier, or "auto" to choose one.
    test : str or path, optional
        A labelled table to measure the model on.
    options : ReadOptions, optional
        How to read `test`.
    trees : bool, optional
        Whether to measure boosted trees too. By default they are, unless that would take long.
    random_state : int
        The seed of the fits, which also picks the first rows to hold out.
    progress : callable
        Is told the share of the work that is done.
    **settings
        The classifier's settings.

    Returns
    -------
    Fit
    """
    rows = training_rows(table, test, options)
    choice = choose_model(
        rows, kind, measure=test is None, random_state=random_state, progress=progress, **settings
    )
    model = choice.model
    model.file_form_ = table.form
    fits = len(choice.held_out.partitions) if test is None else 1
    with_trees = wants_trees(trees, rows, len(model.classes_), fits, progress)
    if test is None:
        figures = _held_out_figures(choice, rows, with_trees)
    else:
        figures = _test_figures(choice, rows, test, options, with_trees)
    if figures is not None:
        record = method_record(table, rows, choice.held_out, test)
        _add_figures(record, figures, model.threat_.protect)
        record.add("threshold", float(model.threshold_))
        keep_record(model, record)
    return Fit(choice, rows, figures)


def _add_figures(record: FigureRecord, figures: Figures, protect: Any) -> None:
    ours = figures.model
    trees = figures.trees
    for label, accuracy in [(None, ours.overall), *ours.by_class.items()]:
        record.add("rows", accuracy.rows, label)
        record.add("clean_accuracy", accuracy.clean, label)
        record.add("certified_accuracy", accuracy.certified, label)
        if trees is not None:
            theirs = trees.overall if label is None else trees.by_class[label]
            record.add("trees_accuracy", theirs.clean.value, label)
    record.add("commonest_class_share", float(ours.majority))
    record.add("median_radius", ours.median_radius)
    if protect is not None:
        record.add("false_alarms", ours.false_alarms(protect))
        if trees is not None and (alarms := trees.false_alarms(protect)):
            record.add("trees_false_alarms", alarms.value)
    if figures.subjects:
        record.add("subjects", len(figures.subjects))
        record.add("worst_subject_accuracy", min(figures.subjects))
        record.add("best_subject_accuracy", max(figures.subjects))


def _test_figures(
    choice: Choice, rows: LabelledRows, test: Place, options: ReadOptions | None, with_trees: bool
) -> Figures:
    model = choice.model
    read = read_rows(model, test, options, labelled=True)
    truth = Truth.plain(read.labels)
    radius = model.certify(read.X).radius_if_right(truth.y)
    trees = None
    if with_trees:
        everything = np.arange(len(rows))
        trees = evaluate(tree_radii(model, rows, everything, read.X, truth.y), truth, 0)
    return Figures(evaluate(radius, truth, model.budget_), trees, remarks=read.remarks)


def _held_out_figures(choice: Choice, rows: LabelledRows, with_trees: bool) -> Figures | None:
    held = choice.held_out
    measured = held.rows[choice.unused]
    if not len(measured):
        return None
    truth = rows.truth.take(measured)
    radius = held.results[choice.kind][choice.unused]
    trees = None
    if with_trees:
        radii = held_out_tree_radii(choice.model, rows, held.partitions)
        trees = evaluate(np.concatenate(radii)[choice.unused], truth, 0)
    subjects = [] if rows.subject is None else _by_subject(radius, truth, rows.subject[measured])
    budget = choice.model.budget_
    saved_radius = choice.model.certify(rows.table.take(measured)).radius_if_right(truth.y)
    return Figures(
        model=evaluate(radius, truth, budget),
        trees=trees,
        saved=evaluate(saved_radius, truth, budget),
        subjects=subjects,
    )


def _by_subject(radius: Array, truth: Truth, subject: Array) -> list[float]:
    _, index = np.unique(subject, return_inverse=True)
    right = np.bincount(index, truth.weight * (radius >= 0))
    return (right / np.bincount(index, truth.weight)).tolist()
