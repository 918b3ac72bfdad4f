"""Confidence limits for a sample's mean, which hold at every sample size."""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv

from filtrun.arrays import Array

# A stake near 1 loses nearly everything on one value of 0.
_MOST_STAKE = 0.9
# Keeps the stake finite where a pilot's values are all equal.
_LEAST_SPREAD = 1e-9
# A limit is found to this share of the mean, and then lowered by ten times as much.
_TOLERANCE = 1e-9
# Below this mean, that share of it would be close to underflow.
_LEAST_MEAN = 1e-200


def mean_from_below(values: Array, risk: float, stake: float) -> float:
    """A number below the mean m of independent values ≥ 0, except with probability `risk`.

    For a stake b in (0, 1) that was fixed beforehand, Π (1 − b + b·value/m) has the mean 1, so by
    Markov's inequality it rarely reaches 1/risk. It falls as m rises. No normality is assumed.
    """

    def excess(m: float) -> float:
        return float(np.log1p(stake * (values / m - 1)).sum() + math.log(risk))

    mean = float(values.mean())
    step = _TOLERANCE * mean
    if mean < _LEAST_MEAN or excess(step) <= 0:
        return 0.0
    return float(brentq(excess, step, mean, xtol=step)) * (1 - 10 * _TOLERANCE)


def best_stake(pilot: Array, rows: int, risk: float) -> float:
    """The stake that gives the tightest limit on `rows` fresh values that are like the pilot's."""
    boldness = math.sqrt(2 * math.log(1 / risk)) / (pilot.std() + _LEAST_SPREAD)
    return min(_MOST_STAKE, pilot.mean() * boldness / math.sqrt(rows))


def rows_for_margin(pilot: Array, margin: float, risk: float) -> float:
    """How many values like the pilot's put the limit about `margin` from their mean."""
    return 2 * math.log(1 / risk) * (pilot.std() / margin) ** 2


def share_from_above(hits: int, trials: int, risk: float) -> float:
    """A number above the chance of a hit, except with probability `risk` (Clopper and Pearson)."""
    if hits == trials:
        return 1.0
    return float(betaincinv(hits + 1, trials - hits, 1 - risk))
