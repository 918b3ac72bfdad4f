import numpy as np
import pytest

from filtrun.models.gaussian.kernels.affordable_drops import affordable
from filtrun.simd.compilation import kernel
from filtrun.simd.selection import scratch

TOP = 50.0


@kernel
def affordable_in(buffer, n, slack, cap):
    return affordable(buffer, n, slack, TOP, cap)


def found(drops, slack, cap):
    (buffer,) = scratch(1, len(drops))
    buffer[: len(drops)] = drops
    return affordable_in(buffer, len(drops), slack, cap)


@pytest.mark.parametrize("scale", [1, 2.0**-40, 2.0**-1070])
@pytest.mark.parametrize("n", [1, 5, 40, 41, 333])
def test_it_counts_the_largest_drops_that_fit_even_exactly(n, scale):
    rng = np.random.default_rng(n)
    for _ in range(300):
        drops = np.minimum(rng.geometric(rng.uniform(0.01, 0.9), n) - 1, TOP) * scale
        sums = np.cumsum(np.sort(drops)[::-1])
        slack = max(0.0, rng.choice(sums) + rng.integers(-1, 2) * scale)
        cap = int(rng.integers(1, n + 1))
        assert found(drops, slack, cap) == min(cap, (sums <= slack).sum())


def test_it_tells_apart_drops_that_are_neighbouring_floats():
    rng = np.random.default_rng(0)
    for _ in range(300):
        usual = rng.uniform(0, TOP)
        drops = usual + np.spacing(usual) * rng.integers(-2, 3, 30)
        count = int(rng.integers(1, 30))
        assert found(drops, (count + 0.5) * usual, 30) == count
        assert found(drops, count * usual, 30) in (count - 1, count)
