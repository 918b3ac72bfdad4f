"""The search among levels, against sorting."""

import numba
import numpy as np
import pytest

from filtrun.evidence.kernels import drops as kernels
from filtrun.simd.selection import scratch


@numba.njit
def searched(drops, blocks, top, slack, cap):
    level = kernels.cutoff(drops, blocks, top, cap)
    return level, kernels.affordable_blocks(drops, blocks, top, slack, cap)


@pytest.mark.parametrize("blocks", [1, 5, 16, 57, 127, 128, 3000])
@pytest.mark.parametrize("highest", [0, 1, 510, 600_000])
def test_the_search_agrees_with_sorting(blocks, highest):
    rng = np.random.default_rng(blocks)
    (buffer,) = scratch(1, blocks, np.int32)
    for _ in range(60):
        drops = (rng.integers(highest + 1, size=blocks) * rng.random() ** 2).astype(int)
        drops[rng.random(blocks) < rng.random()] = rng.choice([0, highest])
        sums = np.append(0, np.sort(drops)[::-1].cumsum())
        cap = int((blocks + 1) * rng.random() ** 3)
        slack = int(sums[int((blocks + 1) * rng.random() ** 3)] + rng.integers(-1, 2))
        buffer[:] = 0
        buffer[:blocks] = drops
        found = searched(buffer, blocks, int(drops.max()), slack, cap)
        (level, tied, total), affordable = found
        assert affordable == min(np.count_nonzero(sums <= slack) - 1, cap)
        assert total == sums[cap]
        assert np.count_nonzero(drops > level) + tied == cap
        assert 0 <= tied <= np.count_nonzero(drops == level)
