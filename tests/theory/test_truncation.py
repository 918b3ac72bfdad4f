import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from filtrun import truncated_dot
from filtrun.theory.truncation import trimmed_sums


def by_sorting(X, w, k):
    with np.errstate(all="ignore"):
        z = np.atleast_2d(X * w).astype(float)
        z = np.sort(np.where(np.isnan(z), 0, z), axis=1)
        return z[:, k : z.shape[1] - k].sum(axis=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [1, 3, 15, 16, 17, 47, 48, 81, 200, 1000, 5003])
def test_it_is_the_sum_of_the_sorted_middle(d, dtype):
    rng = np.random.default_rng(d)
    X = rng.normal(size=(12, d)).astype(dtype)
    X[1], X[2], X[3] = np.sort(X[1]), np.round(X[2]), 1
    X[4, rng.random(d) < 0.9] = 0
    X[5, ::16] += 100
    for w in (np.ones(d, dtype), rng.normal(size=d).astype(dtype)):
        for k in {0, 1, d // 50, d // 8, d // 3, (d - 1) // 2} & set(range((d + 1) // 2)):
            np.testing.assert_allclose(truncated_dot(X, w, k), by_sorting(X, w, k), atol=1e-9)


def test_the_papers_example():
    assert truncated_dot([1, 1, 2, 3, 4, 5], np.ones(6), 1) == 10


@pytest.mark.parametrize("wild", [1e9, 1e38, np.inf])
def test_what_is_cut_cannot_swamp_the_sum(wild):
    assert truncated_dot(np.float32([1, 2, 3, 4, wild]), np.ones(5, np.float32), 1) == 9


def test_a_nan_product_counts_as_zero_and_surviving_infinities_show():
    assert truncated_dot([np.nan, 2, 3, 4, np.inf], [1, 1, 1, 1, 0], 1) == 5
    assert truncated_dot([1, 2, 3, np.inf, np.inf], np.ones(5), 1) == np.inf


@given(st.data(), st.integers(3, 120))
def test_lemma_3_1(data, d):
    x, w = (data.draw(arrays(float, d, elements=st.floats(-10, 10))) for _ in range(2))
    k = data.draw(st.integers(0, (d - 1) // 2))
    changed = x.copy()
    for column in data.draw(st.lists(st.integers(0, d - 1), max_size=k)):
        changed[column] = data.draw(st.floats())
    assert abs(truncated_dot(changed, w, k) - w @ x) <= 8 * k * np.abs(w * x).max() + 1e-9


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "i8", "i4", "u1", "?", ">f8"])
def test_type_and_layout_do_not_change_the_answer(dtype):
    rng = np.random.default_rng(0)
    X, w = rng.integers(0, 9, (603, 70)).astype(dtype), rng.normal(size=70)
    expected = truncated_dot(X.astype(float), w, 5)
    wide = np.asfortranarray(np.repeat(X, 2, axis=1))
    for layout in (X, np.asfortranarray(X), wide[:, ::2], X[::-1].copy()[::-1]):
        np.testing.assert_array_equal(truncated_dot(layout, w, 5), expected)


def test_a_rows_answer_is_the_same_in_any_batch_and_thread_count():
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(1500, 600)), rng.normal(size=600)
    together = truncated_dot(X, w, 9, n_jobs=1)
    np.testing.assert_array_equal(truncated_dot(X, w, 9, n_jobs=3), together)
    assert [truncated_dot(row, w, 9) for row in X[:20]] == together[:20].tolist()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_the_array_is_not_copied(dtype, order):
    X, w = np.ones((4000, 1000), dtype, order), np.ones(1000)
    truncated_dot(X[:40], w, 3)
    tracemalloc.start()
    truncated_dot(X, w, 3, n_jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 15


@pytest.mark.parametrize(
    ("X", "w", "k", "message"),
    [
        (np.ones(6), np.ones(6), 3, "Use k=2 or less"),
        (np.ones(6), np.ones(5), 1, "one weight in w for each column"),
        (np.ones(6), np.ones(6), -1, "whole number"),
        (np.ones(6), np.ones(6), 1.5, "whole number"),
        (["a", "b"], np.ones(2), 0, "real numbers"),
    ],
)
def test_bad_arguments_are_named(X, w, k, message):
    with pytest.raises(ValueError, match=message):
        truncated_dot(X, w, k)


def test_a_masked_cell_counts_as_missing():
    assert truncated_dot(np.ma.masked_equal([1, 2, -999, 4], -999), np.ones(4), 0) == 7


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", [32, 45, 512, 1031, 9000])
def test_wild_cells_gaps_and_ties_anywhere_in_a_long_row_leave_the_sorted_sum(d, dtype):
    rng = np.random.default_rng(d)
    wild = [np.inf, -np.inf, 1e30, -1e30, np.nan]
    for below, above in [(0, 0), (1, 1), (0, 1), (3, 3), (0, d // 25), (d // 50,) * 2, (d // 9, 2)]:
        X = rng.normal(size=(60, d)).astype(dtype)
        X[:10] = np.round(X[:10] * 8)
        X[10:20, rng.random(d) < 0.3] = np.nan
        X[20:25] = np.sort(X[20:25])
        X[25:30] += 50
        for row in X[::2]:
            count = min(below, above)
            row[rng.choice(d, count, replace=False)] = rng.choice(wild, count)
        X[-1, rng.choice(d, above + 1, replace=False)] = np.inf
        z = np.sort(np.where(np.isnan(X), 0, X).astype(float), axis=1)
        expected = z[:, below : d - above].sum(axis=1)
        np.testing.assert_allclose(trimmed_sums(X, below, above), expected, 1e-12, 1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("cut", [4, 7, 16, 29])
def test_a_short_row_of_any_length_keeps_its_sum_beside_wild_cells_and_wild_rows(cut, dtype):
    rng = np.random.default_rng(cut)
    for d in range(2 * cut + 1, 2 * cut + 100):
        X = rng.normal(size=(35, d)).astype(dtype)
        X[::3] += rng.choice([-50, 50])
        for row in X[::2]:
            row[rng.choice(d, cut, replace=False)] = rng.choice([np.inf, -np.inf, 1e30, -1e30])
        X[1] = np.inf
        X[5, : cut + 1] = -np.inf
        sums = trimmed_sums(X, cut, cut)
        np.testing.assert_allclose(sums, by_sorting(X, 1, cut), 1e-12, 1e-9)
        assert [trimmed_sums(X[[row]], cut, cut)[0] for row in range(3)] == sums[:3].tolist()
