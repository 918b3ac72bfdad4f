"""How well a row fits each class, and how far each of its pieces is from what the rest predict."""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel
from filtrun.simd.vectors import load
from filtrun.suspects.kernels.pulls import (
    ROWS_AT_ONCE,
    WILD,
    Normals,
    Scratch,
    leave_out,
    set_pulls,
    set_shares,
    standardise,
)

# A wild cell counts as no further out than this, so that infinity has a finite score.
_FURTHEST = 1e9
# In choosing the class, a row's worst piece counts as no more than this many σ out.
_FORGIVEN_FROM = 3.0


class Fits(NamedTuple):
    """How each row fits each class. The first two axes are the classes and the rows."""

    distance: Array  # zᵀPz
    forgiven: Array  # the part of that which one broken piece would explain
    wild: Array  # how many cells are wild
    pulls: Array  # float32, with an axis for the columns

    @classmethod
    def blank(cls, classes: int, rows: int, width: int) -> "Fits":
        distance, forgiven, wild = np.zeros((3, classes, rows))
        return cls(distance, forgiven, wild, np.empty((classes, rows, width), np.float32))


@inlined
def _total(values: Array, first: int, last: int) -> float:
    """The sum of a run that is not empty. Most are one number, which then needs no loop."""
    total = values[np.uintp(first)]
    for j in range(np.uintp(first + 1), np.uintp(last)):
        total += values[j]
    return total


@inlined
def _most_forgiven(shares: Array, starts: Array, so_far: float) -> float:
    """The most by which a piece's deviance is beyond the usual, in this panel or before it."""
    pieces = len(starts) - 1
    if starts[pieces] - starts[0] == pieces:  # Each piece is one column.
        largest = v.full(shares, 0)
        for j in range(0, pieces, v.width(shares)):
            largest = v.maximum(largest, v.load_first(shares, shares, j, pieces - j))
        return max(so_far, v.lane_max(largest) - (1 + _FORGIVEN_FROM) ** 2)
    for piece in range(pieces):
        first = starts[piece] - starts[0]
        last = starts[piece + 1] - starts[0]
        deviance = _total(shares, first, last)
        if deviance > so_far + _FORGIVEN_FROM**2:
            so_far = max(so_far, deviance - (np.sqrt(last - first) + _FORGIVEN_FROM) ** 2)
    return so_far


@inlined
def _record(i: int, c: int, row: int, starts: Array, room: Scratch, fits: Fits) -> None:
    """Add to `fits` one panel of the i-th of the rows whose pulls and shares are set."""
    pull = room.pull[i]
    kept = fits.pulls[c, row, starts[0] : starts[-1]]
    wild_cells = 0
    for j in range(len(kept)):
        kept[j] = pull[j]
        wild_cells += abs(room.standard[i, j]) > WILD
    distance = v.full(pull, 0)
    for j in range(0, len(kept), v.width(pull)):
        distance += v.load_first(pull, room.tame[i], j, len(kept) - j) * load(pull, j)
    fits.distance[c, row] += v.lane_sum(distance)
    fits.forgiven[c, row] = _most_forgiven(room.shares, starts, fits.forgiven[c, row])
    fits.wild[c, row] += wild_cells


@kernel
def measure_fits(X: Array, normals: Normals, room: Scratch, fits: Fits) -> None:
    """Fill in blank `Fits` for these rows."""
    panel_pieces = normals.panel_pieces
    for c in range(len(normals.mean)):
        for first in range(0, len(X), ROWS_AT_ONCE):
            rows = X[first : first + ROWS_AT_ONCE]
            for panel in range(len(panel_pieces) - 1):
                size = set_pulls(rows, normals, c, panel, room)
                starts = normals.piece_starts[panel_pieces[panel] : panel_pieces[panel + 1] + 1]
                for i in range(len(rows)):
                    set_shares(room.pull[i], normals.bands[c], starts[0], size, room.shares)
                    _record(i, c, first + i, starts, room, fits)


@inlined
def _worst_piece(
    z: Array, any_wild: bool, starts: Array, slots: Array, limits: Array, room: Scratch
) -> int:
    """Measure the pieces that are still in. Returns the worst, or −1 if none is past its limit."""
    worst = -1
    worst_score = -np.inf
    past_limit = False
    for piece in range(len(slots)):
        if room.settled[piece]:
            continue
        first = starts[piece] - starts[0]
        last = starts[piece + 1] - starts[0]
        deviance = max(_total(room.shares, first, last), 0.0)
        if any_wild:
            for cell in z[first:last]:
                if abs(cell) > WILD:
                    deviance += min(abs(cell), _FURTHEST) ** 2
        room.deviance[piece] = deviance
        if slots[piece] < len(limits):  # Trusted columns are never to blame.
            score = np.sqrt(deviance) - np.sqrt(last - first) + 1
            past_limit |= score > limits[slots[piece]]
            if score > worst_score:
                worst = piece
                worst_score = score
    return worst if past_limit else -1


@inlined
def _add_panel(
    normals: Normals, c: int, panel: int, limits: Array, rounds: int, room: Scratch, out: Array
) -> None:
    """`add_deviances` for one panel of one row, whose z and r are the first in `room`."""
    first_piece = normals.panel_pieces[panel]
    slots = normals.piece_slots[first_piece : normals.panel_pieces[panel + 1]]
    starts = normals.piece_starts[first_piece:]
    size = starts[len(slots)] - starts[0]
    strips = normals.strips[c, panel]
    z = room.standard[0]
    pull = room.pull[0]

    left_out = 0
    for j in range(size):
        room.settled[j] = False
        if not abs(z[j]) <= WILD:
            leave_out(j, pull, strips, room.factor, left_out)
            left_out += 1
    any_wild = left_out > 0

    for rounds_left in range(min(rounds, len(slots) - 1), -1, -1):
        set_shares(pull, normals.bands[c], starts[0], size, room.shares)
        worst = _worst_piece(z, any_wild, starts, slots, limits, room)
        if worst < 0 or not rounds_left:
            break
        room.settled[worst] = True
        for j in range(starts[worst] - starts[0], starts[worst + 1] - starts[0]):
            if abs(z[j]) <= WILD:
                leave_out(j, pull, strips, room.factor, left_out)
                left_out += 1
    for piece in range(len(slots)):
        out[slots[piece]] += room.deviance[piece]


@kernel
def add_deviances(
    X: Array,
    label: Array,
    pulls: Array,
    normals: Normals,
    limits: Array,
    rounds: int,
    room: Scratch,
    out: Array,
) -> None:
    """Add each piece's deviance in its row's class to `out[row, slot]`. `pulls` is from `Fits`.

    Gaps and wild cells are left out of what predicts the others. A panel's worst piece is then set
    aside too, up to `rounds` times and while some piece is past its limit: a broken unit would
    otherwise cast suspicion on every unit that it is correlated with.
    """
    z = room.standard[0]
    for row in range(len(X)):
        c = label[row]
        for panel in range(len(normals.panel_pieces) - 1):
            start = panel * len(z)
            pull = pulls[c, row, start:]
            for j in range(standardise(X[row], normals, c, start, z)):
                room.pull[0, j] = pull[j]
            _add_panel(normals, c, panel, limits, rounds, room, out[row])
