"""How well a row fits each class, and how far each of its pieces is from what the rest predict."""

import numpy as np

from filtrun.arrays import Array
from filtrun.models.suspects.kernels.pulls import (
    ROWS_AT_ONCE,
    WILD,
    Normals,
    Scratch,
    leave_out,
    set_pulls,
    set_shares,
)
from filtrun.simd.compilation import inlined, kernel

# A wild cell counts as no further out than this, so that infinity has a finite score.
_FURTHEST = 1e9
# In choosing the class, a row's worst piece counts as no more than this many σ out.
_FORGIVEN_FROM = 3.0


@inlined
def _total(values: Array) -> float:
    total = 0.0
    for j in range(len(values)):
        total += values[j]
    return total


@inlined
def _most_forgiven(shares: Array, starts: Array, so_far: float) -> float:
    """The most by which a piece's deviance is beyond the usual, in this panel or before it."""
    for piece in range(len(starts) - 1):
        own = shares[starts[piece] - starts[0] : starts[piece + 1] - starts[0]]
        deviance = _total(own)
        if deviance > so_far + _FORGIVEN_FROM**2:
            so_far = max(so_far, deviance - (np.sqrt(len(own)) + _FORGIVEN_FROM) ** 2)
    return so_far


@kernel
def measure_distances(
    X: Array, rows: Array, normals: Normals, room: Scratch, out: tuple[Array, Array, Array]
) -> None:
    """Fill three arrays of zeros, of the shape (classes, rows), with how each row fits each class.

    They get zᵀPz, the part of that which one broken piece would explain, and the wild cells' count.
    """
    distance, forgiven, wild = out
    panel_pieces = normals.panel_pieces
    for c in range(len(distance)):
        for first in range(0, len(rows), ROWS_AT_ONCE):
            some = rows[first : first + ROWS_AT_ONCE]
            for panel in range(len(panel_pieces) - 1):
                size = set_pulls(X, some, normals, c, panel, room)
                starts = normals.piece_starts[panel_pieces[panel] : panel_pieces[panel + 1] + 1]
                for i, row in enumerate(some):
                    squares = 0.0
                    wild_cells = 0
                    for j in range(size):
                        squares += room.tame[i, j] * room.pull[i, j]
                        wild_cells += abs(room.standard[i, j]) > WILD
                    distance[c, row] += squares
                    wild[c, row] += wild_cells
                    set_shares(room.pull[i], normals.bands[c], starts[0], size, room.shares)
                    forgiven[c, row] = _most_forgiven(room.shares, starts, forgiven[c, row])


@inlined
def _worst_piece(z: Array, starts: Array, slots: Array, limits: Array, room: Scratch) -> int:
    """Measure the pieces that are still in. Returns the worst, or −1 if none is past its limit."""
    worst = -1
    worst_score = -np.inf
    past_limit = False
    for piece in range(len(slots)):
        if room.settled[piece]:
            continue
        first = starts[piece] - starts[0]
        last = starts[piece + 1] - starts[0]
        deviance = max(_total(room.shares[first:last]), 0.0)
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
    i: int,
    normals: Normals,
    c: int,
    panel: int,
    limits: Array,
    rounds: int,
    room: Scratch,
    out: Array,
) -> None:
    """`add_deviances` for one panel of the i-th of the rows whose pulls are set."""
    first_piece = normals.panel_pieces[panel]
    slots = normals.piece_slots[first_piece : normals.panel_pieces[panel + 1]]
    starts = normals.piece_starts[first_piece:]
    size = starts[len(slots)] - starts[0]
    precision = normals.precision[c, panel]
    z = room.standard[i]
    pull = room.pull[i]

    left_out = 0
    for j in range(size):
        room.settled[j] = False
        if not abs(z[j]) <= WILD:
            leave_out(j, pull, precision, room.factor, left_out)
            left_out += 1

    for rounds_left in range(min(rounds, len(slots) - 1), -1, -1):
        set_shares(pull, normals.bands[c], starts[0], size, room.shares)
        worst = _worst_piece(z, starts, slots, limits, room)
        if worst < 0 or not rounds_left:
            break
        room.settled[worst] = True
        for j in range(starts[worst] - starts[0], starts[worst + 1] - starts[0]):
            if abs(z[j]) <= WILD:
                leave_out(j, pull, precision, room.factor, left_out)
                left_out += 1
    for piece in range(len(slots)):
        out[slots[piece]] += room.deviance[piece]


@kernel
def add_deviances(
    X: Array,
    by_class: Array,
    class_starts: Array,
    normals: Normals,
    limits: Array,
    rounds: int,
    room: Scratch,
    out: Array,
) -> None:
    """Add each piece's deviance to `out[row, slot]`. `by_class` lists the rows, class by class.

    Gaps and wild cells are left out of what predicts the others. A panel's worst piece is then set
    aside too, up to `rounds` times and while some piece is past its limit: a broken unit would
    otherwise cast suspicion on every unit that it is correlated with.
    """
    for c in range(len(class_starts) - 1):
        rows = by_class[class_starts[c] : class_starts[c + 1]]
        for first in range(0, len(rows), ROWS_AT_ONCE):
            some = rows[first : first + ROWS_AT_ONCE]
            for panel in range(len(normals.panel_pieces) - 1):
                set_pulls(X, some, normals, c, panel, room)
                for i, row in enumerate(some):
                    _add_panel(i, normals, c, panel, limits, rounds, room, out[row])
