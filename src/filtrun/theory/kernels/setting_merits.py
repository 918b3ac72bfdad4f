"""How useful and how robust a setting is, given a sample's margins under it."""

import numpy as np

from filtrun.arrays import Array
from filtrun.simd.compilation import inlined, kernel

# A margin counts as partly wrong within about this share of the margins' standard deviation, so
# that a small sample can rank settings.
_SMOOTHING = 0.15
# Keeps the smoothing from dividing by 0 where all margins are equal.
_TINY = 1e-30


@inlined
def _deviation(margins: Array) -> float:
    mean = 0.0
    for row in range(len(margins)):
        mean += margins[row]
    mean /= len(margins)
    squares = 0.0
    for row in range(len(margins)):
        squares += (margins[row] - mean) * (margins[row] - mean)
    return np.sqrt(squares / len(margins))


@kernel
def smoothed_errors(worst: Array, weight: Array, errors: Array) -> None:
    """Write each setting's Σ weight / (1 + exp(margin / width)), from its row of `worst`."""
    for setting in range(len(worst)):
        margins = worst[setting]
        width = _SMOOTHING * _deviation(margins) + _TINY
        error = 0.0
        for row in range(len(margins)):
            error += weight[row] / (1 + np.exp(margins[row] / width))
        errors[setting] = error


@kernel
def leads_over_guessing(clean: Array, side: Array, leads: Array) -> None:
    """Write each setting's accuracy less a half, with the two sides weighted alike."""
    rows = len(side)
    for setting in range(len(clean)):
        higher = right = higher_and_right = 0
        for row in range(rows):
            is_right = clean[setting, row] > 0
            higher += side[row]
            right += is_right
            higher_and_right += is_right * side[row]
        of_higher = higher_and_right / max(higher, 1)
        of_lower = (right - higher_and_right) / max(rows - higher, 1)
        leads[setting] = (of_lower + of_higher - 1) / 2
