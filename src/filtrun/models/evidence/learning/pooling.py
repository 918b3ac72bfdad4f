"""Bins for a categorical column. Where categories are many, those that say the same share one."""

import numpy as np
from scipy.cluster.vq import kmeans, vq

from filtrun.arrays import Array
from filtrun.models.evidence.learning.cutting import Cuts

# Up to this many categories each have a bin. Among more, only frequent ones do.
_FEW = 64
_FREQUENT_ROWS = 50
_MOST_FREQUENT = 127
# The others are pooled in this many bins for each class, within limits that keep a code a byte.
_POOLS_A_CLASS = 4
_POOLS = (16, 128)
# A category's share of each class is shrunk towards the table's, by the weight of this many rows.
_PRIOR_ROWS = 2.0
_FOLDS = 5


def category_cuts(
    cells: Array, count: int, y: Array, weight: Array, rng: np.random.Generator
) -> tuple[Cuts, Array]:
    """The bins of a column with `count` categories, and the bin to train each of its cells in.

    A pooled cell is trained in the bin that other rows would give its category. Its own label would
    otherwise leak into its bin, and a column of IDs would look like perfect evidence.
    """
    present = np.flatnonzero(cells >= 0)
    category = cells[present].astype(np.intp)
    classes = int(y.max()) + 1

    def tally(rows: Array | slice) -> Array:
        keys = category[rows] * classes + y[present][rows]
        return np.bincount(keys, weight[present][rows], count * classes).reshape(count, classes)

    counts = tally(slice(None))
    rows = np.bincount(category, minlength=count)
    own = _with_own_bins(rows)
    pooled = np.flatnonzero((rows > 0) & ~np.isin(np.arange(count), own))
    prior = np.bincount(y, weight) * (_PRIOR_ROWS / len(y))
    centres = _centres(_profiles(counts[pooled], prior), rng)
    missing = len(own) + len(centres)

    def bins_by(counts: Array, seen: Array) -> Array:
        found = np.full(count, missing)
        found[own] = np.arange(len(own))
        if len(seen):
            found[seen] = len(own) + vq(_profiles(counts[seen], prior), centres)[0]
        return found

    category_bins = bins_by(counts, pooled)
    codes = np.full(len(cells), missing, np.uint8)
    codes[present] = category_bins[category]
    fold = rng.integers(_FOLDS, size=len(present))
    for held in (fold == each for each in range(_FOLDS if len(pooled) else 0)):
        elsewhere = np.bincount(category[~held], minlength=count)[pooled] > 0
        codes[present[held]] = bins_by(tally(~held), pooled[elsewhere])[category[held]]
    examples = np.unique(category_bins, return_index=True)[1][:missing].astype(float)
    usual = int(np.bincount(category_bins, rows)[:missing].argmax())
    return Cuts(examples, examples, usual, category_bins.astype(np.uint8)), codes


def _with_own_bins(rows: Array) -> Array:
    """The categories that are not pooled, given each one's rows. A column of none has one."""
    seen = np.flatnonzero(rows)
    if len(seen) <= _FEW:
        return seen if len(seen) else np.zeros(1, np.intp)
    commonest = np.argsort(-rows, kind="stable")[:_MOST_FREQUENT]
    return np.sort(commonest[rows[commonest] >= _FREQUENT_ROWS])


def _profiles(counts: Array, prior: Array) -> Array:
    """The square roots of each category's class shares, whose distances suit rare classes too."""
    counts = counts + prior
    return np.sqrt(counts / counts.sum(axis=1, keepdims=True))


def _centres(profiles: Array, rng: np.random.Generator) -> Array:
    """The pools, by k-means. Each is the nearest of some profile."""
    if not len(profiles):
        return profiles
    pools = int(np.clip(_POOLS_A_CLASS * profiles.shape[1], *_POOLS))
    seeds = rng.permutation(np.unique(profiles, axis=0))[:pools]
    centres = kmeans(profiles, seeds)[0]
    return centres[np.unique(vq(profiles, centres)[0])]
