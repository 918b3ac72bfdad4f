"""How every kernel is compiled and cached.

Three things here are outside Numba's documented interface: the option `_nrt`, the classes of its
cache, and its description of the processor. The tests of this module fail if one stops working.
"""

import hashlib
import pickle
import signal
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba.core import caching, event, serialize
from numba.core.registry import cpu_target
from numba.extending import intrinsic

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    # Without reference counting a call costs what a C call does, and a kernel cannot allocate.
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_FINGERPRINT_BYTES = 8
# A kernel can share a helper with a function that counts references. Loading a call to Numba's
# runtime before that is set up would crash the process.
_RUNTIME_SYMBOL = b"NRT_"
# Windows has no SIGHUP.
_STOPPING_SIGNALS = [
    each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")
]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It is serial, and releases the GIL."""
    folder = Path(function.__code__.co_filename).parent
    function.__qualname__ += f"_{_fingerprint(folder)}"
    compiled = numba.njit(**_OPTIONS)(function)
    _signal_guard().kernels.add(compiled)
    with suppress(RuntimeError, OSError):  # No folder is writable: compile in each process.
        compiled._cache = _HealingCache(function)
    return compiled


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    # Left unsaid, `forceinline` would be inherited from an `inlined` caller.
    return numba.njit(no_cpython_wrapper=True, forceinline=False, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a few lines that belong inside their caller's loop."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def by_class(routines: Mapping[type, Any]) -> Any:
    """What a kernel calls with a named tuple to get its class's routine, at no cost to run.

    A user on a new machine waits for the compiler, so a kernel holds only what its model needs.
    """

    @intrinsic
    def choose(_: Any, named_tuple: Any) -> Any:
        # The routine is known from the result's type, so the result needs no value.
        chosen = types.Dispatcher(routines[named_tuple.instance_class])
        return chosen(named_tuple), lambda context, *_: context.get_dummy_value()

    return choose


def on_compilation(tell: Callable[[], object]) -> AbstractContextManager[Any]:
    """Within this block, call `tell` once if something is compiled and not loaded from a cache."""
    return event.install_listener("numba:compile", _FirstCompilation(tell))


@cache
def _fingerprint(folder: Path) -> str:
    """A hash of all that decides the machine code of a kernel in this folder.

    Numba names a kernel's cache files after it, so kernels that differ in this share no file.
    Left to itself, Numba checks only a kernel's own source file, though kernels call across their
    folder and this one. It also numbers all processors' files in one series without a lock, so
    that two machines on one disk could each file their code as the other's.
    """
    processor = cpu_target.target_context.codegen().magic_tuple()
    digest = hashlib.sha256(repr((processor, numba.__version__)).encode())
    for each in (folder, Path(__file__).parent):
        for path in sorted(each.glob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()[:_FINGERPRINT_BYTES].hex()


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


class _HealingCache(caching.FunctionCache):
    """A kernel's cache. What cannot be read is compiled again, and need not be written."""

    _impl_class = _CheckedEntries

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        with _signals_between_passes():
            try:
                # The public method first loads all that a compilation needs, SciPy included.
                compiled = self._load_overload(signature, target_context)
            except Exception:  # A damaged pickle can raise anything.
                with suppress(OSError):
                    self.flush()
                return None
        # Two processes that compile at once can each file their code under the other's types.
        if compiled is None or compiled.signature.args != tuple(signature):
            return None
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # The disk may be full, or hold a damaged index that `flush` could not replace.
        with _signals_between_passes(), suppress(Exception):
            super().save_overload(signature, compiled)


class _FirstCompilation(event.Listener):
    def __init__(self, tell: Callable[[], object]) -> None:
        self.tell = tell
        self.told = False

    def on_start(self, _: Any) -> None:
        if not self.told:
            self.told = True
            self.tell()

    def on_end(self, _: Any) -> None:
        pass


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class _HeldSignals(event.Listener):
    """The signals that have arrived, and the handlers that are owed them."""

    def __init__(self) -> None:
        self.handlers: dict[int, Any] = {}
        self.arrived: list[int] = []

    def hold(self, number: int, _frame: Any) -> None:
        self.arrived.append(number)

    def deliver(self) -> None:
        while self.arrived:
            number = self.arrived.pop(0)
            self.handlers[number](number, None)

    def on_start(self, _: Any) -> None:
        if _in_main_thread():  # A listener hears the passes of every thread.
            self.deliver()

    def on_end(self, _: Any) -> None:
        pass


@contextmanager
def _signals_between_passes() -> Iterator[None]:
    """Within this block, handle a signal to stop only before a compiler pass, or at the end.

    LLVM calls back into Python, which discards whatever is raised in a callback or a finalizer.
    So a signal is only noted when it arrives.
    """
    if not _in_main_thread():  # Python runs handlers in no other thread.
        yield
        return
    held = _HeldSignals()
    with ExitStack() as undo:
        undo.callback(held.deliver)
        for number in _STOPPING_SIGNALS:
            handler = signal.getsignal(number)
            if callable(handler):
                held.handlers[number] = handler
                undo.callback(signal.signal, number, handler)
                signal.signal(number, held.hold)
        undo.enter_context(event.install_listener("numba:run_pass", held))
        yield


class _SignalGuard(event.Listener):
    """Keeps Ctrl-C from being lost while one of `kernels` is compiled, and no other function."""

    def __init__(self) -> None:
        self.kernels: set[Any] = set()
        # One kernel may call another. Numba's lock keeps other threads' compilations out.
        self._compilations: list[ExitStack] = []

    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"] in self.kernels:
            self._compilations.append(ExitStack())
            self._compilations[-1].enter_context(_signals_between_passes())

    def on_end(self, compilation: Any) -> None:
        if compilation.data["dispatcher"] in self.kernels and self._compilations:
            self._compilations.pop().close()


@cache
def _signal_guard() -> _SignalGuard:
    guard = _SignalGuard()
    event.register("numba:compile", guard)
    return guard
