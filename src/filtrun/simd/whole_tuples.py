"""Named tuples that go from one compiled function to the next in one piece.

Numba takes a tuple of arrays apart into dozens of numbers at every call, and puts it together again
in every callee. The machine code is the same either way, but writing all that out is slow.
"""

from typing import Any, TypeVar

from numba import types
from numba.extending import models, register_model, typeof_impl

T = TypeVar("T", bound=type)


class WholeTuple(types.NamedTuple):
    """The Numba type of such a tuple."""


@register_model(WholeTuple)
class _WholeTupleModel(models.TupleModel):
    def get_argument_type(self) -> Any:
        return self.get_value_type()

    def as_argument(self, builder: Any, value: Any) -> Any:
        return value

    def from_argument(self, builder: Any, value: Any) -> Any:
        return value


def passed_whole(cls: T) -> T:
    """Have kernels pass instances of this `NamedTuple` class, or of a subclass, in one piece."""

    @typeof_impl.register(cls)
    def numba_type(fields: Any, context: Any) -> WholeTuple:
        return WholeTuple([typeof_impl(field, context) for field in fields], type(fields))

    return cls
