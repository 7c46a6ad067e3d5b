"""What the benchmarks share: each side runs in a fresh process, so that its peak memory is its own."""

import json
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_MB = (1 if sys.platform == "darwin" else 1024) / 1e6  # in the unit of ru_maxrss
_STOPWATCH = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as report:
    print(time.perf_counter() - started, usage.ru_maxrss, file=report)
sys.exit(bool(status))
"""


class Measurement(NamedTuple):
    seconds: float  # the median
    added_mb: float  # peak memory beyond the inputs
    result: Any


class Finished(NamedTuple):
    seconds: float
    peak_mb: float  # of its largest process
    printed: bytes

    @property
    def output(self) -> Any:
        return json.loads(self.printed)

    def __str__(self) -> str:
        return f"{self.seconds:8.1f} s{self.peak_mb:7,.0f} MB"


def whole_command(command: Sequence[Any], environment: Mapping[str, str] | None = None) -> Finished:
    """Linux counts a parent's memory into its child's peak, so a small process stands between them."""
    with tempfile.NamedTemporaryFile() as report:
        words = [sys.executable, "-S", "-c", _STOPWATCH, report.name, *map(str, command)]
        done = subprocess.run(words, env={**os.environ, **(environment or {})}, capture_output=True)
        if done.returncode:
            raise SystemExit(f"{done.stderr.decode()[-3000:]}\nThis failed: {' '.join(words[5:])}")
        seconds, peak = map(float, report.read().split())
    return Finished(seconds, peak * _MB, done.stdout)


def measure(build: Callable[..., Callable[[], Any]], *arguments: Any, repeats: int) -> Measurement:
    """`build(*arguments)` makes the inputs and returns the work to time, which must bring its result to the host."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, build, arguments, repeats).result()


def verdict(claim: str, met: bool) -> bool:
    print(f"  {'met' if met else 'MISSED'}: {claim}", flush=True)
    return met


def _measure(build: Callable[..., Callable[[], Any]], arguments: tuple[Any, ...], repeats: int) -> Measurement:
    work = build(*arguments)
    peak = peak_mb if DEVICE == "cpu" else lambda: torch.cuda.max_memory_allocated() / 1e6
    before, times = peak(), []
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return Measurement(statistics.median(times), peak() - before, result)


def peak_mb() -> float:
    if sys.platform == "linux":  # where ru_maxrss starts from the parent's memory
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * _MB
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MB


def first_batch(trial: Any) -> Any:
    batch = next(iter(trial.batches(1)))
    return batch.load(np.arange(len(batch.ids)))
