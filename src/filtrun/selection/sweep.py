"""What each budget costs and buys, on held-out rows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import polars as pl
from sklearn.base import clone, is_outlier_detector

from filtrun.data.limits import whole_number
from filtrun.data.schema import Schema
from filtrun.data.tables import as_table
from filtrun.data.targets import checked_weights
from filtrun.erasure.estimators import ErasureClassifier, ErasureRegressor
from filtrun.erasure.sets import MOST_ERASURES, erasure_count
from filtrun.models.estimators import CertifiedModel
from filtrun.phrases import counted, printable
from filtrun.progress import Progress, silent
from filtrun.selection.figures import Figures
from filtrun.selection.fit import figures_beside_trees, held_out_tree_answers
from filtrun.selection.splits import FOLDS, LabelledRows, Log
from filtrun.task import CLASSIFICATION, REGRESSION, Losses, Task, task_of
from filtrun.threat.threat_model import Threat, Units
from filtrun.windows.estimator import Windowed
from filtrun.windows.features import labelled
from filtrun.windows.runs import split_column

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each budget costs a fit for each split, so the usual ones are 0 and no more than this many others.
_USUAL_BUDGETS = 4


@dataclass(frozen=True, eq=False, repr=False)
class BudgetCurve:
    """What a `Sweep` and an `ErrorSweep` share."""

    task: ClassVar[Task]
    _constant_label: ClassVar[str]

    table: pl.DataFrame
    threat: Threat
    constant: float
    rows: int
    splits: int

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw both figures against the budget, each in a band from its worst split to its best.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> from sklearn.datasets import load_wine
        >>> from filtrun import ClippedClassifier, sweep
        >>> curve = sweep(ClippedClassifier(), *load_wine(return_X_y=True), [0, 1], trees=False)
        >>> [line.get_label() for line in curve.plot(Figure().subplots()).lines]
        ['Clean', 'Certified', 'Commonest class']
        """
        from filtrun.report.plots import BAND_OPACITY, GREY, MODEL_COLOURS, with_legend

        ax = self._axes(ax)
        ours, theirs = MODEL_COLOURS
        table = self.table
        budgets = table["budget"].to_list()
        for name, label, dashes, fill in (
            ("clean", "Clean", "--", "white"),
            (self.task.proved_name, self.task.proved_title, "-", ours),
        ):
            low = table[f"{name}_low"]
            high = table[f"{name}_high"]
            ax.fill_between(budgets, low, high, color=ours, alpha=BAND_OPACITY, linewidth=0)
            (line,) = ax.plot(budgets, table[name], "o", color=ours, label=label)
            line.set(linestyle=dashes, markerfacecolor=fill, clip_on=False)
        if not table["trees"].has_nulls():
            label = "Boosted trees, clean"
            ax.plot(budgets, table["trees"], ".-", color=theirs, zorder=1, label=label)
        if self.threat.protect is None:
            ax.axhline(self.constant, color=GREY, linestyle=":", label=self._constant_label)
            ax.set_ylabel(self.task.title)
        else:
            label = f"Detected rows of class {printable(self.threat.protect)}"
            ax.set_ylabel(label, parse_math=False, usetex=False)
        ax.set_ylim(bottom=0)
        ax.set_xticks(budgets)
        ax.set_xlabel(f"Training budget, up to {self.threat.describe(budgets[-1])}")
        return with_legend(ax, columns=2)

    def _axes(self, ax: "Axes | None") -> "Axes":
        from filtrun.report.plots import amount_axes

        return amount_axes(ax)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({counted(self.table.height, 'budget')}, "
            f"up to {self.threat.describe(self.table['budget'][-1])}, "
            f"{counted(self.rows, 'row')} in {counted(self.splits, 'split')})"
        )


class Sweep(BudgetCurve):
    """Clean and certified accuracy on held-out rows, for each budget that a model was trained for.

    If the model protects a class, every accuracy is that of the class's rows: a detection rate.

    Attributes
    ----------
    table : polars.DataFrame
        A row for each `budget`. `clean` and `certified` are shares of all the held-out rows, and
        `clean_low`, `clean_high`, `certified_low` and `certified_high` are those of the worst and
        the best split. `trained_budget` is the lowest budget that training had to fall back on.
        `trees` is the clean accuracy of boosted trees on the same rows, or null without them. With
        a protected class, `false_alarms` is the share of the other rows that were given it, and
        the trees are held to that share.
    threat : Threat
        What the attacker may do, apart from the budget.
    majority : float
        The accuracy of always answering with the commonest class.
    rows : int
        How many rows were held out, in all splits together.
    splits : int
        How many splits were made.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from filtrun import ClippedClassifier, sweep
    >>> sweep(ClippedClassifier(), *load_wine(return_X_y=True), [0, 1], trees=False)
    Sweep(2 budgets, up to 1 of 13 columns, 108 rows in 3 splits)
    """

    task = CLASSIFICATION
    _constant_label = "Commonest class"

    @property
    def majority(self) -> float:
        """The accuracy of always answering with the commonest class."""
        return self.constant

    def _axes(self, ax: "Axes | None") -> "Axes":
        from filtrun.report.plots import ALL, plain_axes

        ax = plain_axes(ax, shares_on="y")
        ax.set_ylim(0, ALL)
        return ax


class ErrorSweep(BudgetCurve):
    """Mean absolute errors on held-out rows, for each budget that a regressor was trained for.

    Attributes
    ----------
    table : polars.DataFrame
        A row for each `budget`. `clean` and `worst` are the errors on all the held-out rows, as
        they are and at the far ends of their bands. `clean_low`, `clean_high`, `worst_low` and
        `worst_high` are those of the best and the worst split. `trees` is the clean error of
        boosted trees on the same rows, or null without them.
    threat : Threat
        What the attacker may do, apart from the budget.
    constant : float
        The error of always answering with the median.
    rows : int
        How many rows were held out, in all splits together.
    splits : int
        How many splits were made.

    Examples
    --------
    >>> from filtrun import FilTrunRegressor, sweep
    >>> y = np.arange(100.0)
    >>> sweep(FilTrunRegressor(), np.column_stack([y] * 3), y, [0, 1], trees=False)
    ErrorSweep(2 budgets, up to 1 of 3 columns, 60 rows in 3 splits)
    """

    task = REGRESSION
    _constant_label = "Constant"


_CURVES: dict[Task, type[BudgetCurve]] = {CLASSIFICATION: Sweep, REGRESSION: ErrorSweep}


def sweep(
    estimator: CertifiedModel,
    X: Any,
    y: Any,
    budgets: Iterable[int],
    split_by: Any = None,
    *,
    runs: Any = None,
    splits: int = 3,
    sample_weight: Any = None,
    trees: bool | None = None,
    random_state: int = 0,
    progress: Progress = silent,
) -> BudgetCurve:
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
    runs : str or array-like, optional
        For a `Windowed` model, each row's run, as in its `fit`. No held-out window shares a reading
        with a training one.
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
    if is_outlier_detector(estimator):
        raise TypeError("sweep needs labels, and a detector has none. Use certified_roc.")
    budgets = _checked_budgets(budgets)
    if not 1 <= whole_number(splits, "splits") <= FOLDS:
        raise ValueError(f"splits must be from 1 to {FOLDS}, and is {splits}.")
    if isinstance(split_by, str):
        is_run_too = isinstance(runs, str) and runs == split_by
        X, split_by = _without_column(X, split_by)
        runs = split_by if is_run_too else runs
    if isinstance(estimator, Windowed):
        rows = _rows_of_log(estimator, X, y, runs, sample_weight, split_by)
        estimator = estimator.estimator
    elif runs is not None:
        raise ValueError("runs is for a Windowed model. To hold out whole runs, give split_by.")
    else:
        rows = LabelledRows.of(X, y, task_of(estimator), sample_weight, split_by)
    return sweep_rows(estimator, rows, budgets, splits, trees, random_state, progress)


def _rows_of_log(
    model: Windowed, X: Any, y: Any, runs: Any, sample_weight: Any, split_by: Any
) -> LabelledRows:
    windows = model._training_windows(X, split_by if runs is None else runs)
    y, has_label = labelled(y, len(windows))
    weight = checked_weights(1 if sample_weight is None else sample_weight, len(y))[has_label]
    if split_by is not None and np.shape(split_by) == y.shape:  # Any other is refused later.
        split_by = np.asarray(split_by)[has_label]
    log = Log(windows, np.flatnonzero(has_label), model.smooth)
    return LabelledRows.of_log(log, y[has_label], task_of(model), weight, split_by)


def sweep_rows(
    estimator: CertifiedModel,
    rows: LabelledRows,
    budgets: Iterable[int],
    splits: int,
    trees: bool | None,
    random_state: int,
    progress: Progress,
) -> BudgetCurve:
    """`sweep` on rows that are checked already. If they are windows, it wraps the estimator."""
    task = rows.task
    # The largest goes first, so that one which is too large is refused before any work is done.
    descending = sorted(set(budgets), reverse=True)
    partitions = rows.partitions(whole_number(random_state, "random_state"))[:splits]
    if not partitions:
        raise ValueError("No row can be held out, as no class has two distinct rows. Give more.")

    trials = []
    for step, budget in enumerate(descending):
        model = rows.suited(clone(estimator).set_params(budget=budget))
        parts = []
        trained_budget = budget
        for place, partition in enumerate(partitions):
            share = (step + place / len(partitions)) / len(descending)
            progress(share, f"budget {budget}, split {place + 1} of {len(partitions)}")
            parts.append(rows.trial(model, partition))
            trained_budget = min(trained_budget, model.trained_budget_)
        trials.append((budget, trained_budget, Losses.join(parts)))

    sample = rows.held_out(partitions)
    answers = held_out_tree_answers(model, rows, partitions, trees, progress)
    lines = []
    for budget, trained_budget, losses in reversed(trials):
        figures = figures_beside_trees(model, task, sample, losses, answers)
        line = _line(figures, task, model.threat_.protect)
        lines.append({"budget": budget, **line, "trained_budget": trained_budget})
    table = pl.DataFrame(lines, schema_overrides={"trees": pl.Float64})
    table = table.select(pl.exclude("trees"), "trees")
    constant = sample.mean(task.loss(task.constant(sample.y, sample.weight), sample.y))
    return _CURVES[task](table, model.threat_, task.figure(constant), len(sample), len(partitions))


def _line(figures: Figures, task: Task, protect: Any) -> dict[str, float]:
    """One budget's figures. With a protected class, they are that class's."""
    if not figures.get("rows", protect):
        raise ValueError(f"No row of the class {protect!r} can be held out. Give more.")
    line: dict[str, float] = {}
    for name in ("clean", task.proved_name):
        figure = figures.spread(f"{name}_{task.figure_name}", protect)
        line |= {name: figure.value, f"{name}_low": figure.low, f"{name}_high": figure.high}
    if protect is not None:
        line["false_alarms"] = figures.entries.get("false_alarms", math.nan)
    line["trees"] = figures.get(f"trees_{task.figure_name}", protect)
    return line


def usual_budgets(estimator: CertifiedModel, X: Any) -> list[int]:
    """0, and the largest powers of two up to 2√units, which is past where robustness runs out.

    An erasure model gets none past 1 at which it would have to pool its units.
    """
    schema = Schema.infer(as_table(X))
    varies = Units.build(schema.labels, estimator.groups, estimator.trusted).total(schema.varies)
    units = int(np.count_nonzero(varies))
    largest = min(2 * math.isqrt(units), max(units - 1, 0) // 2)
    powers = [2**exponent for exponent in range(largest.bit_length())]
    if isinstance(estimator, ErasureClassifier | ErasureRegressor):
        powers = [k for k in powers if k == 1 or erasure_count(len(varies), k) <= MOST_ERASURES]
    return [0, *powers[-_USUAL_BUDGETS:]]


def _checked_budgets(budgets: Iterable[int]) -> set[int]:
    given = budgets if isinstance(budgets, Iterable) else [budgets]
    checked = {whole_number(budget, "Each budget") for budget in given}
    if not checked:
        raise ValueError("budgets is empty. Give some, such as [0, 1, 2, 4].")
    return checked


def _without_column(X: Any, name: str) -> tuple[Any, Any]:
    """A data frame without a column, and that column."""
    X, column = split_column(X, name)
    if column is None:
        raise ValueError(
            f"split_by is {name!r}, and X is no pandas or Polars frame with that column. "
            "Give each row's subject instead."
        )
    return X, column
