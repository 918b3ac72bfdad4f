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


@numba.njit
def affordable_terms(drops, terms, slacks, cap, out):
    kernels.affordable_terms(drops, terms, slacks, cap, out)


@pytest.mark.parametrize("terms", [32, 96, 6016])
def test_rows_that_are_searched_together_agree_with_sorting(terms):
    rng = np.random.default_rng(terms)
    drops = (rng.integers(511, size=(200, terms)) * rng.random((200, 1)) ** 3).astype(int)
    drops[rng.random(drops.shape) < rng.random((200, 1)) ** 2] = 510
    drops[:2] = [[0], [510]]
    sums = np.pad(np.sort(drops)[:, ::-1].cumsum(axis=1), [(0, 0), (1, 0)])
    slacks = sums[np.arange(200), rng.integers(terms + 1, size=200)] + rng.integers(-1, 2, 200)
    found = np.empty(200, int)
    affordable_terms(np.pad(drops, [(0, 0), (0, 32)]).astype(np.int16), terms, slacks, terms, found)
    np.testing.assert_array_equal(found, (sums <= slacks[:, None]).sum(axis=1) - 1)
