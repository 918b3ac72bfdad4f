"""How well a row fits each class, and how far each of its pieces is from what the rest predict.

With z a row in a class's standard units and P that class's precision matrix, r = Pz is the
*gradient* of ½ zᵀPz. The *deviance* of a piece u is r_uᵀ (P_uu)⁻¹ r_u, which is what zᵀPz loses if
u is left out. P is block diagonal, and the kernels take one block of a few rows at a time.

The matrices are many and small, so they are inverted here and not by a LAPACK call each.
"""

import math
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel, routine
from filtrun.simd.vectors import load

# A cell this many standard deviations out is *wild*. It is judged alone, and predicts nothing.
WILD = 30.0
# Reading P takes longer than multiplying by it, so this many rows share each read.
ROWS_AT_ONCE = 4
# The float32 in a vector.
_STRIP = v.VECTOR_BYTES // np.dtype(np.float32).itemsize
# The loops take a vector at a time, and so may run this far past an array's last number.
PADDING = _STRIP

# A wild cell counts as no further out than this, so that infinity has a finite score.
_FURTHEST = 1e9
# In choosing the class, a row's worst piece counts as no more than this many σ out.
_FORGIVEN_FROM = 3.0

# The matrices here are correlations and their inverses, whose pivots are far above this. It keeps
# the results finite for any other matrix that a model file may hold.
_LEAST_PIVOT = 1e-6


class Normals(NamedTuple):
    """A normal distribution for each class, over the columns of a `BlockLayout`."""

    mean: Array  # (classes, columns)
    spread: Array  # (classes, columns)
    strips: Array  # the precision matrices, as `in_strips` gives them
    bands: Array  # (classes, largest piece, padded columns), as `invert_pieces` writes them
    piece_starts: Array
    piece_slots: Array
    block_pieces: Array
    block_starts: Array


class Scratch(NamedTuple):
    """Work space for one block. The first three have a row for each of `ROWS_AT_ONCE`."""

    standard: Array  # z, with its gaps and wild cells
    tame: Array  # float32: z, with 0 for those
    gradient: Array
    shares: Array  # each column's part in its piece's deviance
    deviance: Array  # by piece
    settled: Array  # by piece: whether it is set aside
    factor: Array  # a row of P's Cholesky factor for each column that is left out

    @classmethod
    def of_size(cls, size: int) -> "Scratch":
        return cls(
            standard=np.zeros((ROWS_AT_ONCE, size)),
            tame=np.zeros((ROWS_AT_ONCE, size), np.float32),
            gradient=np.zeros(
                (ROWS_AT_ONCE, 2 * size + PADDING)
            ),  # A piece's width more, for bands.
            shares=np.zeros(size + PADDING),
            deviance=np.zeros(size),
            settled=np.zeros(size, bool),
            factor=np.empty((size, size + PADDING)),
        )


def in_strips(precision: Array) -> Array:
    """Matrices cut into strips a vector wide, so that a product reads memory straight through.

    The shape is (classes, blocks, strips, size, width of a strip), and padding follows in memory.
    """
    classes, blocks, size, _ = precision.shape
    width = min(size, _STRIP)
    shape = (classes, blocks, math.ceil(size / width), size, width)
    strips = np.zeros(math.prod(shape) + PADDING, np.float32)[:-PADDING].reshape(shape)
    for strip, start in enumerate(range(0, size, width)):
        strips[:, :, strip, :, : size - start] = precision[..., start : start + width]
    return frozen(strips)


@inlined
def _standardise(cells: Array, normals: Normals, c: int, block: int, z: Array) -> int:
    """Write z in class c for one block of a row. Returns the block's width."""
    start = normals.block_starts[block]
    size = normals.block_starts[block + 1] - start
    own = cells[start:]
    mean = normals.mean[c, start:]
    spread = normals.spread[c, start:]
    for j in range(size):
        z[j] = (own[j] - mean[j]) / spread[j]
    return size


@inlined
def _set_gradients(rows: Array, normals: Normals, c: int, block: int, work: Scratch) -> int:
    """Fill in z and r in class c for up to `ROWS_AT_ONCE` rows. Returns the block's width."""
    tame = work.tame
    size = 0
    for i in range(len(rows)):
        z = work.standard[i]
        size = _standardise(rows[i], normals, c, block, z)
        for j in range(size):
            tame[i, j] = z[j] if abs(z[j]) <= WILD else 0.0

    for j in range(0, size, _STRIP):
        strip = normals.strips[c, block, j // _STRIP]
        first = second = third = fourth = v.full(tame, 0)
        for k in range(size):
            entries = load(strip, k * strip.shape[1])
            first += entries * tame[0, k]
            second += entries * tame[1, k]
            third += entries * tame[2, k]
            fourth += entries * tame[3, k]
        v.store(work.gradient[0], j, first)
        v.store(work.gradient[1], j, second)
        v.store(work.gradient[2], j, third)
        v.store(work.gradient[3], j, fourth)
    return size


@inlined
def _set_shares(gradient: Array, bands: Array, start: int, size: int, shares: Array) -> None:
    """Write each column's part in r_uᵀ (P_uu)⁻¹ r_u, for the block that begins at `start`."""
    depth, stride = bands.shape
    for j in range(0, size, v.width(gradient)):
        total = v.full(gradient, 0)
        for k in range(depth):
            total += load(bands, k * stride + start + j) * load(gradient, j + k)
        v.store(shares, j, total * load(gradient, j))


@routine
def _leave_out(column: int, gradient: Array, strips: Array, factor: Array, count: int) -> None:
    """Make the gradient what it would be without a column. `count` others are left out already."""
    size = strips.shape[1]
    pivot = np.float64(strips[column // _STRIP, column, column % _STRIP])
    for earlier in range(count):
        pivot -= factor[earlier, column] ** 2
    scale = 1 / np.sqrt(max(pivot, _LEAST_PIVOT))
    step = gradient[column] * scale
    stride = factor.shape[1]
    for j in range(0, size, v.width(gradient)):
        entries = v.load_as(gradient, strips[j // _STRIP, column], j % _STRIP)
        for earlier in range(count):
            entries = entries - load(factor, earlier * stride + j) * factor[earlier, column]
        entries = entries * scale
        v.store(factor, count * stride + j, entries)
        v.store(gradient, j, load(gradient, j) - entries * step)


class Fits(NamedTuple):
    """How each row fits each class. The first two axes are the classes and the rows."""

    distance: Array  # zᵀPz
    forgiven: Array  # the part of that which one broken piece would explain
    wild: Array  # how many cells are wild
    gradients: Array  # float32, with an axis for the columns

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
    """The most by which a piece's deviance is beyond the usual, in this block or before it."""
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
def _record(i: int, c: int, row: int, starts: Array, work: Scratch, fits: Fits) -> None:
    """Add to `fits` one block of the i-th of the rows whose gradients and shares are set."""
    gradient = work.gradient[i]
    kept = fits.gradients[c, row, starts[0] : starts[-1]]
    wild_cells = 0
    for j in range(len(kept)):
        kept[j] = gradient[j]
        wild_cells += abs(work.standard[i, j]) > WILD
    distance = v.full(gradient, 0)
    for j in range(0, len(kept), v.width(gradient)):
        distance += v.load_first(gradient, work.tame[i], j, len(kept) - j) * load(gradient, j)
    fits.distance[c, row] += v.lane_sum(distance)
    fits.forgiven[c, row] = _most_forgiven(work.shares, starts, fits.forgiven[c, row])
    fits.wild[c, row] += wild_cells


@kernel
def measure_fits(X: Array, normals: Normals, work: Scratch, fits: Fits) -> None:
    """Fill in blank `Fits` for these rows."""
    block_pieces = normals.block_pieces
    for c in range(len(normals.mean)):
        for first in range(0, len(X), ROWS_AT_ONCE):
            rows = X[first : first + ROWS_AT_ONCE]
            for block in range(len(block_pieces) - 1):
                size = _set_gradients(rows, normals, c, block, work)
                starts = normals.piece_starts[block_pieces[block] : block_pieces[block + 1] + 1]
                for i in range(len(rows)):
                    _set_shares(work.gradient[i], normals.bands[c], starts[0], size, work.shares)
                    _record(i, c, first + i, starts, work, fits)


@inlined
def _worst_piece(
    z: Array, any_wild: bool, starts: Array, slots: Array, limits: Array, work: Scratch
) -> int:
    """Measure the pieces that are still in. Returns the worst, or −1 if none is past its limit."""
    worst = -1
    worst_score = -np.inf
    past_limit = False
    for piece in range(len(slots)):
        if work.settled[piece]:
            continue
        first = starts[piece] - starts[0]
        last = starts[piece + 1] - starts[0]
        deviance = max(_total(work.shares, first, last), 0.0)
        if any_wild:
            for cell in z[first:last]:
                if abs(cell) > WILD:
                    deviance += min(abs(cell), _FURTHEST) ** 2
        work.deviance[piece] = deviance
        if slots[piece] < len(limits):  # Trusted columns are never to blame.
            score = np.sqrt(deviance) - np.sqrt(last - first) + 1
            past_limit |= score > limits[slots[piece]]
            if score > worst_score:
                worst = piece
                worst_score = score
    return worst if past_limit else -1


@inlined
def _add_block(
    normals: Normals, c: int, block: int, limits: Array, rounds: int, work: Scratch, out: Array
) -> None:
    """`add_deviances` for one block of one row, whose z and r are the first in `work`."""
    first_piece = normals.block_pieces[block]
    slots = normals.piece_slots[first_piece : normals.block_pieces[block + 1]]
    starts = normals.piece_starts[first_piece:]
    size = starts[len(slots)] - starts[0]
    strips = normals.strips[c, block]
    z = work.standard[0]
    gradient = work.gradient[0]

    left_out = 0
    for j in range(size):
        work.settled[j] = False
        if not abs(z[j]) <= WILD:
            _leave_out(j, gradient, strips, work.factor, left_out)
            left_out += 1
    any_wild = left_out > 0

    for rounds_left in range(min(rounds, len(slots) - 1), -1, -1):
        _set_shares(gradient, normals.bands[c], starts[0], size, work.shares)
        worst = _worst_piece(z, any_wild, starts, slots, limits, work)
        if worst < 0 or not rounds_left:
            break
        work.settled[worst] = True
        for j in range(starts[worst] - starts[0], starts[worst + 1] - starts[0]):
            if abs(z[j]) <= WILD:
                _leave_out(j, gradient, strips, work.factor, left_out)
                left_out += 1
    for piece in range(len(slots)):
        out[slots[piece]] += work.deviance[piece]


@kernel
def add_deviances(
    X: Array,
    label: Array,
    gradients: Array,
    normals: Normals,
    limits: Array,
    rounds: int,
    work: Scratch,
    out: Array,
) -> None:
    """Add each piece's deviance in its row's class to `out[row, slot]`. `gradients` is from `Fits`.

    Gaps and wild cells are left out of what predicts the others. A block's worst piece is then set
    aside too, up to `rounds` times and while some piece is past its limit: a broken unit would
    otherwise cast suspicion on every unit that it is correlated with.
    """
    z = work.standard[0]
    for row in range(len(X)):
        c = label[row]
        for block in range(len(normals.block_pieces) - 1):
            gradient = gradients[c, row, normals.block_starts[block] :]
            for j in range(_standardise(X[row], normals, c, block, z)):
                work.gradient[0, j] = gradient[j]
            _add_block(normals, c, block, limits, rounds, work, out[row])


@routine
def _sweep(matrix: Array, size: int, column: Array) -> float:
    """Turn a lower triangle into minus that of its inverse. Returns the log of the determinant."""
    log_determinant = 0.0
    for k in range(size):
        pivot = max(matrix[k, k], _LEAST_PIVOT)
        log_determinant += np.log(pivot)
        for i in range(size):
            column[i] = matrix[max(i, k), min(i, k)]
        for i in range(size):
            row = matrix[i]
            factor = column[i] / pivot
            for j in range(i + 1):
                row[j] -= factor * column[j]
        for i in range(size):
            matrix[max(i, k), min(i, k)] = column[i] / pivot
        matrix[k, k] = -1 / pivot
    return log_determinant


@kernel
def invert(matrices: Array, log_determinants: Array, work: Array, column: Array) -> None:
    """Invert each matrix in place, and write the log of the determinant that it had."""
    size = len(work)
    for m in range(len(matrices)):
        for i in range(size):
            for j in range(i + 1):
                work[i, j] = matrices[m, i, j]
        log_determinants[m] = _sweep(work, size, column)
        for i in range(size):
            for j in range(i + 1):
                matrices[m, i, j] = -work[i, j]
                matrices[m, j, i] = -work[i, j]


@kernel
def invert_pieces(
    precision: Array, piece_starts: Array, places: Array, bands: Array, work: Array, column: Array
) -> None:
    """Write (P_uu)⁻¹ for each class and piece u, by diagonals.

    `bands[c, k, i]` is the entry for the columns i and i + k, doubled if k > 0 to count its mirror.
    """
    block_size = precision.shape[2]
    for piece in range(len(piece_starts) - 1):
        start = piece_starts[piece]
        size = piece_starts[piece + 1] - start
        block, first = divmod(places[start], block_size)
        for c in range(len(precision)):
            for i in range(size):
                for j in range(i + 1):
                    work[i, j] = precision[c, block, first + i, first + j]
            _sweep(work, size, column)
            for i in range(size):
                bands[c, 0, start + i] = -work[i, i]
                for j in range(i):
                    bands[c, i - j, start + j] = -2 * work[i, j]
