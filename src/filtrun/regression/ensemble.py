"""An ensemble as plain arrays: from rows to coded cells, to its members' sums, to a prediction."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.regression.kernels.ensemble_votes import (
    NUMERIC,
    Coding,
    code_cells,
    linear_votes,
    shifted_means,
)


def first_categories(schema: Schema) -> Array:
    """Where each column starts in a list of all categories, or `NUMERIC`."""
    first = np.full(schema.width, NUMERIC, np.intp)
    first[list(schema.categories)] = schema.category_starts[:-1]
    return first


def coded(X: Array, coding: Coding) -> Array:
    """A tile of encoded rows as finite numbers."""
    out = np.empty(X.shape)
    code_cells(X, coding, out)
    return frozen(out)


def trimmed_means(ordered: Array, trim: int, shift: int, limits: tuple[float, float]) -> Array:
    """What the kernel `shifted_means` finds, for votes that lie within limits."""
    out = np.empty(len(ordered))
    shifted_means(ordered, trim, shift, *limits, out)
    return out


@dataclass(frozen=True, eq=False, kw_only=True)
class Ensemble:
    """The members, whose *entries* are listed member after member."""

    coding: Coding
    intercepts: Array
    starts: Array  # (members + 1,): each member's first entry
    columns: Array  # by entry, as are the slopes
    slopes: Array
    limits: tuple[float, float]  # of a vote
    trim: int
    centre: float
    scale: float

    def __len__(self) -> int:
        return len(self.intercepts)

    @cached_property
    def members(self) -> Array:
        """The member of each entry."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def sums(self, cells: Array) -> Array:
        """Each member's intercept + Σ slope · cell, for coded rows."""
        sums = np.empty((len(cells), len(self)))
        linear_votes(cells, self.starts, self.columns, self.slopes, self.intercepts, sums)
        return sums

    def ordered_votes(self, sums: Array) -> Array:
        """Each row's votes, from the lowest up."""
        votes = sums.clip(*self.limits)
        votes.sort(axis=1)
        return votes

    def prediction(self, ordered: Array, shift: int = 0) -> Array:
        """What ordered votes come to, with `shift` as `shifted_means` takes it."""
        return self.centre + self.scale * trimmed_means(ordered, self.trim, shift, self.limits)
