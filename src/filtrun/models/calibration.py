"""Probabilities from scores, through one temperature."""

from functools import cache

import numpy as np

from filtrun.arrays import Array
from filtrun.data.targets import quantiles

# A score can be as wild as a cell. One that trails the best by more than this many times what nine
# in ten do counts as trailing by just that, so that one row cannot flatten every probability.
_WILD = 10.0
_MOST = 0.9
# A typical lead is worth between these log-odds, which keeps useless scores' temperature finite.
_LOG_ODDS = (1e-4, 1e4)
_TOLERANCE = 1e-12


def probabilities(scores: Array, temperature: float) -> Array:
    """The softmax of scores / temperature, with a column for each class.

    A single margin s stands for the scores (0, s), which makes this its sigmoid.
    """
    if scores.ndim > 1:
        return _softmax(_deficits(scores), temperature).T
    # Odds that overflow give the probability 0, as they should.
    with np.errstate(over="ignore", divide="ignore"):
        odds_against = np.empty((2, len(scores)))
        np.exp(scores / temperature, out=odds_against[0])
        np.reciprocal(odds_against[0], out=odds_against[1])
    odds_against += 1
    return np.reciprocal(odds_against, out=odds_against).T


def fit_temperature(scores: Array, y: Array, weight: Array | None = None) -> float:
    """The temperature at which `probabilities` have the least log loss on these rows.

    One made-up row joins them, which has the median lead and is right half of the time. So rows
    that are few, or all right, do not pass for certainty.

    Parameters
    ----------
    scores : ndarray, shape (rows,) or (rows, classes)
        What `decision_function` gives for rows that training did not see, on any scale.
    y : ndarray of int, shape (rows,)
        Each row's class index.
    weight : ndarray, shape (rows,), optional
        Each row's positive weight. A whole number counts as that many copies of the row.

    Returns
    -------
    float
        A positive, finite temperature. It is 1 if no row has a class in the lead.

    Examples
    --------
    >>> margins = np.array([8.0, 8.0, 8.0, 8.0])
    >>> temperature = fit_temperature(margins, np.array([1, 1, 1, 1]))
    >>> probabilities(margins[:1], temperature).round(2)
    array([[0.1, 0.9]])
    """
    from scipy.optimize import brentq  # A process that only answers must not load it.

    deficits = _deficits(scores)
    weight = np.ones(len(y)) if weight is None else np.asarray(weight, float)
    lead = np.sort(deficits, axis=0)[1]
    decided = lead > 0
    if not decided.any():
        return 1.0
    typical_lead = float(quantiles(lead[decided], 0.5, weight[decided]))
    wild = _WILD * float(quantiles(deficits.max(axis=0)[decided], _MOST, weight[decided]))
    deficits = np.minimum(deficits, wild) / typical_lead
    own = deficits[y, np.arange(len(y))]
    # Weights that sum to 1 must not let the made-up row outweigh the real ones.
    made_up = min(1.0, float(weight.mean()))

    @cache
    def slope(log_sharpness: float) -> float:
        """The loss's derivative in the inverse temperature, which rises since it is convex."""
        sharpness = np.exp(log_sharpness)
        expected = (_softmax(deficits, 1 / sharpness) * deficits).sum(axis=0)
        return float(weight @ (own - expected) + made_up * np.tanh(sharpness / 2) / 2)

    low, high = np.log(_LOG_ODDS)
    if slope(low) >= 0:
        best = low
    elif slope(high) <= 0:
        best = high
    else:
        best = brentq(slope, low, high, xtol=_TOLERANCE)
    return float(typical_lead / np.exp(best))


def _deficits(scores: Array) -> Array:
    """How far each class's score is below the best, as (classes, rows), which NumPy sums fast."""
    if scores.ndim == 1:
        by_class = np.zeros((2, len(scores)))
        by_class[1] = scores
    else:
        by_class = np.array(scores.T, np.float64, order="C")
    return np.subtract(by_class.max(axis=0), by_class, out=by_class)


def _softmax(deficits: Array, temperature: float) -> Array:
    with np.errstate(over="ignore"):
        odds = deficits / -temperature
    np.exp(odds, out=odds)
    odds /= odds.sum(axis=0)
    return odds
