"""How well a row fits each class, and how far each of its pieces is from what the rest predict.

With z a row in a class's standard units and P that class's precision matrix, r = Pz is the
*gradient* of ½ zᵀPz. The *deviance* of a piece u is r_uᵀ (P_uu)⁻¹ r_u, which is what zᵀPz loses if
u is left out. P is block diagonal, and the kernels take one block of a few rows at a time.

The matrices are many and small, so they are inverted here and not by a LAPACK call each.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel, routine
from filtrun.simd.selection import scratch
from filtrun.simd.vectors import load

# A cell this many standard deviations out is *wild*. It is judged alone, and predicts nothing.
WILD = 30.0
# Reading P takes longer than multiplying by it, so this many rows share each read.
ROWS_AT_ONCE = 4
# The float32 in a vector.
_STRIP = v.VECTOR_BYTES // np.dtype(np.float32).itemsize
# The loops take a vector at a time, and so may run this far past an array's last number.
PADDING = _STRIP
_LANE_NUMBERS = np.arange(v.VECTOR_BYTES // np.int64().nbytes)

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
    piece_roots: Array  # the square root of each piece's width, and then padding
    block_pieces: Array
    block_starts: Array


class Scratch(NamedTuple):
    """Work space for one block. The first five have a row for each of `ROWS_AT_ONCE`."""

    standard: Array  # z, with its gaps and wild cells
    tame: Array  # z, with 0 for those
    narrow_tame: Array  # the same in float32
    gradient: Array
    narrow_gradient: Array
    shares: Array  # each column's part in its piece's deviance
    deviance: Array  # by piece, as are the next two
    settled: Array  # 1 if it is set aside, and otherwise 0
    scores: Array
    factor: Array  # a row of P's Cholesky factor for each column that is left out

    @classmethod
    def of_size(cls, size: int) -> "Scratch":
        padded = math.ceil(size / _STRIP) * _STRIP
        standard, tame = _aligned_zeros((2, ROWS_AT_ONCE, padded), np.float64)
        narrow_tame, narrow_gradient = _aligned_zeros((2, ROWS_AT_ONCE, padded), np.float32)
        # Bands read up to a piece's width past a block.
        gradient = _aligned_zeros((ROWS_AT_ONCE, 2 * padded + PADDING), np.float64)
        shares, deviance, settled, scores = _aligned_zeros((4, padded + PADDING), np.float64)
        factor = scratch(size, size)
        by_column = standard, tame, narrow_tame, gradient, narrow_gradient, shares
        return cls(*by_column, deviance, settled, scores, factor)


def _aligned_zeros(shape: tuple[int, ...], dtype: type) -> Array:
    """Zeros that start on a cache line, with padding after them in memory."""
    memory = scratch(1, math.prod(shape), dtype)[0]
    memory.fill(0)
    return memory[: math.prod(shape)].reshape(shape)


def in_strips(precision: Array) -> Array:
    """Matrices cut into strips a vector wide, so that a product reads memory straight through.

    The shape is (classes, blocks, strips, size, width of a strip), and padding follows in memory.
    """
    classes, blocks, size, _ = precision.shape
    width = min(size, _STRIP)
    shape = (classes, blocks, math.ceil(size / width), size, width)
    strips = _aligned_zeros(shape, np.float32)
    for strip, start in enumerate(range(0, size, width)):
        strips[:, :, strip, :, : size - start] = precision[..., start : start + width]
    return frozen(strips)


@inlined
def _standardise(
    X: Array, row: int, normals: Normals, c: int, start: int, size: int, z: Array, tame: Array
) -> tuple[int, bool]:
    """Write z in class c for `size` cells of a row, and its tame form, with 0 up to a whole vector.

    Returns the number of wild cells, and whether all the cells are tame.
    """
    own, of_class = row * X.shape[1] + start, c * X.shape[1] + start
    zero = v.full(z, 0)
    wild = v.ones(zero > 0)
    all_tame = v.ones(zero == 0)
    for j in range(0, size, v.width(z)):
        v.prefetch(X, own + j + 2 * ROWS_AT_ONCE * X.shape[1])
        if j + v.width(z) <= size:
            cells = load(X, own + j) - load(normals.mean, of_class + j)
            cells = cells / load(normals.spread, of_class + j)
        else:
            cells = v.load_first(z, X, own + j, size - j)
            cells = cells - v.load_first(z, normals.mean, of_class + j, size - j)
            spread = v.load_first(z, normals.spread, of_class + j, size - j)
            cells = cells / v.where(spread > 0, spread, 1)
        distance = v.maximum(cells, zero - cells)
        v.store(z, j, cells)
        v.store(tame, j, v.where(distance <= WILD, cells, 0))
        wild += v.ones(distance > WILD)
        all_tame = v.where(distance <= WILD, all_tame, 0)
    return v.lane_sum(wild), v.lane_min(all_tame) > 0


@inlined
def _set_gradients(strips: Array, size: int, work: Scratch) -> None:
    """Fill in r for `ROWS_AT_ONCE` rows of one block, from their tame z."""
    tame = work.narrow_tame
    # One long loop leaves the compiler no short remainders to take cell by cell.
    wide, narrow = work.tame.flat, tame.flat
    for j in range(tame.size):
        narrow[j] = wide[j]
    for j in range(0, size, _STRIP):
        strip = strips[j // _STRIP]
        first = second = third = fourth = v.full(tame, 0)
        for k in range(size):
            entries = load(strip, k * strip.shape[1])
            first += entries * tame[0, k]
            second += entries * tame[1, k]
            third += entries * tame[2, k]
            fourth += entries * tame[3, k]
        _keep(first, 0, j, work)
        _keep(second, 1, j, work)
        _keep(third, 2, j, work)
        _keep(fourth, 3, j, work)


@inlined
def _keep(gradient: Any, i: int, j: int, work: Scratch) -> None:
    v.store(work.gradient[i], j, gradient)
    v.store(work.narrow_gradient[i], j, gradient)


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
    stride, lanes = factor.shape[1], v.width(gradient)
    # A strip is two vectors here, and neither's subtractions wait for the other's.
    for j in range(0, size, _STRIP):
        front = v.load_as(gradient, strips[j // _STRIP, column], 0)
        back = v.load_as(gradient, strips[j // _STRIP, column], lanes)
        for earlier in range(count):
            front = front - load(factor, earlier * stride + j) * factor[earlier, column]
            back = back - load(factor, earlier * stride + j + lanes) * factor[earlier, column]
        for at, entries in ((j, front * scale), (j + lanes, back * scale)):
            v.store(factor, count * stride + at, entries)
            v.store(gradient, at, load(gradient, at) - entries * step)


class Fits(NamedTuple):
    """How each row fits each class. The first two axes are the classes and the rows."""

    distance: Array  # zᵀPz
    forgiven: Array  # the part of that which one broken piece would explain
    wild: Array  # how many cells are wild
    gradients: Array  # float32, with an axis for the columns and their padding

    @classmethod
    def blank(cls, classes: int, rows: int, width: int) -> "Fits":
        distance, forgiven, wild = np.zeros((3, classes, rows))
        return cls(distance, forgiven, wild, np.empty((classes, rows, width + PADDING), np.float32))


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
    gradient, kept = work.gradient[i], fits.gradients[c, row]
    size = starts[-1] - starts[0]
    for j in range(0, size, _STRIP):
        v.store(kept, starts[0] + j, load(work.narrow_gradient[i], j))
    distance = v.full(gradient, 0)
    for j in range(0, size, v.width(gradient)):
        distance += v.load_as(gradient, work.narrow_tame[i], j) * load(gradient, j)
    fits.distance[c, row] += v.lane_sum(distance)
    fits.forgiven[c, row] = _most_forgiven(work.shares, starts, fits.forgiven[c, row])


@kernel
def measure_fits(X: Array, normals: Normals, work: Scratch, fits: Fits) -> None:
    """Fill in blank `Fits` for these rows."""
    block_pieces = normals.block_pieces
    for c in range(len(normals.mean)):
        for first in range(0, len(X), ROWS_AT_ONCE):
            rows = v.smaller(ROWS_AT_ONCE, len(X) - first)
            for block in range(len(block_pieces) - 1):
                starts = normals.piece_starts[block_pieces[block] : block_pieces[block + 1] + 1]
                start, size = starts[0], starts[-1] - starts[0]
                for i in range(rows):
                    z, tame = work.standard[i], work.tame[i]
                    wild, _ = _standardise(X, first + i, normals, c, start, size, z, tame)
                    fits.wild[c, first + i] += wild
                _set_gradients(normals.strips[c, block], size, work)
                for i in range(rows):
                    _set_shares(work.gradient[i], normals.bands[c], start, size, work.shares)
                    _record(i, c, first + i, starts, work, fits)


@inlined
def _measure_pieces(z: Array, all_tame: bool, starts: Array, pieces: int, work: Scratch) -> None:
    """Write the deviance of each piece that is still in."""
    if all_tame and starts[pieces] - starts[0] == pieces:  # Each piece is one column.
        for j in range(0, pieces, v.width(z)):
            # A settled piece's own deviance is kept, and its share counts for nothing.
            is_settled = load(work.settled, j) > 0
            share = v.where(load(work.settled, j) == 0, load(work.shares, j), 0)
            v.store(
                work.deviance, j, v.maximum(share, v.where(is_settled, load(work.deviance, j), 0))
            )
        return
    for piece in range(pieces):
        if work.settled[piece]:
            continue
        first = starts[piece] - starts[0]
        last = starts[piece + 1] - starts[0]
        deviance = max(_total(work.shares, first, last), 0.0)
        if not all_tame:
            for cell in z[first:last]:
                if abs(cell) > WILD:
                    deviance += min(abs(cell), _FURTHEST) ** 2
        work.deviance[piece] = deviance


@inlined
def _worst_piece(roots: Array, limits: Array, pieces: int, work: Scratch) -> int:
    """The worst of the pieces that are still in, or −1 if none is past its limit."""
    highest = v.full(roots, -np.inf)
    past_limit = v.ones(highest > 0)
    for j in range(0, pieces, v.width(roots)):
        limit = load(limits, j)
        can_be_blamed = (load(work.settled, j) == 0) & (limit == limit)
        score = v.sqrt(load(work.deviance, j)) - load(roots, j) + 1
        score = v.where(can_be_blamed, score, -np.inf)
        v.store(work.scores, j, score)
        highest = v.maximum(highest, score)
        past_limit += v.ones(score > limit)
    if v.lane_sum(past_limit):
        worst = v.lane_max(highest)
        for piece in range(pieces):
            if work.scores[piece] == worst:
                return piece
    return -1


@inlined
def _add_block(
    normals: Normals,
    c: int,
    block: int,
    all_tame: bool,
    limits: Array,
    rounds: int,
    work: Scratch,
    out: Array,
) -> None:
    """`add_deviances` for one block of one row, whose z and r are the first in `work`."""
    first_piece = normals.block_pieces[block]
    slots = normals.piece_slots[first_piece : normals.block_pieces[block + 1]]
    starts = normals.piece_starts[first_piece:]
    pieces = len(slots)
    size = starts[pieces] - starts[0]
    strips = normals.strips[c, block]
    z = work.standard[0]
    gradient = work.gradient[0]

    for j in range(0, pieces, v.width(z)):
        v.store(work.settled, j, v.ones(load(_LANE_NUMBERS, 0) >= pieces - j))
    left_out = 0
    for j in range(0 if all_tame else size):
        if not abs(z[j]) <= WILD:
            _leave_out(j, gradient, strips, work.factor, left_out)
            left_out += 1

    for rounds_left in range(min(rounds, pieces - 1), -1, -1):
        _set_shares(gradient, normals.bands[c], starts[0], size, work.shares)
        _measure_pieces(z, all_tame, starts, pieces, work)
        worst = _worst_piece(normals.piece_roots[first_piece:], limits[first_piece:], pieces, work)
        if worst < 0 or not rounds_left:
            break
        work.settled[worst] = 1
        for j in range(starts[worst] - starts[0], starts[worst + 1] - starts[0]):
            if abs(z[j]) <= WILD:
                _leave_out(j, gradient, strips, work.factor, left_out)
                left_out += 1
    for piece in range(pieces):
        out[np.uintp(slots[piece])] += work.deviance[piece]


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
    otherwise cast suspicion on every unit that it is correlated with. `limits` is by piece, with
    NaN for trusted columns, which are never to blame, and then padding.
    """
    z, tame, gradient = work.standard[0], work.tame[0], work.gradient[0]
    for row in range(len(X)):
        c = label[row]
        for block in range(len(normals.block_pieces) - 1):
            start = normals.block_starts[block]
            size = normals.block_starts[block + 1] - start
            _, all_tame = _standardise(X, row, normals, c, start, size, z, tame)
            for j in range(0, size, v.width(gradient)):
                v.store(gradient, j, v.load_first(gradient, gradients[c, row], start + j, size - j))
            _add_block(normals, c, block, all_tame, limits, rounds, work, out[row])


@kernel
def take_roots(deviance: Array, usual_roots: Array, roots: Array, ordinary: Array) -> None:
    """Write the root of each unit's deviance, and count a row's units that are at most usual.

    The rows of `deviance` may be longer than those of `roots`, after which there is padding.
    """
    units = len(usual_roots)
    for row in range(len(roots)):
        count = v.ones(v.full(roots, 0) > 0)
        for j in range(0, units, v.width(roots)):
            root = v.sqrt(v.load_first(roots, deviance[row], j, units - j))
            usual = v.load_first(roots, usual_roots, j, units - j)
            count += v.ones((root <= usual) & (usual > 0))
            v.store(roots[row], j, root)
        ordinary[row] = v.lane_sum(count)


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
