"""Choosing each term's bins."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.binning import Bins

# Capping the frequent values frees rows for the other bins, which lowers the cap again.
_CAPPING_ROUNDS = 4


class Cuts(NamedTuple):
    """One term's bins of values."""

    edges: Array
    values: Array
    usual: int
    category_bins: Array | None = None


def bins_of(cuts: Sequence[Cuts]) -> Bins:
    """The bins of all the terms."""
    return Bins(
        sizes=np.array([len(each.values) for each in cuts], np.int64),
        usual=np.array([each.usual for each in cuts], np.int64),
        edges=np.concatenate([each.edges for each in cuts]),
        values=np.concatenate([each.values for each in cuts]),
        category_bins={
            term: each.category_bins
            for term, each in enumerate(cuts)
            if each.category_bins is not None
        },
    )


def cut_terms(sample: Array, count: int, settled: Mapping[int, Cuts]) -> Bins:
    """Up to `count` bins for each term of a sample, but for those whose bins are `settled`."""
    ordered = np.sort(np.ascontiguousarray(sample.T), axis=1)
    return bins_of([settled.get(j) or quantile_cuts(each, count) for j, each in enumerate(ordered)])


def quantile_cuts(ordered: Array, count: int) -> Cuts:
    """Up to `count` bins with equal rows, for sorted numbers. A frequent value gets its own.

    An edge is halfway between the values on its two sides.
    """
    values, rows = _distinct(ordered)
    first = np.arange(len(values))
    if len(values) > count:
        weight = rows
        for _ in range(_CAPPING_ROUNDS if rows.max() * count > rows.sum() else 0):
            weight = np.minimum(rows, weight.sum() / count)
        middle = weight.cumsum() - weight / 2
        place = (middle * (count / weight.sum())).astype(np.intp)
        first = _run_starts(place)
    last = np.append(first[1:], len(values)) - 1
    below = values[np.maximum(first - 1, 0)]
    halfway = below / 2 + values[first] / 2
    edges = np.where(halfway > below, halfway, values[first])
    return Cuts(edges, values[(first + last) // 2], int(np.add.reduceat(rows, first).argmax()))


def _distinct(ordered: Array) -> tuple[Array, Array]:
    """The finite values among sorted numbers, and their counts. With none, there is one 0."""
    ordered = ordered[np.isfinite(ordered)]
    if not len(ordered):
        return np.zeros(1), np.ones(1, np.intp)
    starts = _run_starts(ordered)
    return ordered[starts], np.concatenate([starts[1:], [len(ordered)]]) - starts


def _run_starts(ordered: Array) -> Array:
    return np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
