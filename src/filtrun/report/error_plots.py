"""The plots of a regressor's audit. Each draws on `ax`, or on a new figure, and returns it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from filtrun.report.error_findings import ErrorMeasurements
from filtrun.report.plots import (
    GREY,
    INK,
    MODEL_COLOURS,
    amount_axes,
    draw_faults,
    draw_worst_cases,
    label_budgets,
    with_legend,
)

# An attack can take some models' errors so far that all else would be flat. So the scale ends at
# this many times a constant's error, or the largest clean one.
_HIGHEST_ERROR = 3.0
_HEADROOM = 1.05
_MOST_BANDS = 80
_PALE = 0.3


def plot_errors(audit: ErrorMeasurements, ax: Axes | None = None) -> Axes:
    """Attacked error and its proven ceiling against budget, for both models.

    The true worst case is in the shaded gap between the two.

    Parameters
    ----------
    audit : RegressionAudit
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
    >>> from filtrun import FilTrunRegressor, audit
    >>> y = np.arange(30.0)
    >>> X = np.column_stack([y] * 3)
    >>> report = audit(FilTrunRegressor(budget=1).fit(X, y), X, y, budgets=1, max_queries=10)
    >>> plot_errors(report, Figure().add_subplot()).get_ylabel()
    'Mean absolute error'
    """
    ax = amount_axes(ax)
    largest = max(draw_worst_cases(ax, audit, proof="proven ceiling"))
    _finish_errors(audit, ax, largest)
    return with_legend(ax, columns=1)


def plot_fault_errors(audit: ErrorMeasurements, ax: Axes | None = None, model: int = 0) -> Axes:
    """Error against budget under each fault, on random units of each row.

    The two models' plots share a scale, so that they can be compared.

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
    >>> plot_fault_errors(report, Figure().add_subplot()).lines[0].get_label()
    'spike'
    """
    ax = amount_axes(ax)
    largest = max(draw_faults(ax, audit, model))
    _finish_errors(audit, ax, largest)
    return with_legend(ax, columns=3)


def plot_bands(audit: ErrorMeasurements, ax: Axes | None = None, model: int = 0) -> Axes:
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
    shown = [y, *(each.value[rows] for each in audit.models)]
    room = audit.constant_error or 1.0
    limits = (np.min(shown) - room, np.max(shown) + room)

    def ranges(low: Any, high: Any, **style: Any) -> None:
        ax.vlines(y, low[rows].clip(*limits), high[rows].clip(*limits), color=colour, **style)

    if found.bands is not None:
        band = found.bands[audit.budget]
        ranges(band.low, band.high, alpha=_PALE, lw=3, label="Proven band")
    ranges(found.lowest[audit.budget], found.highest[audit.budget], lw=0.7, label="Attacked")
    ax.plot(y, found.value[rows], "o", color=INK, ms=2, label="Clean")
    ax.plot(y[[0, -1]], y[[0, -1]], color=GREY, ls=":", lw=1.2, label="Truth")
    ax.set(xlabel="Target", ylabel=f"Prediction, at {audit.threat.describe()}", ylim=limits)
    ax.locator_params(axis="x", nbins=5)
    return with_legend(ax, columns=2)


def _finish_errors(audit: ErrorMeasurements, ax: Axes, largest: float) -> None:
    """Add a constant's error, and the axes' names and limits."""
    constant = audit.constant_error
    ax.axhline(constant, color=GREY, ls=":", lw=1.2, label="a constant")
    usual = max(constant, *(model.clean().value for model in audit.models))
    top = min(max(largest, constant), _HIGHEST_ERROR * usual) or 1.0
    ax.set(ylabel="Mean absolute error", ylim=(0, _HEADROOM * top))
    label_budgets(ax, audit.threat)
