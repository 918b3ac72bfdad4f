"""Named tuples that go from one compiled function to the next by their address.

Numba takes a tuple of arrays apart into dozens of numbers at every call, and puts it together again
in every callee. That is slow to compile, and can cost more to run than a short callee's own work.

Such a tuple comes from Python, and a kernel can only read its fields by name and pass it on.
"""

from typing import Any, TypeVar

from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic
from numba.extending import NativeValue, models, register_model, typeof_impl, unbox

T = TypeVar("T", bound=type)


class WholeTuple(types.NamedTuple):
    """The Numba type of such a tuple."""

    @property
    def contents(self) -> Any:
        """The type of what lies at its address."""
        return types.Tuple(self.types)


@register_model(WholeTuple)
class _WholeTupleModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: WholeTuple) -> None:
        address = manager.lookup(kind.contents).get_value_type().as_pointer()
        super().__init__(manager, kind, address)

    def from_argument(self, builder: Any, address: Any) -> Any:
        # No store changes a field, so LLVM may read one once for a whole loop.
        address.add_attribute("noalias")
        return address


@unbox(WholeTuple)
def _from_python(kind: WholeTuple, given: Any, unboxing: Any) -> Any:
    """Put the fields on the stack of the kernel's wrapper, which outlasts the kernel."""
    fields = unboxing.unbox(kind.contents, given)
    address = cgutils.alloca_once_value(unboxing.builder, fields.value)
    return NativeValue(address, fields.is_error, fields.cleanup)


@lower_getattr_generic(WholeTuple)
def _field(context: Any, builder: Any, kind: WholeTuple, address: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, address, 0, kind.fields.index(name)))


def passed_whole(cls: T) -> T:
    """Have kernels pass instances of this `NamedTuple` class, or of a subclass, by address."""

    @typeof_impl.register(cls)
    def numba_type(fields: Any, context: Any) -> WholeTuple:
        return WholeTuple([typeof_impl(field, context) for field in fields], type(fields))

    return cls
