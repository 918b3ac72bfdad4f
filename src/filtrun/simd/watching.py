"""Noticing that a kernel is being compiled, and not loaded from the cache."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from numba.core import event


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


def on_compilation(tell: Callable[[], object]) -> AbstractContextManager[Any]:
    """Within this block, call `tell` once when compilation begins, if it does."""
    return event.install_listener("numba:compile", _FirstCompilation(tell))
