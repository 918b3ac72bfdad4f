"""The worst cases of base + z_(t+1) + … + z_(n−t), where z_(1) ≤ … ≤ z_(n) are the terms.

The worst r changes send the r largest terms to −∞, which slides that window r places down.
"""

from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.gaussian.kernels.duel_terms import rounding
from filtrun.gaussian.kernels.needs import Need
from filtrun.simd.compilation import routine
from filtrun.simd.selection import bracket, peel, window


@routine
def truncated_radius(z: Array, n: int, t: int, base: float, cap: int, work: Array) -> int:
    """The largest r ≤ `cap` with base + z_(t−r+1) + … + z_(n−t−r) surely above 0."""
    least, most, size = bracket(z, n, t - cap, t + cap, work)
    bracket_error = rounding(2 * n, size, base)
    if base + least > bracket_error:
        return cap
    inner, kept = peel(z, n, t, t + cap, work)
    holds = 0
    fails = cap + 1
    r: Any = cap
    if base + most < -bracket_error:
        fails = cap
        r = cap // 2
    while fails - holds > 1:
        rest, low, high = window(z, kept, t - r, t + r, work)
        lowest = base + inner + rest
        if lowest > rounding(n, max(abs(low), abs(high)), base):
            holds = r
            # One more change loses `high` and gains at most `low`.
            if lowest <= high - low:
                fails = r + 1
        else:
            fails = r
        guess = r + lowest / (high - low) if high > low else (holds + fails) / 2
        r = np.intp(min(max(guess, holds + 1.0), fails - 1.0))
    return holds


@routine
def _stand_in(
    z: Array, n: int, below: int, above: int, base: float, need: Need, work: Array
) -> float:
    """A number that will do for base plus a trimmed sum, if a bracket finds one. Otherwise NaN."""
    if need.low < need.high:
        least, most, size = bracket(z, n, below, above, work)
        # Twice what the bracket needs, so as to cover what `truncated_bounds` allows as well.
        error = 2 * rounding(2 * n, size, base)
        if need.low < base + least - error and base + most + error < need.high:
            return base + least
    return np.nan


@routine
def truncated_bounds(
    z: Array, n: int, t: int, base: float, budget: int, needs: tuple[Need, Need], work: Array
) -> tuple[float, float]:
    """The lowest and highest margin under `budget` changes, as precisely as each is needed."""
    if budget > t:
        return -np.inf, np.inf
    lowest = _stand_in(z, n, t - budget, t + budget, base, needs[0], work)
    if not np.isnan(lowest):
        highest = _stand_in(z, n, t + budget, t - budget, base, needs[1], work)
        if not np.isnan(highest):
            return lowest, highest
    inner, kept = peel(z, n, t + budget, t + budget, work)
    rest, low, high = window(z, kept, t - budget, t + budget, work)
    lowest = base + inner + rest - rounding(n, max(abs(low), abs(high)), base)
    rest, low, high = window(z, kept, t + budget, t - budget, work)
    highest = base + inner + rest + rounding(n, max(abs(low), abs(high)), base)
    return lowest, highest
