"""Which columns are compared with which."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.threat.threat_model import Units

# A table of up to this many numeric columns is one panel.
LARGEST_PANEL = 256
# A wider one has smaller panels, so that a class costs no more, until they are this small.
_SMALL_PANEL = 16
# Panels shrink further, down to single columns, to keep all classes' matrices within 8 MB.
_MOST_ENTRIES = 2**21


def measured_columns(schema: Schema, units: Units) -> Array:
    """The numeric columns that are not constant, unit by unit, with the trusted ones last."""
    measured = schema.varies & ~schema.categorical
    return units.members[measured[units.members]]


def panel_size_for(schema: Schema, units: Units, classes: int) -> int:
    """The size of the largest panels that are affordable, evened out."""
    width = max(len(measured_columns(schema, units)), 1)
    size = max(LARGEST_PANEL**2 // width, _SMALL_PANEL)
    size = max(min(size, _MOST_ENTRIES // (classes * width)), 1)
    even = math.ceil(width / math.ceil(width / size))
    # Groups of one size then end where the panels do.
    group = int(units.sizes.max(initial=1))
    if group > size or even == width:
        return even
    return min(math.ceil(even / group), size // group) * group


@dataclass(frozen=True, eq=False)
class Layout:
    """The measured columns, cut into *panels* of one size. The last panel may be short.

    A column is compared with the others of its panel only, which keeps the cost linear in the
    width. A *piece* is the part of one unit that lies in one panel.
    """

    columns: Array
    panel_size: int
    piece_starts: Array  # where each piece starts in `columns`, and then where the last one ends
    piece_slots: Array  # each piece's unit, as in `Units.slots`
    panel_pieces: Array  # each panel's first piece, and then the number of pieces

    @classmethod
    def of(cls, schema: Schema, units: Units, panel_size: int) -> Self:
        columns = measured_columns(schema, units)
        slots = units.slots[columns]
        begins = np.diff(slots, prepend=-1) != 0
        begins[::panel_size] = True
        starts = np.flatnonzero(begins)
        first_pieces = np.flatnonzero(starts % panel_size == 0)
        return cls(
            columns=columns,
            panel_size=panel_size,
            piece_starts=frozen(np.append(starts, len(columns)), np.intp),
            piece_slots=frozen(slots[starts], np.intp),
            panel_pieces=frozen(np.append(first_pieces, len(starts)), np.intp),
        )

    @property
    def panels(self) -> int:
        return len(self.panel_pieces) - 1

    @property
    def largest_piece(self) -> int:
        return int(np.diff(self.piece_starts).max(initial=1))
