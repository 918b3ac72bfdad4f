"""Choosing a routine by the class of an argument, when a kernel is compiled.

A user on a new machine waits for the compiler, so a kernel should hold only what its model needs.
"""

from collections.abc import Mapping
from typing import Any

from numba import types
from numba.extending import intrinsic


def by_class(routines: Mapping[type, Any]) -> Any:
    """What a kernel calls with a named tuple to get its class's routine, at no cost to run."""

    @intrinsic
    def choose(_: Any, named_tuple: Any) -> Any:
        # The routine is known from the result's type, so the result needs no value.
        chosen = types.Dispatcher(routines[named_tuple.instance_class])
        return chosen(named_tuple), lambda context, *_: context.get_dummy_value()

    return choose
