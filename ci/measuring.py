"""What the benchmarks share: each side runs in a fresh process, so that its peak memory is its own."""

import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np


class Measurement(NamedTuple):
    seconds: float  # the median
    added_mb: float  # peak memory beyond the inputs
    result: Any


def measure(build: Callable[..., Callable[[], Any]], *arguments: Any, repeats: int) -> Measurement:
    """`build(*arguments)` makes the inputs and returns the work to time."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, build, arguments, repeats).result()


def verdict(claim: str, met: bool) -> bool:
    print(f"  {'met' if met else 'MISSED'}: {claim}")
    return met


def _measure(build: Callable[..., Callable[[], Any]], arguments: tuple[Any, ...], repeats: int) -> Measurement:
    work = build(*arguments)
    before, times = peak_mb(), []
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return Measurement(statistics.median(times), peak_mb() - before, result)


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def first_batch(trial: Any) -> Any:
    batch = next(iter(trial.batches(1)))
    return batch.load(np.arange(len(batch.ids)))
