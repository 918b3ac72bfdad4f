"""A measured share or mean, with its confidence interval."""

from dataclasses import dataclass
from functools import lru_cache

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

    def __repr__(self) -> str:
        return f"Estimate({self.value:.4f}, from {self.low:.4f} to {self.high:.4f})"


@lru_cache(_REMEMBERED_INTERVALS)
def _wilson_interval(hits: int, trials: int, confidence: float) -> tuple[float, float]:
    from scipy.stats import binomtest  # It is slow to import, and most commands do not need it.

    interval = binomtest(hits, trials).proportion_ci(confidence, method="wilson")
    return float(interval.low), float(interval.high)
