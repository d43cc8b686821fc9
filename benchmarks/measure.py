"""Timing whole processes and calls."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

SUBJECT = ["--subject", "m1", "--species", "Mus musculus", "--sex", "F", "--age", "P90D", "--timezone", "UTC"]


def trialwise(*arguments: object) -> list[object]:
    return [sys.executable, "-m", "trialwise", *arguments]


def process(
    command: list[object], repeats: int = 1, before: Callable[[], object] = lambda: None
) -> tuple[float, float]:
    """The median wall time in seconds, and the peak resident memory in MB (Linux only)."""
    times, peak = [], 0.0
    for _ in range(repeats):
        before()
        os.sync()
        start = time.perf_counter()
        # A child inherits its parent's high-water mark, so a small process in between does the measuring.
        watcher = (
            "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        done = subprocess.run(
            [sys.executable, "-S", "-c", watcher, *map(str, command)], capture_output=True, text=True
        )
        times.append(time.perf_counter() - start)
        if done.returncode:
            raise RuntimeError(done.stderr)
        peak = max(peak, int(done.stdout) * 1024 / 1e6)
    return statistics.median(times), peak


def call(function: Callable[[], object], repeats: int = 5) -> float:
    """The median time in seconds, after one call that is not timed."""
    function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def once(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start
