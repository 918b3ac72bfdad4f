"""How every kernel is compiled and cached."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np

Array = np.ndarray[Any, Any]

# Numba checks a cached kernel against its own file only, and kernels call across files. With the
# whole folder's checksum in each name, an upgrade cannot run stale machine code.
_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))

# Without reference counting a call costs what a C call does, and a kernel cannot allocate.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It is serial, and releases the GIL."""
    function.__qualname__ += f"_{_CHECKSUM:08x}"
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # No folder is writable: compile in each process.
        compiled.enable_caching()
    return compiled


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a few lines that belong inside their caller's loop."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def frozen(array: Any, dtype: Any = None) -> Array:
    """A read-only C-ordered view or copy: a kernel compiles anew for each kind of array."""
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view
