import errno
import os
import subprocess
import sys

import numba
import pytest

from filtrun.simd.compilation import kernel


def fresh_kernel():
    """The same kernel each time, as a new process would find it."""

    def triple(x):
        return 3 * x

    return kernel(triple)


def compilations(value=7):
    triple = fresh_kernel()
    assert triple(value) == 3 * value
    return sum(triple.stats.cache_misses.values())


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def flip_in_machine_code(content):
    at = len(content) // 8
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("nbi", lambda content: b""),
        ("nbi", lambda content: content[:40]),
        ("nbc", lambda content: bytes(len(content))),
        ("nbc", lambda content: content[:-100]),
        ("nbc", flip_in_machine_code),
    ],
)
def test_a_damaged_cache_is_compiled_again_and_mended(cache, suffix, damage):
    assert [compilations(), compilations()] == [1, 0]
    (file,) = cache.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert [compilations(), compilations()] == [1, 0]


def test_code_that_was_filed_under_other_types_is_not_run(cache):
    assert [compilations(7), compilations(0.5)] == [1, 1]
    for_integers, for_floats = sorted(cache.rglob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    assert [compilations(0.5), compilations(0.5)] == [1, 0]


def test_a_kernel_runs_when_the_disk_is_full(cache, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.replace", fail)
    assert [compilations(), compilations()] == [1, 1]


def test_a_kernel_runs_when_its_index_can_be_neither_read_nor_replaced(cache):
    compilations()
    (index,) = cache.rglob("*.nbi")
    index.unlink()
    index.mkdir()
    assert compilations() == 1


def test_a_kernel_runs_where_no_folder_is_writable(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert [compilations(), compilations()] == [1, 1]


ALLOCATING = """
import numba
import numpy as np
from filtrun.simd.compilation import kernel

@numba.njit(_nrt=True)
def last_of(n):
    return np.arange(n)[-1]

@kernel
def outer(n):
    return last_of(n)

print(outer(5), len(outer.stats.cache_hits))
"""


def test_a_cached_kernel_that_needs_the_runtime_loads_in_a_new_process(tmp_path):
    script = tmp_path / "allocating.py"
    script.write_text(ALLOCATING)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    printed = [subprocess.check_output([sys.executable, script], env=environment) for _ in range(2)]
    assert [line.split() for line in printed] == [[b"4", b"0"], [b"4", b"1"]]
