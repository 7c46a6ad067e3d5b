"""Two ways to schedule decoding beside a model's work. Both are `map` on threads, and keep the order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import batched


def prefetch[T, R](
    function: Callable[[T], R],
    inputs: Iterable[T],
    workers: int,
    ahead: int,
    on_exit: Callable[[], None] = lambda: None,
) -> Iterator[R]:
    """Work in the background, holding at most `ahead` results that nobody has taken yet. For a model on a GPU.

    `on_exit` is called before waiting for the calls that are under way, and may tell them to stop.
    """
    pool = ThreadPoolExecutor(workers)
    waiting: deque[Future[R]] = deque()
    try:
        for value in inputs:
            waiting.append(pool.submit(function, value))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        on_exit()
        pool.shutdown(cancel_futures=True)


def in_bursts[T, R](function: Callable[[T], R], inputs: Iterable[T], workers: int, size: int) -> Iterator[R]:
    """Finish `size` results at once, then rest until they are taken. For a model on the CPU, or few inputs.

    A model's threads wait for each other, so a decoder that takes one core in the background stalls them all.
    """
    with ThreadPoolExecutor(workers) as pool:
        for values in batched(inputs, size, strict=False):
            wait(burst := [pool.submit(function, value) for value in values])
            yield from (future.result() for future in burst)
