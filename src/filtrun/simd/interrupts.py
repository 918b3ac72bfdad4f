"""Keeping Ctrl-C from being lost while a kernel is compiled.

LLVM calls back into Python, and Python discards whatever is raised in a callback or a finalizer.
So a signal is only noted when it arrives, and its handler runs between two of the compiler's
passes.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from numba.core import event

_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM)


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
def signals_between_passes() -> Iterator[None]:
    """Within this block, handle Ctrl-C and SIGTERM only before a compiler pass, or at the end."""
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
