"""What a caller needs of a margin, so that cheap bounds can often stand in for a selection."""

from typing import NamedTuple

import numpy as np

from filtrun.simd.compilation import inlined


class Need(NamedTuple):
    """The ways in which an answer may differ from the margin."""

    sign_only: np.bool_  # any number of the same sign will do
    low: float  # for a margin that is between these two, any number between them will do
    high: float


@inlined
def only_the_sign() -> Need:
    """The need of a caller who asks who wins."""
    # Numba would compile `lead` once for a literal True and once for False.
    return Need(np.bool_(True), np.inf, np.inf)


@inlined
def exact_outside(low: float, high: float) -> Need:
    """The need of a caller who has no use for a margin between `low` and `high`."""
    return Need(np.bool_(False), low, high)
