"""Where training starts: k-means within each class, on smoothed bin frequencies."""

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.binning import Bins, Coded
from filtrun.models.evidence.kernels.lookup import CHUNK, LEVELS
from filtrun.models.evidence.kernels.update import Weights, cluster_shares
from filtrun.models.evidence.scorer import Scorer

_ROUNDS = 4
_SAMPLE_CELLS = 2**22


def starting_weights(
    bins: Bins, codes: Array, members: list[Array], sizes: Array, rng: np.random.Generator
) -> Weights:
    """`sizes` components for the classes with these rows. T starts at P / (P + mean P).

    P is a cluster's smoothed bin frequencies, and its mean is over all rows.
    """
    everyone = np.concatenate(members)
    most = max(_SAMPLE_CELLS // codes.shape[1], 256)
    sample = bins.listed(codes[rng.permutation(everyone)[: min(most, 4096)]])
    links = np.zeros(bins.slot_count, np.float32)
    overall = _shares(bins, links, sample)[0][0]
    # Neighbouring bins share more when there are fewer rows to tell them apart. A bin's width is
    # its share of the rows, so a frequent value such as 0 stands apart.
    reach = np.clip(2 * len(everyone) ** -0.25, 0.1, 0.6)
    reach *= 16 / bins.sizes[~bins.schema.categorical].max(initial=16)
    ordered = bins.slot[bins.is_value & (bins.code > 0) & ~bins.schema.categorical[bins.column]]
    links[ordered] = np.exp(-(overall[ordered] + overall[ordered - CHUNK]) / 2 / reach)
    clusters = []
    for rows, size in zip(members, sizes, strict=True):
        chosen = rng.permutation(rows)[: max(min(most, max(2048, 40 * size)), size)]
        clusters.append(_clusters(bins, links, bins.listed(codes[chosen]), size, rng))
    shares, smooth = map(np.vstack, zip(*clusters, strict=True))
    tables = (smooth + 1e-3) / (smooth + _shares(bins, links, sample)[1] + 2e-3)
    height = (tables * (shares - overall)).sum(axis=1) / 2
    real = np.zeros(bins.slot_count, np.float32)
    gaps = codes[:, : bins.schema.width].max(axis=0) == bins.sizes
    real[bins.slot[bins.is_value | gaps[bins.column]]] = 1
    energy = np.zeros((len(tables), 2))
    return Weights(tables, (height - height.mean()).astype(float), shares, energy, links, real)


def _shares(
    bins: Bins, links: Array, rows: Coded, cluster: Array | None = None, count: int = 1
) -> tuple[Array, Array]:
    """Each cluster's bin frequencies, plain and smoothed. By default all rows are one cluster."""
    cluster = np.zeros(len(rows.codes), np.intp) if cluster is None else cluster
    shares, smooth = np.zeros((2, count, bins.slot_count), np.float32)
    sizes, work = np.bincount(cluster, minlength=count), np.empty_like(links)
    cluster_shares(
        rows.slots, rows.counts, cluster, sizes, links, bins.layout, work, shares, smooth
    )
    return shares, smooth


def _clusters(
    bins: Bins, links: Array, rows: Coded, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """k-means, in which two cells are as alike as the links between their bins.

    The nearest centre is then the best component for T = the smoothed frequencies.
    """
    if count == 1:
        return _shares(bins, links, rows)
    seeds = Coded(*(field[:count] for field in rows))
    shares, smooth = _shares(bins, links, seeds, np.arange(count), count)
    scorer = Scorer(bins, np.zeros(count, np.intp))
    for _ in range(_ROUNDS):
        levels = np.rint(LEVELS * smooth)
        scorer.assign(levels[:, bins.slot], -(levels * shares).sum(axis=1) / 2)
        cluster = scorer.scores(rows)[:, :count].argmax(axis=1)
        while len(empty := np.flatnonzero(np.bincount(cluster, minlength=count) == 0)):
            cluster[rng.choice(len(cluster), len(empty), replace=False)] = empty
        shares, smooth = _shares(bins, links, rows, cluster, count)
    return shares, smooth
