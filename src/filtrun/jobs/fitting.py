"""From a training table to a chosen model and its figures."""

import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.files.headers import Wanted, locate
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import read_rows
from filtrun.files.sources import open_table
from filtrun.files.target_column import locate_target
from filtrun.files.training_table import TrainingTable
from filtrun.jobs.choosing import Choice, choose_model
from filtrun.jobs.evaluation import Evaluation, Truth, evaluate
from filtrun.jobs.holding_out import LabelledRows
from filtrun.jobs.tree_figures import held_out_tree_radii, tree_radii, trees_are_quick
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
    of model, with the same budget, fitted without the rows that measure it.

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
    if test is not None:
        check_test_file(test, table, options or ReadOptions())
    rows = LabelledRows.of(table.features, table.labels, table.weights, table.subjects)
    choice = choose_model(
        rows, kind, measure=test is None, random_state=random_state, progress=progress, **settings
    )
    choice.model.file_form_ = table.form
    if trees is None:
        fits = len(choice.held_out.partitions) if test is None else 1
        trees = trees_are_quick(rows, len(choice.model.classes_), fits)
    if trees:
        progress(None, "boosted trees, to compare")
    if test is not None:
        return Fit(choice, rows, _test_figures(choice, rows, test, options, trees))
    return Fit(choice, rows, _held_out_figures(choice, rows, trees))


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
    locate_target(table.form.target, others, source.name)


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
