"""The plots of an audit. Each draws on `ax`, or on a new figure, and returns the axes."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from filtrun.report.wording import printable

if TYPE_CHECKING:
    from filtrun.report.audit_result import Audit
    from filtrun.report.findings import Findings

# Blue and orange stay apart for colour-blind readers.
MODEL_COLOURS = ("#1f5fa8", "#d2601a")
_FAULT_STYLES = (
    ("#7b3294", "^"),
    ("#008577", "s"),
    ("#b8860b", "v"),
    ("#c2185b", "D"),
    ("#546e7a", "o"),
)
_INK, _GREY, _RULE = "#1d2430", "#667080", "#e4e7ec"
_MOST_BARS = 10
_NAME_LENGTH = 24


def plot_accuracy(audit: "Audit", ax: Axes | None = None) -> Axes:
    """Certified and attacked accuracy against budget. The true worst case is in the shaded gap."""
    ax, budgets = _budget_axes(audit, ax), audit.budgets
    for model, colour in zip(audit.models, MODEL_COLOURS, strict=False):
        attacked = [model.attacked(k).value for k in budgets]
        style: dict[str, Any] = {"color": colour, "markersize": 4.5, "clip_on": False}
        if proved := [each.value for k in budgets if (each := model.certified(k))]:
            ax.fill_between(budgets, proved, attacked, color=colour, alpha=0.16, linewidth=0)
            ax.plot(
                budgets, proved, "o-", label=f"{model.name}, certified", lw=2, zorder=3, **style
            )
        ax.plot(budgets, attacked, "o--", label=f"{model.name}, attacked", mfc="white", **style)
    ax.axhline(audit.majority_share, color=_GREY, ls=":", lw=1.2, label="Commonest class")
    return _with_legend(ax, columns=1)


def plot_faults(audit: "Audit", ax: Axes | None = None, model: int = 0) -> Axes:
    """Accuracy under each random fault against budget. `model=1` is the baseline."""
    ax, found = _budget_axes(audit, ax), audit.models[model]
    for fault, (colour, marker) in zip(found.faults, _FAULT_STYLES, strict=True):
        accuracy = [found.faulted(fault, k).value for k in audit.budgets]
        ax.plot(audit.budgets, accuracy, color=colour, marker=marker, ms=4, lw=1.2, label=fault)
    # The models share a scale, so that their plots can be compared.
    least = min(r.mean() for m in audit.models for f in m.faults.values() for r in f.values())
    ax.set_ylim(max(0, min(0.8, least - 0.05)), 1.005)
    return _with_legend(ax, columns=3)


def plot_radii(audit: "Audit", ax: Axes | None = None, model: int = 0) -> Axes:
    """The share of rows with each radius, and of wrong rows."""
    found = audit.models[model]
    if found.radius is None:
        raise ValueError(f"{found.name} has no radii: {found.why_unproved}.")
    ax, (radii, counts) = _axes(ax, "y"), np.unique(found.radius, return_counts=True)
    ticks = MaxNLocator(7, integer=True).tick_values(0, max(radii[-1], 1))
    apart = max(1.0, ticks[1] - ticks[0])
    bars = ax.bar(np.where(radii < 0, -apart, radii), counts / counts.sum(), 0.85)
    for bar, radius in zip(bars, radii, strict=True):
        bar.set_facecolor(_GREY if radius < 0 else MODEL_COLOURS[model])
        bar.set_alpha(0.4 if 0 <= radius < audit.budget else 1)
    ticks = [tick for tick in ticks if 0 <= tick <= radii[-1]]
    ax.set_xticks([-apart, *ticks], ["wrong", *(f"{tick:g}" for tick in ticks)])
    ax.set(xlabel=f"Radius, in {audit.units.noun}", ylabel="Rows")
    return ax


def plot_classes(audit: "Audit", ax: Axes | None = None, model: int = 0) -> Axes:
    """Clean, attacked and certified accuracy of each class, or of the ten weakest."""
    ax, found, colour = _axes(ax, "x"), audit.models[model], MODEL_COLOURS[model]
    figures = {label: audit.by_class(found, rows) for label, rows in audit.classes.items()}
    weakest = sorted(figures, key=lambda label: _worst(audit, found, label))[:_MOST_BARS]
    for name, shade, alpha in (
        ("clean", _RULE, 1),
        ("attacked", colour, 0.4),
        ("certified", colour, 1),
    ):
        if shares := [each.value for label in weakest if (each := figures[label][name])]:
            ax.barh(range(len(shares)), shares, 0.66, color=shade, alpha=alpha, label=name)
    _name_bars(ax, weakest)
    ax.set(xlim=(0, 1), xlabel=f"Accuracy at {audit.units.describe(audit.budget)}")
    return _with_legend(ax, columns=3)


def plot_columns(audit: "Audit", ax: Axes | None = None, model: int = 0) -> Axes:
    """The units that successful attacks changed most often."""
    ax, found = _axes(ax, "x"), audit.models[model]
    used = found.most_used(_MOST_BARS)
    ax.barh(
        range(len(used)), found.uses[used] / max(found.broken, 1), 0.66, color=MODEL_COLOURS[model]
    )
    _name_bars(ax, [audit.units.names[unit] for unit in used])
    ax.set_xlabel(f"Share of {found.broken:,} successful attacks")
    return ax


def _worst(audit: "Audit", model: "Findings", label: Any) -> float:
    rows = audit.classes[label]
    return (model.certified(audit.budget, rows) or model.attacked(audit.budget, rows)).value


def _axes(ax: Axes | None, shares_on: Any) -> Axes:
    """Plain axes, with a grid and percentages along "x" or "y"."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.spines["bottom"].set_color(_GREY)
    ax.tick_params(length=0, pad=5, labelcolor=_INK)
    ax.grid(axis=shares_on, color=_RULE)
    ax.set_axisbelow(True)
    axis = ax.xaxis if shares_on == "x" else ax.yaxis
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return ax


def _budget_axes(audit: "Audit", ax: Axes | None) -> Axes:
    ax, units = _axes(ax, "y"), audit.units
    ax.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    ax.set(xlabel=f"Corrupted {units.noun}, of {len(units):,}", ylabel="Accuracy", ylim=(0, 1.005))
    return ax


def _name_bars(ax: Axes, names: list[Any]) -> None:
    labels = [printable(name, _NAME_LENGTH) for name in names]
    ax.set_yticks(range(len(names)), labels, parse_math=False, usetex=False)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)


def _with_legend(ax: Axes, columns: int) -> Axes:
    """Above the axes, where it can hide no line."""
    ax.legend(ncols=columns, loc=(0, 1.03), frameon=False, borderpad=0, labelspacing=0.3)
    return ax
