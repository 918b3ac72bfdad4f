"""The scores of a few summed components, straight from the codes."""

import numpy as np

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import kernel
from filtrun.simd.vectors import load


@kernel
def scores_by_component(
    codes: Array, chunk_starts: Array, tables: Array, bias: Array, scores: Array
) -> None:
    """bias + Σ T[bin], by reading each component's whole table for each row.

    A vector of a table holds one bin of each term of a chunk.
    """
    lanes = v.width(tables)
    zero = v.full(tables, 0)
    for component in range(len(bias)):
        table = tables[component]
        for row in range(len(codes)):
            total = v.cast(zero, np.int32)
            for chunk in range(len(chunk_starts) - 1):
                code = v.load_as(table, codes[row], chunk * lanes)
                level = here = zero
                for slot in range(chunk_starts[chunk], chunk_starts[chunk + 1], lanes):
                    level += v.where(code == here, load(table, slot), 0)
                    here += 1
                total += level
            scores[row, component] = bias[component] + v.lane_sum(total)
