"""A row's distance from one mode, and what erasing sets of its units can save of that.

With z a block of the row in standard units and r = Pz, the distance is zᵀr. Erasing the columns T
*saves* r_Tᵀ (P_TT)⁻¹ r_T, which is |L⁻¹ r_T|² for the Cholesky factor L of P_TT. The sets of a
block's units are walked depth first, so each one extends its parent's factor. Gaps are erased
before all of them.

A proof rests on these numbers, so unlike the suspects' they are in float64, and exact for any set.
Each row has a lane of its own, which gives it the same bits in any company.
"""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel, routine
from filtrun.simd.vectors import load

# Rows with the same gaps share each factor, up to so many at a time.
LANES = 64
# A cell counts as no more standard deviations out than this, which bounds every rounding error.
FURTHEST = 30.0
# A product takes this many columns at once, so each matrix has a multiple of as many rows.
COLUMNS_AT_ONCE = 4
# The parts of a table of savings. For each number of units it has the most and the least that so
# many save, and one unit of the set that saves most.
PARTS = 3
MOST, LEAST, CULPRIT = range(PARTS)
NOBODY = -1


class Mode(NamedTuple):
    """One mode's normal distribution, over the columns of a `BlockLayout`."""

    mean: Array
    spread: Array
    precision: Array  # (blocks, padded size, padded size)


class Layout(NamedTuple):
    """A `BlockLayout`, and the units that are judged outside its blocks."""

    columns: Array
    piece_starts: Array
    piece_slots: Array
    block_pieces: Array
    lone_units: Array  # those that share no block with another
    term_slots: Array  # the slot of each column of `Rows.terms`


class Rows(NamedTuple):
    """Encoded rows."""

    cells: Array
    terms: Array  # what each category and each constant column adds to the distance
    gaps: Array  # a number that is the same for rows with the same gaps


class Found(NamedTuple):
    """The results for some rows. The middle three have a row for each number of erased units."""

    rows: Array  # those with the same gaps should be together
    least: Array  # the least distance
    most: Array  # the greatest
    culprit: Array  # a unit of the set that leaves the least, or `NOBODY`
    by_unit: Array  # (rows, units or 0): what each unit saves alone

    @classmethod
    def blank(cls, rows: Array, depth: int, units: int) -> "Found":
        least, most, culprit = np.empty((PARTS, depth + 1, len(rows)))
        return cls(rows, least, most, culprit, np.empty((len(rows), units)))


class Scratch(NamedTuple):
    """Work space. The last axis of the first ten is the lanes."""

    standard: Array  # z
    gradient: Array  # r
    whitened: Array  # L⁻¹ r_T
    saved: Array  # what each level of the walk saves
    terms: Array  # by slot: what leaves the distance with it, beyond its part in a shared block
    by_unit: Array  # what each unit saves alone
    by_gaps: Array
    distance: Array
    block: Array  # the table of savings of one block
    whole: Array  # that of all blocks so far
    factor: Array  # L, with its diagonal inverted
    erased: Array  # T
    is_gap: Array
    piece_at: Array  # the piece that each level of the walk has come to
    erased_at: Array  # and how many columns it has erased

    @classmethod
    def of(cls, size: int, units: int, depth: int) -> "Scratch":
        return cls(
            standard=np.zeros((size, LANES)),
            gradient=np.zeros((size, LANES)),
            whitened=np.zeros((size, LANES)),
            saved=np.zeros((depth + 1, LANES)),
            terms=np.zeros((units + 1, LANES)),
            by_unit=np.zeros((units + 1, LANES)),
            by_gaps=np.zeros(LANES),
            distance=np.zeros(LANES),
            block=np.zeros((PARTS, max(depth, 1) + 1, LANES)),
            whole=np.zeros((PARTS, depth + 1, LANES)),
            factor=np.empty((size, size)),
            erased=np.zeros(size, np.intp),
            is_gap=np.zeros(size, bool),
            piece_at=np.zeros(depth + 1, np.intp),
            erased_at=np.zeros(depth + 1, np.intp),
        )


@routine
def _standardise(
    cells: Array, chosen: Array, columns: Array, mean: Array, spread: Array, lanes: int, z: Array
) -> None:
    """Write z, with 0 for a gap and no cell further out than `FURTHEST`."""
    for lane in range(len(chosen)):
        row = cells[chosen[lane]]
        for j in range(len(columns)):
            z[j, lane] = row[np.uintp(columns[j])]
    for j in range(len(columns)):
        scale = 1 / spread[j]
        for at in range(j * LANES, j * LANES + lanes, v.width(z)):
            own = (load(z, at) - mean[j]) * scale
            v.store(z, at, v.where(own == own, v.minimum(v.maximum(own, -FURTHEST), FURTHEST), 0))


@routine
def _multiply(precision: Array, z: Array, size: int, lanes: int, r: Array, distance: Array) -> None:
    """Write r, and add zᵀr to the distance."""
    for lane in range(0, lanes, v.width(z)):
        for j in range(0, size, COLUMNS_AT_ONCE):
            entries = precision[j:]
            first = second = third = fourth = v.full(z, 0)
            for k in range(size):
                own = load(z, k * LANES + lane)
                first += own * entries[0, k]
                second += own * entries[1, k]
                third += own * entries[2, k]
                fourth += own * entries[3, k]
            v.store(r, j * LANES + lane, first)
            v.store(r, (j + 1) * LANES + lane, second)
            v.store(r, (j + 2) * LANES + lane, third)
            v.store(r, (j + 3) * LANES + lane, fourth)
        total = v.full(z, 0)
        for j in range(size):
            total += load(z, j * LANES + lane) * load(r, j * LANES + lane)
        v.store(distance, lane, load(distance, lane) + total)


@inlined
def _erase(
    column: int, count: int, precision: Array, lanes: int, saved: Array, work: Scratch
) -> None:
    """Erase one column after `count` others, and add what that saves."""
    factor = work.factor
    pivot = precision[column, column]
    for i in range(count):
        entry = precision[column, work.erased[i]]
        for k in range(i):
            entry -= factor[count, k] * factor[i, k]
        factor[count, i] = entry * factor[i, i]
        pivot -= factor[count, i] ** 2
    scale = 1 / np.sqrt(pivot)
    factor[count, count] = scale
    work.erased[count] = column
    for lane in range(0, lanes, v.width(saved)):
        left = load(work.gradient, column * LANES + lane)
        for i in range(count):
            left = left - load(work.whitened, i * LANES + lane) * factor[count, i]
        left = left * scale
        v.store(work.whitened, count * LANES + lane, left)
        v.store(saved, lane, load(saved, lane) + left * left)


@inlined
def _add(target: Array, source: Array, sign: float, lanes: int) -> None:
    for lane in range(0, lanes, v.width(target)):
        v.store(target, lane, load(target, lane) + load(source, lane) * sign)


@inlined
def _fill(target: Array, value: float, lanes: int) -> None:
    for lane in range(0, lanes, v.width(target)):
        v.store(target, lane, v.full(target, value))


@routine
def _clear(table: Array, depth: int, lanes: int) -> None:
    """Make a table that has seen only the empty set."""
    for count in range(depth + 1):
        _fill(table[MOST, count], 0.0, lanes)
        _fill(table[LEAST, count], np.inf if count else 0.0, lanes)
        _fill(table[CULPRIT, count], NOBODY, lanes)


@inlined
def _enter(table: Array, count: int, lane: int, most: Array, least: Array, culprit: Array) -> None:
    """Enter one vector of savings by `count` units in a table."""
    best = load(table[MOST, count], lane)
    blamed = v.where(most > best, culprit, load(table[CULPRIT, count], lane))
    v.store(table[CULPRIT, count], lane, blamed)
    v.store(table[MOST, count], lane, v.maximum(best, most))
    v.store(table[LEAST, count], lane, v.minimum(load(table[LEAST, count], lane), least))


@routine
def _merge(block: Array, reach: int, whole: Array, depth: int, lanes: int) -> None:
    """Let the sets of the `whole` table take up to `reach` of their units from a block."""
    for count in range(depth, 0, -1):
        for taken in range(1, min(count, reach) + 1):
            for lane in range(0, lanes, v.width(whole)):
                most = load(whole[MOST, count - taken], lane) + load(block[MOST, taken], lane)
                least = load(whole[LEAST, count - taken], lane) + load(block[LEAST, taken], lane)
                _enter(whole, count, lane, most, least, load(block[CULPRIT, taken], lane))


@routine
def _walk(
    precision: Array, starts: Array, slots: Array, depth: int, lanes: int, work: Scratch
) -> None:
    """Fill in a block's table from every set of up to `depth` of the pieces with these slots."""
    level = 1
    work.piece_at[1] = 0
    _fill(work.saved[0], 0.0, lanes)
    while level:
        piece = work.piece_at[level]
        if piece == len(slots):
            level -= 1
            continue
        work.piece_at[level] += 1
        slot = slots[piece]
        saved = work.saved[level]
        for lane in range(0, lanes, v.width(saved)):
            v.store(saved, lane, load(work.saved[level - 1], lane) + load(work.terms[slot], lane))
        count = work.erased_at[level - 1]
        for column in range(starts[piece] - starts[0], starts[piece + 1] - starts[0]):
            if not work.is_gap[column]:
                _erase(column, count, precision, lanes, saved, work)
                count += 1
        for lane in range(0, lanes, v.width(saved)):
            own = load(saved, lane)
            _enter(work.block, level, lane, own, own, v.full(saved, slot))
            if level == 1:
                v.store(work.by_unit[slot], lane, own)
        if level < depth:
            work.erased_at[level] = count
            level += 1
            work.piece_at[level] = piece + 1


@routine
def _measure_block(
    rows: Rows, chosen: Array, mode: Mode, layout: Layout, block: int, lanes: int, work: Scratch
) -> None:
    """Set z and r for a block, erase its gaps, and leave its distance in `saved[0]`."""
    start = layout.piece_starts[layout.block_pieces[block]]
    columns = layout.columns[start : layout.piece_starts[layout.block_pieces[block + 1]]]
    precision = mode.precision[block]
    z = work.standard
    _standardise(rows.cells, chosen, columns, mode.mean[start:], mode.spread[start:], lanes, z)
    distance = work.saved[0]
    _fill(distance, 0.0, lanes)
    _multiply(precision, z, len(columns), lanes, work.gradient, distance)
    _fill(work.by_gaps, 0.0, lanes)
    count = 0
    for j in range(len(columns)):
        work.is_gap[j] = np.isnan(rows.cells[chosen[0], columns[j]])
        if work.is_gap[j]:
            _erase(j, count, precision, lanes, work.by_gaps, work)
            count += 1
    work.erased_at[0] = count
    _add(distance, work.by_gaps, -1.0, lanes)


@routine
def _measure(
    rows: Rows, chosen: Array, mode: Mode, layout: Layout, depth: int, work: Scratch
) -> None:
    """Fill in the distance and the `whole` table, for rows that have the same gaps."""
    lanes = len(chosen)  # The loops round this up to whole vectors.
    trusted = len(work.terms) - 1
    _fill(work.distance, 0.0, lanes)
    for slot in range(len(work.terms)):
        _fill(work.terms[slot], 0.0, lanes)
    for lane in range(lanes):
        for j in range(len(layout.term_slots)):
            work.terms[layout.term_slots[j], lane] += rows.terms[chosen[lane], j]
            work.distance[lane] += rows.terms[chosen[lane], j]

    _clear(work.whole, depth, lanes)
    for block in range(len(layout.block_pieces) - 1):
        _measure_block(rows, chosen, mode, layout, block, lanes, work)
        _add(work.distance, work.saved[0], 1.0, lanes)
        first = layout.block_pieces[block]
        slots = layout.piece_slots[first : layout.block_pieces[block + 1]]
        if len(slots) == 1:
            _add(work.terms[slots[0]], work.saved[0], 1.0, lanes)
        elif depth:
            slots = slots[: len(slots) - (slots[-1] == trusted)]
            reach = min(depth, len(slots))
            _clear(work.block, reach, lanes)
            _walk(mode.precision[block], layout.piece_starts[first:], slots, reach, lanes, work)
            _merge(work.block, reach, work.whole, depth, lanes)

    for unit in layout.lone_units:
        for lane in range(0, lanes, v.width(work.terms)):
            own = load(work.terms[unit], lane)
            v.store(work.by_unit[unit], lane, own)
            v.store(work.block[MOST, 1], lane, own)
            v.store(work.block[LEAST, 1], lane, own)
        _fill(work.block[CULPRIT, 1], unit, lanes)
        _merge(work.block, np.intp(1), work.whole, depth, lanes)


@kernel
def measure(rows: Rows, mode: Mode, layout: Layout, work: Scratch, found: Found) -> None:
    """Fill in a blank `Found`."""
    chosen = found.rows
    depth = len(found.least) - 1
    start = 0
    while start < len(chosen):
        stop = start + 1
        last = min(start + LANES, len(chosen))
        while stop < last and rows.gaps[chosen[stop]] == rows.gaps[chosen[start]]:
            stop += 1
        _measure(rows, chosen[start:stop], mode, layout, depth, work)
        for lane, row in enumerate(range(start, stop)):
            distance = work.distance[lane]
            for count in range(depth + 1):
                found.least[count, row] = max(distance - work.whole[MOST, count, lane], 0.0)
                found.most[count, row] = max(distance - work.whole[LEAST, count, lane], 0.0)
                found.culprit[count, row] = work.whole[CULPRIT, count, lane]
            for unit in range(found.by_unit.shape[1]):
                found.by_unit[row, unit] = work.by_unit[unit, lane]
        start = stop
