"""Changing a batch's codes, to make up rows that training has not seen."""

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import kernel
from filtrun.simd.vectors import load


@kernel
def swap_blocks(
    codes: Array, everyone: Array, donors: Array, block_of_term: Array, share: float, luck: Array
) -> None:
    """Give each row about a `share` of the blocks of its donor, which is a row of `everyone`.

    `luck` is random numbers in [0, 1). Each row reads them from its own place on, which is far
    cheaper than a number for each code.
    """
    for row in range(len(codes)):
        own = codes[row]
        donor = everyone[donors[row]]
        own_luck = luck[row:]
        for term in range(len(block_of_term)):
            # Both codes are read first, so that the choice needs no branch.
            mine = own[term]
            theirs = donor[term]
            own[term] = theirs if own_luck[np.uintp(block_of_term[term])] < share else mine


@kernel
def move_rows(
    codes: Array, everyone: Array, ends: Array, lengths: Array, ordered_bins: Array
) -> None:
    """Add to each row its length times the difference of its two `ends`, to the nearest bin.

    `ordered_bins` is each term's number of bins of values, or 0 if they have no order. A term
    stays as it is if one of the three rows is not in such a bin.
    """
    for row in range(len(codes)):
        for term in range(0, codes.shape[1], v.width(lengths)):
            code = v.load_as(lengths, codes[row], term)
            to = v.load_as(lengths, everyone[ends[0, row]], term)
            away = v.load_as(lengths, everyone[ends[1, row]], term)
            bins = load(ordered_bins, term)
            moved = code + (to - away) * lengths[row] + 0.5
            moved = v.maximum(v.minimum(moved, bins - 1), 0)
            movable = v.maximum(v.maximum(to, away), code) < bins
            v.store(codes[row], term, v.cast(v.where(movable, moved, code), np.int32))
