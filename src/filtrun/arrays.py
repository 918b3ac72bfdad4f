"""The type of an array, and the form in which kernels take one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def frozen(array: Any, dtype: Any = None) -> Array:
    """A read-only C-ordered view or copy: a kernel compiles anew for each kind of array."""
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


def arrays_under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The arrays whose names begin with a prefix, by the rest of their names."""
    return {
        name.removeprefix(prefix): array
        for name, array in arrays.items()
        if name.startswith(prefix)
    }


def prefixed(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The arrays with a prefix before each name."""
    return {prefix + name: array for name, array in arrays.items()}
