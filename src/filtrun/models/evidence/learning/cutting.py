"""Choosing each term's bins."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from filtrun.arrays import Array, frozen
from filtrun.models.evidence.binning import Bins
from filtrun.models.evidence.learning.kernels.equal_bins import AllCuts, Ordered, cut_equally


class Cuts(NamedTuple):
    """One categorical term's bins of values."""

    edges: Array
    values: Array
    usual: int
    category_bins: Array


def cut_terms(sample: Array | sparse.csr_array, count: int, settled: Mapping[int, Cuts]) -> Bins:
    """Up to `count` bins for each term of a sample, but for those whose bins are `settled`."""
    rows, terms = sample.shape
    found = AllCuts(*np.empty((2, terms), np.int64), *np.empty((2, terms, count)))
    work = (*np.empty((2, rows)), np.empty(count + 1, np.intp))
    cut_equally(_ordered(sample), *work, found)

    is_found = np.arange(count) < found.sizes[:, None]
    is_found[list(settled)] = False
    for term, cuts in settled.items():
        found.sizes[term] = len(cuts.values)
        found.usual[term] = cuts.usual
    is_settled = np.repeat(np.isin(np.arange(terms), list(settled)), found.sizes)
    in_order = sorted(settled)

    def listed(of_found: Array, of_settled: list[Array]) -> Array:
        by_bin = np.empty(len(is_settled))
        by_bin[~is_settled] = of_found[is_found]
        by_bin[is_settled] = np.concatenate([[], *of_settled])
        return by_bin

    return Bins(
        sizes=found.sizes,
        usual=found.usual,
        edges=listed(found.edges, [settled[term].edges for term in in_order]),
        values=listed(found.values, [settled[term].values for term in in_order]),
        category_bins={term: settled[term].category_bins for term in in_order},
    )


def _ordered(sample: Array | sparse.csr_array) -> Ordered:
    """Each column's values in order. A sparse sample must store no 0."""
    rows, terms = sample.shape
    if isinstance(sample, np.ndarray):
        values = np.array(sample.T, np.float64, order="C")
        values.sort(axis=1)
        return Ordered(frozen(values.ravel()), frozen(rows * np.arange(terms + 1), np.intp), rows)
    # With a row for each value, in their order, turning rows into columns sorts every column.
    order = np.argsort(sample.data)
    one_a_row = (sample.data[order], sample.indices[order], np.arange(len(order) + 1))
    by_column = sparse.csr_array(one_a_row, shape=(len(order), terms)).tocsc()
    return Ordered(frozen(by_column.data), frozen(by_column.indptr, np.intp), rows)
