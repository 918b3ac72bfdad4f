"""Numba's compiler, without the work that a kernel has no use for.

Users wait for it on each new machine. What is replaced here is put back when the kernel is done,
and Numba compiles one function at a time, so nobody else's functions are affected.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from numba.core import compiler, typed_passes, types, untyped_passes

from filtrun.simd.linking import KernelLibrary

_NEEDLESS_PASSES = (
    # A kernel has no `with` block, no comprehension and no arithmetic on whole arrays.
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    typed_passes.NopythonRewrites,
    # This one marks where each variable dies, for the sake of reference counts.
    typed_passes.IRLegalization,
    # This one prepares a listing for `inspect_types`.
    typed_passes.AnnotateTypes,
)


class KernelCompiler(compiler.CompilerBase):
    """The compiler of kernels and of their helpers."""

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [each for each in pipeline.passes if each[0] not in _NEEDLESS_PASSES]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        context = self.state.targetctx  # This compilation has a copy of its own.
        # Numba asks LLVM for each variable's size, which takes a round trip through text.
        context.get_abi_sizeof = cache(context.get_abi_sizeof)
        if self.state.flags.no_cpython_wrapper:  # A helper is compiled within its kernel's turn.
            return super().compile_extra(function)
        with (
            _replaced(context.codegen(), "_library_class", KernelLibrary),
            _replaced(types.Function, "get_call_type", _remembering(types.Function.get_call_type)),
        ):
            return super().compile_extra(function)


def _remembering(get_call_type: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's search for a call's signature, done once for each function and argument types.

    Numba repeats it several times for every operator in the source, through dozens of candidates.
    """
    signatures: dict[Any, Any] = {}

    def remembered(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
        if keywords:
            return get_call_type(function, context, arguments, keywords)
        # The search leaves a note on the function, so an equal function cannot stand in for it.
        key = (function, id(function), *arguments)
        if key not in signatures:
            signatures[key] = get_call_type(function, context, arguments, keywords)
        return signatures[key]

    return remembered


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
