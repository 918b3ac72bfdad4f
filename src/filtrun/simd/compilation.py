"""How every kernel is compiled and cached."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba

from filtrun.simd.caching import KernelCache
from filtrun.simd.interrupts import signals_between_passes

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    # Without reference counting a call costs what a C call does, and a kernel cannot allocate.
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


@cache
def _checksum(folder: Path) -> int:
    """A checksum of all the source that a kernel in this folder can call.

    Numba checks a cached kernel against its own file only, and kernels call across files: those of
    their own folder and of this one. With this in each name, no upgrade runs stale machine code.
    """
    folders = (folder, Path(__file__).parent)
    sources = [path for each in folders for path in sorted(each.glob("*.py"))]
    return zlib.crc32(b"".join(path.read_bytes() for path in sources))


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It is serial, and releases the GIL."""
    folder = Path(function.__code__.co_filename).parent
    function.__qualname__ += f"_{_checksum(folder):08x}"
    compiled = numba.njit(**_OPTIONS)(function)
    compiled.compile = signals_between_passes()(compiled.compile)
    with suppress(RuntimeError, OSError):  # No folder is writable: compile in each process.
        compiled._cache = KernelCache(function)
    return compiled


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    # Left unsaid, `forceinline` would be inherited from an `inlined` caller.
    return numba.njit(no_cpython_wrapper=True, forceinline=False, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a few lines that belong inside their caller's loop."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)
