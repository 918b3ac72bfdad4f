"""Turning a kernel and its helpers into machine code together, once.

Left to itself, Numba optimises each function fully and makes machine code of it, and then does both
again inside every caller. Only Python needs machine code, so here a helper stays as LLVM's
intermediate code, lightly tidied, until the kernel that uses it is finished.
"""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary

# Numba's name for the module through which Python calls a function.
_WRAPPER = "wrapper"
# The level of optimisation that shrinks a function fastest, before it is copied into its callers.
_TIDYING = 1


class _NoMachineCode:
    """Stands in for the code generator of a helper, which has no address to keep anything at."""

    def set_env(self, name: str, environment: Any) -> None:
        pass


class KernelLibrary(JITCodeLibrary):
    """The code of one function, which is a helper unless it has a wrapper or comes from a cache."""

    _has_wrapper = False

    @property
    def _is_helper(self) -> bool:
        from_cache = self._disable_inspection
        return not (self._has_wrapper or from_cache)

    @property
    def codegen(self) -> Any:
        return _NoMachineCode() if self._is_helper else self._codegen

    def add_ir_module(self, module: Any) -> None:
        self._has_wrapper |= module.name == _WRAPPER
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager(opt=_TIDYING)
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        if not self._is_helper:
            # LLVM may change how a function is called only if no other module can call it.
            for function in self._final_module.functions:
                if function.linkage == Linkage.linkonce_odr:
                    function.linkage = Linkage.internal
            passes, builder = self._codegen._module_pass_manager()
            passes.run(self._final_module, builder)

    def _finalize_final_module(self) -> None:
        if self._is_helper:
            self._finalized = True
        else:
            super()._finalize_final_module()
