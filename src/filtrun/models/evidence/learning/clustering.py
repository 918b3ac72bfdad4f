"""Where training starts: k-means within each class, on smoothed bin frequencies."""

import math
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.binning import Bins, Listed
from filtrun.models.evidence.kernels.binning import CHUNK
from filtrun.models.evidence.kernels.scores import LEVELS
from filtrun.models.evidence.kernels.summed_descent import cluster_shares
from filtrun.models.evidence.learning.problem import Binned
from filtrun.models.evidence.learning.training_set import with_no_rare_class
from filtrun.models.evidence.scorers import SummedScorer

# Descent moves the components far from their start, so a rough clustering of a sample will do.
_ROUNDS = 4
_SAMPLE_CELLS = 2**22
_FEWEST_ROWS = 256
_OVERALL_ROWS = 4096
_CLASS_ROWS = 2048
_CLUSTER_ROWS = 40


class Start(NamedTuple):
    """Bin frequencies by slot, for each cluster and for all rows, plain and smoothed."""

    shares: Array
    smooth: Array
    overall: Array
    overall_smooth: Array
    links: Array  # how much a slot shares with the bin before


def clustered(
    binned: Binned,
    members: list[Array],
    sizes: Array,
    reach: float,
    rng: np.random.Generator,
    unusual_reach: float = math.inf,
) -> Start:
    """`sizes` clusters for the classes with these rows. Bins are smoothed over `reach` of the rows.

    That is never more than `unusual_reach` times the rows that are outside a term's usual bin.
    Overall frequencies count no class as rare, as the bins' edges do not.
    """
    bins = binned.bins
    most = max(_SAMPLE_CELLS // binned.codes.shape[1], _FEWEST_ROWS)
    members = [rng.permutation(rows) for rows in members]
    size = min(most, _OVERALL_ROWS, sum(map(len, members)))
    sample = bins.listed(binned.codes[with_no_rare_class(members, size)])
    links = np.zeros(bins.slot_count, np.float32)
    overall = _shares(bins, links, sample)[0][0]
    # A bin's width is its share of the rows, so a frequent value such as 0 stands apart.
    is_linked = bins.is_value & (bins.code > 0) & ~bins.categorical[bins.term]
    ordered = bins.slot[is_linked]
    unusual = np.maximum(1 - overall[bins.slot[bins.offsets + bins.usual]], 1 / size)
    reaches = np.minimum(reach, unusual_reach * unusual)[bins.term[is_linked]]
    links[ordered] = np.exp(-(overall[ordered] + overall[ordered - CHUNK]) / 2 / reaches)
    shares, smooth = (np.empty((sizes.sum(), bins.slot_count), np.float32) for _ in range(2))
    for rows, count, stop in zip(members, sizes, np.cumsum(sizes), strict=True):
        enough = max(min(most, max(_CLASS_ROWS, _CLUSTER_ROWS * count)), count)
        listed = bins.listed(binned.codes[rows[:enough]])
        own = slice(stop - count, stop)
        shares[own], smooth[own] = _clusters(binned, links, listed, count, rng)
    return Start(shares, smooth, overall, _shares(bins, links, sample)[1][0], links)


def _shares(
    bins: Bins, links: Array, rows: Listed, cluster: Array | None = None, count: int = 1
) -> tuple[Array, Array]:
    """Each cluster's bin frequencies, plain and smoothed. By default all rows are one cluster."""
    cluster = np.zeros(len(rows.slots), np.intp) if cluster is None else cluster
    shares, smooth = np.zeros((2, count, bins.slot_count), np.float32)
    sizes = np.bincount(cluster, minlength=count)
    cluster_shares(*rows, cluster, sizes, links, bins.layout, np.empty_like(links), shares, smooth)
    return shares, smooth


def _clusters(
    binned: Binned, links: Array, rows: Listed, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """k-means, in which two cells are as alike as the links between their bins.

    The nearest centre is then the best component for T = the smoothed frequencies.
    """
    bins = binned.bins
    if count == 1:
        return _shares(bins, links, rows)
    seeds = Listed(rows.slots[:count], rows.counts[:count])
    shares, smooth = _shares(bins, links, seeds, np.arange(count), count)
    scorer = SummedScorer(bins, binned.blocks, np.zeros(count, np.intp))
    for _ in range(_ROUNDS):
        levels = np.rint(LEVELS * smooth)
        scorer.assign(levels[:, bins.slot], -(levels * shares).sum(axis=1) / 2)
        cluster = scorer.scores(rows)[:, :count].argmax(axis=1)
        while len(empty := np.flatnonzero(np.bincount(cluster, minlength=count) == 0)):
            cluster[rng.choice(len(cluster), len(empty), replace=False)] = empty
        shares, smooth = _shares(bins, links, rows, cluster, count)
    return shares, smooth
