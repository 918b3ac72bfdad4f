"""Figures 2 to 5 of the paper."""

from typing import Any

import polars as pl
from matplotlib.figure import Figure

from filtrun.paper.figure_style import (
    ALPHA,
    BLUE,
    GREY,
    LIMIT,
    OPTIMAL_RANGE,
    ORANGE,
    by_dimension,
    landmarks,
    panels,
)

_CORRECTION = (
    r"The limit in (b) is $\bar\Phi(\sqrt{1 - 2\alpha})$. "
    r"It corrects the paper's formula, $\bar\Phi(1 - 2\alpha)$."
)


def erasure(table: pl.DataFrame) -> Figure:
    """Figure 2: one column's densities before and after the adversary."""
    figure, (before, after) = panels(
        "Figure 2. The adversary erases what a column says about the label",
        "Before: the shaded overlap is kept",
        "After: one density under both labels",
    )
    x = table["x"]
    overlap = table.select(pl.min_horizontal("density_plus", "density_minus")).to_series()
    before.fill_between(x, overlap, color=GREY, alpha=0.25, lw=0, label="Kept")
    for side, label, colour, marker in (("plus", "+1", BLUE, "o"), ("minus", "-1", ORANGE, "x")):
        look: dict[str, Any] = {"color": colour, "label": f"$y = {label}$"}
        before.plot(x, table[f"density_{side}"], **look)
        after.plot(x, table[f"erased_{side}"], marker, mfc="none", mew=0.8, **look)
    after.plot(x, table["erased_exact"], color=GREY, lw=0.9, zorder=0, label="Equation (3.7)")
    for ax, name in ((before, "$x_1$"), (after, "$x_1$, after the adversary")):
        ax.set(xlabel=name, ylabel="Density", ylim=(0, 0.72), xlim=(-4, 4))
        ax.legend(loc="upper left", handlelength=1.2, borderaxespad=0.2)
    return figure


def scenarios(table: pl.DataFrame) -> Figure:
    """Figure 3: the limiting error with a phase transition, and without one."""
    figure, axes = panels(
        "Figure 3. The optimal robust error as $d$ grows without limit",
        "A phase transition (Example 3.20)",
        "No phase transition (Example 3.21)",
    )
    for ax, name in zip(axes, ("uniform", "blocks"), strict=True):
        steps = "steps-pre" if name == "uniform" else "default"
        ax.plot(table["alpha"], table[name], color=BLUE, lw=2, drawstyle=steps)
        ax.set(xlabel=ALPHA, xlim=(0, 1), ylim=OPTIMAL_RANGE)
        landmarks(ax)
    figure.supxlabel(_CORRECTION, x=0.008, ha="left", fontsize="medium")
    return figure


def psi(table: pl.DataFrame) -> Figure:
    """Figure 4 or 5, with the curves for finite d."""
    uniform = table["example"][0] == "uniform"
    figure, (forward, inverse) = panels(
        "Figure 4. Example 3.20: equal columns" if uniform else "Figure 5. Example 3.21: blocks",
        r"$\Psi_d$ and its limit",
        r"$\Psi_d^{-1}$ and its limit",
    )
    limit_label = "Limit"
    if not uniform:
        limit_label = "Limit, corrected"
        figure.supxlabel(_CORRECTION, x=0.008, ha="left", fontsize="medium")
    for d, rows, colour in by_dimension(table):
        forward.plot(rows["c"], rows["psi"], color=colour, lw=1.3)
        inverse.plot(rows["alpha"], rows["psi_inverse"], color=colour, lw=1.3, label=f"$d$ = {d:,}")
    forward.plot(rows["c"], rows["psi_limit"], **LIMIT)
    inverse.plot(rows["alpha"], rows["psi_inverse_limit"], label=limit_label, **LIMIT)
    forward.set(xlabel="$c$", ylabel=r"$\Psi_d(c)$", xlim=(0, 1))
    inverse.set(xlabel=r"$\alpha$", xlim=(0, 1), ylim=OPTIMAL_RANGE)
    landmarks(inverse, r"$\Psi_d^{-1}(\alpha)$")
    inverse.legend(loc="center right", handlelength=1.5, borderaxespad=0)
    return figure
