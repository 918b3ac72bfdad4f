"""The plots of an audit. Each draws on `ax`, or on a new figure, and returns the axes."""

from itertools import cycle
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from filtrun.phrases import printable
from filtrun.task import CLASSIFICATION, REGRESSION
from filtrun.threat.threat_model import Threat

# Blue and orange stay apart for colour-blind readers.
MODEL_COLOURS = ("#1f5fa8", "#d2601a")
MOST_BARS = 10
BAND_OPACITY = 0.16
FAULT_STYLES = (
    ("#7b3294", "^"),
    ("#008577", "s"),
    ("#b8860b", "v"),
    ("#c2185b", "D"),
    ("#546e7a", "o"),
    ("#558b2f", "P"),
)
_BAR_WIDTH = 0.66
_PALE = 0.4
_MOST_TICKS = 7
# The plots of faults show at least the top fifth of the scale, so that small losses look small.
_HIGHEST_BOTTOM = 0.8
_BOTTOM_MARGIN = 0.05

INK = "#1d2430"
GREY = "#667080"
RULE = "#e4e7ec"
# The top of an axis of shares leaves room for a line along 100%.
ALL = 1.005
_NAME_LENGTH = 24
DOTTED: dict[str, Any] = {"color": GREY, "ls": ":", "lw": 1.2}
# An attack can take some models' errors so far that all else would be flat. So the scale ends at
# this many times a constant's error, or the largest clean one.
_HIGHEST_ERROR = 3.0
_HEADROOM = 1.05


def plot_accuracy(audit: Any, ax: Axes | None = None) -> Axes:
    """Certified and attacked accuracy, or a regressor's error, against budget for both models.

    The true worst case is in the shaded gap between the two.

    Parameters
    ----------
    audit : Audit or RegressionAudit
        What `filtrun.audit` returned.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> from filtrun import ClippedClassifier, audit
    >>> X, y = load_iris(return_X_y=True)
    >>> report = audit(ClippedClassifier(budget=1).fit(X, y), X, y, budgets=1, max_queries=10)
    >>> plot_accuracy(report, Figure().add_subplot()).get_xlabel()
    'Corrupted columns, of 4'
    """
    ax = _budget_axes(audit, ax)
    budgets = audit.budgets
    drawn = []
    for model, colour in zip(audit.models, MODEL_COLOURS, strict=False):
        name = printable(model.name)
        # A marker on 0 or 100% stays whole.
        clipped = audit.task is REGRESSION
        style: dict[str, Any] = {"color": colour, "markersize": 4.5, "clip_on": clipped}
        attacked = [model.attacked(k).value for k in budgets]
        proved = [figure.value for figure in map(model.certified, budgets) if figure is not None]
        if proved:
            ax.fill_between(budgets, proved, attacked, color=colour, alpha=BAND_OPACITY, lw=0)
            label = f"{name}, {audit.proof_name}"
            ax.plot(budgets, proved, "o-", label=label, lw=2, zorder=3, **style)
        ax.plot(budgets, attacked, "o--", label=f"{name}, attacked", mfc="white", **style)
        drawn += attacked + proved
    if audit.task is REGRESSION:
        _scale_errors(ax, audit, max(drawn))
    elif audit.threat.protect is None:
        ax.axhline(audit.constant_figure, label="Commonest class", **DOTTED)
    return with_legend(ax, columns=1)


def plot_faults(audit: Any, ax: Axes | None = None, model: int = 0) -> Axes:
    """Accuracy or error against budget under each fault, on random units of each row.

    The two models' plots share a scale, so that they can be compared.

    Parameters
    ----------
    audit : Audit or RegressionAudit
        What `filtrun.audit` returned.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.
    model : int, default=0
        0 for the model, and 1 for the baseline.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> from filtrun import ClippedClassifier, audit
    >>> X, y = load_iris(return_X_y=True)
    >>> report = audit(ClippedClassifier(budget=1).fit(X, y), X, y, budgets=1, max_queries=10)
    >>> plot_faults(report, Figure().add_subplot()).lines[0].get_label()
    'spike'
    """
    ax = _budget_axes(audit, ax)
    found = audit.models[model]
    for fault, (colour, marker) in zip(found.faults, cycle(FAULT_STYLES)):
        figures = [found.faulted(fault, k).value for k in audit.budgets]
        ax.plot(audit.budgets, figures, color=colour, marker=marker, ms=4, lw=1.2, label=fault)
    both_models = audit.table.select(list(found.faults)).to_numpy()
    if audit.task is CLASSIFICATION:
        ax.set_ylim(np.clip(both_models.min() - _BOTTOM_MARGIN, 0, _HIGHEST_BOTTOM), ALL)
    else:
        _scale_errors(ax, audit, both_models.max())
    return with_legend(ax, columns=3)


def plot_radii(audit: Any, ax: Axes | None = None, model: int = 0) -> Axes:
    """The share of rows with each radius, and the share that is wrong.

    Radii below the audit's budget are pale. A model with no certificate raises a ValueError.

    Parameters
    ----------
    audit : Audit
        What `filtrun.audit` returned.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.
    model : int, default=0
        0 for the model, and 1 for the baseline.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> from filtrun import ClippedClassifier, audit
    >>> X, y = load_iris(return_X_y=True)
    >>> report = audit(ClippedClassifier(budget=1).fit(X, y), X, y, budgets=1, max_queries=10)
    >>> plot_radii(report, Figure().add_subplot()).get_xlabel()
    'Radius, in columns'
    """
    found = audit.models[model]
    if found.radius is None:
        raise ValueError(f"{found.name} has no radii: {found.why_unproved}.")
    ax = plain_axes(ax, "y")
    radii, counts = np.unique(found.radius[found.exposed], return_counts=True)
    ticks = MaxNLocator(_MOST_TICKS, integer=True).tick_values(0, max(radii[-1], 1))
    place_of_wrong = -max(1.0, ticks[1] - ticks[0])
    bars = ax.bar(np.where(radii < 0, place_of_wrong, radii), counts / counts.sum(), width=0.85)
    for bar, radius in zip(bars, radii, strict=True):
        bar.set_facecolor(GREY if radius < 0 else MODEL_COLOURS[model])
        bar.set_alpha(_PALE if 0 <= radius < audit.budget else 1)
    ticks = [tick for tick in ticks if 0 <= tick <= radii[-1]]
    ax.set_xticks([place_of_wrong, *ticks], ["wrong", *(f"{tick:g}" for tick in ticks)])
    ax.set_xlabel(f"Radius, in {audit.units.noun}{_directions(audit.threat)}")
    ax.set_ylabel("Rows")
    return ax


def plot_classes(audit: Any, ax: Axes | None = None, model: int = 0) -> Axes:
    """Clean, attacked and certified accuracy of each class, or of the ten weakest.

    The two models' plots have the same classes in the same order.

    Parameters
    ----------
    audit : Audit
        What `filtrun.audit` returned.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.
    model : int, default=0
        0 for the model, and 1 for the baseline.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> from filtrun import ClippedClassifier, audit
    >>> X, y = load_iris(return_X_y=True)
    >>> report = audit(ClippedClassifier(budget=1).fit(X, y), X, y, budgets=1, max_queries=10)
    >>> plot_classes(report, Figure().add_subplot()).get_xlabel()
    'Accuracy at 1 of 4 columns'
    """
    ax = plain_axes(ax, "x")
    colour = MODEL_COLOURS[model]
    labels = audit.weakest_classes[:MOST_BARS]
    figures = [audit.by_class(audit.models[model], audit.classes[label]) for label in labels]
    layers = (("clean", RULE, 1), ("attacked", colour, _PALE), ("certified", colour, 1))
    for name, shade, alpha in layers:
        estimates = [each[name] for each in figures]
        shares = {place: each.value for place, each in enumerate(estimates) if each is not None}
        if shares:
            lengths = list(shares.values())
            ax.barh(list(shares), lengths, _BAR_WIDTH, color=shade, alpha=alpha, label=name)
    name_bars(ax, labels)
    ax.set_xlim(0, 1)
    ax.set_xlabel(f"Accuracy at {audit.threat.describe()}")
    return with_legend(ax, columns=3)


def plot_columns(audit: Any, ax: Axes | None = None, model: int = 0) -> Axes:
    """The ten units that successful attacks changed most often.

    Parameters
    ----------
    audit : Audit
        What `filtrun.audit` returned.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.
    model : int, default=0
        0 for the model, and 1 for the baseline.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> from filtrun import ClippedClassifier, audit
    >>> X, y = load_iris(return_X_y=True)
    >>> report = audit(ClippedClassifier(budget=1).fit(X, y), X, y, budgets=1, max_queries=10)
    >>> plot_columns(report, Figure().add_subplot()).get_xlabel().endswith("attacks")
    True
    """
    ax = plain_axes(ax, "x")
    found = audit.models[model]
    used = found.most_used(MOST_BARS)
    shares = found.uses[used] / max(found.broken, 1)
    ax.barh(range(len(used)), shares, _BAR_WIDTH, color=MODEL_COLOURS[model])
    name_bars(ax, [audit.units.names[unit] for unit in used])
    ax.set_xlabel(f"Share of {found.broken:,} successful attacks")
    return ax


def _budget_axes(audit: Any, ax: Axes | None) -> Axes:
    """Axes of the task's figure against the budget."""
    if audit.task is CLASSIFICATION:
        ax = plain_axes(ax, "y")
        whose = "" if audit.threat.protect is None else " on the protected class"
        ax.set(ylabel=f"{audit.task.title}{whose}", ylim=(0, ALL))
    else:
        ax = amount_axes(ax)
        ax.set_ylabel(audit.task.title)
    units = audit.units
    ax.xaxis.set_major_locator(MaxNLocator(_MOST_TICKS, integer=True))
    ax.set_xlabel(f"Corrupted {units.noun}, of {len(units):,}{_directions(audit.threat)}")
    return ax


def _scale_errors(ax: Axes, audit: Any, largest: float) -> None:
    """Draw a constant's error, and end the scale where the usual errors can still be told apart."""
    constant = audit.constant_figure
    ax.axhline(constant, label="a constant", **DOTTED)
    usual = max(constant, *(model.clean().value for model in audit.models))
    top = min(max(largest, constant), _HIGHEST_ERROR * usual) or 1.0
    ax.set_ylim(0, _HEADROOM * top)


def _directions(threat: Threat) -> str:
    """What the threat's description adds to a count of units: ", increases only", or nothing."""
    return threat.describe().removeprefix(threat.units.describe(threat.budget))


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
