"""The plots of a regressor's audit. Each draws on `ax`, or on a new figure, and returns it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from filtrun.report.plots import (
    DOTTED,
    INK,
    MODEL_COLOURS,
    amount_axes,
    plot_accuracy,
    plot_faults,
    with_legend,
)

_MOST_BANDS = 80
_PALE = 0.3

# These two draw the figure of either task.
plot_errors = plot_accuracy
plot_fault_errors = plot_faults


def plot_bands(audit: Any, ax: Axes | None = None, model: int = 0) -> Axes:
    """Each row's prediction, its proven band and how far attacks moved it, against its target.

    Up to 80 rows are shown, spread evenly over the targets' order. Both models' plots have the same
    rows and scale, and a range that leaves the plot is cut off.

    Parameters
    ----------
    audit : RegressionAudit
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
    >>> from filtrun import FilTrunRegressor, audit
    >>> y = np.arange(30.0)
    >>> X = np.column_stack([y] * 3)
    >>> report = audit(FilTrunRegressor(budget=1).fit(X, y), X, y, budgets=1, max_queries=10)
    >>> plot_bands(report, Figure().add_subplot()).get_ylabel()
    'Prediction, at 1 of 3 columns'
    """
    ax = amount_axes(ax)
    found = audit.models[model]
    colour = MODEL_COLOURS[model]
    count = min(_MOST_BANDS, len(audit.y))
    places = ((np.arange(count) + 0.5) * len(audit.y) / count).astype(int)
    rows = np.argsort(audit.y, kind="stable")[places]
    y = audit.y[rows]
    shown = [y, *(each.answers[rows] for each in audit.models)]
    margin = audit.constant_figure or 1.0
    limits = (np.min(shown) - margin, np.max(shown) + margin)

    def ranges(low: Any, high: Any, **style: Any) -> None:
        ax.vlines(y, low[rows].clip(*limits), high[rows].clip(*limits), color=colour, **style)

    if found.bands is not None:
        band = found.bands[audit.budget]
        ranges(band.low, band.high, alpha=_PALE, lw=3, label="Proven band")
    ranges(found.lowest[audit.budget], found.highest[audit.budget], lw=0.7, label="Attacked")
    ax.plot(y, found.answers[rows], "o", color=INK, ms=2, label="Clean")
    ax.plot(y[[0, -1]], y[[0, -1]], label="Truth", **DOTTED)
    ax.set(xlabel="Target", ylabel=f"Prediction, at {audit.threat.describe()}", ylim=limits)
    ax.locator_params(axis="x", nbins=5)
    return with_legend(ax, columns=2)
