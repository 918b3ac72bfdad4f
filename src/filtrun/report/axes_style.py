"""The look that the plots of an audit share."""

from typing import Any, Literal

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from filtrun.phrases import printable

INK = "#1d2430"
GREY = "#667080"
RULE = "#e4e7ec"
# The top of an axis of shares leaves room for a line along 100%.
ALL = 1.005
_NAME_LENGTH = 24


def amount_axes(ax: Axes | None, grid_on: Literal["x", "y"] = "y") -> Axes:
    """The axes, or new ones, with no frame, and with a grid along one side."""
    if ax is None:
        from matplotlib import pyplot  # Importing it chooses a backend, which a page does not need.

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.spines["bottom"].set_color(GREY)
    ax.tick_params(length=0, pad=5, labelcolor=INK)
    ax.grid(axis=grid_on, color=RULE)
    ax.set_axisbelow(True)
    return ax


def plain_axes(ax: Axes | None, shares_on: Literal["x", "y"]) -> Axes:
    """`amount_axes`, with percentages along the side that has the grid."""
    ax = amount_axes(ax, shares_on)
    axis = ax.xaxis if shares_on == "x" else ax.yaxis
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return ax


def name_bars(ax: Axes, names: list[Any]) -> None:
    """Label level bars from the top down, with users' names as plain text."""
    labels = [printable(name, _NAME_LENGTH) for name in names]
    ax.set_yticks(range(len(names)), labels, parse_math=False, usetex=False)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)


def with_legend(ax: Axes, columns: int) -> Axes:
    """The axes, with a legend above them, where it can hide no line."""
    legend = ax.legend(ncols=columns, loc=(0, 1.03), frameon=False, borderpad=0, labelspacing=0.3)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return ax
