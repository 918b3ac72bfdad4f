"""Rows made from real ones of the same class, so that training sees more than it was given."""

from enum import Enum

import numpy as np

from filtrun.arrays import Array
from filtrun.data.targets import rows_by_class
from filtrun.models.evidence.binning import padded
from filtrun.models.evidence.kernels.binning import move_rows, swap_blocks
from filtrun.models.evidence.learning.problem import Problem

# Neighbours are sought among runs of this many rows of a class, on at most this many terms.
_CANDIDATES = 1024
_TERMS = 1024
_WHOLE_IN_FLOAT32 = 2**24
# In shuffled rows a neighbour is as far as any other row. In a log it is under this share of that.
_RUN_LIKENESS = 0.75


class Variation(Enum):
    """How a batch's rows are varied."""

    NONE = "not at all"
    SWAPS = "some blocks come from a near neighbour"
    MOVES = "a row moves along the difference between two others of its class"


def come_in_runs(problem: Problem, rows: Array) -> bool:
    """Whether a row is far more like the next of its class than like a distant one, as in a log."""
    codes = problem.binned.codes
    near = far = 0
    for members in rows_by_class(rows, problem.y):
        places = np.arange(0, len(members), 1 + len(rows) // _CANDIDATES)
        own = codes[members[places]].astype(np.int16)
        near += np.abs(own - codes[members[places - 1]]).sum()
        far += np.abs(own - codes[members[places - len(members) // 2]]).sum()
    return bool(near < _RUN_LIKENESS * far)


class RowMaker:
    """Batches of the rows of some classes, by their places in the list of all those rows."""

    def __init__(
        self, problem: Problem, members: list[Array], variation: Variation, rng: np.random.Generator
    ) -> None:
        self.binned = binned = problem.binned
        self.recipe = problem.recipe.made_up
        self.variation = variation
        one_way = problem.is_mostly_one_way
        self.longest_move = self.recipe.moved_one_way if one_way else self.recipe.moved
        self.rng = rng
        self.rows = np.concatenate(members)
        counts = np.array([len(rows) for rows in members])
        self.class_size = np.repeat(counts, counts)
        self.class_start = np.repeat(np.cumsum(counts) - counts, counts)
        bins = binned.bins
        self.ordered_bins = padded(bins.sizes * ~bins.categorical, 0).astype(np.float32)
        if variation is Variation.SWAPS:
            self.neighbours = np.vstack([self._neighbours(rows) for rows in members])

    def codes(self, places: Array) -> Array:
        """The rows at these places, varied."""
        everyone = self.binned.codes
        codes = everyone[self.rows[places]]
        if self.variation is Variation.NONE:
            return codes
        if self.variation is Variation.SWAPS:
            which = self.rng.integers(self.recipe.neighbours, size=len(places))
            donors = self.neighbours[places, which]
            blocks = self.binned.blocks.of_term
            luck = self.rng.random(sum(codes.shape), np.float32)
            swap_blocks(codes, everyone, donors, blocks, self.recipe.swapped, luck)
        else:
            within_class = self.rng.random((2, len(places))) * self.class_size[places]
            ends = self.rows[self.class_start[places] + within_class.astype(np.intp)]
            lengths = self.longest_move * self.rng.random(len(places), np.float32)
            move_rows(codes, everyone, ends, lengths, self.ordered_bins)
        return codes

    def _neighbours(self, rows: Array) -> Array:
        """The nearest rows of the class to each of its rows, by their codes."""
        found = np.empty((len(rows), self.recipe.neighbours), np.intp)
        terms = self.rng.permutation(len(self.binned.bins))[:_TERMS]
        # Sums of products of codes are exact, so no order of adding them changes a neighbour.
        largest_sum = 2 * np.square(self.binned.bins.sizes[terms]).sum()
        exact = np.float32 if largest_sum < _WHOLE_IN_FLOAT32 else np.float64
        for part in np.array_split(self.rng.permutation(len(rows)), -(-len(rows) // _CANDIDATES)):
            points: Array = self.binned.codes[rows[part]].take(terms, axis=1).astype(exact)
            distance = (points**2).sum(axis=1) - 2 * points @ points.T
            np.fill_diagonal(distance, np.inf)
            count = min(self.recipe.neighbours, max(len(part) - 1, 1))
            nearest = np.argpartition(distance, count - 1, axis=1)[:, :count]
            found[part] = rows[part][nearest[:, np.arange(self.recipe.neighbours) % count]]
        return found
