"""What the figures share: colours, panels, and turning a figure into files."""

import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtr

from filtrun.report.plots import MODEL_COLOURS

BLUE, ORANGE = MODEL_COLOURS
INK = "#1d2430"
GREY = "#667080"
# Every model that is drawn has ‖ν‖₂ = 1.
BAYES = float(ndtr(-1))
ALPHA = r"$\alpha = \log_d\, k$"
BUDGET = "Budget $k$"
# An axis for optimal errors shows the Bayes error and ½, with a little room.
OPTIMAL_RANGE = (0.1, 0.55)
# The line of a limit as d grows.
LIMIT: dict[str, Any] = {"color": INK, "ls": "--", "lw": 1.2, "zorder": 4}
_PANEL_WIDTH = 3.9  # inches
_PANEL_HEIGHT = 3.6
_BY_SIZE = ("#e0a030", "#3fa58a", BLUE, "#5b2a86")
_STYLE = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.linewidth": 1.6,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
}


def pictures(
    draw: Callable[[pl.DataFrame], Figure], table: pl.DataFrame, formats: Sequence[str]
) -> dict[str, bytes]:
    """A figure's file in each format. The user's Matplotlib settings and the date play no part."""
    files = {}
    with style.context(["default", _STYLE]):
        figure = draw(table)
        for kind in formats:
            stream = io.BytesIO()
            figure.savefig(stream, format=kind, metadata={"CreationDate": None})
            files[kind] = stream.getvalue()
    return files


def panels(heading: str, *titles: str) -> tuple[Figure, list[Axes]]:
    """A figure with a row of lettered panels."""
    figure = Figure((_PANEL_WIDTH * len(titles), _PANEL_HEIGHT), layout="constrained")
    figure.suptitle(heading, x=0.008, ha="left", fontsize=11, fontweight="bold")
    axes = list(figure.subplots(1, len(titles)))
    for ax, letter, title in zip(axes, "abc", titles, strict=False):
        ax.set_title(f"({letter}) {title}")
    return figure, axes


def by_dimension(table: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame, str]]:
    """Each d, with its rows and its colour."""
    for part, colour in zip(table.partition_by("d"), _BY_SIZE, strict=True):
        yield part["d"][0], part, colour


def landmarks(ax: Axes, label: str = "Robust error") -> None:
    """Mark the Bayes error and ½, between which every optimal error lies."""
    for level, name in ((BAYES, r"$\bar\Phi(1)$"), (0.5, "½")):
        ax.axhline(level, color=GREY, lw=0.7, ls=":", zorder=0)
        ax.text(1.01, level, name, transform=ax.get_yaxis_transform(), va="center", color=GREY)
    ax.set_ylabel(label)
