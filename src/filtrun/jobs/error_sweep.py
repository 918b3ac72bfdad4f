"""What each budget costs and buys a regressor."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from filtrun.jobs.budget_trials import budget_trials, mean_and_spread
from filtrun.jobs.holding_out import LabelledRows, Partition, judged_rows
from filtrun.jobs.regressing import peer_errors
from filtrun.jobs.sweep_result import draw_budgets, sweep_summary
from filtrun.jobs.tree_figures import wants_trees
from filtrun.models.certified_model import CertifiedModel
from filtrun.progress import Progress
from filtrun.threat.threat_model import Threat

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class ErrorSweep:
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
        The error of always answering with the training rows' median.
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

    table: pl.DataFrame
    threat: Threat
    constant: float
    rows: int
    splits: int

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw both errors against the budget, each in a band from its best split to its worst.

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
        >>> from filtrun import FilTrunRegressor, sweep
        >>> y = np.arange(100.0)
        >>> curve = sweep(FilTrunRegressor(), np.column_stack([y] * 3), y, [0, 1], trees=False)
        >>> [line.get_label() for line in curve.plot(Figure().subplots()).lines]
        ['Clean', 'Worst case', 'Constant']
        """
        from filtrun.report.axes_style import GREY, amount_axes, with_legend

        ax = amount_axes(ax)
        draw_budgets(ax, self.table, self.threat, proved="worst", title="Worst case")
        ax.axhline(self.constant, color=GREY, linestyle=":", label="Constant")
        ax.set_ylabel("Mean absolute error")
        ax.set_ylim(bottom=0)
        return with_legend(ax, columns=2)

    def __repr__(self) -> str:
        return f"ErrorSweep({sweep_summary(self.table, self.threat, self.rows, self.splits)})"


def sweep_errors(
    estimator: CertifiedModel,
    rows: LabelledRows,
    partitions: list[Partition],
    descending: list[int],
    trees: bool | None,
    progress: Progress,
) -> ErrorSweep:
    """Fit a regressor for each budget, from the largest down, on each partition."""
    weight = rows.truth.weight[judged_rows(partitions)]
    lines = []
    for trial in budget_trials(estimator, rows, partitions, descending, progress):
        clean, worst = trial.results.T
        line: dict[str, float] = {"budget": trial.budget}
        line |= mean_and_spread("clean", clean, weight, partitions)
        line |= mean_and_spread("worst", worst, weight, partitions)
        lines.append(line)

    model = trial.model
    with_trees = wants_trees(trees, rows, classes=1, fits=len(partitions), progress=progress)
    by_row = peer_errors(model, rows, partitions, with_trees)
    peers = np.average(by_row, axis=0, weights=weight).tolist()
    tree_error = pl.lit(peers[1] if with_trees else None, pl.Float64)
    table = pl.DataFrame(lines[::-1]).with_columns(trees=tree_error)
    return ErrorSweep(table, model.threat_, peers[0], len(weight), len(partitions))
