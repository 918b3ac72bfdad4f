"""Numba's cache of machine code, made so that it can save time and never break a run."""

import pickle
import zlib
from contextlib import suppress
from typing import Any

from numba.core import caching, serialize, sigutils

# A kernel can share a helper with a function that counts references. Loading a call to Numba's
# runtime before that is set up would crash the process.
_RUNTIME_SYMBOL = b"NRT_"


class _CheckedEntries(caching.CompileResultCacheImpl):
    """Entries with a checksum. Machine code with a flipped bit would otherwise load, and run."""

    def reduce(self, compiled: Any) -> tuple[int, bytes]:
        content = serialize.dumps(super().reduce(compiled))
        return zlib.crc32(content), content

    def rebuild(self, target_context: Any, entry: tuple[int, bytes]) -> Any:
        checksum, content = entry
        if zlib.crc32(content) != checksum:
            return None
        if _RUNTIME_SYMBOL in content:
            target_context.refresh()
        return super().rebuild(target_context, pickle.loads(content))


class KernelCache(caching.FunctionCache):
    """A kernel's cache. What cannot be read is compiled again, and need not be written."""

    _impl_class = _CheckedEntries

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            # Numba's own method first loads all that a compilation needs, SciPy's BLAS included.
            compiled = self._load_overload(signature, target_context)
        except Exception:  # A damaged pickle can raise anything.
            with suppress(OSError):
                self.flush()
            return None
        # Two processes that compile at once can each file their code under the other's types.
        arguments, _ = sigutils.normalize_signature(signature)
        if compiled is None or compiled.signature.args != tuple(arguments):
            return None
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # The disk may be full, or hold a damaged index that `flush` could not replace.
        with suppress(Exception):
            super().save_overload(signature, compiled)
