"""From a table with a numeric target to a chosen regressor and its errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.estimates import Estimate
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import read_rows
from filtrun.files.training_table import TrainingTable
from filtrun.jobs.candidate_trials import HeldOut, choosing_rows, final_fit, try_kinds
from filtrun.jobs.evaluation import Truth
from filtrun.jobs.fit_steps import keep_record, method_record, training_rows
from filtrun.jobs.holding_out import LabelledRows, Partition, row_errors
from filtrun.jobs.tree_figures import wants_trees
from filtrun.models.quantities import quantiles
from filtrun.models.registry import REGRESSORS
from filtrun.models.regression.certified_regressor import CertifiedRegressor
from filtrun.models.regression.target_rows import CLEAN_WEIGHT
from filtrun.progress import Progress, silent
from filtrun.report.error_findings import mean_error
from filtrun.trees import BoostedRegressionTrees


@dataclass(frozen=True)
class Errors:
    """A regressor's mean absolute error on some rows: as they are, and at worst in its budget."""

    clean: Estimate
    worst: Estimate

    @classmethod
    def of(cls, by_row: Array, truth: Truth) -> Self:
        """The means of what `row_errors` gave."""
        return cls(*(weighted_error(each, truth) for each in by_row.T))

    @property
    def score(self) -> float:
        """What the choice of a model goes by. Lower is better."""
        return self.worst.value + CLEAN_WEIGHT * self.clean.value


@dataclass(frozen=True, eq=False)
class RegressorChoice:
    """The regressor that was chosen.

    Attributes
    ----------
    kind : str
        Its name.
    model : CertifiedRegressor
        The regressor, fitted on all rows.
    candidates : dict of str to Errors
        Those that it was chosen from, if there was a choice.
    held_out : HeldOut
        The trials, which all had the model's budget.
    unused : ndarray of bool
        The mask of the held-out rows that took no part in the choice.
    """

    kind: str
    model: CertifiedRegressor
    candidates: dict[str, Errors]
    held_out: HeldOut
    unused: Array


@dataclass(frozen=True)
class ErrorFigures:
    """How a kind of regressor did on rows that took no part in fitting or choosing it.

    Attributes
    ----------
    rows : int
        How many those are.
    model : Errors
        Its errors.
    constant, trees : Estimate
        The errors of the training rows' median, and of boosted trees or None.
    remarks : tuple of str
        What the user should be told of reading the test file.
    """

    rows: int
    model: Errors
    constant: Estimate
    trees: Estimate | None
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True)
class RegressionFit:
    """A regressor, the rows that it was fitted on, and its figures if any row could be spared."""

    choice: RegressorChoice
    rows: LabelledRows
    figures: ErrorFigures | None


def fit_regression(
    table: TrainingTable,
    kind: str = "auto",
    test: Place | None = None,
    options: ReadOptions | None = None,
    *,
    trees: bool | None = None,
    random_state: int = 0,
    progress: Progress = silent,
    **settings: Any,
) -> RegressionFit:
    """Choose a regressor, fit it on all rows, and measure it. The arguments are `fit_table`'s."""
    rows = training_rows(table, test, options)
    choice = choose_regressor(
        rows, kind, measure=test is None, random_state=random_state, progress=progress, **settings
    )
    choice.model.file_form_ = table.form
    fits = len(choice.held_out.partitions) if test is None else 1
    with_trees = wants_trees(trees, rows, classes=1, fits=fits, progress=progress)
    if test is None:
        figures = _held_out_errors(choice, rows, with_trees)
    else:
        figures = _test_errors(choice.model, rows, test, options, with_trees)
    if figures is not None:
        record = method_record(table, rows, choice.held_out, test)
        record.add("rows", figures.rows)
        record.add("clean_error", figures.model.clean)
        record.add("worst_error", figures.model.worst)
        record.add("constant_error", figures.constant)
        record.add("trees_error", figures.trees)
        keep_record(choice.model, record)
    return RegressionFit(choice, rows, figures)


def choose_regressor(
    rows: LabelledRows,
    kind: str = "auto",
    *,
    measure: bool = False,
    random_state: int = 0,
    progress: Progress = silent,
    **settings: Any,
) -> RegressorChoice:
    """Fit the regressor of a `kind`, or for "auto" the one that does best on held-out rows.

    The arguments are those of `choose_model`.
    """
    if kind != "auto" and kind not in REGRESSORS:
        raise ValueError(f"A regressor must be auto, {', '.join(REGRESSORS)}, and is {kind!r}.")
    kinds = list(REGRESSORS) if kind == "auto" else [kind]
    held = try_kinds(rows, kinds, settings, measure, random_state, progress)
    choosing = choosing_rows(rows, held, measure)
    candidates = {}
    if choosing.any():
        truth = rows.truth.take(held.rows[choosing])
        for each, errors in held.results.items():
            candidates[each] = Errors.of(errors[choosing], truth)
    best = min(candidates, key=lambda each: candidates[each].score, default=kinds[0])
    model = final_fit(rows, best, held, settings, random_state, progress)
    return RegressorChoice(best, model, candidates, held, unused=~choosing)


def weighted_error(errors: Array, truth: Truth) -> Estimate:
    """The mean of some rows' errors, by their weights."""
    return mean_error(errors, truth.weight, truth.original)


def peer_errors(
    model: CertifiedRegressor, rows: LabelledRows, partitions: Sequence[Partition], with_trees: bool
) -> Array:
    """Each judged row's error under the fitted rows' median, and then under trees if wanted."""
    parts = []
    for fitted, judged in partitions:
        X = rows.table.take(judged)
        parts.append(_peer_errors(model, rows, fitted, X, rows.truth.y[judged], with_trees))
    return np.concatenate(parts)


def _peer_errors(
    model: CertifiedRegressor, rows: LabelledRows, fitted: Array, X: Any, y: Array, with_trees: bool
) -> Array:
    known = rows.truth.take(fitted)
    answers = [np.full(len(y), quantiles(known.y, 0.5, known.weight))]
    if with_trees:
        table = rows.table.take(fitted)
        trees = BoostedRegressionTrees(model, table, known.y, rows.sample_weight(fitted))
        answers.append(trees.predict(X))
    return np.abs(np.column_stack(answers) - y[:, None])


def _error_figures(
    own: Array, peers: Array, truth: Truth, remarks: tuple[str, ...] = ()
) -> ErrorFigures:
    constant, *trees = (weighted_error(each, truth) for each in peers.T)
    return ErrorFigures(len(own), Errors.of(own, truth), constant, next(iter(trees), None), remarks)


def _test_errors(
    model: CertifiedRegressor,
    rows: LabelledRows,
    test: Place,
    options: ReadOptions | None,
    with_trees: bool,
) -> ErrorFigures:
    read = read_rows(model, test, options, labelled=True)
    truth = Truth.plain(read.labels)
    peers = _peer_errors(model, rows, np.arange(len(rows)), read.X, truth.y, with_trees)
    return _error_figures(row_errors(model.certify(read.X), truth.y), peers, truth, read.remarks)


def _held_out_errors(
    choice: RegressorChoice, rows: LabelledRows, with_trees: bool
) -> ErrorFigures | None:
    held = choice.held_out
    if not choice.unused.any():
        return None
    own = held.results[choice.kind][choice.unused]
    peers = peer_errors(choice.model, rows, held.partitions, with_trees)[choice.unused]
    return _error_figures(own, peers, rows.truth.take(held.rows[choice.unused]))
