"""The type of an array, and the form in which kernels take one."""

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def frozen(array: Any, dtype: Any = None) -> Array:
    """A read-only C-ordered view or copy: a kernel compiles anew for each kind of array."""
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view
