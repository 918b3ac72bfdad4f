"""Timing for the benchmarks."""

import subprocess
import sys
import time
from collections.abc import Callable


def seconds(job: Callable[[], object], patience: float = 0.3) -> float:
    """The best time of a job, which is repeated until `patience` seconds have passed.

    Any but a long job runs twice or more, since the first run may compile.
    """
    times: list[float] = []
    while sum(times) < patience or (len(times) < 2 and sum(times) < 15):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def process_seconds(*arguments: object) -> float:
    """The best time of a whole Python process."""
    command = [sys.executable, *map(str, arguments)]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True), patience=0.6)
