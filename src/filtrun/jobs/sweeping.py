"""What each budget costs and buys, on held-out rows."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.data.frames import as_table
from filtrun.data.limits import whole_number
from filtrun.data.schema import Schema
from filtrun.data.tables import is_frame
from filtrun.jobs.budget_trials import budget_trials, mean_and_spread
from filtrun.jobs.error_sweep import ErrorSweep, sweep_errors
from filtrun.jobs.evaluation import Truth, evaluate
from filtrun.jobs.holding_out import FOLDS, LabelledRows, Partition, judged_rows
from filtrun.jobs.sweep_result import Sweep
from filtrun.jobs.tree_figures import held_out_tree_radii, wants_trees
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.models.certified_model import CertifiedModel
from filtrun.models.regression.certified_regressor import CertifiedRegressor
from filtrun.progress import Progress, silent
from filtrun.threat.threat_model import Threat
from filtrun.threat.units import Units

# Each budget costs a fit for each split, so the usual ones are 0 and no more than this many others.
_USUAL_BUDGETS = 4


def sweep(
    estimator: CertifiedClassifier | CertifiedRegressor,
    X: Any,
    y: Any,
    budgets: Iterable[int],
    split_by: Any = None,
    *,
    splits: int = 3,
    sample_weight: Any = None,
    trees: bool | None = None,
    random_state: int = 0,
    progress: Progress = silent,
) -> Sweep | ErrorSweep:
    """Train a model for each of some budgets, and measure it on held-out rows.

    Each split holds out about a fifth of the rows: a stretch of each class in the order of X, with
    all copies of its rows. So keep a log in the order of time. A regressor's classes, for this,
    are the quarters of its targets.

    Parameters
    ----------
    estimator : a filtrun classifier or regressor
        Its settings are copied, but for the budget. It need not be fitted, and is not changed.
    X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
        The rows.
    y : array-like, shape (rows,)
        Their labels or targets.
    budgets : iterable of int
        The budgets to train for. Each model is certified at its own.
    split_by : str or array-like, optional
        Each row's subject, machine or batch, to hold those out whole. The name of a data frame's
        column will do, and that column is then no feature.
    splits : int, default 3
        How many splits to make, from 1 to 5. No row is held out twice.
    sample_weight : array-like, shape (rows,), optional
        How much each row counts, in the fits and in the figures.
    trees : bool, optional
        Whether to measure boosted trees too. By default they are, unless that would take long.
    random_state : int, default 0
        Picks the first of the five splits.
    progress : callable, optional
        Is called with the share of the work that is done, and a few words on the next step.

    Returns
    -------
    Sweep or ErrorSweep
        The second is for a regressor.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from filtrun import ClippedClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> table = sweep(ClippedClassifier(), X, y, budgets=[0, 1, 2], trees=False).table
    >>> table["certified"].is_sorted(descending=True)
    True
    """
    if not isinstance(estimator, CertifiedModel):
        raise TypeError(
            f"sweep takes a filtrun model, and this is a {type(estimator).__name__}. "
            "Give it the model itself, and the rows as the model sees them."
        )
    # The largest goes first, so that one which is too large is refused before any work is done.
    descending = sorted(_checked_budgets(budgets), reverse=True)
    if not 1 <= whole_number(splits, "splits") <= FOLDS:
        raise ValueError(f"splits must be from 1 to {FOLDS}, and is {splits}.")
    if isinstance(split_by, str):
        X, split_by = _without_column(X, split_by)
    numeric = isinstance(estimator, CertifiedRegressor)
    rows = LabelledRows.of(X, y, sample_weight, split_by, numeric)
    partitions = rows.partitions(whole_number(random_state, "random_state"))[:splits]
    if not partitions:
        raise ValueError("No row can be held out, as no class has two distinct rows. Give more.")
    if numeric:
        return sweep_errors(estimator, rows, partitions, descending, trees, progress)
    return _sweep_accuracy(estimator, rows, partitions, descending, trees, progress)


def _sweep_accuracy(
    estimator: CertifiedModel,
    rows: LabelledRows,
    partitions: list[Partition],
    descending: list[int],
    trees: bool | None,
    progress: Progress,
) -> Sweep:
    truth = rows.truth.take(judged_rows(partitions))
    lines = []
    for trial in budget_trials(estimator, rows, partitions, descending, progress):
        figures = _figures(trial.results, truth, partitions, trial.model.threat_)
        lines.append({"budget": trial.budget, **figures, "trained_budget": trial.trained_budget})

    model = trial.model
    tree_accuracy = None
    if wants_trees(trees, rows, len(model.classes_), len(partitions), progress):
        tree_radius = np.concatenate(held_out_tree_radii(model, rows, partitions))
        tree_accuracy = _figures(tree_radius, truth, partitions, model.threat_)["clean"]
    table = pl.DataFrame(lines[::-1]).with_columns(trees=pl.lit(tree_accuracy, pl.Float64))
    majority = evaluate(trial.results, truth, 0).majority
    return Sweep(table, model.threat_, float(majority), len(truth.y), len(partitions))


def usual_budgets(estimator: CertifiedModel, X: Any) -> list[int]:
    """0, and the largest powers of two up to 2√units, which is past where robustness runs out."""
    schema = Schema.infer(as_table(X))
    varies = Units.build(schema.labels, estimator.groups, estimator.trusted).total(schema.varies)
    units = int(np.count_nonzero(varies))
    largest = min(2 * math.isqrt(units), max(units - 1, 0) // 2)
    powers = [2**exponent for exponent in range(largest.bit_length())]
    return [0, *powers[-_USUAL_BUDGETS:]]


def _checked_budgets(budgets: Iterable[int]) -> set[int]:
    given = budgets if isinstance(budgets, Iterable) else [budgets]
    checked = {whole_number(budget, "Each budget") for budget in given}
    if not checked:
        raise ValueError("budgets is empty. Give some, such as [0, 1, 2, 4].")
    return checked


def _without_column(X: Any, name: str) -> tuple[Any, Any]:
    """A data frame without a column, and that column."""
    is_pandas = is_frame(X, "pandas")
    if not (is_pandas or is_frame(X, "polars")) or name not in X.columns:
        raise ValueError(
            f"split_by is {name!r}, and X is no pandas or Polars frame with that column. "
            "Give each row's subject instead."
        )
    return X.drop(columns=name) if is_pandas else X.drop(name), X[name]


def _figures(
    radius: Array, truth: Truth, partitions: list[Partition], threat: Threat
) -> dict[str, float]:
    """One budget's line of the table, from the radii of all the judged rows."""
    attacked = threat.exposes(truth.y)
    if not attacked.any():
        raise ValueError(f"No row of the class {threat.protect!r} can be held out. Give more.")
    weight = truth.weight * attacked
    figures = mean_and_spread("clean", radius >= 0, weight, partitions)
    figures |= mean_and_spread("certified", radius >= threat.budget, weight, partitions)
    if threat.protect is not None:
        alarms = evaluate(radius, truth, 0).false_alarms(threat.protect)
        figures["false_alarms"] = math.nan if alarms is None else alarms.value
    return figures
