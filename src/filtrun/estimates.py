"""A measured share, with its confidence interval."""

from dataclasses import dataclass

from scipy.special import ndtri


@dataclass(frozen=True)
class Estimate:
    """A measured share, with a confidence interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of_share(cls, hits: int, trials: int, confidence: float = 0.95) -> "Estimate":
        """hits / trials, with Wilson's interval."""
        share, pull = hits / trials, float(ndtri((1 + confidence) / 2)) ** 2 / trials
        middle = (share + pull / 2) / (1 + pull)
        half = (pull * share * (1 - share) + pull**2 / 4) ** 0.5 / (1 + pull)
        low, high = max(0.0, min(share, middle - half)), min(1.0, max(share, middle + half))
        return cls(float(share), float(low), float(high))

    def __repr__(self) -> str:
        return f"Estimate({self.value:.4f}, from {self.low:.4f} to {self.high:.4f})"
