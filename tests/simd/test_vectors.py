"""Each operation of the vector type against NumPy."""

import os
import subprocess
import sys

import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features

from filtrun.simd import vectors as v
from filtrun.simd.compilation import kernel

every_type = pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])


def vector(dtype, seed=0, gaps=False):
    """One vector of small whole numbers, so that ties occur and sums are exact."""
    lanes = v.VECTOR_BYTES // np.dtype(dtype).itemsize
    numbers = np.random.default_rng(seed).integers(-3, 4, lanes).astype(dtype)
    if gaps and numbers.dtype.kind == "f":
        numbers[seed % 3 :: 3] = np.nan
    return numbers


@kernel
def lane_by_lane(first, second, numbers, masks):
    a = v.load_as(first, first, 0)
    b = v.load_as(second, second, 0)
    results = (
        a + b,
        a - b,
        a * b,
        a * 3,
        v.maximum(a, b),
        v.minimum(a, b),
        v.where(a < b, a, b),
        v.where(a < b, a, 9),
        v.full(first, 5),
    )
    for i, result in enumerate(results):
        v.store(numbers, i * v.width(a), result)
    tests = (a < b, a <= b, a > b, a >= b, a == b, (a < b) & (a > 0), (a < b) | (a > 0))
    for i, mask in enumerate(tests):
        v.store(masks, i * v.width(first), v.ones(mask))
    return v.lane_sum(a), v.lane_min(a), v.lane_max(a)


@every_type
def test_operators_work_lane_by_lane(dtype):
    for seed in range(20):
        a = vector(dtype, seed)
        b = vector(dtype, seed + 100, gaps=True)
        numbers = np.empty((9, len(a)), dtype)
        masks = np.empty((7, len(a)), np.int8)
        assert lane_by_lane(a, b, numbers, masks) == (a.sum(), a.min(), a.max())
        extremes = [np.fmax(a, b), np.fmin(a, b)]
        choices = [np.where(a < b, a, b), np.where(a < b, a, 9), np.full_like(a, 5)]
        np.testing.assert_array_equal(numbers, [a + b, a - b, a * b, a * 3, *extremes, *choices])
        joined = [(a < b) & (a > 0), (a < b) | (a > 0)]
        np.testing.assert_array_equal(masks, [a < b, a <= b, a > b, a >= b, a == b, *joined])


@kernel
def widen(source, index, out):
    v.prefetch(source, index + 10**6)
    v.store(out, 0, v.load_as(out, source, index))


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [("u1", "i2"), ("i1", "i2"), ("u1", "f4"), ("i2", "f4"), ("f4", "f8")],
)
def test_a_load_widens_from_any_address(narrow, wide):
    source = np.arange(-20, 20).astype(narrow)
    out = vector(wide)
    widen(source, 3, out)
    np.testing.assert_array_equal(out, source[3 : 3 + len(out)])


@kernel
def cast_both_ways(source, wide, whole):
    loaded = v.load_as(source, source, 0)
    v.store(wide, 0, v.cast(loaded, np.float64) + 1e-12)
    v.store(whole, 0, v.cast(loaded, np.int32))


def test_a_cast_widens_exactly_or_rounds_towards_zero():
    source = np.linspace(-3.7, 3.7, 16, dtype=np.float32)
    wide = np.empty(16)
    whole = np.empty(16, np.int32)
    cast_both_ways(source, wide, whole)
    np.testing.assert_array_equal(wide, source.astype(np.float64) + 1e-12)
    np.testing.assert_array_equal(whole, np.trunc(source))


@kernel
def first_few(source, count, out):
    v.store(out, 0, v.load_first(out, source, 1, count))


@pytest.mark.parametrize(("stored", "loaded"), [("f4", "f4"), ("f4", "f8"), ("f8", "f8")])
def test_a_partial_load_leaves_the_other_lanes_zero(stored, loaded):
    source = np.arange(20, dtype=stored)
    out = vector(loaded)
    for count in range(len(out) + 2):
        first_few(source, count, out)
        lanes = np.arange(len(out))
        np.testing.assert_array_equal(out, np.where(lanes < count, lanes + 1, 0))


@kernel
def pack_positive(source, out):
    loaded = v.load_as(source, source, 0)
    return v.pack(out, 2, loaded, loaded > 0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32])
def test_pack_keeps_the_chosen_lanes_in_order_for_every_mask_of_a_register(dtype):
    lanes = np.arange(len(vector(dtype)))
    for bits in range(256):
        chosen = (bits >> (lanes % 8)) & 1
        source = np.where(chosen, lanes + 1, -1).astype(dtype)
        out = np.zeros(len(lanes) + 2, dtype)
        end = pack_positive(source, out)
        assert out[:end].tolist() == [0, 0, *source[source > 0]]


@kernel
def transpose_corner(source, out):
    v.transpose(source, 1, source.shape[1], out, 2, out.shape[1])
    return v.side(source)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_transpose_moves_one_square_and_nothing_else(dtype):
    source = np.arange(1, 100, dtype=dtype).reshape(9, 11)
    out = np.zeros((9, 13), dtype)
    side = transpose_corner(source, out)
    expected = np.zeros_like(out)
    expected[:side, 2 : 2 + side] = source[:side, 1 : 1 + side].T
    assert side > 1
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("instructions", ["sse2", "avx2"])
def test_pack_is_the_same_on_an_older_processor(instructions, tmp_path):
    if not get_host_cpu_features().get(instructions):
        pytest.skip(f"This processor has no {instructions}.")
    settings = {
        "NUMBA_CPU_NAME": "x86-64",
        "NUMBA_CPU_FEATURES": f"+{instructions}",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    check = test_pack_keeps_the_chosen_lanes_in_order_for_every_mask_of_a_register.__name__
    code = f"import runpy, sys; [runpy.run_path(sys.argv[1])['{check}'](t) for t in ('f4', 'f8')]"
    subprocess.run([sys.executable, "-c", code, __file__], env=os.environ | settings, check=True)
