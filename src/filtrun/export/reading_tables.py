"""The tables with which C turns a row into bins, and finds its lost units."""

from collections.abc import Iterator

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.rule import EvidenceRule
from filtrun.regression.ordinal_rule import OrdinalRule

# Terms get the same number of edges if that takes at most this many times their own.
_MOST_PADDING = 1.5


def starts_of(sizes: Array) -> Array:
    """Where each of some lists starts when they are joined, and then where the last one ends."""
    return np.append(0, np.cumsum(sizes))


def _regrouped(sizes: Array, order: Array) -> Array:
    """The positions of the items of joined lists, with the lists in another order."""
    moves = starts_of(sizes)[order] - starts_of(sizes[order])[:-1]
    return np.repeat(moves, sizes[order]) + np.arange(sizes[order].sum())


class ReadingTables:
    """A rule's terms in C's order, which is block after block. `reading.c.jinja` has each table.

    Attributes
    ----------
    order : ndarray
        The rule's number for each term.
    entries : ndarray
        The rule's number for each entry, which is one bin of one term.
    """

    def __init__(self, rule: EvidenceRule | OrdinalRule) -> None:
        blocks = rule.blocks
        self.order = np.argsort(blocks.of_term, kind="stable")
        self.terms = len(self.order)
        self.blocks = len(blocks)
        self.changeable = blocks.changeable
        self.block_starts = starts_of(np.bincount(blocks.of_term))
        self.sizes = rule.bins.sizes[self.order]
        self.entries = _regrouped(rule.bins.sizes + 1, self.order)
        self.entry_starts = starts_of(self.sizes + 1)
        self.directions = rule.threat.directions[rule.terms.first[self.order]]
        self._set_columns(rule)
        self._set_bins(rule)
        self._set_watched(rule)

    def _set_columns(self, rule: EvidenceRule | OrdinalRule) -> None:
        terms = rule.terms
        places = _regrouped(terms.sizes, self.order)
        self.has_sums = len(places) > self.terms
        self.term_starts = starts_of(terms.sizes[self.order])
        self.term_columns = terms.columns[places]
        self.term_weights = terms.weights[places]
        self.in_order = np.array_equal(self.term_columns, np.arange(self.terms))

    def _set_bins(self, rule: EvidenceRule | OrdinalRule) -> None:
        bins = rule.bins
        self.has_categories = bool(bins.category_bins)
        numeric_sizes = np.delete(bins.sizes, list(bins.category_bins))
        most = int(numeric_sizes.max(initial=1))
        is_even = most > 1 and most * len(numeric_sizes) <= _MOST_PADDING * numeric_sizes.sum()
        # The size that every numeric term is padded to, or 0 if each keeps its own.
        self.common_size = most if is_even else 0
        first_edges = starts_of(bins.sizes)
        edges: list[float] = []
        self.category_bins: list[int] = []
        self.lookup_starts = []
        for term in self.order.tolist():
            if term in bins.category_bins:
                self.lookup_starts.append(len(self.category_bins))
                self.category_bins += bins.category_bins[term].tolist()
            else:
                self.lookup_starts.append(len(edges))
                # A bin is the count of the edges that a value reaches, whatever their order.
                edges += sorted(bins.edges[first_edges[term] + 1 : first_edges[term + 1]].tolist())
                edges += [np.nan] * (self.common_size - bins.sizes[term])
        self.edges = np.array(edges)

    def search_steps(self) -> Iterator[int]:
        """How far each step of a binary search moves on, among `common_size` bins."""
        left = self.common_size
        while left > 1:
            yield left // 2
            left -= left // 2

    def _set_watched(self, rule: EvidenceRule | OrdinalRule) -> None:
        columns = np.flatnonzero(rule.watched)
        blocks = rule.blocks.of_columns(columns)
        units = rule.threat.units.of_column[columns]
        order = np.lexsort((units, blocks))
        self.watched_columns = columns[order]
        self.watched_units = units[order]
        self.watched_starts = starts_of(np.bincount(blocks, minlength=self.blocks))

    def by_block(self, by_term: Array) -> Array:
        """Sum the first axis, which has the terms, by block."""
        return np.add.reduceat(by_term, self.block_starts[:-1], dtype=np.int64)

    def block_ranges(self, levels: Array) -> tuple[Array, Array]:
        """The lowest and highest sum of each block, from a table with a row for each entry."""
        lowest = np.minimum.reduceat(levels, self.entry_starts[:-1])
        highest = np.maximum.reduceat(levels, self.entry_starts[:-1])
        return self.by_block(lowest), self.by_block(highest)
