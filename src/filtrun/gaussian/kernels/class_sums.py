"""The sums behind each class's means and spreads, kept apart by fold."""

from typing import NamedTuple

from filtrun.arrays import Array
from filtrun.gaussian.kernels.terms import cell_terms
from filtrun.simd.compilation import kernel

# A fingerprint's terms are mostly near 1. Limited to the first of these, and magnified by the
# second, their sum fits an integer whose remainders are as good as random. The limit is no round
# number, or a row with one wild cell would lie where two folds meet, and rounding would choose.
LARGEST_TERM = 2.0**10 + 2.0**0.5
MAGNIFICATION = 2.0**20
# How many sums `add_moments` keeps of each fold, class and column.
SUMS = 4


class Standardiser(NamedTuple):
    """What turns a cell x into u = (x − centre[class])·scale."""

    centre: Array  # (classes, columns)
    scale: Array  # (columns,)
    fence: float  # a u beyond ± this is left out
    salted: Array  # (classes, columns): the scales, each times an arbitrary number near 1


@kernel
def add_moments(
    X: Array, y: Array, weight: Array, to_u: Standardiser, work: Array, folds: Array, sums: Array
) -> None:
    """Write each row's fold, and add its weight times 1, u and u² to `sums[fold, class]`.

    Cells that are 0 are left out, and a fourth sum has the weight of all others, wild or not. The
    fold comes from a fingerprint of the row's cells, so copies of a row share a fold.
    """
    scale = to_u.scale
    fence = to_u.fence
    for row in range(X.shape[0]):
        label = y[row]
        fingerprint, _ = cell_terms(X, row, to_u.salted, to_u.centre, label, LARGEST_TERM, work)
        fold = int(abs(fingerprint) * MAGNIFICATION) % len(sums)
        folds[row] = fold
        centre = to_u.centre[label]
        copies = weight[row]
        own = sums[fold, label]
        count, first, second, nonzero = own[0], own[1], own[2], own[3]
        for j in range(X.shape[1]):
            u = (X[row, j] - centre[j]) * scale[j]
            present = copies if X[row, j] != 0 else 0.0
            inside = abs(u) <= fence
            u = u if inside else 0.0
            count[j] += present if inside else 0.0
            first[j] += present * u
            second[j] += present * u * u
            nonzero[j] += present
