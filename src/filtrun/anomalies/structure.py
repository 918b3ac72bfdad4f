"""The structure of normal rows: their modes, their outliers, and which units belong together."""

import math
from itertools import combinations

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.cluster import kmeans_plusplus

from filtrun.anomalies.distances import most_units_in_a_block
from filtrun.anomalies.kernels.savings import FURTHEST
from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.suspects.detector import block_size_for, measured_columns
from filtrun.threat.threat_model import Threat, Units

# The share of the rows that is the *bulk*. A few anomalies cannot move its edge far.
BULK = 0.95
# The edge of the bulk is this many standard deviations out in a normal column.
_BULK_DEVIATIONS = 2
# The fence for outliers lies this many steps above the bulk. A step is the ratio of the bulk's
# distance to the median's, so a heavy tail has a far fence.
_FENCE_STEPS = 2
_LEAST_FENCE = 2.0
# Only rows that are all alike have lower distances than this.
LEAST_DISTANCE = 1.0

_CLUSTERING_STEPS = 12
# Two modes are apart if their centres are this many times the sum of their deviations apart. The
# halves of one normal distribution have 1.3, and those of a uniform one 1.7.
_APART = 3.0
# Past this many columns, a block is a run of neighbours.
_MOST_TO_CORRELATE = 2048


def standardised(X: Array, schema: Schema, units: Units) -> Array:
    """The measured columns, in about standard deviations from their medians. A gap is 0."""
    cells = X.T[measured_columns(schema, units)]
    cells[~np.isfinite(cells)] = np.nan
    cells -= _quantiles(cells, 0.5)
    cells /= _quantiles(np.where(cells == 0, np.nan, np.abs(cells)), BULK)
    cells = np.nan_to_num(_BULK_DEVIATIONS * cells).clip(-FURTHEST, FURTHEST)
    return np.ascontiguousarray(cells.T, np.float32)


def _quantiles(cells: Array, share: float) -> Array:
    """A quantile of each row's filled cells, or NaN, as a column."""
    last = np.maximum(np.count_nonzero(~np.isnan(cells), axis=1, keepdims=True) - 1, 0)
    return np.take_along_axis(np.sort(cells, axis=1), (share * last).astype(np.intp), axis=1)


def bulk_edge(distance: Array) -> float:
    """The squared distance that the bulk of the rows lies within."""
    return max(float(np.quantile(distance, BULK, method="higher")), LEAST_DISTANCE)


def outliers(distance: Array) -> Array:
    """The mask of the squared distances that lie far beyond the tail of the others."""
    median, bulk = max(float(np.median(distance)), LEAST_DISTANCE), bulk_edge(distance)
    return distance > bulk * max((bulk / median) ** _FENCE_STEPS, _LEAST_FENCE)


def clusters(Z: Array, count: int, least_share: float, seed: int) -> tuple[Array, Array]:
    """Each standardised row's mode by k-means, and its squared distance from the centre.

    The commonest mode comes first. One with too small a share of the rows is dissolved.
    """
    centres = np.zeros((1, Z.shape[1]), Z.dtype)
    if 1 < count <= len(Z):
        centres = kmeans_plusplus(Z, count, random_state=seed)[0]
        for _ in range(_CLUSTERING_STEPS):
            members = np.eye(len(centres), dtype=Z.dtype)[_nearest(Z, centres)[0]]
            members = members[:, members.any(axis=0)]
            centres = members.T @ Z / members.sum(axis=0)[:, None]
    while True:
        mode, distance = _nearest(Z, centres)
        sizes = np.bincount(mode, minlength=len(centres))
        if len(centres) == 1 or sizes.min() >= least_share * len(Z):
            break
        centres = np.delete(centres, sizes.argmin(), axis=0)
    distance += np.einsum("ij,ij->i", Z, Z)
    return np.argsort(np.argsort(-sizes, kind="stable"))[mode], distance


def _nearest(Z: Array, centres: Array) -> tuple[Array, Array]:
    """Each row's nearest centre, and its squared distance from that less the one from 0."""
    squares = np.square(centres).sum(axis=1) - 2 * (Z @ centres.T)
    nearest = squares.argmin(axis=1)
    return nearest, squares[np.arange(len(Z)), nearest]


def regimes(Z: Array, mode: Array) -> Array:
    """Each row's *regime*: its mode, together with all that are not apart from it."""
    members = [Z[mode == each] for each in range(mode.max() + 1)]
    centres = [rows.mean(axis=0) for rows in members]
    touch = np.zeros((len(members), len(members)), bool)
    for a, b in combinations(range(len(members)), 2):
        line = centres[a] - centres[b]
        deviations = (members[a] @ line).std() + (members[b] @ line).std()
        touch[a, b] = line @ line < _APART * deviations
    return connected_components(touch, directed=False)[1][mode]


def covariance_blocks(Z: Array, schema: Schema, threat: Threat) -> Array:
    """The block of each measured column. A unit stays whole, and goes with those that predict it.

    Only a unit that is wider than a block is cut, and it has its blocks to itself.
    """
    units = threat.units
    slots = units.slots[measured_columns(schema, units)]
    is_trusted = slots == len(units)
    # An *item* is a unit or one trusted column, which may be a witness in any block.
    starts = np.flatnonzero((np.diff(slots, prepend=-1) != 0) | is_trusted)
    sizes = np.diff(starts, append=len(slots))
    is_unit = ~is_trusted[starts]
    most_columns = block_size_for(schema, units, 1)
    most_units = most_units_in_a_block(schema, units, threat.budget)

    block = np.empty(len(slots), np.int64)
    count = 0
    items_at_once = len(starts) if len(slots) <= _MOST_TO_CORRELATE else most_columns
    for first in range(0, len(starts), max(items_at_once, 1)):
        some = slice(first, first + items_at_once)
        columns = slice(starts[first], starts[first] + sizes[some].sum())
        links = _links(Z[:, columns], sizes[some])
        for members in _grown(links, sizes[some], is_unit[some], most_columns, most_units):
            inside = np.concatenate([starts[some][i] + np.arange(sizes[some][i]) for i in members])
            block[inside] = count + np.arange(len(inside)) // most_columns
            count += math.ceil(len(inside) / most_columns)
    return block


def _links(Z: Array, sizes: Array) -> Array:
    """The strongest squared correlation between each two runs of columns of these sizes."""
    if Z.shape[1] > _MOST_TO_CORRELATE:
        return np.zeros((len(sizes), len(sizes)))
    centred = Z - Z.mean(axis=0)
    centred = np.nan_to_num(centred / np.linalg.norm(centred, axis=0))
    starts = np.cumsum(sizes) - sizes
    links = np.maximum.reduceat(np.square(centred.T @ centred), starts)
    links = np.maximum.reduceat(links, starts, axis=1)
    np.fill_diagonal(links, 0)
    return links


def _grown(
    links: Array, sizes: Array, is_unit: Array, most_columns: int, most_units: int
) -> list[list[int]]:
    """The items of each block, which grows along its strongest link until no more fit."""
    is_waiting = np.ones(len(sizes), bool)
    blocks = []
    for seed in np.argsort(-links.max(axis=1), kind="stable").tolist():
        members: list[int] = []
        pull = np.zeros(len(sizes))
        item, fits = seed, is_waiting
        while fits[item]:
            members.append(item)
            is_waiting[item] = False
            pull = np.maximum(pull, links[item])
            fits = is_waiting & (sizes <= most_columns - sizes[members].sum())
            if is_unit[members].sum() == most_units:
                fits &= ~is_unit
            item = int(np.where(fits, pull, -1).argmax())
        if members:
            blocks.append(members)
    return blocks
