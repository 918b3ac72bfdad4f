"""A measured share or mean, with its confidence interval."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from filtrun.arrays import Array

_NORMAL_95 = 1.959964
# A report asks for each of its figures several times, and SciPy takes a millisecond over one.
_REMEMBERED_INTERVALS = 4096


@dataclass(frozen=True)
class Estimate:
    """A measured share or mean, with a confidence interval.

    Attributes
    ----------
    value : float
        What was measured. A share runs from 0 to 1.
    low, high : float
        The ends of the interval.

    Examples
    --------
    >>> Estimate.of_share(90, 100)
    Estimate(0.9000, from 0.8256 to 0.9448)
    """

    value: float
    low: float
    high: float

    @classmethod
    def of_share(cls, hits: int, trials: int, confidence: float = 0.95) -> "Estimate":
        """The share `hits / trials`, with Wilson's interval at this confidence."""
        return cls(float(hits / trials), *_wilson_interval(int(hits), int(trials), confidence))

    @classmethod
    def of_hits(
        cls, hits: Array, weight: Array | None = None, original: Array | None = None
    ) -> "Estimate":
        """The weighted share of a mask that is true, with its 95% interval.

        Copies and uneven weights tell less than as many plain rows, so the interval is Wilson's
        for Kish's effective number of rows: (Σw)² / Σw², with a row's copies as one w.

        Parameters
        ----------
        hits : ndarray of bool
            The mask.
        weight : ndarray, optional
            How much each row counts.
        original : ndarray of int, optional
            A number that a row shares with its copies, and with no other row.

        Returns
        -------
        Estimate
        """
        value = float(np.average(hits, weights=weight))
        totals = np.ones(len(hits)) if weight is None else weight / weight.max()
        if original is not None:
            totals = np.bincount(original, totals)
        effective_rows = round(totals.sum() ** 2 / (totals @ totals))
        interval = cls.of_share(round(value * effective_rows), effective_rows)
        return cls(value, interval.low, interval.high)

    @classmethod
    def of_errors(
        cls, errors: Array, weight: Array | None = None, original: Array | None = None
    ) -> "Estimate":
        """The weighted mean of numbers that are not negative, with the normal 95% interval.

        Parameters
        ----------
        errors : ndarray
            The numbers.
        weight, original : ndarray, optional
            As for `of_hits`.

        Returns
        -------
        Estimate
        """
        shares = np.full(len(errors), 1 / len(errors)) if weight is None else weight / weight.sum()
        mean = float(shares @ errors)
        margin = _NORMAL_95 * standard_error(errors, shares, original)
        return cls(mean, max(mean - margin, 0), mean + margin)

    def __repr__(self) -> str:
        return f"Estimate({self.value:.4f}, from {self.low:.4f} to {self.high:.4f})"


def standard_error(values: Array, shares: Array, original: Array | None = None) -> float:
    """The standard error of `shares @ values`. Rows with the same `original` count as one."""
    deviations = shares * (values - shares @ values)
    if original is not None:
        deviations = np.bincount(original, deviations)
    return float(np.linalg.norm(deviations))


@lru_cache(_REMEMBERED_INTERVALS)
def _wilson_interval(hits: int, trials: int, confidence: float) -> tuple[float, float]:
    from scipy.stats import binomtest  # It is slow to import, and most commands do not need it.

    interval = binomtest(hits, trials).proportion_ci(confidence, method="wilson")
    return float(interval.low), float(interval.high)
