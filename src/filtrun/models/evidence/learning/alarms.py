"""The threshold that holds false alarms to a rate."""

import math

import numpy as np

from filtrun.arrays import Array
from filtrun.data.training_rows import stretch_folds

# Enough rows are held out to expect this many alarms among them, from 2 to 4 parts in 10.
_WANTED_ALARMS = 10
_PARTS = 10
_HELD_PARTS = (2, 4)
_STRETCHES = 4


def rows_for_threshold(y: Array, other: int, rate: float) -> Array:
    """The mask of the rows of the class `other` that training leaves out, to set the threshold."""
    count = np.count_nonzero(y == other)
    needed = math.ceil(_PARTS / (_HELD_PARTS[1] * rate))
    if count < needed:
        raise ValueError(
            f"false_alarms={rate:g} needs at least {needed:,} distinct rows outside the protected "
            f"class to be estimated, and there are {count:,}. Use a higher rate, or more rows."
        )
    held_parts = np.clip(math.ceil(_PARTS * _WANTED_ALARMS / (rate * count)), *_HELD_PARTS)
    return (y == other) & (stretch_folds(y, _PARTS, _STRETCHES) < held_parts)


def alarm_threshold(margins: Array, weight: Array, rate: float, protected: int) -> int:
    """The threshold past which a new row like these falls with a chance of at most `rate`.

    The margins are those of the second class, for rows that are not of the protected one. The new
    row is counted among them, as in conformal prediction.
    """
    alarming = margins if protected else -margins
    order = np.argsort(-alarming, kind="stable")
    allowed = rate * (weight.sum() + weight.mean()) - weight.mean()
    first_quiet = min(np.searchsorted(np.cumsum(weight[order]), allowed, "right"), len(order) - 1)
    quiet = int(alarming[order[first_quiet]])
    # The second class is given above the threshold, and the first at or below it.
    return quiet if protected else -quiet - 1
