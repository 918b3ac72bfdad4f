"""Timing for the benchmarks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

BRIEFLY = 0.05


def seconds(job: Callable[[], object], patience: float = 0.3, repeats_below: float = 15) -> float:
    """The best time of a job, which is repeated until `patience` seconds have passed.

    Its first run may compile, so it runs twice or more unless that takes `repeats_below` seconds.
    """
    times: list[float] = []
    while sum(times) < patience or (len(times) < 2 and sum(times) < repeats_below):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def process_seconds(*arguments: object, repeats_below: float = 15, **environment: str) -> float:
    """The best time of a whole Python process."""
    command = [sys.executable, *map(str, arguments)]
    env = os.environ | environment
    job = partial(subprocess.run, command, check=True, capture_output=True, env=env)
    return seconds(job, 0.6, repeats_below)
