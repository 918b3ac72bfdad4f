import numpy as np
import pytest

from filtrun.simd import networks
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel


@inlined
def store_run(out, run):
    for place, vector in enumerate(run):
        v.store(out, place * v.width(out), vector)


@kernel
def sort_two_runs(like, runs, out, sums):
    first = networks.sort(networks.load_run(like, runs, 0))
    second = networks.sort(networks.load_run(like, runs, runs.size // 2))
    lows, highs = networks.split(first, networks.reverse(second))
    store_run(out, networks.sort_bitonic(lows))
    store_run(out[len(like) :], networks.sort_bitonic(highs))
    v.store(sums, 0, networks.run_sum(lows))


@pytest.mark.parametrize(("size", "dtype"), [(1, "f4"), (2, "f8"), (8, "f4"), (32, "f8")])
def test_two_sorted_runs_merge_into_the_sorted_whole_in_every_lane(size, dtype):
    rng = np.random.default_rng(size)
    lanes = v.VECTOR_BYTES // np.dtype(dtype).itemsize
    for values in (2, 5, 1000):
        for _ in range(100):
            runs = rng.integers(values, size=(2 * size, lanes)).astype(dtype)
            out = np.empty_like(runs)
            sums = np.empty(lanes)
            sort_two_runs((0,) * size, runs, out, sums)
            np.testing.assert_array_equal(out, np.sort(runs, axis=0))
            np.testing.assert_array_equal(sums, out[:size].sum(axis=0))
