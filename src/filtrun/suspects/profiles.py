"""What each class's rows look like, and how far each unit of a row departs from that."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.suspects.kernels.inverses import invert_pieces
from filtrun.suspects.kernels.pulls import PADDING, ROWS_AT_ONCE, Normals, Scratch, in_strips
from filtrun.suspects.kernels.residuals import Fits, add_deviances, measure_fits
from filtrun.suspects.layout import Layout
from filtrun.threat.threat_model import Units

# Classes are compared as Student's t with these degrees of freedom, since real rows have tails.
_FREEDOM = 30.0
# What a wild cell adds to a class's misfit: as much as a cell that is 5σ out.
_WILD_MISFIT = 25.0
# In a row from a new subject or machine every unit is somewhat off, and none is to blame. So scores
# are measured against the row's median unit, where there are enough units to have one.
_FEWEST_WITNESSES = 5
# The allowance has a bound, or a row of nothing but broken units would have no flag.
_STRANGEST = 3.0
# Every class keeps a number for each cell until the row's class is chosen. This many fill 4 MB.
_MOST_PULLS = 2**20


class Profiles:
    """For each class, a normal distribution of the numbers and a frequency for each category.

    docs/suspects.md lists the arrays. Their shapes must agree with the layout, since the kernels
    check no bounds.
    """

    def __init__(
        self, arrays: Mapping[str, Array], layout: Layout, schema: Schema, units: Units
    ) -> None:
        self.arrays = arrays
        self.layout = layout
        self.schema = schema
        self.units = units

    def scores(self, X: Array, limits: Array, rounds: int) -> Array:
        """Each unit's score in each encoded row.

        A unit of m columns with the deviance D scores √D / s − √m + 1, or 0 if that is less. The
        row's *strangeness* s is 1 for an ordinary row. So one column's score is its residual in
        standard deviations, and a group's has about that scale.
        """
        score = np.sqrt(self.deviances(X, limits, rounds))
        if len(self.units) >= _FEWEST_WITNESSES:
            middle = len(self.units) // 2
            sizes = score / self._usual_roots
            strange = np.count_nonzero(sizes <= 1, axis=1) <= middle
            strangeness = np.partition(sizes[strange], middle, axis=1)[:, middle, None]
            score[strange] /= np.minimum(strangeness, _STRANGEST)
        score -= self._usual_roots - 1
        return np.maximum(score, 0, out=score)

    def deviances(self, X: Array, limits: Array, rounds: int) -> Array:
        """Each unit's deviance in the class that fits its encoded row best.

        `limits` and `rounds` are as in `add_deviances`.
        """
        step = max(_MOST_PULLS // max(self.arrays["mean"].size, 1), ROWS_AT_ONCE)
        deviance = np.zeros((len(X), len(self.units) + 1))
        for start in range(0, len(X), step):
            rows = slice(start, start + step)
            self._add_deviances(X[rows], frozen(limits), rounds, deviance[rows])
        return deviance[:, :-1]

    def _add_deviances(self, X: Array, limits: Array, rounds: int, deviance: Array) -> None:
        numbers = frozen(X.take(self.layout.columns, axis=1), np.float64)
        places = self._category_places(X)
        room = Scratch.of_size(self.layout.panel_size)
        fits = Fits.blank(len(self.arrays["mean"]), *numbers.shape)
        measure_fits(numbers, self._normals, room, fits)
        label = self._likeliest_classes(fits, places)
        add_deviances(numbers, label, fits.pulls, self._normals, limits, rounds, room, deviance)
        if self.schema.categories:
            slots = self.units.slots[list(self.schema.categories)]
            np.add.at(deviance.T, slots, self._excess_surprise[label, places.T])

    def _likeliest_classes(self, fits: Fits, places: Array) -> Array:
        """The class in which each row is likeliest, once its worst piece is forgiven."""
        distance = np.maximum(fits.distance - fits.forgiven, 0)
        # This is −2 log of the row's density in each class, up to a constant.
        misfit = (len(self.layout.columns) + _FREEDOM) * np.log1p(distance / _FREEDOM)
        misfit += self.arrays["log_volume"][:, None] + _WILD_MISFIT * fits.wild
        if self.schema.categories:
            for of_class, surprise in zip(misfit, self._surprise, strict=True):
                of_class += surprise[places].sum(axis=1)
        return misfit.argmin(axis=0)

    def _category_places(self, X: Array) -> Array:
        """Each categorical cell's place in the list of all categories. A gap's is after its end."""
        starts = self.schema.category_starts
        places = X[:, list(self.schema.categories)] + starts[:-1]
        return np.where(np.isnan(places), starts[-1], places).astype(np.intp)

    @cached_property
    def _surprise(self) -> Array:
        """−2 log of each category's frequency in each class, and then 0 for a gap."""
        return np.pad(self.arrays["surprise"], [(0, 0), (0, 1)])

    @cached_property
    def _excess_surprise(self) -> Array:
        """`_surprise` beyond that of the column's commonest category: a category's deviance."""
        starts = self.schema.category_starts
        least = np.minimum.reduceat(self._surprise, starts, axis=1)
        return self._surprise - np.repeat(least, [*np.diff(starts), 1], axis=1)

    @cached_property
    def _usual_roots(self) -> Array:
        """√m for each unit, with m its columns that are not constant."""
        return np.sqrt(np.maximum(self.units.total(self.schema.varies), 1))

    @cached_property
    def _normals(self) -> Normals:
        layout = self.layout
        precision = frozen(self.arrays["precision"])
        depth = layout.largest_piece
        bands = np.zeros((len(precision), depth, len(layout.columns) + PADDING))
        work = np.empty((depth, depth))
        invert_pieces(precision, layout.piece_starts, bands, work, np.empty(depth))
        return Normals(
            mean=frozen(self.arrays["mean"]),
            spread=frozen(self.arrays["spread"]),
            strips=in_strips(precision),
            bands=frozen(bands),
            piece_starts=layout.piece_starts,
            piece_slots=layout.piece_slots,
            panel_pieces=layout.panel_pieces,
        )
