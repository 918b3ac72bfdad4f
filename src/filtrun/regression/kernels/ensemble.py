"""An ensemble of linear models: the votes, their trimmed mean, and a greedy attack on that.

Every sum has a fixed order. So a row's answer does not depend on the rows beside it, and even
after rounding, higher votes never give a lower mean.
"""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.simd.compilation import inlined, kernel

NUMERIC = -1


class Coding(NamedTuple):
    """How each column's cell becomes a number of moderate size."""

    centre: Array
    scale: Array  # what a number's distance from the centre is multiplied by
    least: Array  # the fences on the result
    most: Array
    first_category: Array  # where a column starts in `category_values`, or `NUMERIC`
    category_values: Array


@kernel
def code_cells(X: Array, coding: Coding, out: Array) -> None:
    """Each cell as a finite number. A missing one is 0, which is its column's centre."""
    for row in range(len(X)):
        for j in range(X.shape[1]):
            x = np.float64(X[row, j])
            z = (x - coding.centre[j]) * coding.scale[j]
            z = min(max(z, coding.least[j]), coding.most[j]) if z == z else 0.0
            if coding.first_category[j] != NUMERIC and x >= 0:
                z = coding.category_values[coding.first_category[j] + int(x)]
            out[row, j] = z


@kernel
def linear_votes(
    coded: Array,
    starts: Array,
    columns: Array,
    slopes: Array,
    intercepts: Array,
    out: Array,
) -> None:
    """Each member's intercept + Σ slope · cell, over its run of `columns`."""
    for row in range(len(coded)):
        cells = coded[row]
        for member in range(len(intercepts)):
            total = intercepts[member]
            for i in range(np.uintp(starts[member]), np.uintp(starts[member + 1])):
                total += slopes[i] * cells[np.uintp(columns[i])]
            out[row, member] = total


@kernel
def shifted_means(
    ordered: Array, trim: int, shift: int, floor: float, ceiling: float, out: Array
) -> None:
    """The mean of each row of sorted votes, without its `trim` lowest and `trim` highest.

    With a positive `shift`, that many of the lowest votes go to the ceiling first. With a negative
    one, that many of the highest go to the floor.
    """
    count = ordered.shape[1]
    for row in range(len(ordered)):
        total = 0.0
        for rank in range(trim + shift, count - trim + shift):
            if rank < 0:
                total += floor
            elif rank >= count:
                total += ceiling
            else:
                total += ordered[row, rank]
        out[row] = total / (count - 2 * trim)


class AttackSpace(NamedTuple):
    """What an attack can move, with all that follows signed so that up is its way."""

    ideal: Array  # by column: the best code that it can be given
    slopes: Array  # by column, and 0 where it cannot change
    columns: Array  # those that can, unit by unit, with the units member by member
    unit_starts: Array  # (units + 1,): where each unit starts in `columns`
    member_starts: Array  # (members + 1,): each member's first unit
    floor: float  # the limits of a vote
    ceiling: float
    trim: int


@inlined
def _best_of_member(gains: Array, space: AttackSpace, member: int) -> int:
    """The member's first unit with the highest gain, or −1 if none gains."""
    best, most = -1, 0.0
    for unit in range(space.member_starts[member], space.member_starts[member + 1]):
        if gains[np.uintp(unit)] > most:
            best, most = unit, gains[np.uintp(unit)]
    return best


@inlined
def _within(x: float, least: float, most: float) -> float:
    return min(max(x, least), most)


@inlined
def _best_member(sums: Array, ordered: Array, best: Array, gains: Array, space: AttackSpace) -> int:
    """The member whose best unit moves its vote most across those that count, or −1.

    Among equals it is the one that moves its vote farthest, which sets up later changes.
    """
    # A vote that rises takes the kept ones up by one place each, as far as the next above them.
    least = ordered[space.trim]
    most = ordered[len(ordered) - space.trim] if space.trim else np.inf
    chosen = -1
    most_crossed = most_moved = -1.0
    for member in range(len(sums)):
        if best[member] >= 0:
            before = _within(sums[member], space.floor, space.ceiling)
            after = _within(sums[member] + gains[best[member]], space.floor, space.ceiling)
            crossed = _within(after, least, most) - _within(before, least, most)
            if crossed > most_crossed or (crossed == most_crossed and after - before > most_moved):
                chosen, most_crossed, most_moved = member, crossed, after - before
    return chosen


@inlined
def _raise(ordered: Array, before: float, after: float) -> None:
    """Replace a vote with a higher one, and keep the votes in order."""
    place = 0
    while place + 1 < len(ordered) and ordered[place] < before:
        place += 1
    while place + 1 < len(ordered) and ordered[place + 1] < after:
        ordered[place] = ordered[place + 1]
        place += 1
    ordered[place] = after


@kernel
def telling_units(
    coded: Array,
    sums: Array,
    ordered: Array,
    space: AttackSpace,
    gains: Array,
    best: Array,
    chosen: Array,
) -> None:
    """Fill each row of `chosen`, which is −1, with the units that raise its mean most, in turn.

    It uses up the members' `sums` and their `ordered` votes. `gains` and `best` are work space.
    """
    for row in range(len(coded)):
        cells = coded[row]
        for unit in range(len(gains)):
            gain = 0.0
            for i in range(space.unit_starts[unit], space.unit_starts[unit + 1]):
                column = np.uintp(space.columns[np.uintp(i)])
                gain += max((space.ideal[column] - cells[column]) * space.slopes[column], 0.0)
            gains[unit] = gain
        for member in range(len(best)):
            best[member] = _best_of_member(gains, space, member)
        for step in range(chosen.shape[1]):
            member = _best_member(sums[row], ordered[row], best, gains, space)
            if member < 0:
                break
            unit = chosen[row, step] = best[member]
            before = _within(sums[row, member], space.floor, space.ceiling)
            sums[row, member] += gains[unit]
            _raise(ordered[row], before, _within(sums[row, member], space.floor, space.ceiling))
            gains[unit] = 0
            best[member] = _best_of_member(gains, space, member)
