"""What each class's rows look like, how far each unit of a row departs from that, and its flag."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.suspects.kernels.deviances import (
    PADDING,
    ROWS_AT_ONCE,
    WILD,
    Fits,
    Normals,
    Scratch,
    add_deviances,
    in_strips,
    invert_pieces,
    measure_fits,
    take_roots,
)
from filtrun.threat.threat_model import TRUSTED, Units

# So many broken units of a block are set aside. With more, the row as a whole is strange.
_MOST_SET_ASIDE = 8

# A table of up to this many numeric columns is one covariance block.
LARGEST_BLOCK = 256
# A wider one has smaller blocks, so that a class costs no more, until they are this small.
_SMALL_BLOCK = 16
# Blocks shrink further, down to single columns, to keep all classes' matrices within 8 MB.
_MOST_ENTRIES = 2**21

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
_MOST_GRADIENTS = 2**20
# A constant has not moved if it was only rounded to single precision, by less than this share.
_SINGLE_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Suspects:
    """The units of each row that disagree with the rest of it. No proof covers this diagnosis.

    Attributes
    ----------
    score : ndarray, shape (rows, units)
        How far each unit is from what the others predict, in about standard deviations. A row's
        highest score names its likeliest culprit. A lost unit scores infinity.
    flagged : ndarray of bool, shape (rows, units)
        Where a score is past its unit's limit. About 1% of clean rows have a flag.
    units : tuple of str
        The units' names.

    Examples
    --------
    >>> score = np.array([[0.4, 9.0], [1.1, 0.2]])
    >>> Suspects(score, score > 4, ("heat", "load"))
    Suspects(2 rows, 2 units, 1 with a flag)
    """

    score: Array
    flagged: Array
    units: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.score)

    def __repr__(self) -> str:
        flagged = np.count_nonzero(self.flagged.any(axis=1))
        return f"Suspects({len(self)} rows, {len(self.units)} units, {flagged} with a flag)"


class Detector:
    """The classes' profiles, and the score past which each unit is flagged.

    `arrays` is all that a model file stores of it. The constructor checks them.
    """

    def __init__(
        self, arrays: Mapping[str, Array], schema: Schema, units: Units, classes: int
    ) -> None:
        self.arrays = dict(arrays)
        self.schema = schema
        self.units = units
        self.classes = classes

        self._profiles = Profiles.checked(self.arrays, schema, units, classes)
        _check(arrays, "limits", np.float32, len(units))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.arrays, self.schema, self.units, self.classes)

    def examine(self, X: Array) -> tuple[Array, Array]:
        """The scores and the flags of a tile of encoded rows."""
        limits = self.arrays["limits"]
        score = self._profiles.scores(X, limits, _MOST_SET_ASIDE)
        rows, columns = self._profiles.moved_constants(X)
        units = self.units.of_column[columns]
        rows, units = rows[units != TRUSTED], units[units != TRUSTED]
        score[rows, units] = np.maximum(score[rows, units], limits[units] + WILD)
        # This is `Rule.watched`, and also the columns that the rule has no use for.
        lost = np.isnan(X) & ~self.schema.often_missing
        if lost.any():
            score[self.units.total(lost) > 0] = np.inf
        return score, score > limits


def _check(arrays: Mapping[str, Array], name: str, dtype: type, *shape: int) -> None:
    array = arrays[name]
    if array.dtype != dtype or array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"The suspects' {name} is not finite {dtype.__name__} of shape {shape}.")


def constant_columns(schema: Schema) -> Array:
    """The numeric columns that had one value in training, or none."""
    return np.flatnonzero(~schema.varies & ~schema.categorical)


def measured_columns(schema: Schema, units: Units) -> Array:
    """The numeric columns that are not constant, unit by unit, with the trusted ones last."""
    measured = schema.varies & ~schema.categorical
    return units.members[measured[units.members]]


def block_size_for(schema: Schema, units: Units, classes: int) -> int:
    """The size of the largest blocks that are affordable, evened out."""
    width = max(len(measured_columns(schema, units)), 1)
    size = max(LARGEST_BLOCK**2 // width, _SMALL_BLOCK)
    size = max(min(size, _MOST_ENTRIES // (classes * width)), 1)
    even = math.ceil(width / math.ceil(width / size))
    # Groups of one size then end where the blocks do.
    group = int(units.sizes.max(initial=1))
    if group > size or even == width:
        return even
    return min(math.ceil(even / group), size // group) * group


@dataclass(frozen=True, eq=False)
class BlockLayout:
    """The measured columns, in covariance *blocks* of up to `block_size`.

    A column is compared with the others of its block only, which keeps the cost linear in the
    width. A *piece* is the part of one unit that lies in one block.
    """

    columns: Array
    block_size: int
    piece_starts: Array  # where each piece starts in `columns`, and then where the last one ends
    piece_slots: Array  # each piece's unit, as in `Units.slots`
    block_pieces: Array  # each block's first piece, and then the number of pieces

    @classmethod
    def of(cls, schema: Schema, units: Units, block_size: int, block: Array | None = None) -> Self:
        """`block` numbers the block of each of the `measured_columns`. None cuts them in runs."""
        columns = measured_columns(schema, units)
        if block is None:
            block = np.arange(len(columns)) // block_size
        columns = columns[np.argsort(block, kind="stable")]
        slots = units.slots[columns]
        begins_block = np.diff(np.sort(block), prepend=-1) != 0
        starts = np.flatnonzero(begins_block | (np.diff(slots, prepend=-1) != 0))
        first_pieces = np.flatnonzero(begins_block[starts])
        return cls(
            columns=columns,
            block_size=block_size,
            piece_starts=frozen(np.append(starts, len(columns)), np.intp),
            piece_slots=frozen(slots[starts], np.intp),
            block_pieces=frozen(np.append(first_pieces, len(starts)), np.intp),
        )

    @property
    def blocks(self) -> int:
        return len(self.block_pieces) - 1

    @cached_property
    def block_starts(self) -> Array:
        """Where each block starts in `columns`, and then where the last one ends."""
        return frozen(self.piece_starts[self.block_pieces])

    @cached_property
    def places(self) -> Array:
        """Each column's place, once every block is padded to the full size."""
        padding = np.arange(self.blocks) * self.block_size - self.block_starts[:-1]
        return frozen(np.arange(len(self.columns)) + padding.repeat(np.diff(self.block_starts)))

    @property
    def largest_piece(self) -> int:
        return int(np.diff(self.piece_starts).max(initial=1))


class Profiles:
    """For each class, a normal distribution of the numbers and a frequency for each category.

    docs/reference.md lists the arrays. Their shapes must agree with the layout, since the kernels
    check no bounds.
    """

    def __init__(
        self, arrays: Mapping[str, Array], layout: BlockLayout, schema: Schema, units: Units
    ) -> None:
        self.arrays = arrays
        self.layout = layout
        self.schema = schema
        self.units = units

    @classmethod
    def checked(
        cls, arrays: Mapping[str, Array], schema: Schema, units: Units, classes: int
    ) -> Self:
        """The profiles of arrays that may come from a file."""
        size = arrays["precision"].shape[-1]
        if not 1 <= size <= LARGEST_BLOCK:
            raise ValueError(f"The suspects' covariance blocks have {size} columns.")
        if "block" in arrays:
            _check(arrays, "block", np.int64, len(measured_columns(schema, units)))
        layout = BlockLayout.of(schema, units, size, arrays.get("block"))
        if layout.block_starts[0] or (np.diff(layout.block_starts) > size).any():
            raise ValueError("The suspects' block does not suit their covariance blocks.")
        _check(arrays, "mean", np.float64, classes, len(layout.columns))
        _check(arrays, "spread", np.float64, classes, len(layout.columns))
        _check(arrays, "precision", np.float32, classes, layout.blocks, size, size)
        _check(arrays, "log_volume", np.float64, classes)
        _check(arrays, "surprise", np.float32, classes, int(schema.category_starts[-1]))
        if "leeway" in arrays:
            _check(arrays, "leeway", np.float64, 2)
        if (arrays["spread"] <= 0).any():
            raise ValueError("The suspects' spread is not positive.")
        return cls(arrays, layout, schema, units)

    def moved_constants(self, X: Array) -> tuple[Array, Array]:
        """The rows and columns of the cells in which a constant column has moved too far."""
        columns, low, high = self._constant_ranges
        cells = X.take(columns, axis=1)
        rows, places = np.divmod(np.flatnonzero((cells < low) | (cells > high)), len(columns))
        return rows, columns[places]

    def category_deviances(self, X: Array, label: Array | int) -> Array:
        """The deviance of each categorical cell in its row's class, as (columns, rows)."""
        return self._excess_surprise[label, self._category_places(X).T]

    def scores(self, X: Array, limits: Array, rounds: int) -> Array:
        """Each unit's score in each encoded row.

        A unit of m columns with the deviance D scores √D / s − √m + 1, or 0 if that is less. The
        row's *strangeness* s is 1 for an ordinary row. So one column's score is its residual in
        standard deviations, and a group's has about that scale.
        """
        shape = len(X), len(self.units)
        score = np.empty(math.prod(shape) + PADDING)[:-PADDING].reshape(shape)
        ordinary = np.empty(len(X), np.intp)
        take_roots(self._deviances_by_slot(X, limits, rounds), self._usual_roots, score, ordinary)
        middle = len(self.units) // 2
        if len(self.units) >= _FEWEST_WITNESSES and len(rows := np.flatnonzero(ordinary <= middle)):
            strange = score[rows]
            strangeness = np.partition(strange / self._usual_roots, middle, axis=1)[:, middle, None]
            score[rows] = strange / np.minimum(strangeness, _STRANGEST)
        if self.units.plain:
            return score
        score -= self._usual_roots - 1
        return np.maximum(score, 0, out=score)

    def deviances(self, X: Array, limits: Array, rounds: int) -> Array:
        """Each unit's deviance in the class that fits its encoded row best.

        `limits` is by unit. It and `rounds` are otherwise as in `add_deviances`.
        """
        return self._deviances_by_slot(X, limits, rounds)[:, :-1]

    def _deviances_by_slot(self, X: Array, limits: Array, rounds: int) -> Array:
        """`deviances`, with one more column for all the trusted ones."""
        step = max(_MOST_GRADIENTS // max(self.arrays["mean"].size, 1), ROWS_AT_ONCE)
        by_piece = frozen(np.append(limits, np.nan).take(self._padded_slots), np.float64)
        deviance = np.zeros((len(X), len(self.units) + 1))
        for start in range(0, len(X), step):
            rows = slice(start, start + step)
            self._add_deviances(X[rows], by_piece, rounds, deviance[rows])
        return deviance

    def misfits(self, X: Array) -> Array:
        """How badly each class fits each encoded row, as (classes, rows). See `_misfits`."""
        return self._misfits(X, self._fit(X)[-1])

    def _fit(self, X: Array) -> tuple[Array, Scratch, Fits]:
        measured = X if self._measures_all else X.take(self.layout.columns, axis=1)
        numbers = frozen(measured, np.float64)
        work = Scratch.of_size(self.layout.block_size)
        fits = Fits.blank(len(self.arrays["mean"]), *numbers.shape)
        measure_fits(numbers, self._normals, work, fits)
        return numbers, work, fits

    def _add_deviances(self, X: Array, limits: Array, rounds: int, deviance: Array) -> None:
        numbers, work, fits = self._fit(X)
        label = self._misfits(X, fits).argmin(axis=0)
        add_deviances(numbers, label, fits.gradients, self._normals, limits, rounds, work, deviance)
        if self.schema.categories:
            slots = self.units.slots[list(self.schema.categories)]
            np.add.at(deviance.T, slots, self.category_deviances(X, label))

    def _misfits(self, X: Array, fits: Fits) -> Array:
        """−2 log of each class's density, up to a constant, once the worst piece is forgiven."""
        distance = np.maximum(fits.distance - fits.forgiven, 0)
        misfit = (len(self.layout.columns) + _FREEDOM) * np.log1p(distance / _FREEDOM)
        misfit += self.arrays["log_volume"][:, None] + _WILD_MISFIT * fits.wild
        if self.schema.categories:
            places = self._category_places(X)
            for of_class, surprise in zip(misfit, self._surprise, strict=True):
                of_class += surprise[places].sum(axis=1)
        return misfit

    def _category_places(self, X: Array) -> Array:
        """Each categorical cell's place in the list of all categories. A gap's is after its end."""
        starts = self.schema.category_starts
        places = X[:, list(self.schema.categories)] + starts[:-1]
        return np.where(np.isnan(places), starts[-1], places).astype(np.intp)

    @cached_property
    def _measures_all(self) -> bool:
        """Whether the layout has every column in its own place."""
        return np.array_equal(self.layout.columns, np.arange(self.schema.width))

    @cached_property
    def _padded_slots(self) -> Array:
        return np.pad(self.layout.piece_slots, (0, PADDING))

    @cached_property
    def _constant_ranges(self) -> tuple[Array, Array, Array]:
        """The constant columns that are watched, and the range that each may move in."""
        # A model from a file that has no leeway keeps the answers that it gave.
        columns = constant_columns(self.schema) if "leeway" in self.arrays else np.arange(0)
        rest = self.schema.low[columns]
        at_zero, elsewhere = self.arrays.get("leeway", (0, 0))
        leeway = np.where(rest == 0, at_zero, elsewhere)
        with np.errstate(over="ignore"):
            leeway = leeway + _SINGLE_ROUNDING * (np.abs(rest) + leeway)
            return columns, rest - leeway, rest + leeway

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
        return frozen(np.sqrt(np.maximum(self.units.total(self.schema.varies), 1)), np.float64)

    @cached_property
    def _normals(self) -> Normals:
        layout = self.layout
        precision = frozen(self.arrays["precision"])
        depth = layout.largest_piece
        bands = np.zeros((len(precision), depth, len(layout.columns) + PADDING))
        work = np.empty((depth, depth))
        invert_pieces(precision, layout.piece_starts, layout.places, bands, work, np.empty(depth))
        return Normals(
            mean=frozen(self.arrays["mean"]),
            spread=frozen(self.arrays["spread"]),
            strips=in_strips(precision),
            bands=frozen(bands),
            piece_starts=layout.piece_starts,
            piece_slots=layout.piece_slots,
            piece_roots=frozen(np.pad(np.sqrt(np.diff(layout.piece_starts)), (0, PADDING))),
            block_pieces=layout.block_pieces,
            block_starts=layout.block_starts,
        )
