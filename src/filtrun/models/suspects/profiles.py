"""What each class's rows look like, and how far each unit of a row departs from that."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.models.suspects.kernels.inverses import invert_pieces
from filtrun.models.suspects.kernels.pulls import PADDING, Normals, Scratch
from filtrun.models.suspects.kernels.residuals import add_deviances, measure_distances
from filtrun.models.suspects.layout import Layout
from filtrun.threat.units import Units

# Classes are compared as Student's t with these degrees of freedom, since real rows have tails.
_FREEDOM = 30.0
# What a wild cell adds to a class's misfit: as much as a cell that is 5σ out.
_WILD_MISFIT = 25.0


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
        """Each unit's score in the class that fits its encoded row best.

        A unit of m columns with the deviance D scores √D − √m + 1, or 0 if that is less. For one
        column that is its residual in standard deviations, and for more it has about that scale.
        `limits` and `rounds` are as in `add_deviances`.
        """
        numbers = frozen(X.take(self.layout.columns, axis=1), np.float64)
        places = self._category_places(X)
        room = Scratch.of_size(self.layout.panel_size)
        label = self._likeliest_classes(numbers, places, room)

        deviance = np.zeros((len(X), len(self.units) + 1))
        by_class = np.argsort(label)
        starts = np.searchsorted(label[by_class], np.arange(label.max() + 2))
        add_deviances(
            numbers, by_class, starts, self._normals, frozen(limits), rounds, room, deviance
        )
        if self.schema.categories:
            slots = self.units.slots[list(self.schema.categories)]
            np.add.at(deviance.T, slots, self._excess_surprise[label, places.T])
        score = np.sqrt(deviance[:, :-1])
        score -= self._usual_excess
        return np.maximum(score, 0, out=score)

    def _likeliest_classes(self, numbers: Array, places: Array, room: Scratch) -> Array:
        """The class in which each row is likeliest, once its worst piece is forgiven."""
        rows, width = numbers.shape
        log_volume = self.arrays["log_volume"][:, None]
        distance, forgiven, wild = np.zeros((3, len(log_volume), rows))
        measure_distances(numbers, np.arange(rows), self._normals, room, (distance, forgiven, wild))
        distance = np.maximum(distance - forgiven, 0)
        misfit = (width + _FREEDOM) * np.log1p(distance / _FREEDOM)  # −2 log of the density
        misfit += log_volume + _WILD_MISFIT * wild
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
    def _usual_excess(self) -> Array:
        """√m − 1 for each unit, with m its columns that are not constant."""
        return np.sqrt(np.maximum(self.units.total(self.schema.varies), 1)) - 1

    @cached_property
    def _normals(self) -> Normals:
        layout = self.layout
        stored = self.arrays["precision"]
        padded = np.append(stored, np.zeros(PADDING, np.float32))
        precision = frozen(padded[:-PADDING].reshape(stored.shape))
        depth = layout.largest_piece
        bands = np.zeros((len(precision), depth, len(layout.columns) + PADDING))
        work = np.empty((depth, depth))
        invert_pieces(precision, layout.piece_starts, bands, work, np.empty(depth))
        return Normals(
            mean=frozen(self.arrays["mean"]),
            spread=frozen(self.arrays["spread"]),
            precision=precision,
            bands=frozen(bands),
            piece_starts=layout.piece_starts,
            piece_slots=layout.piece_slots,
            panel_pieces=layout.panel_pieces,
        )
