"""The evidence classifier's tables, as C takes them."""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from filtrun.arrays import Array
from filtrun.export.reading_tables import ReadingTables, starts_of
from filtrun.models.evidence.kernels.scores import LEVELS
from filtrun.models.evidence.rule import EvidenceRule
from filtrun.threat.threat_model import DOWN, UP

# C works on this many terms, blocks or components at once: the bytes in the smallest common vector.
_LANES = 16
# Up to this many components, padding them to a vector would waste more than it gains.
_FEW_COMPONENTS = 4
# The stack has this many bytes for a row's bins, and this many for a duel's drops.
_BIN_BYTES = 4096
_DROP_BYTES = 2048
# Drops that do not fit are sorted into buckets by this many bits at a time, which fills as much.
_BUCKET_BITS = 9
# Finding the spans may take this many subtractions, which is a few seconds, and this many numbers.
_MOST_SPAN_WORK = 2**33
_MOST_SPAN_NUMBERS = 2**26
_BYTE_MAX = np.iinfo(np.uint8).max


def _whole_lanes(count: int) -> int:
    return math.ceil(count / _LANES) * _LANES


def _signed_type(most: int) -> np.dtype:
    """A type for numbers from 0 to `most`. The oldest vectors can compare only signed ones."""
    return np.dtype(np.int16 if most <= np.iinfo(np.int16).max else np.int32)


def _padded(array: Array, length: int, axis: int = 0) -> Array:
    """An array with zeros after it along one axis."""
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, length - array.shape[axis])
    return np.pad(array, widths)


class ComponentTables(ABC):
    """What `classifier.c.jinja` needs of either form of the score.

    A block's *drop* is what changing it can take from one component's lead over another.
    """

    form: str
    most_drop: int  # no block has a larger drop in any duel
    lanes = _LANES
    bucket_bits = _BUCKET_BITS
    levels_top = LEVELS

    def __init__(self, rule: EvidenceRule, reading: ReadingTables) -> None:
        self._reading = reading
        self._levels = rule.arrays["tables"].T[reading.entries]
        self.owner = rule.arrays["owner"]
        self.count = len(self.owner)
        self.class_starts = starts_of(np.bincount(self.owner))
        self.width = self.count if self.count <= _FEW_COMPONENTS else _whole_lanes(self.count)
        self.padded_terms = _whole_lanes(reading.terms)
        self.padded_blocks = _whole_lanes(reading.blocks)
        # Most radii are at least the budget, so a bound on that many drops serves most rows.
        self.span_count = min(max(rule.threat.budget, 1), reading.blocks)
        self.kept_terms = min(self.padded_terms, _BIN_BYTES)
        with_threshold = rule.arrays["bias"] - rule.shift * (self.owner == 1)
        self.bias = _padded(with_threshold, self.width)

    @staticmethod
    def of(rule: EvidenceRule, reading: ReadingTables) -> "ComponentTables":
        """The tables for the rule's form of the score."""
        form = SaturatingTables if "block_weights" in rule.arrays else SummedTables
        return form(rule, reading)

    @property
    def drop_type(self) -> np.dtype:
        """The type of a drop."""
        return _signed_type(self.most_drop)

    @property
    def lane_sum_type(self) -> np.dtype:
        """The type of a sum with one drop from each chunk of blocks."""
        return _signed_type(self.most_drop * self.padded_blocks // _LANES)

    @property
    def keeps_drops(self) -> bool:
        """Whether all of a duel's drops fit on the stack."""
        return self.padded_blocks * self.drop_type.itemsize <= _DROP_BYTES

    @property
    def first_shift(self) -> int:
        """The low bits of a drop that the first sorting into buckets ignores."""
        return max(self.most_drop.bit_length() - 1, 0) // _BUCKET_BITS * _BUCKET_BITS

    @property
    def span_unit(self) -> int:
        """What a 1 in `spans` stands for."""
        return max(math.ceil(self.most_drop / _BYTE_MAX), 1)

    @cached_property
    def spans(self) -> Array | None:
        """For each pair of components, a bound on the mean of their `span_count` largest drops.

        It spares most duels, and changes no answer. It is None if it would cost too much.
        """
        numbers = self._span_numbers()
        if (
            self.count**2 > self._levels.size
            or numbers > _MOST_SPAN_NUMBERS
            or numbers * self.count // 2 > _MOST_SPAN_WORK
        ):
            return None
        spans = np.zeros((self.count, self.count), np.uint8)
        for p in range(self.class_starts[-2]):
            rivals = slice(self.class_starts[self.owner[p] + 1], self.count)
            largest = np.sort(self._largest_drops(p, rivals), axis=0)[-self.span_count :]
            in_units = -(-largest.sum(axis=0) // (self.span_count * self.span_unit))
            spans[p, rivals] = in_units
            spans[rivals, p] = in_units
        return spans

    @abstractmethod
    def _span_numbers(self) -> int:
        """How many numbers `_largest_drops` reads for all the components."""

    @abstractmethod
    def _largest_drops(self, p: int, rivals: slice) -> Array:
        """By (block, rival), the largest drop in any row of a duel with p, whichever leads."""


class SummedTables(ComponentTables):
    """What `summed.c.jinja` needs."""

    form = "summed"

    def __init__(self, rule: EvidenceRule, reading: ReadingTables) -> None:
        super().__init__(rule, reading)
        self.grouped = reading.blocks < reading.terms
        self.most_drop = 2 * LEVELS * int(np.diff(reading.block_starts).max())
        # A term that only fills the last chunk has one entry, which is all zeros.
        sizes = _padded(reading.sizes, self.padded_terms)
        self.entry_starts = starts_of(sizes + 1)
        self.by_entry = _padded(_padded(self._levels, self.entry_starts[-1]), self.width, axis=1)
        depths = sizes.reshape(-1, _LANES).max(axis=1) + 1
        self.chunk_starts = starts_of(depths)
        chunk = np.repeat(np.arange(len(depths)), depths)
        terms = chunk[:, None] * _LANES + np.arange(_LANES)
        bins = np.arange(len(chunk)) - self.chunk_starts[chunk]
        entries = self.entry_starts[terms] + np.minimum(bins[:, None], sizes[terms])
        self.by_component = self.by_entry[entries.ravel(), : self.count].T
        self.one_way = bool(reading.directions.any())
        directions = _padded(reading.directions, self.padded_terms)
        self.rising_sizes = np.where(directions == UP, sizes, 0)
        self.falling_sizes = np.where(directions == DOWN, sizes, 0)

    def _span_numbers(self) -> int:
        return self.count * self._reading.terms * (int(self._reading.sizes.max()) + 1)

    @cached_property
    def _by_bin(self) -> Array:
        """The tables by (bin, component, term). A term with few bins repeats its last."""
        reading = self._reading
        bins = np.arange(reading.sizes.max() + 1)
        entries = reading.entry_starts[:-1] + np.minimum(bins[:, None], reading.sizes)
        return np.ascontiguousarray(self._levels[entries].transpose(0, 2, 1), np.int16)

    def _largest_drops(self, p: int, rivals: slice) -> Array:
        by_term = np.ptp(self._by_bin[:, rivals] - self._by_bin[:, p, None], axis=0).T
        return self._reading.by_block(by_term) if self.grouped else by_term


class SaturatingTables(ComponentTables):
    """What `saturating.c.jinja` needs. The last axis of each table has the components."""

    form = "saturating"

    def __init__(self, rule: EvidenceRule, reading: ReadingTables) -> None:
        super().__init__(rule, reading)
        self.levels = _padded(self._levels, self.width, axis=1)
        self.offsets = _padded(rule.arrays["block_offsets"].T, self.width, axis=1)
        self.weights = _padded(rule.arrays["block_weights"].T, self.width, axis=1)
        lowest, highest = reading.block_ranges(self.levels)
        self.floors = np.clip(self.offsets + lowest, 0, LEVELS)
        self.ceilings = np.clip(self.offsets + highest, 0, LEVELS)
        self._vote_ranges = self.weights * (self.ceilings - self.floors)
        self.most_drop = 2 * int(self._vote_ranges.max())

    def _span_numbers(self) -> int:
        return self._vote_ranges.size

    def _largest_drops(self, p: int, rivals: slice) -> Array:
        return self._vote_ranges[:, rivals] + self._vote_ranges[:, p, None]
