"""Figures 2 to 5 of the paper, and its examples as measured at finite d."""

import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtr

from filtrun.report.plots import MODEL_COLOURS

_BLUE, _ORANGE = MODEL_COLOURS
_INK = "#1d2430"
_GREY = "#667080"
# Every model that is drawn has ‖ν‖₂ = 1.
_BAYES = float(ndtr(-1))
_ALPHA = r"$\alpha = \log_d\, k$"
_BUDGET = "Budget $k$"
# An axis for optimal errors shows the Bayes error and ½, with a little room.
_OPTIMAL_RANGE = (0.1, 0.55)
# The line of a limit as d grows.
_LIMIT: dict[str, Any] = {"color": _INK, "ls": "--", "lw": 1.2, "zorder": 4}
_PANEL_WIDTH = 3.9  # inches
_PANEL_HEIGHT = 3.6
_BY_SIZE = ("#e0a030", "#3fa58a", _BLUE, "#5b2a86")
_STYLE = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.linewidth": 1.6,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
}


_CORRECTION = (
    r"The limit in (b) is $\bar\Phi(\sqrt{1 - 2\alpha})$. "
    r"It corrects the paper's formula, $\bar\Phi(1 - 2\alpha)$."
)


_EXAMPLES = {
    "uniform": "Equal columns (Example 3.6)",
    "spike": "One strong column (Example 3.7)",
    "blocks": "Blocks (Example 3.21)",
}
_CLASSIFIERS = {
    "linear": ("Linear", _INK),
    "filtrun": ("FilTrun", _ORANGE),
    "clipped": ("Clipped", _BLUE),
}
# The studies' budgets end at d^¾.
_ALPHA_RANGE = (0, 0.75)
# Added to a width that is printed to three places, so that it is rounded up.
_HALF_A_PLACE = 0.0005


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


def _panels(heading: str, *titles: str) -> tuple[Figure, list[Axes]]:
    """A figure with a row of lettered panels."""
    figure = Figure((_PANEL_WIDTH * len(titles), _PANEL_HEIGHT), layout="constrained")
    figure.suptitle(heading, x=0.008, ha="left", fontsize=11, fontweight="bold")
    axes = list(figure.subplots(1, len(titles)))
    for ax, letter, title in zip(axes, "abc", titles, strict=False):
        ax.set_title(f"({letter}) {title}")
    return figure, axes


def _by_dimension(table: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame, str]]:
    """Each d, with its rows and its colour."""
    for part, colour in zip(table.partition_by("d"), _BY_SIZE, strict=True):
        yield part["d"][0], part, colour


def _landmarks(ax: Axes, label: str = "Robust error") -> None:
    """Mark the Bayes error and ½, between which every optimal error lies."""
    for level, name in ((_BAYES, r"$\bar\Phi(1)$"), (0.5, "½")):
        ax.axhline(level, color=_GREY, lw=0.7, ls=":", zorder=0)
        ax.text(1.01, level, name, transform=ax.get_yaxis_transform(), va="center", color=_GREY)
    ax.set_ylabel(label)


def erasure(table: pl.DataFrame) -> Figure:
    """Figure 2: one column's densities before and after the adversary."""
    figure, (before, after) = _panels(
        "Figure 2. The adversary erases what a column says about the label",
        "Before: the shaded overlap is kept",
        "After: one density under both labels",
    )
    x = table["x"]
    overlap = table.select(pl.min_horizontal("density_plus", "density_minus")).to_series()
    before.fill_between(x, overlap, color=_GREY, alpha=0.25, lw=0, label="Kept")
    for side, label, colour, marker in (("plus", "+1", _BLUE, "o"), ("minus", "-1", _ORANGE, "x")):
        look: dict[str, Any] = {"color": colour, "label": f"$y = {label}$"}
        before.plot(x, table[f"density_{side}"], **look)
        after.plot(x, table[f"erased_{side}"], marker, mfc="none", mew=0.8, **look)
    after.plot(x, table["erased_exact"], color=_GREY, lw=0.9, zorder=0, label="Equation (3.7)")
    for ax, name in ((before, "$x_1$"), (after, "$x_1$, after the adversary")):
        ax.set(xlabel=name, ylabel="Density", ylim=(0, 0.72), xlim=(-4, 4))
        ax.legend(loc="upper left", handlelength=1.2, borderaxespad=0.2)
    return figure


def scenarios(table: pl.DataFrame) -> Figure:
    """Figure 3: the limiting error with a phase transition, and without one."""
    figure, axes = _panels(
        "Figure 3. The optimal robust error as $d$ grows without limit",
        "A phase transition (Example 3.20)",
        "No phase transition (Example 3.21)",
    )
    for ax, name in zip(axes, ("uniform", "blocks"), strict=True):
        steps = "steps-pre" if name == "uniform" else "default"
        ax.plot(table["alpha"], table[name], color=_BLUE, lw=2, drawstyle=steps)
        ax.set(xlabel=_ALPHA, xlim=(0, 1), ylim=_OPTIMAL_RANGE)
        _landmarks(ax)
    figure.supxlabel(_CORRECTION, x=0.008, ha="left", fontsize="medium")
    return figure


def psi(table: pl.DataFrame) -> Figure:
    """Figure 4 or 5, with the curves for finite d."""
    uniform = table["example"][0] == "uniform"
    figure, (forward, inverse) = _panels(
        "Figure 4. Example 3.20: equal columns" if uniform else "Figure 5. Example 3.21: blocks",
        r"$\Psi_d$ and its limit",
        r"$\Psi_d^{-1}$ and its limit",
    )
    limit_label = "Limit"
    if not uniform:
        limit_label = "Limit, corrected"
        figure.supxlabel(_CORRECTION, x=0.008, ha="left", fontsize="medium")
    for d, rows, colour in _by_dimension(table):
        forward.plot(rows["c"], rows["psi"], color=colour, lw=1.3)
        inverse.plot(rows["alpha"], rows["psi_inverse"], color=colour, lw=1.3, label=f"$d$ = {d:,}")
    forward.plot(rows["c"], rows["psi_limit"], **_LIMIT)
    inverse.plot(rows["alpha"], rows["psi_inverse_limit"], label=limit_label, **_LIMIT)
    forward.set(xlabel="$c$", ylabel=r"$\Psi_d(c)$", xlim=(0, 1))
    inverse.set(xlabel=r"$\alpha$", xlim=(0, 1), ylim=_OPTIMAL_RANGE)
    _landmarks(inverse, r"$\Psi_d^{-1}(\alpha)$")
    inverse.legend(loc="center right", handlelength=1.5, borderaxespad=0)
    return figure


def transition(table: pl.DataFrame) -> Figure:
    """The optimal error of equal columns, against α and against k/√d."""
    figure, (growing, scaled, paper) = _panels(
        "The phase transition at √d is gradual at these sizes (Examples 3.6, 3.9 and 3.20)",
        "The optimal error, and its limit",
        "It follows one curve in $k$ / √$d$",
        _paper_title(table),
    )
    table = table.with_columns(scaled=pl.col("k") / pl.col("d").sqrt())
    _growth(growing, paper, table)
    _optima(scaled, table.drop_nulls("d"), "scaled")
    scaled.set(xlabel="$k$ / √$d$", xlim=(0, 0.7))
    scaled.legend(*growing.get_legend_handles_labels(), loc="right", bbox_to_anchor=(1, 0.45))
    return figure


def tradeoff(table: pl.DataFrame) -> Figure:
    """The optimal error of the blocks, against α."""
    figure, (growing, paper) = _panels(
        "A trade-off with no phase transition (Example 3.21)",
        "The optimal error nears its limit slowly",
        _paper_title(table),
    )
    _growth(growing, paper, table)
    growing.legend(loc="lower right", bbox_to_anchor=(1.02, 0.12), handlelength=1.3)
    return figure


def filtration(table: pl.DataFrame) -> Figure:
    """FilTrun with every column and with the best F."""
    bounded = table.drop_nulls("paper_upper")
    measured = table.drop_nulls("filtered")
    d = measured["d"][0]
    figure, (paper, *axes) = _panels(
        "Filtering one strong column helps the bound far more than the error "
        "(Examples 3.7 and 3.10)",
        f"One strong column: bounds, $d$ = {bounded['d'][0]:,}",
        f"One strong column: measured, $d$ = {d:,}",
        f"Blocks: measured, $d$ = {d:,}",
    )
    unfiltered = bounded["paper_upper_keep_all"]
    paper.plot(bounded["alpha"], unfiltered, color=_GREY, label="Upper, every column")
    _paper_bounds(paper, bounded, "Upper, filtered")
    for ax, rows in zip(axes, measured.partition_by("example"), strict=True):
        _measured(ax, rows, "keep_all", "FilTrun, every column", _GREY, "s-")
        _measured(ax, rows, "filtered", "FilTrun, filtered", _ORANGE, "o--")
        _budget_axis(ax)
    return figure


def linear(table: pl.DataFrame) -> Figure:
    """What one changed cell does to each classifier."""
    figure, (pushed, worst) = _panels(
        f"One changed cell of {table['d'][0]:,} defeats a linear classifier on every row",
        "One cell, pushed against the label",
        "The worst change to any one cell",
    )
    for rows, dash in zip(table.partition_by("classifier"), ("-", "-", "--"), strict=True):
        label, colour = _CLASSIFIERS[rows["classifier"][0]]
        pushed.plot(rows["push"], rows["error"], dash, color=colour, label=label)
        bar = worst.bar(label, rows["robust_error"][0], width=0.6, color=colour)
        worst.bar_label(bar, fmt="%.3f")
    pushed.set(xscale="log", xlabel="Size of the push, in standard deviations", ylim=(0, 1.08))
    pushed.legend(loc="upper left")
    worst.set_ylim(0, 1.08)
    _landmarks(pushed, "Error")
    _landmarks(worst)
    return figure


def bracket(table: pl.DataFrame) -> Figure:
    """Both classifiers and the bracket, for each example."""
    parts = table.partition_by("example")
    figure, axes = _panels(
        f"At $d$ = {table['d'][0]:,} the clipped classifier is nearly optimal, until a constant "
        "answer wins. FilTrun is not",
        *(_EXAMPLES[rows["example"][0]] for rows in parts),
    )
    for ax, rows in zip(axes, parts, strict=True):
        _band(ax, rows)
        _measured(ax, rows, "filtrun", *_CLASSIFIERS["filtrun"], "o-")
        _measured(ax, rows, "clipped", *_CLASSIFIERS["clipped"], "o")
        _budget_axis(ax)
    return figure


def factors(table: pl.DataFrame) -> Figure:
    """The bracket for a factor model, beside the paper's bounds and both classifiers."""
    figure, (bounds, classifiers) = _panels(
        f"The optimal error when {table['d'][0]:,} columns share {table['factors'][0]} factors",
        "The bracket, and the paper's bounds",
        "Classifiers that leave the factors in",
    )
    _band(bounds, table)
    bounds.plot(table["k"], table["paper_upper"], color=_ORANGE, label="Upper (Theorem 3.2)")
    bounds.plot(table["k"], table["paper_lower"], "-.", color=_GREY, label="Lower (Theorem 3.11)")
    _budget_axis(bounds)
    bounds.autoscale(axis="y")
    bounds.legend(loc="right", bbox_to_anchor=(1.04, 0.6), handlelength=1.5)

    _band(classifiers, table)
    _measured(classifiers, table, "filtrun", *_CLASSIFIERS["filtrun"], "o-")
    _measured(classifiers, table, "clipped", *_CLASSIFIERS["clipped"], "o-")
    _budget_axis(classifiers)
    classifiers.set_ylim(top=1.3)
    return figure


def _band(ax: Axes, rows: pl.DataFrame) -> None:
    """The bracket against k, with its greatest width in the legend."""
    width = (rows["upper"] - rows["lower"]).to_numpy().max()
    label = f"Bracket on the optimum, width ≤ {width + _HALF_A_PLACE:.3f}"
    ax.fill_between(rows["k"], rows["lower"], rows["upper"], color=_INK, lw=0.8, label=label)


def _paper_title(table: pl.DataFrame) -> str:
    return f"The paper's bounds, $d$ = {table['d'].drop_nulls()[-1]:,}"


def _growth(growing: Axes, paper: Axes, table: pl.DataFrame) -> None:
    """The optimum at each d on one panel, and the paper's bounds at the largest on another."""
    limit = table.filter(pl.col("d").is_null())
    finite = table.drop_nulls("d")
    _optima(growing, finite, "alpha")
    growing.plot(limit["alpha"], limit["limit"], label="Limit", **_LIMIT)
    growing.set(xlabel=_ALPHA, xlim=_ALPHA_RANGE)
    largest = finite.filter(pl.col("d") == finite["d"][-1])
    paper.plot(largest["alpha"], largest["upper"], color=_BLUE, label="Clipped classifier, or ½")
    _paper_bounds(paper, largest, "Upper (Corollary 3.5)")


def _optima(ax: Axes, table: pl.DataFrame, x: str) -> None:
    """Brackets as bands, and a bare line where there is only the upper end."""
    for d, rows, colour in _by_dimension(table):
        if rows["lower"].null_count():
            ax.plot(rows[x], rows["upper"], color=colour, lw=1, label=f"$d$ = {d:,},\nupper end")
        else:
            ax.fill_between(rows[x], rows["lower"], rows["upper"], color=colour, alpha=0.4, lw=0)
            ax.plot(rows[x], rows["upper"], "o-", color=colour, lw=1, ms=3, label=f"$d$ = {d:,}")
    ax.set_ylim(*_OPTIMAL_RANGE)
    _landmarks(ax)


def _paper_bounds(ax: Axes, rows: pl.DataFrame, upper: str) -> None:
    ax.plot(rows["alpha"], rows["paper_upper"], color=_ORANGE, label=upper)
    ax.plot(rows["alpha"], rows["paper_lower"], "-.", color=_INK, label="Lower (Theorem 3.8)")
    ax.set(xlabel=_ALPHA, xlim=_ALPHA_RANGE, ylim=(0, 1.3))
    _landmarks(ax)
    ax.legend(loc="right", bbox_to_anchor=(1, 0.63))


def _measured(ax: Axes, rows: pl.DataFrame, name: str, label: str, colour: str, form: str) -> None:
    """A robust error against k, with its 95% interval."""
    error = rows[name]
    reach = [error - rows[f"{name}_low"], rows[f"{name}_high"] - error]
    ax.errorbar(rows["k"], error, reach, fmt=form, color=colour, lw=1.2, ms=4, label=label)


def _budget_axis(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 4, 10]))
    ax.set(xlabel=_BUDGET, ylim=(0.1, 1.15))
    _landmarks(ax)
    ax.legend(loc="upper left", borderaxespad=0.2)
