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


TOP = 50.0


@kernel
def affordable_in(buffer, n, slack, cap):
    return selection.affordable(buffer, n, slack, TOP, cap)


def affordable(drops, slack, cap):
    (buffer,) = selection.scratch(1, len(drops), drops.dtype)
    buffer[:] = 0
    buffer[: len(drops)] = drops
    return affordable_in(buffer, len(drops), float(slack), cap)


@pytest.mark.parametrize("scale", [np.int32(1), 1.0, 2.0**-40, 2.0**-1070], ids=repr)
@pytest.mark.parametrize("n", [1, 5, 40, 41, 333])
def test_the_largest_drops_that_fit_are_counted_even_if_they_fit_exactly(n, scale):
    rng = np.random.default_rng(n)
    for _ in range(300):
        drops = np.minimum(rng.geometric(rng.uniform(0.01, 0.9), n) - 1, TOP) * scale
        drops = drops.astype(type(scale))
        sums = np.cumsum(np.sort(drops)[::-1])
        slack = max(0.0, rng.choice(sums) + rng.integers(-1, 2) * scale)
        cap = int(rng.integers(1, n + 1))
        assert affordable(drops, slack, cap) == min(cap, (sums <= slack).sum())


def test_drops_that_are_neighbouring_floats_are_told_apart():
    rng = np.random.default_rng(0)
    for _ in range(300):
        usual = rng.uniform(0, TOP)
        drops = usual + np.spacing(usual) * rng.integers(-2, 3, 30)
        count = int(rng.integers(1, 30))
        assert affordable(drops, (count + 0.5) * usual, 30) == count
        assert affordable(drops, count * usual, 30) in (count - 1, count)
