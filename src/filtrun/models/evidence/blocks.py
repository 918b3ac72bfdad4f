"""Blocks: the threat, as it falls on a model's terms.

A block is the terms that one changed unit can touch. It is usually just that unit's terms, but a
term that reads two units joins them in one block. Either way, changing r units changes at most r
blocks, so a radius in blocks is a radius in units.
"""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.models.evidence.binning import padded
from filtrun.models.evidence.kernels.drops import LOST, OPEN, TRUSTED, Exposure
from filtrun.models.evidence.score_terms import Terms
from filtrun.threat.threat_model import Threat

UNREAD = -1


class Losses(NamedTuple):
    """What lost cells do to some rows."""

    states: Array  # the terms' states in each row, or one row of them that stands for all
    units: Array  # how many units each row has lost
    trusted: Array  # and how many trusted columns


class Blocks:
    """Each term's block. Each trusted term is a block too, after the `changeable` ones."""

    def __init__(self, terms: Terms, threat: Threat) -> None:
        self.units = units = threat.units
        trusted = units.trusted[terms.first]
        # A trusted column counts as a unit of its own here, after the real ones.
        self._unit_of_column = units.of_column.copy()
        self._unit_of_column[units.trusted] = len(units) + np.arange(units.trusted.sum())
        leaders, self.of_term = np.unique(self._leaders(terms), return_inverse=True)
        self._of_unit = np.full(self._unit_of_column.max() + 1, UNREAD)
        self._of_unit[self._unit_of_column[terms.columns]] = self.of_term[terms.owners]
        self._check(terms, threat)
        self.sizes = np.bincount(self.of_term)
        self._in_order = bool((np.diff(self.of_term) >= 0).all())
        self.changeable = int(np.count_nonzero(leaders < len(units)))
        self.states = frozen(padded(np.where(trusted, TRUSTED, OPEN), TRUSTED)[None], np.int16)
        self.exposure = Exposure(
            members=frozen(np.argsort(self.of_term, kind="stable"), np.intp),
            bounds=frozen(np.append(0, np.cumsum(self.sizes)), np.intp),
            changeable=self.changeable,
            grouped=not np.array_equal(self.of_term, np.arange(self.changeable)),
            ways=frozen(padded(threat.directions[terms.first], 0), np.int16),
            one_way=threat.one_way,
        )

    def _leaders(self, terms: Terms) -> Array:
        """The unit that stands for each term's block. A term's other units follow its first."""
        unit = self._unit_of_column[terms.columns]
        first_unit = self._unit_of_column[terms.first]
        follows = unit != first_unit[terms.owners]
        leader_of_unit = np.arange(self._unit_of_column.max() + 1)
        leader_of_unit[unit[follows]] = first_unit[terms.owners][follows]
        return leader_of_unit[first_unit]

    def _check(self, terms: Terms, threat: Threat) -> None:
        """Each unit must be in one block, and a sum may have no trusted or one-way column."""
        split = self.of_columns(terms.columns) != self.of_term[terms.owners]
        in_sum = terms.columns[terms.sizes[terms.owners] > 1]
        if split.any() or self.units.trusted[in_sum].any() or threat.directions[in_sum].any():
            raise ValueError("The model's terms join columns that cannot share a block.")

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def changeable_sizes(self) -> Array:
        """How many terms each changeable block has."""
        return self.sizes[: self.changeable]

    def of_columns(self, columns: Array) -> Array:
        """The block of each of these columns."""
        return self._of_unit[self._unit_of_column[columns]]

    def terms_in(self, blocks: Array) -> tuple[Array, Array]:
        """All the terms of some blocks: each one's place in `blocks`, and the term."""
        sizes = self.sizes[blocks]
        place = np.arange(len(blocks)).repeat(sizes)
        within = np.arange(len(place)) - (sizes.cumsum() - sizes)[place]
        return place, self.exposure.members[self.exposure.bounds[blocks][place] + within]

    def total(self, by_term: Array) -> Array:
        """Sum the last axis, which has the terms, by block. The result may be the same array."""
        in_order = by_term if self._in_order else by_term.take(self.exposure.members, axis=-1)
        if len(self) == len(self.of_term):
            return in_order
        return np.add.reduceat(in_order, self.exposure.bounds[:-1], axis=-1)

    def by_unit(self, by_block: Array) -> Array:
        """Share out the last axis, which has the blocks, equally among each block's units."""
        of_unit = self._of_unit[: len(self.units)]
        if np.array_equal(of_unit, np.arange(len(self))):
            return by_block.astype(float)
        read = of_unit != UNREAD
        sharers = np.bincount(of_unit[read], minlength=len(self))
        share = read / np.maximum(sharers[of_unit], 1)
        return by_block.take(of_unit, axis=-1) * share

    def no_losses(self, count: int) -> Losses:
        """The losses of `count` rows that have lost nothing. The states are `states` itself."""
        none = np.zeros(count, np.intp)
        return Losses(self.states, none, none)

    def losses(self, count: int, rows: Array, columns: Array) -> Losses:
        """What these lost cells do to `count` rows."""
        if not len(rows):
            return self.no_losses(count)
        lost = np.zeros((count, len(self._of_unit)), bool)
        lost[rows, self._unit_of_column[columns]] = True
        lost_blocks = np.zeros((count, len(self)), bool)
        lost_blocks[rows, self.of_columns(columns)] = True
        states = self.states.repeat(count, axis=0)
        states[:, : len(self.of_term)][lost_blocks.take(self.of_term, axis=1)] = LOST
        units = len(self.units)
        return Losses(frozen(states), lost[:, :units].sum(axis=1), lost[:, units:].sum(axis=1))
