"""Cutting sorted numbers into bins of equal rows, for all terms at once."""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.simd.compilation import inlined, kernel

# Capping the frequent values frees rows for the other bins, which lowers the cap again.
_CAPPING_ROUNDS = 4


class Ordered(NamedTuple):
    """Each term's values in a sample, in ascending order, term after term."""

    values: Array
    starts: Array  # (terms + 1,): where each term starts in `values`
    rows: int  # of the sample. A term that lists fewer values is 0 in the other rows.


class AllCuts(NamedTuple):
    """Each term's bins of values. `edges` and `values` have a row for each term."""

    sizes: Array
    usual: Array
    edges: Array
    values: Array


@inlined
def _distinct(listed: Array, zeros: int, values: Array, rows: Array) -> int:
    """Write the finite values among sorted numbers and some zeros, and their counts.

    Returns how many there are. With none, there is one 0.
    """
    count = 0
    for value in listed:
        if not abs(value) < np.inf:
            continue
        if zeros and value > 0:
            values[count] = 0
            rows[count] = zeros
            count += 1
            zeros = 0
        if not count or value != values[count - 1]:
            values[count] = value
            rows[count] = 0
            count += 1
        rows[count - 1] += 1
    if zeros or not count:
        values[count] = 0
        rows[count] = max(zeros, 1)
        count += 1
    return count


@inlined
def _capped(rows: Array, bins: int) -> tuple[float, float]:
    """The most rows that one value counts for, and the total of all values under that cap."""
    total = most = 0.0
    for each in rows:
        total += each
        most = max(most, each)
    cap = most
    for _ in range(_CAPPING_ROUNDS if most * bins > total else 0):
        cap = total / bins
        total = 0.0
        for each in rows:
            total += min(each, cap)
    return cap, total


@inlined
def _first_values(rows: Array, bins: int, first: Array) -> int:
    """Write which distinct value starts each bin, and then their number. Returns the bins made."""
    cap, total = _capped(rows, bins)
    made = 0
    so_far = 0.0
    last_place = -1
    for i in range(len(rows)):
        weight = min(rows[i], cap)
        so_far += weight
        place = i if len(rows) <= bins else int((so_far - weight / 2) * (bins / total))
        if place != last_place and made < bins:
            first[made] = i
            made += 1
        last_place = place
    first[made] = len(rows)
    return made


@kernel
def cut_equally(ordered: Ordered, values: Array, rows: Array, first: Array, out: AllCuts) -> None:
    """Give each term bins with equal rows, as many as `out` has room for or fewer.

    A frequent value gets its own. An edge is halfway between the values on its two sides. `values`,
    `rows` and `first` are work space.
    """
    for term in range(len(out.sizes)):
        listed = ordered.values[ordered.starts[term] : ordered.starts[term + 1]]
        count = _distinct(listed, ordered.rows - len(listed), values, rows)
        out.sizes[term] = _first_values(rows[:count], out.edges.shape[1], first)
        most_rows = 0.0
        for code in range(out.sizes[term]):
            start = first[code]
            stop = first[code + 1]
            below = values[max(start - 1, 0)]
            halfway = below / 2 + values[start] / 2
            out.edges[term, code] = halfway if halfway > below else values[start]
            out.values[term, code] = values[(start + stop - 1) // 2]
            in_bin = 0.0
            for each in rows[start:stop]:
                in_bin += each
            if in_bin > most_rows:
                most_rows = in_bin
                out.usual[term] = code
