import numpy as np
import pytest

from filtrun.simd import selection
from filtrun.simd.compilation import kernel


@kernel
def bracket(z, n, below, above, work):
    return selection.bracket(z, n, below, above, work)


@pytest.mark.parametrize("n", [64, 100, 777])
def test_bracket_holds_the_trimmed_sum(n):
    rng, buffers = np.random.default_rng(n), selection.scratch(2, n)
    for _ in range(200):
        z = rng.standard_t(rng.uniform(1, 9), n) + rng.normal()
        below, above = rng.integers(0, n // 8, 2).tolist()
        buffers[0, :n] = z
        least, most, size = bracket(buffers[0], n, below, above, buffers[1])
        assert -np.inf < least - 1e-9 <= np.sort(z)[below : n - above].sum() <= most + 1e-9
        assert size == np.abs(z).max()


@kernel
def trimmed_sum(z, n, below, above, work):
    return selection.trimmed_sum(z, n, below, above, work)


@pytest.mark.parametrize("n", [1, 7, 48, 49, 500])
def test_a_trimmed_sum_is_that_of_the_sorted_row_with_ties_or_without(n):
    rng, buffers = np.random.default_rng(n), selection.scratch(2, n)
    for _ in range(200):
        z = rng.integers(0, rng.choice([2, 10, 10**6]), n).astype(float)
        below, above = rng.integers(0, 1 + (n - 1) // rng.choice([2, 20]), 2).tolist()
        buffers[0, :n] = z
        found = trimmed_sum(buffers[0], n, below, above, buffers[1])
        assert found == np.sort(z)[below : n - above].sum()


@kernel
def top_places(z, n, count, work, places):
    return selection.top_places(z, n, count, work, places)


@pytest.mark.parametrize("n", [1, 7, 24, 41, 500])
def test_the_top_places_are_those_of_a_stable_sort_without_its_zeros(n):
    rng, buffers = np.random.default_rng(n), selection.scratch(3, n)
    for _ in range(300):
        z = rng.integers(0, rng.choice([2, 10, 10**6]), n) * (rng.random(n) < rng.random())
        count = int(rng.integers(0, 1 + n // rng.choice([1, 20])))
        buffers[0, :n] = z
        listed = top_places(buffers[0], n, count, buffers[1], buffers[2])
        expected = np.argsort(-z, kind="stable")[:count]
        assert sorted(buffers[2, :listed]) == sorted(expected[z[expected] > 0])
