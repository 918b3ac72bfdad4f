"""The weights of training rows, checked once."""

from typing import Any

import numpy as np

from filtrun.arrays import Array

# Whole numbers add exactly up to 2⁵³, which leaves room for 2²¹ rows of this weight. Nobody has
# more copies of a row, so larger weights are taken as ratios.
_MOST_COPIES = 2**32


def checked_weights(sample_weight: Any, rows: int) -> Array:
    """One weight for each row, as float64, if none is negative and some are not 0."""
    try:
        weight = np.asarray(sample_weight, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must be numbers, one for each row: {error}") from None
    if weight.ndim == 0:
        weight = np.full(rows, weight)
    if weight.shape != (rows,):
        raise ValueError(
            f"X has {rows} rows and sample_weight has shape {weight.shape}. Give one weight a row."
        )
    bad = np.flatnonzero(~np.isfinite(weight) | (weight < 0))
    if len(bad):
        raise ValueError(
            f"sample_weight is {weight[bad[0]]:g} at index {bad[0]}, and a weight cannot be "
            "negative, infinite or missing. To leave a row out, give it the weight 0."
        )
    if not weight.any():
        raise ValueError("Every sample_weight is zero. Give some rows a positive weight.")
    return weight


def as_copies(weight: Array) -> Array | None:
    """Positive weights as numbers of copies of their rows, or None if each is 1.

    Whole numbers are that already. Any others say only how rows compare, so they are scaled to a
    mean of 1: weights that sum to 1 must not pass for a table of one row.
    """
    if (weight % 1).any() or weight.max() > _MOST_COPIES:
        weight = weight / weight.max()
        # A weight that is lost beside the largest must still be positive, and have a finite log.
        weight = np.maximum(weight / weight.mean(), np.finfo(np.float32).tiny)
    return None if (weight == 1).all() else weight
