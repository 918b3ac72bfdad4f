"""An evidence model's tables as the C templates take them, to read a row and to score it."""

import math
import re
import string
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import NamedTuple, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data import cells
from filtrun.data.cells import TRUTH
from filtrun.data.schema import Schema
from filtrun.evidence.kernels.scores import LEVELS
from filtrun.evidence.rule import EvidenceRule
from filtrun.export.c_text import utf8
from filtrun.regression.ordinal_rule import LEVEL, OrdinalRule
from filtrun.threat.threat_model import DOWN, UP
from filtrun.windows.kernels.statistics import QUARTERS, block_length
from filtrun.windows.predictor import WindowedPredictor

# Terms get the same number of edges if that takes at most this many times their own.
_MOST_PADDING = 1.5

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

# A cutpoint keeps its `budget` largest falls and rises. This many of each fill 2 KB of the stack.
_MOST_RANKED = 256

# A run's state has this many ints beside its arrays.
_STATE_COUNTERS = 5
_INT_BYTES = 4
_DOUBLE_BYTES = 8

# A number has a key if it has at most this many characters, and its exponent this many digits.
_LONGEST_NUMBER = 64
_EXPONENT_DIGITS = 4
_NUMBER = re.compile(
    r"(?P<sign>[+-]?)(?=\.?[0-9])(?P<whole>[0-9]*)\.?(?P<fraction>[0-9]*)"
    rf"(?:[eE](?P<exponent>[+-]?[0-9]{{1,{_EXPONENT_DIGITS}}}))?"
)
_TO_SMALL = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_TO_CAPITALS = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)
_INFINITIES = ("inf", "+inf", "-inf", "infinity", "+infinity", "-infinity")


def _starts_of(sizes: Array) -> Array:
    """Where each of some lists starts when they are joined, and then where the last one ends."""
    return np.append(0, np.cumsum(sizes))


def _regrouped(sizes: Array, order: Array) -> Array:
    """The positions of the items of joined lists, with the lists in another order."""
    moves = _starts_of(sizes)[order] - _starts_of(sizes[order])[:-1]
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
        self.block_starts = _starts_of(np.bincount(blocks.of_term))
        self.sizes = rule.bins.sizes[self.order]
        self.entries = _regrouped(rule.bins.sizes + 1, self.order)
        self.entry_starts = _starts_of(self.sizes + 1)
        self.directions = rule.threat.directions[rule.terms.first[self.order]]
        self._set_columns(rule)
        self._set_bins(rule)
        self._set_watched(rule)

    def _set_columns(self, rule: EvidenceRule | OrdinalRule) -> None:
        terms = rule.terms
        places = _regrouped(terms.sizes, self.order)
        self.has_sums = len(places) > self.terms
        self.term_starts = _starts_of(terms.sizes[self.order])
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
        first_edges = _starts_of(bins.sizes)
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
        self.watched_starts = _starts_of(np.bincount(blocks, minlength=self.blocks))

    def by_block(self, by_term: Array) -> Array:
        """Sum the first axis, which has the terms, by block."""
        return np.add.reduceat(by_term, self.block_starts[:-1], dtype=np.int64)

    def block_ranges(self, levels: Array) -> tuple[Array, Array]:
        """The lowest and highest sum of each block, from a table with a row for each entry."""
        lowest = np.minimum.reduceat(levels, self.entry_starts[:-1])
        highest = np.maximum.reduceat(levels, self.entry_starts[:-1])
        return self.by_block(lowest), self.by_block(highest)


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
        self.class_starts = _starts_of(np.bincount(self.owner))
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
        form = _SaturatingTables if "block_weights" in rule.arrays else _SummedTables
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

    def _with_last_padding(self, by_entry: Array) -> Array:
        """A flat table in which `width` items can be read from the start of any entry."""
        return _padded(by_entry.ravel(), by_entry.size + self.width - self.count)

    @abstractmethod
    def _span_numbers(self) -> int:
        """How many numbers `_largest_drops` reads for all the components."""

    @abstractmethod
    def _largest_drops(self, p: int, rivals: slice) -> Array:
        """By (block, rival), the largest drop in any row of a duel with p, whichever leads."""


class _SummedTables(ComponentTables):
    """What `summed.c.jinja` needs."""

    form = "summed"

    def __init__(self, rule: EvidenceRule, reading: ReadingTables) -> None:
        super().__init__(rule, reading)
        self.grouped = reading.blocks < reading.terms
        self.most_drop = 2 * LEVELS * int(np.diff(reading.block_starts).max())
        # A term that only fills the last chunk has one entry, which is all zeros.
        sizes = _padded(reading.sizes, self.padded_terms)
        self.entry_starts = _starts_of(sizes + 1)
        by_entry = _padded(self._levels, self.entry_starts[-1])
        self.by_entry = self._with_last_padding(by_entry)
        depths = sizes.reshape(-1, _LANES).max(axis=1) + 1
        self.chunk_starts = _starts_of(depths)
        chunk = np.repeat(np.arange(len(depths)), depths)
        terms = chunk[:, None] * _LANES + np.arange(_LANES)
        bins = np.arange(len(chunk)) - self.chunk_starts[chunk]
        entries = self.entry_starts[terms] + np.minimum(bins[:, None], sizes[terms])
        self.by_component = by_entry[entries.ravel()].T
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


class _SaturatingTables(ComponentTables):
    """What `saturating.c.jinja` needs. The last axis of each table has the components."""

    form = "saturating"

    def __init__(self, rule: EvidenceRule, reading: ReadingTables) -> None:
        super().__init__(rule, reading)
        least = np.minimum.reduceat(self._levels, reading.entry_starts[:-1], dtype=np.int32)
        above_least = self._levels - np.repeat(least, reading.sizes + 1, axis=0)
        self._set_points(above_least)
        offsets = rule.arrays["block_offsets"].T + reading.by_block(least)
        self.offsets = _padded(offsets, self.width, axis=1)
        self.weights = _padded(rule.arrays["block_weights"].T, self.width, axis=1)
        _, highest = reading.block_ranges(above_least)
        self.floors = np.clip(self.offsets, 0, LEVELS)
        self.ceilings = np.clip(self.offsets + _padded(highest, self.width, axis=1), 0, LEVELS)
        self._vote_ranges = self.weights * (self.ceilings - self.floors)
        self.most_drop = 2 * int(self._vote_ranges.max())

    def _set_points(self, points: Array) -> None:
        """Store each term's low bytes, and then its high bytes unless all of them are 0."""
        parts = []
        depths = self._reading.sizes + 1
        self.high_distances = np.zeros_like(depths)
        for term, own in enumerate(np.split(points, self._reading.entry_starts[1:-1])):
            high, low = np.divmod(own, _BYTE_MAX + 1)
            parts.append(low)
            if high.any():
                parts.append(high)
                self.high_distances[term] = len(own)
        self.points = self._with_last_padding(np.concatenate(parts))
        self.entry_starts = _starts_of(depths + self.high_distances)

    def _span_numbers(self) -> int:
        return self._vote_ranges.size

    def _largest_drops(self, p: int, rivals: slice) -> Array:
        return self._vote_ranges[:, rivals] + self._vote_ranges[:, p, None]


class OrdinalTables:
    """What `regressor.c.jinja` needs. The last axis of each table has the cutpoints."""

    level = LEVEL

    def __init__(self, rule: OrdinalRule, reading: ReadingTables, is_windowed: bool) -> None:
        arrays = rule.arrays
        self.levels = arrays["tables"][reading.entries]
        self.weights = arrays["weights"]
        self.bias = arrays["bias"]
        self.floors, self.ceilings = np.clip(reading.block_ranges(self.levels), -LEVEL, LEVEL)
        self.steps = arrays["steps"]
        self.width = int(arrays["width"][0])
        self.foot = float(arrays["foot"][0])
        self.centre, self.scale = arrays["target_scale"].tolist()
        self.ranked = min(rule.threat.budget, reading.changeable)
        # Each sensor that a window has lost adds to the budget. C has no empty array.
        self.most_ranked = max(reading.changeable if is_windowed else self.ranked, 1)
        self.cutpoints = len(self.steps)
        self.cutpoints_at_once = self.cutpoints
        while (
            self.cutpoints_at_once > 1 and self.cutpoints_at_once * self.most_ranked > _MOST_RANKED
        ):
            self.cutpoints_at_once //= 2


class WindowTables:
    """What `statistics.c.jinja` and `stream.c.jinja` need. A *channel* is a column of the log."""

    def __init__(self, model: WindowedPredictor) -> None:
        windowing = model.windowing_
        rule = model.estimator_.rule_
        self.length = windowing.length
        self.smooth = model.smooth_
        self.statistics = windowing.statistics
        self.features = windowing.width
        self.quarter_ends = np.arange(1, QUARTERS + 1) * self.length // QUARTERS
        self.block = block_length(self.length)
        self.unit_channels = model.units_.members
        self.unit_starts = model.units_.bounds
        self.watched_channels = (model.columns_read_ & ~model.schema_.often_missing).astype(int)
        self.watched_features = rule.watched.astype(int)
        self.categories = _FeatureCategories.of(model.estimator_.schema_)

    def state_bytes(self, classes: int) -> int:
        """The size of the struct in `stream.h.jinja`. A regressor has 0 classes."""
        channels = len(self.watched_channels)
        doubles = self.features + channels * self.length
        ints = _STATE_COUNTERS
        if classes:
            ints += 2 * self.smooth + classes
        else:
            doubles += 3 * self.smooth
        return _DOUBLE_BYTES * (doubles + math.ceil((_INT_BYTES * ints + channels) / _DOUBLE_BYTES))


class _FeatureCategories(NamedTuple):
    """The features that a model reads as categories, which are numbers."""

    numbers: Array  # feature after feature, in ascending order
    codes: Array  # each number's code, or −1 if it has none
    starts: Array  # where each feature's numbers start, and last the end
    blanks: Array  # by feature: the code of a gap, or −1 if that is no category

    @classmethod
    def of(cls, schema: Schema) -> Self:
        numbers: list[float] = []
        codes: list[float] = []
        sizes = np.zeros(schema.width, int)
        blanks = np.full(schema.width, np.nan)
        for feature, categories in sorted(schema.categories.items()):
            # A NaN, which is last and matches no number, keeps the list from being empty.
            own = np.unique([np.nan, *map(cells.number, categories)]).tolist()
            numbers += own
            codes += schema.codes(feature, own)
            sizes[feature] = len(own)
            blanks[feature] = codes[-1]
        whole_codes, whole_blanks = (
            np.nan_to_num(each, nan=-1).astype(int) for each in (codes, blanks)
        )
        return cls(np.array(numbers), whole_codes, _starts_of(sizes), whole_blanks)


@dataclass(frozen=True)
class Spellings:
    """What `categories.c.jinja` needs to find a category. Python's codebook gives each its code.

    C looks for a text as it is among a column's *exact* spellings, and then for its *key* among the
    column's keys. A number's key is its significant digits and its exponent, as in "15e-1" for
    1.50. Any other text's key is that text with its ASCII capitals made small.
    """

    counts: list[int]  # by column: its categories, or 0 if it is numeric
    blanks: list[int]  # by column: the code of a missing cell, or −1 if that is no category
    starts: list[int]  # where each column's exact spellings start, then its keys, and last the end
    texts: list[str]
    codes: list[int]

    longest_number = _LONGEST_NUMBER
    exponent_digits = _EXPONENT_DIGITS

    @classmethod
    def of(cls, schema: Schema) -> Self:
        """The spellings of all the columns. Each list is in the order of its bytes."""
        found = cls([0] * schema.width, [-1] * schema.width, [0], [], [])
        for column in range(schema.width):
            lists: Sequence[dict[str, int]] = ({}, {})
            if categories := schema.categories.get(column):
                lists = _exact_and_keys(schema, column)
                found.counts[column] = len(categories)
                found.blanks[column] = lists[1].get("", -1)
            for codes in lists:
                # A C string ends at a NUL, so it cannot spell a category that has one.
                texts = sorted((text for text in codes if "\0" not in text), key=utf8)
                found.texts.extend(texts)
                found.codes.extend(codes[text] for text in texts)
                found.starts.append(len(found.texts))
        return found


def _exact_and_keys(schema: Schema, column: int) -> tuple[dict[str, int], dict[str, int]]:
    """The codes of the categories that their keys do not lead to, and the codes of the keys."""
    literals = [cells.literal(category) for category in schema.categories[column]]
    texts = {held for held in literals if isinstance(held, str)}
    spellings = [*cells.MISSING, *TRUTH, *_INFINITIES]
    # In a tick box, a missing code is the blank.
    known = [*literals, *schema.missing.words, *schema.missing.numbers]
    spellings += [spelling for held in known for spelling in _usual_spellings(held)]
    keys = {}
    for key in set(map(_key, spellings)):
        # A category's own spelling would be found as it is, and say nothing about the others.
        stranger = next((each for each in _spellings_of(key) if each not in texts), None)
        if stranger is not None and not math.isnan(code := schema.codes(column, [stranger])[0]):
            keys[key] = int(code)
    codes = {text: schema.codes(column, [text])[0] for text in texts}
    own = {text: int(code) for text, code in codes.items() if not math.isnan(code)}
    exact = {text: code for text, code in own.items() if keys.get(_key(text)) != code}
    return exact, keys


def _usual_spellings(held: cells.Literal) -> Iterator[str]:
    """How people and programs write a category, where its own key may not cover that."""
    if held is not None:
        yield str(held)
    if isinstance(held, str):
        yield from (held.lower(), held.upper(), held.title(), held.capitalize())
    if (number := cells.plain_number(held)) is not None:
        yield repr(number)
        yield f"{number:.17g}"


def _key(text: str) -> str:
    """A text's key, as `categories.c.jinja` finds it.

    >>> [_key(text) for text in ("+007", "-1.50", "-0.0", "2E3", "Red")]
    ['7e0', '-15e-1', '0e0', '2e3', 'red']
    """
    number = _NUMBER.fullmatch(text) if len(text) <= _LONGEST_NUMBER else None
    if number is None:
        return text.translate(_TO_SMALL)
    digits = (number["whole"] + number["fraction"]).lstrip("0")
    significant = digits.rstrip("0")
    if not significant:
        return "0e0"
    zeros = len(digits) - len(significant)
    exponent = int(number["exponent"] or 0) - len(number["fraction"]) + zeros
    return f"{number['sign'].lstrip('+')}{significant}e{exponent}"


def _spellings_of(key: str) -> Iterator[str]:
    """Some texts with this key. If none is free, no other text with it is a category."""
    number = re.fullmatch(rf"(-?)([0-9]+)e(-?[0-9]{{1,{_EXPONENT_DIGITS}}})", key)
    if number is None:
        yield from (key, key.translate(_TO_CAPITALS))
        return
    sign, digits, exponent = number.groups()
    # A long whole number is told from its neighbours only if all its digits are written out.
    plain = digits + "0" * int(exponent) if int(exponent) >= 0 else f"{digits}e{exponent}"
    yield from (sign + "0" * zeros + plain for zeros in count())
