"""What `sweep` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from filtrun.phrases import counted, printable
from filtrun.threat.threat_model import Threat

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """Clean and certified accuracy on held-out rows, for each budget that a model was trained for.

    If the model protects a class, every accuracy is that of the class's rows: a detection rate.

    Attributes
    ----------
    table : polars.DataFrame
        A row for each `budget`. `clean` and `certified` are shares of all the held-out rows, and
        `clean_low`, `clean_high`, `certified_low` and `certified_high` are those of the worst and
        the best split. `trained_budget` is the lowest budget that training had to fall back on.
        `trees` is the clean accuracy of boosted trees on the same rows, or null without them. With
        a protected class, `false_alarms` is the share of the other rows that were given it.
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

    table: pl.DataFrame
    threat: Threat
    majority: float
    rows: int
    splits: int

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw both accuracies against the budget, each in a band from its worst split to its best.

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
        from filtrun.report.axes_style import ALL, GREY, plain_axes, with_legend

        ax = plain_axes(ax, shares_on="y")
        draw_budgets(ax, self.table, self.threat, proved="certified", title="Certified")
        if self.threat.protect is None:
            ax.axhline(self.majority, color=GREY, linestyle=":", label="Commonest class")
            ax.set_ylabel("Accuracy")
        else:
            label = f"Detected rows of class {printable(self.threat.protect)}"
            ax.set_ylabel(label, parse_math=False, usetex=False)
        ax.set_ylim(0, ALL)
        return with_legend(ax, columns=2)

    def __repr__(self) -> str:
        return f"Sweep({sweep_summary(self.table, self.threat, self.rows, self.splits)})"


def draw_budgets(ax: "Axes", table: pl.DataFrame, threat: Threat, proved: str, title: str) -> None:
    """A sweep's clean and `proved` figures, each in a band over the splits, and the trees'."""
    from filtrun.report.plots import BAND_OPACITY, MODEL_COLOURS

    ours, theirs = MODEL_COLOURS
    budgets = table["budget"].to_list()
    for name, label, dashes, fill in (
        ("clean", "Clean", "--", "white"),
        (proved, title, "-", ours),
    ):
        low = table[f"{name}_low"]
        high = table[f"{name}_high"]
        ax.fill_between(budgets, low, high, color=ours, alpha=BAND_OPACITY, linewidth=0)
        (line,) = ax.plot(budgets, table[name], "o", color=ours, label=label)
        line.set(linestyle=dashes, markerfacecolor=fill, clip_on=False)
    if (trees := table["trees"][0]) is not None:
        ax.axhline(trees, color=theirs, zorder=1, label="Boosted trees, clean")
    ax.set_xticks(budgets)
    ax.set_xlabel(f"Training budget, up to {threat.describe(budgets[-1])}")


def sweep_summary(table: pl.DataFrame, threat: Threat, rows: int, splits: int) -> str:
    """The extent of a sweep, in a few words."""
    return (
        f"{counted(table.height, 'budget')}, up to {threat.describe(table['budget'][-1])}, "
        f"{counted(rows, 'row')} in {counted(splits, 'split')}"
    )
