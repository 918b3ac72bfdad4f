"""Rows made from real ones of the same class, so that training sees more than it was given."""

from enum import Enum

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.learning.problem import Problem

# Neighbours are sought among runs of this many rows of a class, on at most this many terms.
_CANDIDATES = 1024
_TERMS = 1024


class Variation(Enum):
    """How a batch's rows are varied."""

    NONE = "not at all"
    SWAPS = "some blocks come from a near neighbour"
    MOVES = "a row moves along the difference between two others of its class"


class RowMaker:
    """Batches of the rows of some classes, by their places in the list of all those rows."""

    def __init__(
        self, problem: Problem, members: list[Array], variation: Variation, rng: np.random.Generator
    ) -> None:
        self.binned = binned = problem.binned
        self.recipe = problem.recipe.made_up
        self.variation = variation
        self.rng = rng
        self.rows = np.concatenate(members)
        counts = np.array([len(rows) for rows in members])
        self.class_size = np.repeat(counts, counts)
        self.class_start = np.repeat(np.cumsum(counts) - counts, counts)
        width = binned.codes.shape[1]
        self.missing = binned.bins.layout.missing.astype(np.uint8)
        self.ordered = np.resize(~binned.bins.categorical, width) & (self.missing > 0)
        self.block_of_term = np.resize(binned.blocks.of_term, width)
        if variation is Variation.SWAPS:
            self.neighbours = np.vstack([self._neighbours(rows) for rows in members])

    def codes(self, places: Array) -> Array:
        """The rows at these places, varied."""
        codes = self.binned.codes[self.rows[places]]
        if self.variation is Variation.SWAPS:
            return self._swapped(codes, places)
        if self.variation is Variation.MOVES:
            return self._moved(codes, places)
        return codes

    def _swapped(self, codes: Array, places: Array) -> Array:
        which = self.rng.integers(self.neighbours.shape[1], size=len(places))
        theirs = self.binned.codes[self.neighbours[places, which]]
        luck = self.rng.random((len(places), len(self.binned.blocks)), np.float32)
        return np.where(
            (luck < self.recipe.swapped).take(self.block_of_term, axis=1), theirs, codes
        )

    def _moved(self, codes: Array, places: Array) -> Array:
        luck = self.rng.random((2, len(places)))
        others = self.class_start[places] + (luck * self.class_size[places]).astype(np.intp)
        to, away = self.binned.codes[self.rows[others]]
        length = self.recipe.moved * self.rng.random((len(places), 1), np.float32)
        moved = np.rint(codes + length * (to.astype(np.float32) - away))
        moved = np.minimum(np.maximum(moved, 0), self.missing - np.float32(1))
        movable = self.ordered & (np.maximum(np.maximum(to, away), codes) < self.missing)
        return np.where(movable, moved, codes).astype(np.uint8)

    def _neighbours(self, rows: Array) -> Array:
        """The nearest rows of the class to each of its rows, by their codes."""
        found = np.empty((len(rows), self.recipe.neighbours), np.intp)
        terms = self.rng.permutation(len(self.binned.bins))[:_TERMS]
        for part in np.array_split(self.rng.permutation(len(rows)), -(-len(rows) // _CANDIDATES)):
            # Sums of products of codes are exact, so no order of adding them changes a neighbour.
            points = self.binned.codes[rows[part]][:, terms].astype(np.float64)
            distance = (points**2).sum(axis=1) - 2 * points @ points.T
            np.fill_diagonal(distance, np.inf)
            count = min(self.recipe.neighbours, max(len(part) - 1, 1))
            nearest = np.argpartition(distance, count - 1, axis=1)[:, :count]
            found[part] = rows[part][nearest[:, np.arange(self.recipe.neighbours) % count]]
        return found
