"""Units on this machine. Each worker is a process with a GPU of its own, and lives on so that it imports torch once."""

import multiprocessing
import os
import queue
import shutil
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Self

from mmbench.sweep.units import Unit


def visible_gpus() -> list[str]:
    if (named := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in named.split(",") if name.strip() not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(
        ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True
    )
    return [] if listing.returncode else listing.stdout.split()


class Workers:
    def __init__(self, count: int | None) -> None:
        gpus = visible_gpus()
        self._count = count or len(gpus) or 1
        threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, (os.process_cpu_count() or 1) // self._count))
        self._idle = queue.LifoQueue[tuple[dict[str, str], ProcessPoolExecutor | None]]()
        for number in reversed(range(self._count)):
            own = {"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]} if gpus else {}
            self._idle.put((own | ({"OMP_NUM_THREADS": threads} if self._count > 1 else {}), None))

    def __enter__(self) -> Self:
        self._others, self._ending = set(multiprocessing.active_children()), False
        self._threads = ThreadPoolExecutor(self._count)
        return self

    def __exit__(self, *_: object) -> None:
        self._ending = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in set(multiprocessing.active_children()) - self._others:
            process.kill()  # after Ctrl-C they may be at work, which goes on from its last checkpoint next time
        self._threads.shutdown()

    def run(self, units: Sequence[Unit]) -> Iterator[Unit]:
        """Each, as it ends."""
        return (future.result() for future in as_completed([self._threads.submit(self._one, unit) for unit in units]))

    def _one(self, unit: Unit) -> Unit:
        environment, pool = self._idle.get()
        try:
            pool = pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _begin, (environment,))
            with suppress(BrokenProcessPool):
                pool.submit(_work_on, unit.folder).result()
            if unit.is_open and not self._ending:
                unit.set_state(
                    "failed", "Its process ended without a word, as one does that the system kills for memory."
                )
            if unit.state["state"] == "failed":  # it may have left its GPU unusable
                pool.shutdown()
                pool = None
        finally:
            self._idle.put((environment, pool))
        return unit


def _begin(environment: dict[str, str]) -> None:
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the sweep's to act on

    def end_with_the_sweep() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        wait([parent.sentinel])
        os._exit(1)

    threading.Thread(target=end_with_the_sweep, daemon=True).start()


def _work_on(folder: Path) -> None:
    from mmbench.sweep.worker import work_on

    work_on(folder)
