"""How a long job tells how far it is."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from filtrun.phrases import printable

# The share of a job that is done, if that is known, and what is being done now.
Progress = Callable[[float | None, str], None]

# The seconds for which a patient bar stays away.
_PATIENCE = 2.0
# A job inside another shows no bar of its own.
_OUTERMOST = threading.Lock()


def silent(share: float | None, text: str) -> None:
    """The `Progress` that shows nothing."""


@contextmanager
def progress_bar(title: str, shown: bool = True, patient: bool = False) -> Iterator[Progress]:
    """A bar on standard error, if that is a terminal. A patient one shows only if the job is long.

    It yields `update(share, text)`, where the share runs from 0 to 1, or is None if it is unknown.
    """
    with ExitStack() as undo:
        if is_outermost := _OUTERMOST.acquire(blocking=False):
            undo.callback(_OUTERMOST.release)
        if not (is_outermost and shown and sys.stderr is not None and sys.stderr.isatty()):
            yield silent
            return
        from rich.console import Console
        from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
        from rich.progress import Progress as Bar

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
        bar = Bar(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        task = bar.add_task(printable(title), total=None)
        shown_from = time.monotonic() + _PATIENCE * patient
        undo.callback(bar.live.stop)

        def update(share: float | None, text: str) -> None:
            total = None if share is None else 1
            bar.update(task, total=total, completed=share, description=printable(f"{title} {text}"))
            if time.monotonic() >= shown_from:
                bar.start()

        update(None, "")
        yield update
