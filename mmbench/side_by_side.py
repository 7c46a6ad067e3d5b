"""Work that threads cannot share takes a core each, in copies of this process.

A copy starts with its imports done and its data in memory, which would take a new process seconds.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from mmbench.console import without_bars


def can_fork() -> bool:
    """Windows cannot, the system libraries of macOS do not survive it, and a pool's worker may have no children."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def side_by_side[T, R](work: Callable[[T], R], groups: Sequence[Sequence[T]], cores: int) -> Iterator[tuple[T, R]]:
    """Each input with its result, as they finish. A group's inputs are worked through in order, by one copy.

    Once a copy fails, no more are started. What is left is for the caller to do, who then meets the error itself.
    """
    # A last round that left cores idle would take as long as a full one, so its groups join the earlier rounds.
    most = -(-len(groups) // max(1, len(groups) // cores))
    context, waiting = multiprocessing.get_context("fork"), deque(groups)
    running: dict[Any, tuple[BaseProcess, deque[T]]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < most:
                (receiver, sender), group = context.Pipe(duplex=False), waiting.popleft()
                process = context.Process(target=_work_through, args=(work, group, sender), daemon=True)
                process.start()
                sender.close()
                running[receiver] = process, deque(group)
            for ready in wait(list(running)):
                assert isinstance(ready, Connection)
                try:
                    result = ready.recv()
                except EOFError, OSError:
                    ended, left = running.pop(ready)
                    ended.join()
                    if left:
                        waiting.clear()
                else:
                    yield running[ready][1].popleft(), result
    finally:
        for unfinished, _ in running.values():
            unfinished.kill()
            unfinished.join()


def _work_through[T, R](work: Callable[[T], R], group: Sequence[T], results: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C for all
    threading.Thread(target=_end_with_parent, daemon=True).start()
    without_bars()
    gc.freeze()  # a copy must not free its parent's CUDA tensors
    with suppress(Exception):
        for each in group:
            results.send(work(each))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
