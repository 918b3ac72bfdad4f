"""The algebra of one panel, for a few rows at a time.

With z a row in a class's standard units and P that class's precision matrix, the *pull* is r = Pz.
The *deviance* of a piece u is r_uᵀ (P_uu)⁻¹ r_u, which is what zᵀPz loses if u is left out.
"""

import math
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, routine
from filtrun.simd.vectors import load
from filtrun.suspects.kernels.inverses import LEAST_PIVOT

# A cell this many standard deviations out is *wild*. It is judged alone, and predicts nothing.
WILD = 30.0
# Reading P takes longer than multiplying by it, so this many rows share each read.
ROWS_AT_ONCE = 4
# The float32 in a vector.
_STRIP = v.VECTOR_BYTES // np.dtype(np.float32).itemsize
# The loops take a vector at a time, and so may run this far past an array's last number.
PADDING = _STRIP


class Normals(NamedTuple):
    """A normal distribution for each class, over the columns of a `Layout`."""

    mean: Array  # (classes, columns)
    spread: Array  # (classes, columns)
    strips: Array  # the precision matrices, as `in_strips` gives them
    bands: Array  # (classes, largest piece, padded columns), as `invert_pieces` writes them
    piece_starts: Array
    piece_slots: Array
    panel_pieces: Array


class Scratch(NamedTuple):
    """Room for the work on one panel. The first three have a row for each of `ROWS_AT_ONCE`."""

    standard: Array  # z, with its gaps and wild cells
    tame: Array  # float32: z, with 0 for those
    pull: Array
    shares: Array  # each column's part in its piece's deviance
    deviance: Array  # by piece
    settled: Array  # by piece: whether it is set aside
    factor: Array  # a row of P's Cholesky factor for each column that is left out

    @classmethod
    def of_size(cls, size: int) -> "Scratch":
        return cls(
            standard=np.zeros((ROWS_AT_ONCE, size)),
            tame=np.zeros((ROWS_AT_ONCE, size), np.float32),
            pull=np.zeros((ROWS_AT_ONCE, 2 * size + PADDING)),  # A piece's width more, for bands.
            shares=np.zeros(size + PADDING),
            deviance=np.zeros(size),
            settled=np.zeros(size, bool),
            factor=np.empty((size, size + PADDING)),
        )


def in_strips(precision: Array) -> Array:
    """Matrices cut into strips a vector wide, so that `set_pulls` reads memory straight through.

    The shape is (classes, panels, strips, size, width of a strip), and padding follows in memory.
    """
    classes, panels, size, _ = precision.shape
    width = min(size, _STRIP)
    shape = (classes, panels, math.ceil(size / width), size, width)
    strips = np.zeros(math.prod(shape) + PADDING, np.float32)[:-PADDING].reshape(shape)
    for strip, start in enumerate(range(0, size, width)):
        strips[:, :, strip, :, : size - start] = precision[..., start : start + width]
    return frozen(strips)


@inlined
def standardise(cells: Array, normals: Normals, c: int, start: int, z: Array) -> int:
    """Write z in class c for a row's panel that begins at `start`. Returns the panel's width."""
    size = min(len(z), len(cells) - start)
    own = cells[start:]
    mean = normals.mean[c, start:]
    spread = normals.spread[c, start:]
    for j in range(size):
        z[j] = (own[j] - mean[j]) / spread[j]
    return size


@inlined
def set_pulls(rows: Array, normals: Normals, c: int, panel: int, room: Scratch) -> int:
    """Fill in z and r in class c for up to `ROWS_AT_ONCE` rows. Returns the panel's width."""
    tame = room.tame
    size = 0
    for i in range(len(rows)):
        z = room.standard[i]
        size = standardise(rows[i], normals, c, panel * len(z), z)
        for j in range(size):
            tame[i, j] = z[j] if abs(z[j]) <= WILD else 0.0

    for j in range(0, size, _STRIP):
        strip = normals.strips[c, panel, j // _STRIP]
        first = second = third = fourth = v.full(tame, 0)
        for k in range(size):
            entries = load(strip, k * strip.shape[1])
            first += entries * tame[0, k]
            second += entries * tame[1, k]
            third += entries * tame[2, k]
            fourth += entries * tame[3, k]
        v.store(room.pull[0], j, first)
        v.store(room.pull[1], j, second)
        v.store(room.pull[2], j, third)
        v.store(room.pull[3], j, fourth)
    return size


@inlined
def set_shares(pull: Array, bands: Array, start: int, size: int, shares: Array) -> None:
    """Write each column's part in r_uᵀ (P_uu)⁻¹ r_u, for the panel that begins at `start`."""
    depth, stride = bands.shape
    for j in range(0, size, v.width(pull)):
        total = v.full(pull, 0)
        for k in range(depth):
            total += load(bands, k * stride + start + j) * load(pull, j + k)
        v.store(shares, j, total * load(pull, j))


@routine
def leave_out(column: int, pull: Array, strips: Array, factor: Array, count: int) -> None:
    """Make the pull what it would be without a column. `count` others are left out already."""
    size = strips.shape[1]
    pivot = np.float64(strips[column // _STRIP, column, column % _STRIP])
    for earlier in range(count):
        pivot -= factor[earlier, column] ** 2
    scale = 1 / np.sqrt(max(pivot, LEAST_PIVOT))
    step = pull[column] * scale
    stride = factor.shape[1]
    for j in range(0, size, v.width(pull)):
        entries = v.load_as(pull, strips[j // _STRIP, column], j % _STRIP)
        for earlier in range(count):
            entries = entries - load(factor, earlier * stride + j) * factor[earlier, column]
        entries = entries * scale
        v.store(factor, count * stride + j, entries)
        v.store(pull, j, load(pull, j) - entries * step)
