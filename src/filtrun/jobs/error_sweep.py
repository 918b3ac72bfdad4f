"""What each budget costs and buys a regressor."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from filtrun.jobs.holding_out import LabelledRows, Partition, judged_rows
from filtrun.jobs.regressing import peer_errors
from filtrun.jobs.sweep_result import BAND_OPACITY, sweep_summary
from filtrun.jobs.tree_figures import trees_are_quick
from filtrun.models.regression.certified_regressor import CertifiedRegressor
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
        from filtrun.report.plots import MODEL_COLOURS

        ax = amount_axes(ax)
        ours, theirs = MODEL_COLOURS
        table = self.table
        budgets = table["budget"].to_list()
        for name, label, style in (("clean", "Clean", "o--"), ("worst", "Worst case", "o-")):
            low = table[f"{name}_low"]
            high = table[f"{name}_high"]
            ax.fill_between(budgets, low, high, color=ours, alpha=BAND_OPACITY, linewidth=0)
            ax.plot(budgets, table[name], style, color=ours, label=label, clip_on=False)
        if (trees := table["trees"][0]) is not None:
            ax.axhline(trees, color=theirs, label="Boosted trees, clean")
        ax.axhline(self.constant, color=GREY, linestyle=":", label="Constant")
        ax.set_xticks(budgets)
        ax.set_xlabel(f"Training budget, up to {self.threat.describe(budgets[-1])}")
        ax.set_ylabel("Mean absolute error")
        ax.set_ylim(bottom=0)
        return with_legend(ax, columns=2)

    def __repr__(self) -> str:
        return f"ErrorSweep({sweep_summary(self.table, self.threat, self.rows, self.splits)})"


def sweep_errors(
    model: CertifiedRegressor,
    rows: LabelledRows,
    partitions: list[Partition],
    descending: list[int],
    trees: bool | None,
    progress: Progress,
) -> ErrorSweep:
    """Fit a regressor for each budget, from the largest down, on each partition."""
    weight = rows.truth.weight[judged_rows(partitions)]
    split = np.repeat(np.arange(len(partitions)), [len(each.judged) for each in partitions])
    lines = []
    for step, budget in enumerate(descending):
        model.set_params(budget=budget)
        parts = []
        for place, partition in enumerate(partitions):
            share = (step + place / len(partitions)) / len(descending)
            progress(share, f"budget {budget}, split {place + 1} of {len(partitions)}")
            parts.append(rows.held_out_results(model, partition))
        line: dict[str, float] = {"budget": budget}
        for name, errors in zip(("clean", "worst"), np.concatenate(parts).T, strict=True):
            by_split = np.bincount(split, weight * errors) / np.bincount(split, weight)
            line[name] = np.average(errors, weights=weight)
            line[f"{name}_low"] = by_split.min()
            line[f"{name}_high"] = by_split.max()
        lines.append(line)

    if trees is None:
        trees = trees_are_quick(rows, 1, len(partitions))
    if trees:
        progress(None, "boosted trees, to compare")
    peers = np.average(peer_errors(model, rows, partitions, trees), axis=0, weights=weight).tolist()
    tree_error = pl.lit(peers[1] if trees else None, pl.Float64)
    table = pl.DataFrame(lines[::-1]).with_columns(trees=tree_error)
    return ErrorSweep(table, model.threat_, peers[0], len(weight), len(partitions))
