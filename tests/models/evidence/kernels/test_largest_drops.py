"""The search among levels, against sorting."""

import numba
import numpy as np
import pytest

from filtrun.models.evidence.kernels import largest_drops, ranking
from filtrun.simd.selection import scratch


@numba.njit
def searched(drops, blocks, top, slack, cap, work):
    level = largest_drops.cutoff(drops, blocks, top, cap)
    from_few = largest_drops.cutoff_level(drops, blocks, top, cap, work)
    return level, from_few, largest_drops.affordable_blocks(drops, blocks, top, slack, cap)


@numba.njit
def best_in(scores, field):
    return ranking.best_in(scores, field)


@pytest.mark.parametrize("blocks", [1, 5, 16, 57, 511, 512, 3000])
@pytest.mark.parametrize("highest", [0, 1, 510, 600_000])
def test_the_search_agrees_with_sorting(blocks, highest):
    rng = np.random.default_rng(blocks)
    buffers = scratch(2, blocks, np.int32)
    for _ in range(60):
        drops = (rng.integers(highest + 1, size=blocks) * rng.random() ** 2).astype(int)
        drops[rng.random(blocks) < rng.random()] = rng.choice([0, highest])
        sums = np.append(0, np.sort(drops)[::-1].cumsum())
        cap = int((blocks + 1) * rng.random() ** 3)
        slack = int(sums[int((blocks + 1) * rng.random() ** 3)] + rng.integers(-1, 2))
        buffers[0] = 0
        buffers[0, :blocks] = drops
        found = searched(buffers[0], blocks, int(drops.max()), slack, cap, buffers[1])
        (level, tied, total), from_few, affordable = found
        assert affordable == min(np.count_nonzero(sums <= slack) - 1, cap)
        assert total == sums[cap]
        for each_level, each_tied in ((level, tied), from_few):
            assert np.count_nonzero(drops > each_level) + each_tied == cap
            assert 0 <= each_tied <= np.count_nonzero(drops == each_level)


def test_the_first_of_the_highest_scores_in_a_field_is_the_best():
    rng = np.random.default_rng(0)
    for _ in range(500):
        scores = rng.choice([ranking.OUT, -1, 0, 2**31 - 1], 64, p=[0.7, 0.2, 0.08, 0.02])
        start, skip_from, skip_to, stop = np.sort(rng.integers(65, size=4)).tolist()
        places = np.r_[start:skip_from, skip_to:stop]
        if len(places):
            found = best_in(scores.astype(np.int32), (start, stop, skip_from, skip_to))
            assert found == places[scores[places].argmax()]
